"""Spritz, running the saved program that the export step wrote."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import spritz
from baselines.interface import Job, Runner

FIXED_THREADS = True


def prepare(job: Job) -> Iterator[Runner]:
    program = spritz.load(job.exported, target=job.device, threads=job.threads, options=_options(job.options))
    setup = ", ".join(f"{name}={value}" for name, value in job.options.items()) or "default options"
    if job.device == "cpu":
        yield Runner(setup, program)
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
