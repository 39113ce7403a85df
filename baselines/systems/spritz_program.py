"""Spritz, running the saved program that the export step wrote."""

import cProfile
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import spritz
from baselines.interface import Job, Runner

FIXED_THREADS = True


def prepare(job: Job) -> Iterator[Runner]:
    options = _options(job.options)
    program = spritz.load(job.exported, target=job.device, threads=job.threads, options=options, tune=False)
    setup = ", ".join(f"{name}={value}" for name, value in job.options.items()) or "default options"
    if job.device == "cpu":
        yield Runner(setup, program, kernel_share=partial(_native_share, program))
    else:
        from baselines import pytorch

        yield pytorch.runner(setup, program, job.device, profiled=False)


def _options(settings: Mapping[str, Any]) -> spritz.Options:
    """`spritz.Options` from its fields. `optimise: false` turns off each switch that is not named."""
    fields = dict(settings)
    if not fields.pop("optimise", True):
        switches = [field.name for field in dataclasses.fields(spritz.Options) if field.default is True]
        fields = dict.fromkeys(switches, False) | fields
    return spritz.Options(**fields)


def _native_share(program: spritz.Program, args: Sequence[Any]) -> float:
    """The share of a call that is spent in launches: one for each kernel at the host level, else one in all."""
    launch = getattr(program.executable, "run_task", program.executable.launch)
    with cProfile.Profile() as profiler:
        program(*args)
    seconds = {entry.code: entry.totaltime for entry in profiler.getstats()}
    return seconds[launch.__code__] / seconds[spritz.Program.__call__.__code__]
