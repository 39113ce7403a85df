"""The reference step: a rotation of inputs, and what eager PyTorch returns for each on the CPU."""

import itertools
import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

from baselines.interface import as_arrays
from harness.files import atomic
from harness.steps import subject

ALIGNMENT = 64


class Reference(NamedTuple):
    inputs: list[list[np.ndarray]]
    outputs: list[list[np.ndarray]]
    facts: dict[str, Any]


def run(spec: dict[str, Any], output: Path) -> None:
    subject.use_one_thread()
    module, inputs = subject.build(spec["model"], spec["count"])
    arrays = {}
    for call, args in enumerate(inputs):
        results = module(*(tensor.clone() for tensor in args))
        for kind, tensors in (("inputs", args), ("outputs", results)):
            for position, array in enumerate(as_arrays(tensors)):
                arrays[f"{kind}.{call}.{position}"] = np.array(array, order="C")
    facts = {
        "inputs": subject.input_origin(spec["model"]),
        "rotation": len(inputs),
        "shapes": [list(tensor.shape) for tensor in inputs[0]],
        "parameters": sum(parameter.numel() for parameter in module.parameters()),
    }
    with atomic(output) as partial:
        save_file(arrays, partial, metadata={"facts": json.dumps(facts)})


def read_facts(path: Path) -> dict[str, Any]:
    with safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["facts"])


def read(path: Path) -> Reference:
    facts = read_facts(path)
    with safe_open(path, "numpy") as file:
        keys = set(file.keys())

        def group(kind: str, call: int) -> list[np.ndarray]:
            names = (f"{kind}.{call}.{position}" for position in itertools.count())
            return [_aligned(file.get_tensor(name)) for name in itertools.takewhile(keys.__contains__, names)]

        calls = range(facts["rotation"])
        return Reference([group("inputs", call) for call in calls], [group("outputs", call) for call in calls], facts)


def _aligned(array: np.ndarray) -> np.ndarray:
    """A copy that starts on a cache line, as PyTorch's tensors do, so that no system is timed on luck."""
    buffer = np.empty(array.nbytes + ALIGNMENT, np.uint8)
    copy = np.ndarray(array.shape, array.dtype, buffer, offset=-buffer.ctypes.data % ALIGNMENT)
    copy[...] = array
    return copy
