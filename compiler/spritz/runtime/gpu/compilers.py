"""Device code from NVRTC and hiprtc, neither of which needs a device, through the cache."""

from __future__ import annotations

import re
import zipfile
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from spritz.errors import ToolchainError
from spritz.hardware import Gpu
from spritz.runtime.cache import cached
from spritz.runtime.gpu.bindings import cuda_module, hip_library, hip_module, invoke


class Usage(NamedTuple):
    """Of one thread in a function, as its compiler reports."""

    registers: int
    """Zero for a function that is no kernel."""
    spilled_bytes: int
    stack_bytes: int


class Image(NamedTuple):
    code: bytes
    usage: dict[str, Usage]


class _Compiler:
    """The two libraries have the same functions, under their own prefixes."""

    def __init__(self, api: ModuleType, prefix: str) -> None:
        self.api, self.prefix = api, prefix

    def call(self, name: str, *args: Any) -> Any:
        code, result = invoke(self.api, self.prefix + name, *args)
        if code:
            raise ToolchainError(f"{self.prefix}{name} failed with error {code}")
        return result

    def _fetch(self, program: Any, what: str) -> bytes:
        buffer = bytearray(max(self.call(f"Get{what}Size", program), 1))
        self.call(f"Get{what}", program, buffer)
        return bytes(buffer)

    def compile(self, source: str, flags: list[str], output: str) -> tuple[bytes, str]:
        """The `output`, such as ``"CUBIN"``, and the log."""
        program = self.call("CreateProgram", source.encode(), b"program.cu", 0, [], [])
        try:
            code, _ = invoke(self.api, f"{self.prefix}CompileProgram", program, len(flags), [f.encode() for f in flags])
            log = self._fetch(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
            if code:
                raise ToolchainError(f"{self.prefix} failed with error {code}:\n{log[:4000]}")
            return self._fetch(program, output), log
        finally:
            self.call("DestroyProgram", program if self.prefix == "nvrtc" else program.createRef())


def _compiler(target: str) -> _Compiler:
    return _Compiler(cuda_module("nvrtc"), "nvrtc") if target == "cuda" else _Compiler(hip_module("hiprtc"), "hiprtc")


def compiler_version(target: str) -> str:
    major, minor = _compiler(target).call("Version")
    # hiprtc gives the version of its interface, so only its file tells releases apart.
    return f"NVRTC {major}.{minor}" if target == "cuda" else Path(hip_library("hiprtc")).resolve().name


def _toolchain(gpu: Gpu) -> tuple[_Compiler, list[str], str]:
    """Neither may fuse a product with a sum on its own, since separate operators round twice."""
    if gpu.target == "cuda":
        flags = [f"--gpu-architecture={gpu.arch}", "--fmad=false", "--ptxas-options=-v", "--disable-warnings"]
        flags.append("--no-cache")  # The driver's cache would keep the code and lose the report.
        return _compiler(gpu.target), flags, "CUBIN"
    flags = [f"--offload-arch={gpu.arch}", "-O3", "-ffp-contract=off", "-w", "-Rpass-analysis=kernel-resource-usage"]
    return _compiler(gpu.target), flags, "Code"


def build_image(source: str, gpu: Gpu) -> Image:
    compiler, flags, output = _toolchain(gpu)

    def build(path: Path) -> None:
        code, log = compiler.compile(source, flags, output)
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("code", code)
            archive.writestr("log", log)

    return cached([source, *flags, compiler_version(gpu.target)], ".zip", build, _read_image)


def _read_image(path: Path) -> Image:
    try:
        with zipfile.ZipFile(path) as archive:
            code, log = archive.read("code"), archive.read("log").decode()
    except (zipfile.BadZipFile, KeyError):
        raise ToolchainError(f"{path} is damaged. Delete it, or set SPRITZ_CACHE to another folder") from None
    return Image(code, _usage(log))


def ptx_of(source: str, gpu: Gpu) -> str:
    """NVIDIA's portable assembly for `source`, for people and tests to read."""
    compiler, flags, _ = _toolchain(gpu)
    return compiler.compile(source, flags, "PTX")[0].rstrip(b"\0").decode()


def _usage(log: str) -> dict[str, Usage]:
    def total(text: str, pattern: str) -> int:
        return sum(map(int, re.findall(pattern, text)))

    _, *parts = re.split(r"(?:Function properties for|Function Name:) (\w+)", log)
    return {
        _plain(name): Usage(
            total(text, r"Used (\d+) registers") + total(text, r"\b[VA]GPRs: (\d+)"),
            total(text, r"(\d+) bytes spill stores") + 4 * total(text, r"VGPRs Spill: (\d+)"),
            total(text, r"(\d+) bytes stack frame") + total(text, r"ScratchSize \[bytes/lane\]: (\d+)"),
        )
        for name, text in zip(parts[::2], parts[1::2], strict=True)
    }


def _plain(mangled: str) -> str:
    found = re.search(r"(?:kernel|routine)\d+(?:_\d+)?", mangled)
    return found[0] if found else mangled
