"""The verify command."""

from __future__ import annotations

import argparse
import math
from collections.abc import Sequence
from typing import Any

from spritz.cli.compare import Comparison, compare, first_difference
from spritz.cli.feeds import Arrays
from spritz.cli.report import Report, progress, table
from spritz.cli.subject import Subject, open_subject
from spritz.errors import FAULTS
from spritz.limits import label
from spritz.program import Program
from spritz.targets import Settings


def summarise(comparisons: Sequence[Comparison]) -> Report:
    facts: list[dict[str, Any]] = []
    rows = [("output", "relative error", "")]
    for entry in comparisons:
        measurable = math.isfinite(entry.error)
        facts.append({"name": entry.name, "error": entry.error if measurable else None, "matches": entry.close})
        rows.append(
            (label(entry.name), f"{entry.error:.1e}" if measurable else "-", "ok" if entry.close else "DIFFERS")
        )
    differs = not all(entry.close for entry in comparisons)
    return Report({"matches": not differs, "outputs": facts}, table(rows), differs)


def interpreted(subject: Subject) -> tuple[Program, Arrays]:
    reference = subject.program(Settings(target="interpreter"))
    with progress("running the reference interpreter"):
        return reference, subject.run(reference)


def verify(options: argparse.Namespace) -> Report:
    """Compare the compiled model with the reference interpreter, and name the first operator that differs."""
    subject = open_subject(options)
    program = subject.built()
    reference, want = interpreted(subject)
    try:
        summary = summarise(compare(subject.run(program), want, options.tolerance))
    except tuple(FAULTS.values()) as error:
        fault = f"{type(error).__name__}: {error}"
        summary = Report({"matches": False, "fault": fault}, f"  only the compiled model raises {fault}", True)
    if not summary.differs:
        return Report(summary.facts, f"{summary.text}\nthe {options.target} target matches the reference interpreter")
    if any(version.state for version in reference.specialisations):
        reference = subject.program(Settings(target="interpreter"))  # The run has changed its state.
    with progress("looking for the first operator that differs"):
        path = first_difference(*subject.graph_and_inputs(reference), subject.settings, options.tolerance)
    finding = f"the first operator that differs: {' > '.join(path)}" if path else "no single operator differs"
    return Report(summary.facts | {"first_difference": path}, f"{summary.text}\n{finding}", True)
