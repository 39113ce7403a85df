"""What the compiler knows of a processor. All of it is data; nothing else asks the machine."""

from __future__ import annotations

import os
import platform
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path


@dataclass(frozen=True)
class Cpu:
    name: str
    lanes: int
    """float32 elements in a vector register."""
    registers: int
    flags: tuple[str, ...]
    """What makes the C compiler target it."""
    private_cache: int = 1 << 20
    """Bytes of the largest cache that a core has to itself."""
    shared_cache: int = 32 << 20
    byte_speed: float = 0
    """How many products of bytes it sums in the time of one of floats."""
    identity: str = ""
    """Tells apart the machines for which `flags` mean different things."""


CPUS = {
    cpu.name: cpu
    for cpu in (
        Cpu("avx512", 16, 32, ("-march=x86-64-v4", "-mprfchw", "-mprefer-vector-width=512"), byte_speed=4 / 3),
        Cpu("avx2", 8, 16, ("-march=x86-64-v3", "-mprfchw"), byte_speed=4 / 3),
        Cpu("neon", 4, 32, ()),
        Cpu("generic", 4, 16, ()),
    )
}


@dataclass(frozen=True)
class Gpu:
    arch: str
    target: str
    multiprocessors: int
    warp: int
    """Threads that run in step and can exchange registers."""
    shared_bytes: int
    """The most shared memory that one block may ask for."""
    threads: int = 256
    """Of each block. One block of this size to a multiprocessor may use all the registers that a thread can."""


GPUS = {
    gpu.arch: gpu
    for gpu in (
        Gpu("sm_90", "cuda", 132, 32, 227 << 10),  # H100. The first of a target is its default.
        Gpu("sm_75", "cuda", 40, 32, 64 << 10),  # T4
        Gpu("sm_80", "cuda", 108, 32, 163 << 10),  # A100
        Gpu("sm_86", "cuda", 72, 32, 99 << 10),  # A10
        Gpu("sm_89", "cuda", 58, 32, 99 << 10),  # L4
        Gpu("gfx90a", "rocm", 104, 64, 64 << 10),  # MI210
        Gpu("gfx908", "rocm", 120, 64, 64 << 10),  # MI100
        Gpu("gfx942", "rocm", 304, 64, 64 << 10),  # MI300X
    )
}
"""For building without the device. A device that is present describes itself."""

_FEATURES = {
    "avx512": {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"},
    "avx2": {"avx2", "fma", "bmi2", "f16c", "movbe"},
    "neon": {"asimd"},
    "generic": set(),
}


@cache
def _cpuinfo() -> dict[str, str]:
    path = Path("/proc/cpuinfo")
    first = path.read_text().partition("\n\n")[0] if path.exists() else ""
    return {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in first.splitlines())}


def _features() -> set[str]:
    features = set((_cpuinfo().get("flags") or _cpuinfo().get("Features", "")).split())
    if platform.machine() in ("arm64", "aarch64"):
        features.add("asimd")
    return features


def runnable_cpus() -> list[str]:
    """The instruction sets that this machine has, best first."""
    return [name for name, needed in _FEATURES.items() if needed <= _features()]


@cache
def detect_cpu(name: str | None = None) -> Cpu:
    """This machine, with the instruction set `name` or else its best."""
    if name is not None and name not in CPUS:
        raise ValueError(f"arch for the CPU is one of {', '.join(CPUS)}, not {name!r}")
    cpu = replace(CPUS[name or runnable_cpus()[0]], identity=f"{platform.machine()} {_cpuinfo().get('model name')}")
    if cpu.name == "avx512" and "avx512_vnni" in _features():
        cpu = replace(cpu, flags=(*cpu.flags, "-mavx512vnni"), byte_speed=4)
    return replace(
        cpu, private_cache=_cache_bytes(2, cpu.private_cache), shared_cache=_cache_bytes(3, cpu.shared_cache)
    )


def _cache_bytes(level: int, default: int) -> int:
    size = Path(f"/sys/devices/system/cpu/cpu0/cache/index{level}/size")
    return int(size.read_text().strip().rstrip("K")) << 10 if size.exists() else default


def available_cores() -> int:
    """The cores that this process may use: its affinity mask, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = Path("/sys/fs/cgroup/cpu.max")
    quota, period = limit.read_text().split() if limit.exists() else ("max", "")
    return cores if quota == "max" else max(1, min(cores, int(quota) // int(period)))
