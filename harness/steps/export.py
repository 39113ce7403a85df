"""The export step: the model as the file that a system loads, beside a status that says how that went."""

import importlib
import time
from pathlib import Path

from harness.files import atomic, write_record
from harness.isolation import Channel, Spec, insist, isolated
from harness.steps import subject


def run(spec: Spec, output: Path) -> None:
    outcome = isolated(_export, spec)
    insist(outcome, spec)
    write_record(output, outcome)


def _export(spec: Spec, channel: Channel) -> None:
    file_format = importlib.import_module(f"baselines.formats.{spec['format']}_file")
    subject.use_one_thread()
    module, inputs = subject.build(spec["model"], family=spec["ports"])
    channel.limit(spec["time_limit"])
    start = time.perf_counter()
    with atomic(Path(spec["file"])) as partial:
        file_format.export(module, inputs[0], spec["traced"], partial)
    channel.report({"status": "ok", "seconds": time.perf_counter() - start})
