"""A program on one device, in each of the three ways that its control flow can run."""

from __future__ import annotations

import ctypes
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from spritz.codegen.gpu.launcher import blocks_for, launcher_depth
from spritz.codegen.gpu.program import PROGRAM, TEAM_ADDRESSES, launch_name, private_bytes
from spritz.codegen.status import TOO_DEEP
from spritz.errors import ToolchainError
from spritz.ir import Graph
from spritz.kernels.gpu.lower import GpuKernel
from spritz.runtime.gpu.device import Device, NativeCalls, Parameters, Resource
from spritz.runtime.host import HostDriven
from spritz.runtime.team import error_for
from spritz.runtime.toolchain import load_library
from spritz.schedule.binding import Binding
from spritz.schedule.grid import NATIVE_STACK_BYTES, Frames, Grid, can_stop, is_unbounded, kernel_of, weight_offsets
from spritz.schedule.memory import ALIGNMENT
from spritz.schedule.plan import Plan, Task

_SPIN_SECONDS = 0.02  # After which a caller that waits for the device sleeps between looks.


class Loaded(ABC):
    """Made and used while its device is current, by one thread at a time."""

    def __init__(self, device: Device, image: bytes, plan: Plan, binding: Binding) -> None:
        self.device, self.plan, self.binding = device, plan, binding
        self.module = device.load(image)
        self.offsets, nbytes = weight_offsets(binding)
        self.weights = device.allocate(nbytes)
        for weights, offset in self.offsets.items():
            array = np.empty(weights.type.shape, weights.type.dtype)
            weights.fill(array)
            if array.size:
                device.to_device(self.weights.address + offset, array.ctypes.data, array.nbytes, 0)
            device.synchronize(0)

    @abstractmethod
    def run(self, stream: int, tensors: Sequence[int]) -> None:
        """Returns when all is queued, or when all has run if it could have failed."""

    def error(self, status: int, depth: str) -> Exception:
        if status == TOO_DEEP:
            return RecursionError(f"the model's recursion is deeper than {depth}")
        return error_for(status, self.plan.faults)


class _Mailbox(ctypes.Structure):
    """As in ``gpu.h``."""

    _fields_ = (("status", ctypes.c_int), ("interrupt", ctypes.c_int))


class _Workspace(NamedTuple):
    memory: tuple[Resource, ...]
    params: Parameters
    mailbox: _Mailbox


class OneKernel(Loaded):
    """The device and worker levels. Each stream has a workspace, so calls on different streams may overlap."""

    def __init__(self, device: Device, image: bytes, plan: Plan, binding: Binding, grid: Grid) -> None:
        super().__init__(device, image, plan, binding)
        self.grid = grid
        self.can_stop, self.may_hang = can_stop(plan), any(map(is_unbounded, plan.steps()))
        self.depth = f"{grid.frames.depth} calls"
        if grid.stack == "native" and plan.routines[1:]:
            device.reserve_stack(NATIVE_STACK_BYTES)
            self.depth = 'a GPU thread\'s own stack allows; Options(stack="shared") goes deeper'
        self.function = device.function(self.module, PROGRAM, grid.shared_bytes)
        # A barrier would wait for ever for a block that is not resident.
        self.blocks = min(grid.blocks, device.resident_blocks(self.function, grid.shared_bytes))
        if self.blocks < (grid.blocks if grid.resident else 1):
            raise ToolchainError(
                f"the program was built for {grid.blocks} blocks, and this device holds {self.blocks}: "
                f"compile with Options(blocks={max(self.blocks, 1)})"
            )
        if self.blocks > 1 and not device.is_cooperative:
            raise ToolchainError('this device has no cooperative launch: compile with Options(level="kernels")')
        self.workspaces: dict[int, _Workspace] = {}

    def _workspace(self, stream: int, tensors: int) -> _Workspace:
        shared = self.plan.main.frame["shared"] + self.grid.frames.depth * self.grid.frames.shared
        scratch = self.device.allocate(ALIGNMENT + shared + self.blocks * private_bytes(self.plan, self.grid))
        mapped, mailbox = self.device.allocate_mapped(ctypes.sizeof(_Mailbox))
        start = scratch.address + ALIGNMENT
        params = Parameters([self.weights.address, scratch.address, mailbox, start, start + shared, *[0] * tensors])
        workspace = _Workspace((scratch, mapped), params, _Mailbox.from_address(mapped.address))
        self._reset(workspace, stream)
        return workspace

    def _reset(self, workspace: _Workspace, stream: int) -> None:
        workspace.mailbox.status = workspace.mailbox.interrupt = 0
        arrivals = ctypes.c_uint(0)
        self.device.to_device(workspace.memory[0].address, ctypes.addressof(arrivals), ctypes.sizeof(arrivals), stream)
        self.device.synchronize(stream)

    def run(self, stream: int, tensors: Sequence[int]) -> None:
        if (workspace := self.workspaces.get(stream)) is None:
            workspace = self.workspaces[stream] = self._workspace(stream, len(tensors))
        workspace.params.addresses[TEAM_ADDRESSES:] = tensors  # type: ignore[call-overload]
        try:
            blocks, shared_bytes = self.blocks, self.grid.shared_bytes
            self.device.launch(self.function, blocks, shared_bytes, stream, workspace.params, cooperative=blocks > 1)
            if self.can_stop:
                self._wait(stream)
        except KeyboardInterrupt:
            workspace.mailbox.interrupt = 1
            self.device.synchronize(stream)
            self._reset(workspace, stream)
            raise
        if status := workspace.mailbox.status:
            self._reset(workspace, stream)
            raise self.error(status, self.depth)

    def _wait(self, stream: int) -> None:
        """Python sees no Ctrl-C while the driver waits, so a program that might never end is polled."""
        if not self.may_hang:
            self.device.synchronize(stream)
            return
        patience = time.monotonic() + _SPIN_SECONDS
        while not self.device.is_idle(stream):
            if time.monotonic() > patience:
                time.sleep(_SPIN_SECONDS / 100)


