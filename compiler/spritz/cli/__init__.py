"""The `spritz` command."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Sequence

from spritz.cli.parser import make_parser
from spritz.errors import FAULTS, SpritzError

_USER_ERRORS: tuple[type[Exception], ...] = (SpritzError, OSError, MemoryError, *FAULTS.values())


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 0 for success, 1 for results that differ, and 2 for any other failure."""
    options = make_parser().parse_args(arguments)
    try:
        report = options.command(options)
        print(json.dumps(report.facts, indent=2) if options.json else report.text, flush=True)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more as it ends.
        return 141
    except _USER_ERRORS as error:
        if options.traceback:
            raise
        message = _message(error)
        if options.json:
            print(json.dumps({"error": type(error).__name__, "message": message}, indent=2))
        print(f"spritz: error: {message}", file=sys.stderr)
        return 2
    return int(report.differs)


def _message(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error) or type(error).__name__
