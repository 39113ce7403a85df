"""A GPU program as the rest of Spritz sees it. It is loaded on a device when it first runs there."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from spritz.errors import ToolchainError
from spritz.hardware import Gpu
from spritz.ir import Graph
from spritz.runtime.executable import Executable
from spritz.runtime.gpu.compilers import Usage, build_image
from spritz.runtime.gpu.device import Device, Resource
from spritz.runtime.gpu.drivers import open_device
from spritz.runtime.gpu.emulator import Emulator
from spritz.runtime.gpu.loaded import Loaded

_VECTOR_ELEMENTS = 4  # Kernels take each tensor to be aligned to so many.


@dataclass(frozen=True)
class Summary:
    """A build in figures."""

    level: str
    kernels: int
    barriers: int
    blocks: int
    shared_bytes: int
    resident_bytes: int


@dataclass
class _OnDevice:
    loaded: Loaded
    lock: threading.Lock = field(default_factory=threading.Lock)
    copies: dict[tuple[int, int], Resource] = field(default_factory=dict)
    """Room for tensors that cannot be used where they are, by stream and position."""


class GpuProgram(Executable):
    def __init__(
        self,
        graph: Graph,
        source: str,
        gpu: Gpu,
        emulate: bool,
        load: Callable[[Device, bytes], Loaded],
        summary: Summary,
        plan_text: str,
    ) -> None:
        super().__init__(graph)
        self.source, self.gpu, self.emulate, self.summary = source, gpu, emulate, summary
        self._load, self._plan_text = load, plan_text
        self._devices: dict[int, _OnDevice] = {}
        self._loading = threading.Lock()
        self._alignments = [_VECTOR_ELEMENTS * type.dtype.itemsize if type.size > 1 else 1 for type in self.inputs]
        self.usage: dict[str, Usage] = {}
        """Of each function, as the maker's compiler reports it."""
        if emulate:
            self._image = source.encode()
            self._on(0)
        else:
            self._image, self.usage = build_image(source, gpu)

    def _on(self, ordinal: int) -> _OnDevice:
        if ordinal not in self._devices:
            device = Emulator(self.gpu) if self.emulate else open_device(self.gpu.target, ordinal)
            if device.gpu.arch != self.gpu.arch:
                raise ToolchainError(f"the program was built for {self.gpu.arch}, and the device is {device.gpu.arch}")
            with self._loading, device.current():
                if ordinal not in self._devices:
                    self._devices[ordinal] = _OnDevice(self._load(device, self._image))
        return self._devices[ordinal]

    def _room(self, place: _OnDevice, stream: int, position: int, nbytes: int) -> int:
        if (stream, position) not in place.copies:
            place.copies[stream, position] = place.loaded.device.allocate(nbytes)
        return place.copies[stream, position].address

    def launch(self, *addresses: int) -> None:
        """The tensors are copied to the first device and back."""
        place, count = self._on(0), len(self.inputs)
        device, sizes = place.loaded.device, [type.nbytes for type in (*self.inputs, *self.outputs)]
        with place.lock, device.current():
            there = [self._room(place, 0, position, nbytes) for position, nbytes in enumerate(sizes)]
            tensors = list(zip(addresses, there, sizes, strict=True))
            try:
                for here, copy, nbytes in tensors[:count]:
                    if nbytes:
                        device.to_device(copy, here, nbytes, 0)
                place.loaded.run(0, there)
                for here, copy, nbytes in tensors[count:]:
                    if nbytes:
                        device.to_host(here, copy, nbytes, 0)
            finally:
                device.synchronize(0)

    def on_device(self, target: str, ordinal: int) -> Callable[[int, Sequence[int]], None]:
        if self.emulate:
            return super().on_device(target, ordinal)
        if target != self.gpu.target:
            raise TypeError(f"this program was compiled for {self.gpu.target}, and the tensors are on a {target} GPU")
        return partial(self._launch_there, self._on(ordinal))

    def _launch_there(self, place: _OnDevice, stream: int, addresses: Sequence[int]) -> None:
        with place.lock, place.loaded.device.current():
            there = list(addresses)
            for position, alignment in enumerate(self._alignments):
                if there[position] % alignment:  # A view that starts inside its storage.
                    nbytes = self.inputs[position].nbytes
                    there[position] = self._room(place, stream, position, nbytes)
                    place.loaded.device.copy(there[position], addresses[position], nbytes, stream)
            place.loaded.run(stream, there)

    def explain(self) -> str:
        gpu, summary = self.gpu, self.summary
        lines = [
            f"{gpu.target} {gpu.arch}{' (emulated)' * self.emulate}: {summary.blocks} blocks of {gpu.threads} threads",
            f"shared memory: {summary.shared_bytes} bytes a block, of which weights keep {summary.resident_bytes}",
        ]
        if self.usage:
            registers, _, stack = map(max, zip(*self.usage.values(), strict=True))
            spills = [f"{use.spilled_bytes} bytes in {name}" for name, use in self.usage.items() if use.spilled_bytes]
            lines.append(
                f"registers: {registers} a thread, stack: {stack} bytes, spills: {', '.join(spills) or 'none'}"
            )
        return "\n".join([*lines, self._plan_text])
