"""What a measurement was taken on: hardware, software and commit."""

import importlib.metadata
import os
import platform
import re
import subprocess
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import psutil

from harness import ROOT

PACKAGES = ("spritz", "torch", "jax", "onnx", "onnxruntime", "onnxruntime-gpu", "openvino", "numpy")


def detect_device() -> str:
    torch_version = _versions().get("torch", "+cpu")
    if Path("/dev/kfd").exists() and "rocm" in torch_version:
        return "rocm"
    if Path("/dev/nvidiactl").exists() and not re.search(r"\+(cpu|rocm)", torch_version):
        return "cuda"
    return "cpu"


def usable_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def thread_count(threads: int | str) -> int:
    """The configured number, as far as this process has cores for it."""
    available = len(usable_cores())
    return available if threads == "all" else min(int(threads), available)


def peak_memory() -> int:
    """The most bytes that this process has held in memory; what it holds now, where there is no /proc."""
    peak = _proc_field("self/status", "VmHWM")
    return 1024 * int(peak.split()[0]) if peak else psutil.Process().memory_info().rss


def describe(device: str, threads: int) -> dict[str, Any]:
    """Records may be compared only if their `hardware` is equal."""
    compiler = _output(*os.environ.get("CC", "cc").split(), "--version")
    return {
        "device": device,
        "hardware": _hardware(device, threads),
        "system": platform.platform(),
        "versions": {"python": platform.python_version(), "cc": compiler, **_versions()},
        "commit": _output("git", "-C", str(ROOT), "describe", "--always", "--dirty") or "unknown",
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
    }


def _hardware(device: str, threads: int) -> str:
    name = _proc_field("cpuinfo", "model name") or platform.machine()
    # Virtual machines give one name to several generations of processor.
    if family := _proc_field("cpuinfo", "cpu family"):
        name += f" (family {family}, model {_proc_field('cpuinfo', 'model')})"
    cpu = f"{name}, {threads} thread{'s' if threads > 1 else ''}"
    if device == "cpu":
        return cpu
    gpu = _output("nvidia-smi", "--query-gpu=name", "--format=csv,noheader") if device == "cuda" else ""
    if not gpu:
        import torch

        gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    return f"{gpu} with {cpu}"


def _versions() -> dict[str, str]:
    versions = {}
    for package in PACKAGES:
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return versions


def _proc_field(file: str, key: str) -> str:
    path = Path("/proc", file)
    match = re.search(rf"^{key}\s*:\s*(.+)$", path.read_text(), re.MULTILINE) if path.exists() else None
    return match[1] if match else ""


def _output(*command: str) -> str:
    """The first line that a command prints, or nothing if it fails."""
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.partition("\n")[0]
    except (OSError, subprocess.CalledProcessError):
        return ""
