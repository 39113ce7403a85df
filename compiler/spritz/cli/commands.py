"""inspect, compile and run."""

from __future__ import annotations

import argparse
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from spritz import targets
from spritz.cli.feeds import write_arrays
from spritz.cli.picture import draw
from spritz.cli.report import Report, progress, table
from spritz.cli.subject import Subject, open_subject
from spritz.files import replacing
from spritz.ir import Check, Graph, format_graph
from spritz.limits import label
from spritz.ports import Port
from spritz.tune import choices

_SHOWN = 8  # Elements of each output.


def _described(ports: Sequence[Port]) -> list[dict[str, Any]]:
    return [{"name": port.name, "dtype": port.dtype.name, "shape": port.shape} for port in ports]


def _listed(title: str, ports: Sequence[Port]) -> str:
    rows = [(label(port.name), f"{port} (optional)" if port.optional else str(port)) for port in ports]
    return f"{title}:\n{table(rows) or '  none'}"


def _stages(subject: Subject, wanted: str | None) -> tuple[list[tuple[str, int]], str]:
    """Each pass with the number of operations after it, and the IR after the last one called `wanted`."""
    sizes, texts = [], []

    def observe(name: str, graph: Graph) -> None:
        sizes.append((name, sum(len(region.ops) for region in graph.regions())))
        if name == wanted:
            texts.append(format_graph(graph))

    with progress("optimising"):
        graph, _ = subject.graph_and_inputs(subject.program(subject.settings))
        observe("captured", graph)
        targets.optimise(graph, subject.settings, observe)
    if wanted and not texts:
        raise ValueError(f"there is no pass {wanted!r}; choose from {', '.join(dict(sizes))}")
    return sizes, texts[-1] if texts else ""


def _guard(output: Path, subject: Subject) -> Path:
    for given in subject.files:
        if output.exists() and given.exists() and output.samefile(given):
            raise ValueError(f"writing {output} would replace a file that is being read; choose another name")
    return output


def inspect(options: argparse.Namespace) -> Report:
    """Show a model's inputs and outputs, or its IR, schedule or generated code."""
    subject = open_subject(options)
    facts: dict[str, Any] = {"inputs": _described(subject.inputs), "outputs": _described(subject.outputs)}
    sections = []
    if options.ir or options.passes:
        sizes, text = _stages(subject, options.ir)
        if options.passes:
            facts["passes"] = [{"name": name, "operations": count} for name, count in sizes]
            sections.append(table([("pass", "operations"), *((name, str(count)) for name, count in sizes)]))
        if options.ir:
            facts["ir"] = text
    if options.schedule or options.source or options.picture:
        graph, _ = subject.graph_and_inputs(subject.program(subject.settings))
        with progress("compiling"):
            executable = choices.build(graph, subject.settings)
        if options.schedule:
            facts["schedule"] = executable.explain()
        if options.source:
            facts["source"] = executable.source
        if options.picture:
            with replacing(_guard(options.picture, subject)) as temporary:
                temporary.write_text(draw(executable.explain()), encoding="utf-8")
            facts["picture"] = str(options.picture)
            sections.append(f"wrote {options.picture}")
    sections += [facts[key] for key in ("ir", "schedule", "source") if key in facts]
    overview = [
        f"{options.model}: {subject.kind}",
        _listed("inputs", subject.inputs),
        _listed("outputs", subject.outputs),
    ]
    return Report(facts, "\n\n".join(sections) or "\n".join(overview))


def _may_run_out_of_room(graph: Graph) -> bool:
    return any(isinstance(op, Check) and op.error == "CapacityError" for body in graph.bodies() for op in body.walk())


def compile(options: argparse.Namespace) -> Report:
    """Build a model for these inputs, and save it as a program that spritz.load reads."""
    subject, start = open_subject(options), time.perf_counter()
    output = _guard(options.output or options.model.with_suffix(".spritz"), subject)
    program = subject.built()
    if (options.inputs or options.value) and subject.output_names and _may_run_out_of_room(program.graph):
        with progress("running"):
            subject.run(program)  # Sizes that depend on data get the room that these inputs need.
    program.save(output)
    seconds = time.perf_counter() - start
    facts = {"output": str(output), "bytes": output.stat().st_size, "seconds": seconds}
    return Report(facts, f"wrote {output} ({facts['bytes']:,} bytes) in {seconds:.1f} s")


def _first_elements(array: np.ndarray) -> list[Any]:
    """JSON has no NaN or infinity, so those are strings."""
    numbers = array.reshape(-1)[:_SHOWN].tolist()
    return [number if math.isfinite(number) else str(number) for number in numbers]


def run(options: argparse.Namespace) -> Report:
    """Run a model once, and show or write its outputs."""
    subject = open_subject(options)
    output = options.output and _guard(options.output, subject)
    program = subject.built()
    with progress("running"):
        results = subject.run(program)
    if output:
        write_arrays(output, results)
    ports = [Port(name, array.dtype, array.shape) for name, array in results.items()]
    facts, rows = _described(ports), []
    for entry, port, array in zip(facts, ports, results.values(), strict=True):
        entry["first"] = _first_elements(array)
        shown = [f"{number:.6g}" if isinstance(number, float) else str(number) for number in entry["first"]]
        rows.append((label(port.name), str(port), " ".join(shown) + " ..." * (array.size > _SHOWN)))
    return Report({"outputs": facts}, table(rows))
