"""Follows the plan one step at a time, for machines without Snakemake and for quick comparisons."""

import importlib
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import AcquireReturnProxy, FileLock, Timeout

from harness import HarnessError
from harness.files import write_text
from harness.plan import MODULES, Plan, Step


def execute(plan: Plan, step: Step) -> None:
    importlib.import_module(MODULES[step.kind]).run(step.spec, step.output)
    write_text(_stamp(plan, step), step.digest)


def in_order(steps: Iterable[Step]) -> list[Step]:
    """The steps and all that they need, each after its needs."""
    ordered: dict[Step, None] = {}
    for step in steps:
        ordered |= dict.fromkeys([*in_order(step.needs), step])
    return list(ordered)


def run(plan: Plan, steps: Iterable[Step]) -> list[str]:
    """Execute the steps that are out of date. Returns the errors of those that failed."""
    executed: set[Step] = set()
    failed: set[Step] = set()
    errors = []
    with lock(plan):
        for step in steps:
            if failed.intersection(step.needs):
                failed.add(step)
            elif executed.intersection(step.needs) or not _is_current(plan, step):
                print(step.kind, step.output, file=sys.stderr, flush=True)
                step.output.unlink(missing_ok=True)
                try:
                    with _output_to(log_file(plan, step)):
                        execute(plan, step)
                    executed.add(step)
                except HarnessError as error:
                    failed.add(step)
                    errors.append(f"{error}\nSee {log_file(plan, step)}")
    return errors


def lock(plan: Plan) -> AcquireReturnProxy:
    """Keeps two runs out of one build folder. Unlike Snakemake's own lock, it ends with a killed run."""
    plan.build.mkdir(parents=True, exist_ok=True)
    try:
        return FileLock(plan.build / "lock", timeout=0).acquire()
    except Timeout:
        raise HarnessError(f"another run is using {plan.build}") from None


def log_file(plan: Plan, step: Step) -> Path:
    return plan.build / "logs" / step.kind / f"{_name(plan, step)}.log"


def _stamp(plan: Plan, step: Step) -> Path:
    return plan.build / "stamps" / step.kind / _name(plan, step)


def _name(plan: Plan, step: Step) -> str:
    if "name" in step.spec or step.kind == "reference":
        return step.spec.get("name", step.output.stem)
    return str(step.output.relative_to(plan.config["results"]).with_suffix(""))


def _is_current(plan: Plan, step: Step) -> bool:
    stamp = _stamp(plan, step)
    return step.output.exists() and stamp.exists() and stamp.read_text() == step.digest


@contextmanager
def _output_to(log: Path) -> Iterator[None]:
    """Redirects the descriptors, which child processes and native code write to as well."""
    log.parent.mkdir(parents=True, exist_ok=True)
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    with log.open("w") as file:
        for descriptor in saved:
            os.dup2(file.fileno(), descriptor)
    try:
        yield
    finally:
        sys.stdout.flush()
        for descriptor, original in saved.items():
            os.dup2(original, descriptor)
            os.close(original)
