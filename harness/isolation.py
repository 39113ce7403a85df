"""Runs a job in a process of its own, so that a crash or a hang becomes a status with a reason."""

import multiprocessing
import os
import signal
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from baselines.interface import Unsupported
from harness import ROOT, HarnessError
from harness.check import Mismatch
from harness.machine import usable_cores

Outcome = dict[str, Any]
Spec = dict[str, Any]

START_UP_LIMIT = 600.0
"""Seconds for whatever a job does before it first sets a limit of its own."""


class Channel:
    """How a job talks to the process that watches it."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def limit(self, seconds: float) -> None:
        """End the job unless it says something more within `seconds`."""
        self._connection.send(seconds)

    def report(self, outcome: Outcome) -> None:
        """Give an outcome. A later failure does not replace a success."""
        self._connection.send(outcome)


def isolated(job: Callable[[Spec, Channel], None], spec: Spec, threads: int | None = None) -> Outcome:
    """The last outcome of `job(spec, channel)`, run on the first `threads` cores if that is given."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_run, args=(job, spec, sender, threads))
    process.start()
    sender.close()
    outcomes: list[Outcome] = []
    limit = START_UP_LIMIT
    try:
        while receiver.poll(limit):
            message = receiver.recv()
            if message is None:
                break
            if isinstance(message, dict):
                outcomes.append(message)
            else:
                limit = message
        else:
            outcomes.append({"status": "timeout", "reason": f"not ready after {limit:g} s"})
    except EOFError:
        process.join()
        outcomes.append({"status": "failed", "reason": f"the process ended with status {process.exitcode}"})
    finally:
        _end_group(process.pid)
        process.kill()
        process.join()
    successes = [outcome for outcome in outcomes if outcome["status"] == "ok"]
    return (successes or outcomes)[-1]


def failure(error: Exception) -> Outcome:
    """The outcome that an exception stands for. Its traceback goes to the log."""
    traceback.print_exception(error)
    message = " ".join(str(error).replace(f"{ROOT}/", "").split())[:400]
    if isinstance(error, Unsupported):
        return {"status": "unsupported", "reason": message}
    if isinstance(error, Mismatch):
        return {"status": "wrong", "reason": message}
    status = "missing" if isinstance(error, ModuleNotFoundError) else "failed"
    return {"status": status, "reason": f"{type(error).__name__}: {message}"}


def insist(outcome: Outcome, spec: Spec) -> None:
    """A peer may fail and be shown so. Spritz may not."""
    if spec["ours"] and outcome["status"] != "ok":
        raise HarnessError(f"Spritz did not pass {spec['name']} ({outcome['status']}): {outcome['reason']}")


def _run(job: Callable[[Spec, Channel], None], spec: Spec, sender: Connection, threads: int | None) -> None:
    # The compilers that a job starts must end with it, and it with the process that watches it.
    os.setsid()
    threading.Thread(target=_follow_parent, daemon=True).start()
    if threads is not None:
        _confine(threads)
    channel = Channel(sender)
    try:
        job(spec, channel)
    except Exception as error:
        channel.report(failure(error))
    sender.send(None)


def _confine(threads: int) -> None:
    """JAX has no setting for threads, but every system respects the affinity mask."""
    for variable in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ[variable] = str(threads)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, usable_cores()[:threads])


def _follow_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    _end_group(os.getpid())


def _end_group(leader: int | None) -> None:
    if leader is not None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(leader, signal.SIGKILL)
