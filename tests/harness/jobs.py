"""Jobs that misbehave, in a module that a measurement's own process can import."""

import os
import subprocess
import time
from pathlib import Path


def crash(spec, channel):
    os._exit(7)


def hang(spec, channel):
    Path(spec["pid_file"]).write_text(str(subprocess.Popen(["sleep", "600"]).pid))
    channel.limit(0.1)
    time.sleep(600)


def succeed_then_crash(spec, channel):
    channel.report({"status": "ok", "setup": "first"})
    os._exit(7)


def import_something_absent(spec, channel):
    import a_peer_that_is_not_installed  # noqa: F401
