"""The measure step: one system on one model, in a process of its own, stored as a record."""

import tempfile
from pathlib import Path

from harness import machine
from harness.files import read_record, write_record
from harness.isolation import Spec, insist, isolated
from harness.steps import reference, trial


def run(spec: Spec, output: Path) -> None:
    threads = machine.thread_count(spec["threads"])
    earlier = [read_record(Path(path)) for path in spec["earlier"]]
    failures = [outcome for outcome in earlier if outcome["status"] != "ok"]
    # Spritz has the compile step's cache. A peer starts from an empty one.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as empty:
        outcome = failures[0] if failures else isolated(trial.run, {"cache": empty} | spec, threads)
    insist(outcome, spec)
    if outcome["status"] == "ok":
        outcome["compile_seconds"] += sum(step["seconds"] for step in earlier)
    facts = reference.read_facts(Path(spec["reference"]))
    write_record(output, spec["case"] | outcome | facts | machine.describe(spec["device"], threads))
