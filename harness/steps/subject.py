"""Builds the model that a step's spec describes. PyTorch is imported only when one is built."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from baselines import ports
from harness import HarnessError

if TYPE_CHECKING:
    from models import Workload


def build(model: dict[str, Any], count: int = 1, family: str | None = None) -> Workload:
    """The model and `count` inputs, in the spelling that the `family` of ports has for it, if any."""
    import models

    try:
        workload = models.load(model["source"], model["batch"], tiny=model["tiny"], count=count, **model["options"])
    except (TypeError, ValueError) as error:
        raise HarnessError(f"cannot build the model {model['source']}: {error}") from error
    port = ports.find(family, model["source"])
    if port is None:
        return workload
    return workload._replace(module=port.respell(workload.module).eval().requires_grad_(False))


def use_one_thread() -> None:
    """For steps that run side by side, where PyTorch's spinning threads would starve each other."""
    import torch

    torch.set_num_threads(1)


def input_origin(model: dict[str, Any]) -> str:
    corpus = model["options"].get("corpus")
    return "seeded" if corpus is None else Path(corpus).name
