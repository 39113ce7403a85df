"""The bench command."""

from __future__ import annotations

import argparse
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from spritz import targets
from spritz.cli.compare import compare
from spritz.cli.feeds import Arrays
from spritz.cli.report import Report, progress, table
from spritz.cli.subject import Subject, open_subject
from spritz.cli.verify import interpreted, summarise
from spritz.errors import SpritzError
from spritz.hardware import available_cores
from spritz.program import Program
from spritz.runtime.host import HostDriven
from spritz.schedule.plan import Task

_PERCENTILES = (50, 90, 99)
_KERNELS_SHOWN = 15


def _samples(call: Callable[[], object], seconds: float) -> list[float]:
    samples: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(samples) < 3:
        call()
        samples.append(time.perf_counter() - start)
    return samples


def _timed(name: str, call: Callable[[], object], seconds: float) -> dict[str, Any]:
    with progress(f"timing {name}"):
        _samples(call, seconds / 10)
        micros = np.array(_samples(call, seconds)) * 1e6
    percentiles = {f"p{rank}_us": float(np.percentile(micros, rank)) for rank in _PERCENTILES}
    return {"system": name, "calls": len(micros), "min_us": float(micros.min()), **percentiles}


def _onnx_runtime(subject: Subject, threads: int) -> tuple[Callable[[], Any], Arrays]:
    """Its call, and its outputs."""
    if subject.kind != "ONNX model":
        raise ValueError("--against onnxruntime needs an ONNX file")
    try:
        import onnxruntime
    except ImportError:
        raise SpritzError("--against onnxruntime needs that package: pip install onnxruntime") from None
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = threads, 4
    try:
        session = onnxruntime.InferenceSession(subject.options.model, settings, ["CPUExecutionProvider"])
        call = partial(session.run, None, subject.arrays)
        return call, dict(zip(subject.output_names, call(), strict=True))
    except Exception as error:  # Its exceptions share no narrower base.
        raise SpritzError(f"ONNX Runtime cannot run this model: {error}") from None


def _kernel_times(subject: Subject, program: Program, seconds: float) -> list[dict[str, Any]]:
    """Measured with the control flow on the host, where each kernel is a launch of its own."""
    graph, inputs = subject.graph_and_inputs(program)
    executable = targets.build(
        graph, replace(subject.settings, options=replace(subject.settings.options, level="host"))
    )
    if not isinstance(executable, HostDriven):
        return []
    executable.run(inputs)
    launch = executable.run_task
    times: dict[Task, list[float]] = defaultdict(list)

    def timed_launch(task: Task, addresses: list[int]) -> None:
        start = time.perf_counter()
        launch(task, addresses)
        times[task].append(time.perf_counter() - start)

    executable.run_task = timed_launch  # type: ignore[method-assign]
    calls = len(_samples(partial(executable.run, inputs), seconds))
    kernels = [
        {
            "origin": task.op.origin,
            "results": [str(result.type) for result in task.op.results],
            "launches": round(len(samples) / calls),
            "us": float(np.median(samples)) * 1e6 * len(samples) / calls,
        }
        for task, samples in times.items()
    ]
    return sorted(kernels, key=lambda kernel: kernel["us"], reverse=True)


def _kernel_table(kernels: list[dict[str, Any]]) -> list[str]:
    total = sum(kernel["us"] for kernel in kernels)
    rows = [
        (f"{k['us']:.1f}", f"{k['us'] / total:.0%}", str(k["launches"]), ", ".join(k["results"])[:40], k["origin"][:80])
        for k in kernels[:_KERNELS_SHOWN]
    ]
    more = [f"  and {len(kernels) - len(rows)} more"] if len(kernels) > len(rows) else []
    title = "\nkernels in one call, each launched from the host, launch included:"
    return [title, table([("us", "share", "launches", "results", "origin"), *rows]), *more] if kernels else []


def bench(options: argparse.Namespace) -> Report:
    """Check a model's outputs, then time it: percentiles, time per kernel, and a peer beside it."""
    subject = open_subject(options)
    program, threads = subject.built(), options.threads or available_cores()
    got, (args, kwargs) = subject.run(program), subject.call()
    calls: dict[str, Callable[[], Any]] = {"spritz": partial(program, *args, **kwargs)}
    reference, want = None, got
    if options.against:
        reference, (calls[options.against], want) = options.against, _onnx_runtime(subject, threads)
    elif not options.no_check:
        reference, want = "the reference interpreter", interpreted(subject)[1]
    summary = summarise(compare(got, want, options.tolerance))
    if summary.differs:
        return Report(summary.facts, f"{summary.text}\nthe outputs differ from {reference}, so nothing was timed", True)

    systems = [_timed(name, call, options.seconds) for name, call in calls.items()]
    with progress("timing each kernel"):
        kernels = _kernel_times(subject, program, options.seconds / 4)
    facts = {"target": options.target, "threads": threads, "checked_against": reference, "systems": systems}
    columns = ["min_us", *(f"p{rank}_us" for rank in _PERCENTILES)]
    rows = [(entry["system"], *(f"{entry[key]:.1f}" for key in columns), str(entry["calls"])) for entry in systems]
    lines = [
        f"{options.target}, {threads} threads; outputs " + (f"match {reference}" if reference else "not checked"),
        table([("", *(key.replace("_", " ") for key in columns), "calls"), *rows]),
    ]
    if options.against:
        facts["speedup"] = systems[1]["p50_us"] / systems[0]["p50_us"]
        lines.append(f"spritz is {facts['speedup']:.2f}x as fast as {options.against} on the CPU, by medians")
    return Report(facts | {"kernels": kernels}, "\n".join([*lines, *_kernel_table(kernels)]))
