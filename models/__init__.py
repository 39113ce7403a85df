"""The benchmark models: plain PyTorch, seeded weights and inputs.

A model is one file with a function `build(batch, count, **options)` that returns the module and `count`
argument tuples, and a dictionary `TINY` of the options that make it small.
"""

import importlib
from typing import Any

import torch

from models.workload import Workload

__all__ = ["BATCHED", "NAMES", "Workload", "load"]

BATCHED = ("lstm", "nasrnn", "attention", "seq2seq", "blockdrop")
NAMES = (*BATCHED, "skipnet", "rae")


def load(
    name: str, batch: int = 1, *, tiny: bool = False, count: int | None = None, seed: int = 0, **options: Any
) -> Workload:
    """Build `models/<name>.py` for inference, with a rotation of `count` inputs that take different paths."""
    source = importlib.import_module(f"{__name__}.{name}")
    if tiny:
        options = {**getattr(source, "TINY", {}), **options}
    if count is None:
        count = 8 if batch == 1 else 4
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(seed)
        module, inputs = source.build(batch, count, **options)
    return Workload(module.eval().requires_grad_(False), inputs)
