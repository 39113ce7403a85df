"""Follows the plan one step at a time, for machines without Snakemake and for quick comparisons."""

import importlib
import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import AcquireReturnProxy, FileLock, Timeout

from harness import HarnessError
from harness.files import read_record, write_record
from harness.plan import MODULES, Plan, Step


def execute(plan: Plan, step: Step) -> None:
    start = time.perf_counter()
    importlib.import_module(MODULES[step.kind]).run(step.spec, step.output)
    write_record(_stamp(plan, step), {"status": "ok", "digest": step.digest, "seconds": time.perf_counter() - start})


def effort(plan: Plan, steps: Iterable[Step]) -> tuple[float, int] | None:
    """The seconds that the steps and their needs last took, and their bytes on disk, if all have run."""
    ordered = in_order(steps)
    if not all(_stamp(plan, step).exists() for step in ordered):
        return None
    folders = {step.output.parent for step in ordered if step.kind in ("export", "compile")}
    files = {step.output for step in ordered}.union(*(folder.rglob("*") for folder in folders))
    seconds = sum(read_record(_stamp(plan, step))["seconds"] for step in ordered)
    return seconds, sum(file.stat().st_size for file in files if file.is_file())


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
    return plan.build / "stamps" / step.kind / f"{_name(plan, step)}.json"


def _name(plan: Plan, step: Step) -> str:
    if "name" in step.spec or step.kind == "reference":
        return step.spec.get("name", step.output.stem)
    return str(step.output.relative_to(plan.config["results"]).with_suffix(""))


def _is_current(plan: Plan, step: Step) -> bool:
    stamp = _stamp(plan, step)
    return step.output.exists() and stamp.exists() and read_record(stamp)["digest"] == step.digest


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
