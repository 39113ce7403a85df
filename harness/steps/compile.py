"""The compile step: Spritz builds a saved program from a cold cache, which measurements then reuse."""

import shutil
import time
from pathlib import Path

from harness.files import write_record
from harness.isolation import Channel, Spec, insist, isolated
from harness.machine import thread_count
from harness.steps.trial import load_adapter, make_job


def run(spec: Spec, output: Path) -> None:
    shutil.rmtree(spec["cache"], ignore_errors=True)
    outcome = isolated(_compile, spec, thread_count(spec["threads"]))
    insist(outcome, spec)
    write_record(output, outcome)


def _compile(spec: Spec, channel: Channel) -> None:
    adapter = load_adapter(spec)
    channel.limit(spec["time_limit"])
    start = time.perf_counter()
    next(adapter.prepare(make_job(spec, example=())))
    channel.report({"status": "ok", "seconds": time.perf_counter() - start})
