"""Checks an example against eager PyTorch, and times it beside the peers that can run it.

python -m examples.compare beam_search
python -m examples.compare t5-small --static
"""

import argparse
import importlib
import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import torch

import spritz
from baselines.formats import onnx_file
from baselines.interface import Job, Runner, as_arrays
from baselines.pytorch import runner
from harness import timing
from harness.check import check

NETWORKS = ("beam_search", "experts", "early_exit")
DECODERS = ("distilgpt2", "t5-small", "whisper-tiny")
PEERS = ("eager", "torchscript", "torch_compile", "onnx_runtime")


def load(name: str, static: bool = False, **sizes: int):
    """The module, and argument tuples that take different paths."""
    torch.manual_seed(0)
    if name in DECODERS:
        model, inputs = importlib.import_module("examples.decoders").MODELS[name](static)
    else:
        model, inputs = importlib.import_module(f"examples.{name}").build(**sizes)
    return model.eval().requires_grad_(False), inputs


def runners(system: str, model, example, threads: int) -> Iterator[Runner]:
    if system == "spritz":
        start = time.perf_counter()
        program = spritz.compile(model, example, threads=threads)
        yield runner(f"compiled in {time.perf_counter() - start:.0f} s", program, "cpu")
        return
    with tempfile.TemporaryDirectory() as folder:
        exported = Path(folder, "model.onnx")
        if system == "onnx_runtime":
            onnx_file.export(model, example, False, exported)
        job = Job("", as_arrays(example), lambda: model, exported, threads=threads)
        yield from importlib.import_module(f"baselines.systems.{system}").prepare(job)


def measure(candidate: Runner, inputs, expected, seconds: float) -> float:
    """The median seconds of a call, over the rotation of inputs."""
    placed = [candidate.place(as_arrays(args)) for args in inputs]
    for args, want in zip(placed, expected, strict=True):
        check(candidate.fetch(candidate.call(*args)), want)

    def rotation() -> None:
        for args in placed:
            candidate.call(*args)

    return statistics.median(timing.sample(rotation, timing.warm_up(rotation, 2, seconds / 4), seconds)) / len(inputs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("example", choices=(*NETWORKS, *DECODERS))
    parser.add_argument("--static", action="store_true", help="a decoder's cache is allocated once")
    parser.add_argument("--peers", nargs="*", choices=PEERS, help="default: all, or eager for a decoder")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--seconds", type=float, default=1.0, help="how long to time each system")
    options = parser.parse_args()
    model, inputs = load(options.example, options.static)
    expected = [as_arrays(model(*args)) for args in inputs]
    default_peers = PEERS if options.example in NETWORKS else PEERS[:1]
    for system in ("spritz", *(default_peers if options.peers is None else options.peers)):
        try:
            candidates = runners(system, model, inputs[0], options.threads)
            seconds, setup = min((measure(c, inputs, expected, options.seconds), c.setup) for c in candidates)
        except Exception as error:
            if system == "spritz":
                raise
            print(f"{system:14} cannot run it: {' '.join(str(error).split())[:100]}")
        else:
            print(f"{system:14} {seconds * 1e3:9.3f} ms  ({setup})")


if __name__ == "__main__":
    main()
