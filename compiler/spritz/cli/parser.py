"""The command's arguments."""

from __future__ import annotations

import argparse
import dataclasses
import importlib.metadata
import re
from collections.abc import Callable
from pathlib import Path
from typing import get_args

from spritz.cli import bench, commands, tune, verify
from spritz.cli.report import Report
from spritz.options import Level, Options
from spritz.targets import TARGETS

_EXAMPLES = """examples:
  spritz inspect model.onnx
  spritz run model.onnx --inputs in.npz --output out.npz
  spritz verify model.onnx --shape input=1x576 --shape state=2x1x128 --value sr=16000
  spritz bench model.onnx --inputs in.npz --against onnxruntime
  spritz tune model.onnx --inputs in.npz --seconds 120
  spritz compile model.onnx --shape batch=4 --output model.spritz

exit status: 0 success, 1 results differ, 2 any other failure"""


def _named(convert: Callable[[str], object], example: str) -> Callable[[str], tuple[str, object]]:
    def parse(text: str) -> tuple[str, object]:
        name, _, value = text.rpartition("=")
        try:
            if name:
                return name, convert(value)
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"{text!r} is not like {example}")

    return parse


def _integers(text: str) -> tuple[int, ...]:
    return tuple(int(part) for part in re.split("[x,]", text)) if text else ()


def _numbers(text: str) -> list[float]:
    words = {"true": 1, "false": 0}
    parts = text.lower().split(",")
    return [words[p] if p in words else int(p) if p.strip().lstrip("+-").isdigit() else float(p) for p in parts]


def _positive(convert: Callable[[str], float]) -> Callable[[str], float]:
    def positive_number(text: str) -> float:
        if not 0 < convert(text) < float("inf"):
            raise ValueError
        return convert(text)

    return positive_number


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 up")
    return int(text)


def _shared_arguments() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("model", type=Path, help="an ONNX file or a saved program")
    parser.add_argument("--json", action="store_true", help="report as JSON")
    parser.add_argument("--traceback", action="store_true", help="show where an error came from")

    inputs = parser.add_argument_group("inputs", "Those not given are generated: floats at random, others as zeros.")
    inputs.add_argument("--inputs", type=Path, metavar="FILE.npz", help="arrays by input name, or in order")
    for flag, metavar, kind, text in (
        ("--shape", "NAME=2x3", _named(_integers, "x=2x3"), "an input's shape, or a named dimension's size"),
        ("--value", "NAME=1,2", _named(_numbers, "x=1,2"), "an input's elements, or one number for all of them"),
        ("--dynamic", "NAME=AXIS", _named(_integers, "x=0,1"), "axes that may change without a new compilation"),
    ):
        inputs.add_argument(flag, metavar=metavar, type=kind, action="append", default=[], help=f"{text}; repeatable")
    inputs.add_argument("--seed", type=_seed, default=0, help="of the generated inputs (default: 0)")

    build = parser.add_argument_group("compilation")
    build.add_argument("--target", choices=list(TARGETS), default="cpu", help="default: cpu")
    build.add_argument("--threads", type=_positive(int), metavar="N", help="default: every core")
    build.add_argument("--arch", help="the instruction set or GPU to build for")
    build.add_argument("--emulate", action="store_true", help="run GPU source on the CPU")
    build.add_argument("--level", choices=get_args(Level), default="auto", help="where control flow may run")
    switches = [field.name for field in dataclasses.fields(Options) if field.default is True]
    build.add_argument("--without", choices=switches, action="append", default=[], help="turn an optimisation off")
    text = "run convolution, matmul and pooling on oneDNN (default: where tuning found it faster)"
    build.add_argument("--onednn", action=argparse.BooleanOptionalAction, help=text)
    build.add_argument("--untuned", action="store_true", help="do not use what tuning has found")
    return parser


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="spritz",
        description="Compile and run neural networks with loops and branches.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"spritz {importlib.metadata.version('spritz')}")
    choices, shared = parser.add_subparsers(metavar="COMMAND", required=True), _shared_arguments()

    def add(name: str, command: Callable[[argparse.Namespace], Report]) -> argparse.ArgumentParser:
        own = choices.add_parser(name, parents=[shared], help=command.__doc__, description=command.__doc__)
        own.set_defaults(command=command)
        return own

    inspect = add("inspect", commands.inspect)
    inspect.add_argument("--ir", nargs="?", const="captured", metavar="PASS", help="the IR, as captured or after PASS")
    inspect.add_argument("--passes", action="store_true", help="the target's passes, and the operations after each")
    inspect.add_argument("--schedule", action="store_true", help="regions, levels, kernels, barriers and memory")
    inspect.add_argument("--source", action="store_true", help="the generated code")
    inspect.add_argument("--picture", type=Path, metavar="FILE.svg", help="draw the regions and kernels")

    build = add("compile", commands.compile)
    build.add_argument("-o", "--output", type=Path, metavar="FILE", help="default: the model's name with .spritz")
    build.add_argument("--room", type=_positive(int), metavar="N", help="least capacity of sizes that depend on data")

    add("run", commands.run).add_argument("-o", "--output", type=Path, metavar="FILE.npz", help="write the outputs")

    check, timing = add("verify", verify.verify), add("bench", bench.bench)
    for own in (check, timing):
        text = "greatest relative error of an output (default: 1e-4, or 1e-2 for 16-bit floats)"
        own.add_argument("--tolerance", type=_positive(float), help=text)
    timing.add_argument("--against", choices=["onnxruntime"], help="check against this peer, and time it too")
    timing.add_argument("--seconds", type=_positive(float), default=2.0, help="for each system (default: 2)")
    timing.add_argument("--no-check", action="store_true", help="do not compare with the interpreter first")

    search = add("tune", tune.tune)
    search.add_argument("--seconds", type=_positive(float), default=60.0, help="the time budget (default: 60)")
    return parser
