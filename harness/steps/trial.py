"""Inside a measurement's process: check and time each set-up of a system, and keep the fastest."""

import dataclasses
import importlib
import math
import os
import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from baselines.interface import Arrays, Job, Runner
from harness import machine, timing
from harness.check import check
from harness.isolation import START_UP_LIMIT, Channel, Outcome, Spec, failure
from harness.steps import reference, subject

SMALL_MODEL_SECONDS = 0.01
"""Below this latency a second thread may cost more than it gains."""
WARM_UP_CALLS = 4
"""TorchScript profiles its first calls, and optimises after them."""
HOPELESS = 1.15
"""A set-up is not timed if its best warm-up run is this much slower than another's median."""


def run(spec: Spec, channel: Channel) -> None:
    adapter = load_adapter(spec)
    trial = Trial(spec, channel)
    job = make_job(spec, trial.reference.inputs[0])
    trial.try_setups(adapter, job)
    may_drop_threads = job.device == "cpu" and job.threads > 1 and not getattr(adapter, "FIXED_THREADS", False)
    if may_drop_threads and trial.best < SMALL_MODEL_SECONDS:
        trial.try_setups(adapter, dataclasses.replace(job, threads=1))


def load_adapter(spec: Spec) -> ModuleType:
    # Compile times must not depend on what earlier runs left in the user's caches.
    for variable in ("SPRITZ_CACHE", "TORCHINDUCTOR_CACHE_DIR"):
        os.environ[variable] = str(Path(spec["cache"]).resolve())
    return importlib.import_module(f"baselines.systems.{spec['adapter']}")


def make_job(spec: Spec, example: Arrays) -> Job:
    return Job(
        model=spec["model"]["source"],
        example=example,
        module=lambda: subject.build(spec["model"], family=spec["ports"]).module,
        exported=Path(spec["file"]),
        device=spec["device"],
        threads=machine.thread_count(spec["threads"]),
        traced=spec["traced"],
        options=spec["options"],
    )


class Trial:
    def __init__(self, spec: Spec, channel: Channel) -> None:
        self.spec = spec
        self.channel = channel
        self.reference = reference.read(Path(spec["reference"]))
        self.best = math.inf
        self.costs: dict[str, float] = {}
        """Compile time and memory, from the first set-up: later ones find the process warm."""

    def try_setups(self, adapter: ModuleType, job: Job) -> None:
        start = self._start_clock()
        for runner in adapter.prepare(job):
            try:
                self._try(runner, job.threads, start)
            except Exception as error:
                self.channel.report(failure(error))
            start = self._start_clock()

    def _start_clock(self) -> float:
        self.channel.limit(self.spec["time_limit"])
        return time.perf_counter()

    def _try(self, runner: Runner, threads: int, start: float) -> None:
        calls = [runner.place(arrays) for arrays in self.reference.inputs]
        error = self._check(runner, calls)
        ready = time.perf_counter() - start
        self.channel.limit(START_UP_LIMIT + 2 * self.spec["seconds"] * self.spec["attempts"])

        def rotation() -> None:
            for args in calls:
                runner.call(*args)

        estimate = timing.warm_up(rotation, math.ceil(WARM_UP_CALLS / len(calls)), self.spec["seconds"] / 5)
        self.costs = self.costs or {"compile_seconds": max(ready - estimate, 0), "peak_bytes": machine.peak_memory()}
        if estimate / len(calls) > HOPELESS * self.best:
            return
        taken = timing.calmest(
            lambda: timing.sample(rotation, estimate, self.spec["seconds"]), self.spec["noise"], self.spec["attempts"]
        )
        # A system that optimises as it runs, or keeps state, may be right at first and wrong now.
        error = max(error, self._check(runner, calls))
        samples = [float(f"{seconds / len(calls):.5g}") for seconds in taken.samples]
        if statistics.median(samples) < self.best:
            self.best = statistics.median(samples)
            setup = runner.setup + (f"; {threads} thread{'s' * (threads > 1)}" if self.spec["device"] == "cpu" else "")
            outcome: Outcome = {"status": "ok", "setup": setup, "error": error, **self.costs}
            outcome |= taken._replace(samples=samples)._asdict()
            self.channel.report(outcome)
            if self.spec["profile"]:
                self.channel.report(outcome | {"kernel_share": self._kernel_share(runner, calls)})

    def _check(self, runner: Runner, calls: list[Sequence[Any]]) -> float:
        pairs = zip(calls, self.reference.outputs, strict=True)
        return max(check(runner.fetch(runner.call(*args)), expected) for args, expected in pairs)

    def _kernel_share(self, runner: Runner, calls: list[Sequence[Any]]) -> float | None:
        # Three runs at least, since a profiler's first is slow.
        profiled = (calls * 3)[: max(3, len(calls))]
        if self.spec["device"] != "cpu":
            from baselines.pytorch import gpu_kernel_seconds

            busy = statistics.mean(gpu_kernel_seconds(runner.call, args) for args in profiled)
            return min(busy / self.best, 1.0) if busy else None
        if runner.kernel_share is None:
            return None
        return min(statistics.median(map(runner.kernel_share, profiled)), 1.0)
