"""The tune command."""

from __future__ import annotations

import argparse
import math
from dataclasses import asdict

from spritz.cli.report import Report
from spritz.cli.subject import open_subject
from spritz.tune.store import store_path


def tune(options: argparse.Namespace) -> Report:
    """Search for a faster schedule on this machine, and keep it for later compilations."""
    subject = open_subject(options)
    args, kwargs = subject.call()
    outcome = subject.program(subject.settings).tune(options.seconds, *args, **kwargs)
    facts = asdict(outcome) | {"speedup": None if math.isnan(outcome.speedup) else outcome.speedup}
    ending = "nothing is left to try" if outcome.finished else "run this again to search further"
    return Report(facts | {"records": str(store_path())}, f"{outcome}\n{ending}; the records are in {store_path()}")