class _Separate(Loaded):
    def __init__(self, device: Device, image: bytes, plan: Plan, binding: Binding) -> None:
        super().__init__(device, image, plan, binding)
        self.functions = {
            kernel: device.function(self.module, launch_name(number), kernel.shared_bytes)
            for kernel, number in binding.kernels.items()
            if isinstance(kernel, GpuKernel)
        }


class _Launcher(ctypes.Structure):
    """As in ``launcher.h``."""

    _fields_ = tuple(
        (name, ctypes.c_void_p)
        for name in (*NativeCalls._fields, "functions", "stream", "weights", "scratch", "interrupt")
    )


class NativeHost(_Separate):
    """The kernels level."""

    def __init__(self, device: Device, image: bytes, plan: Plan, binding: Binding, launcher: str) -> None:
        super().__init__(device, image, plan, binding)
        self.program = load_library(launcher).program
        self.handles = (ctypes.c_void_p * len(self.functions))(*map(int, self.functions.values()))
        self.calls = device.native_calls()
        self.may_hang = any(map(is_unbounded, plan.steps()))
        self.scratch_bytes = plan.main.frame["private"] + launcher_depth(plan) * Frames.of(plan, 1).private
        self.scratch: dict[int, Resource] = {}

    def run(self, stream: int, tensors: Sequence[int]) -> None:
        if stream not in self.scratch:
            self.scratch[stream] = self.device.allocate(self.scratch_bytes)
        interrupt = ctypes.c_int(0)
        memory = self.weights.address, self.scratch[stream].address, ctypes.addressof(interrupt)
        launcher = _Launcher(*self.calls, ctypes.addressof(self.handles), stream, *memory)
        args = ctypes.byref(launcher), (ctypes.c_void_p * len(tensors))(*tensors)
        status = self._interruptibly(args, interrupt) if self.may_hang else self.program(*args)
        if status < 0:
            raise self.device.error(-status, "a launch or a copy")
        if status:
            raise self.error(status, f"{launcher_depth(self.plan)} calls")

    def _interruptibly(self, args: tuple[object, ...], interrupt: ctypes.c_int) -> int:
        """On another thread, so that this one can see Ctrl-C."""

        def run() -> int:
            with self.device.current():
                return int(self.program(*args))

        with ThreadPoolExecutor(1) as pool:
            try:
                return pool.submit(run).result()
            finally:
                interrupt.value = 1


class PythonHost(_Separate):
    """The host level."""

    def __init__(self, device: Device, image: bytes, plan: Plan, binding: Binding, graph: Graph) -> None:
        super().__init__(device, image, plan, binding)
        self.driven = _Driven(graph, self)

    def run(self, stream: int, tensors: Sequence[int]) -> None:
        self.driven.stream = stream
        try:
            self.driven.launch(*tensors)
        finally:
            self.device.synchronize(stream)  # The next call, on whichever stream, takes the same scratch.


class _Driven(HostDriven):
    def __init__(self, graph: Graph, loaded: _Separate) -> None:
        weights = [loaded.weights.address + offset for offset in loaded.offsets.values()]
        super().__init__(graph, loaded.plan, loaded.binding, weights)
        self.device, self.functions, self.stream = loaded.device, loaded.functions, 0

    def allocate(self, nbytes: int) -> tuple[object, int]:
        block = self.device.allocate(nbytes)
        return block, block.address

    def run_task(self, task: Task, addresses: list[int]) -> None:
        kernel = kernel_of(self.binding, task)
        self.device.launch(
            self.functions[kernel], blocks_for(kernel), kernel.shared_bytes, self.stream, Parameters(addresses)
        )

    def read(self, address: int, nbytes: int) -> int:
        value = ctypes.c_int64(0)
        self.device.to_host(ctypes.addressof(value), address, nbytes, self.stream)
        self.device.synchronize(self.stream)
        return value.value

    def write_index(self, address: int, index: int) -> None:
        value = ctypes.c_int64(index)
        self.device.to_device(address, ctypes.addressof(value), ctypes.sizeof(value), self.stream)
