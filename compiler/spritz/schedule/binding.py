"""Kernels for a plan's tasks, and the constants that they are passed."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np

from spritz.ir.graph import Compute
from spritz.ir.value import Bounds, Type, Value, is_float
from spritz.kernels.access import Slot
from spritz.kernels.lower import Kernel
from spritz.kernels.packing import Packing
from spritz.kernels.workload import Workload, workload_of
from spritz.paging import release
from spritz.schedule.memory import aligned, is_overhung
from spritz.schedule.plan import Buffer, Invoke, Plan, Task


@dataclass(frozen=True, eq=False)
class Weights:
    """A constant as native code reads it: `contents` as they are, or rearranged by a packing."""

    type: Type
    contents: dict[Slot, np.ndarray]
    packing: Packing | None = None

    def fill(self, array: np.ndarray) -> None:
        if self.packing is None:
            (source,) = self.contents.values()
            array[...] = source
            release(source)
        else:
            self.packing.fill(array, self.contents)


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    args: tuple[Buffer | Weights, ...]
    shares: dict[tuple[Buffer, bool], tuple[Bounds, ...]]
    """By buffer and whether it is written, the first and last element that each worker touches."""
    workload: Workload


class Binding:
    """`launches` has the kernel and arguments of each task. Equal work shares a kernel, equal data its weights."""

    def __init__(
        self,
        plan: Plan,
        make_kernel: Callable[[Workload, bool], Kernel],
        library_kernel: Callable[[Compute, dict[Value, Slot], bool], Kernel | None] = lambda *_: None,
    ) -> None:
        """Both are told whether the work is to be split over the team. `library_kernel` is asked first."""
        self._make_kernel, self._library_kernel = make_kernel, library_kernel
        self._kernels: dict[Hashable, Kernel] = {}
        self._weights: dict[Hashable, Weights] = {}
        self._finite: dict[int, bool] = {}
        self.launches = {task: self._launch(task) for task in plan.tasks()}
        for step in plan.steps():
            for buffer in step.args if isinstance(step, Invoke) else ():
                self.argument(buffer)
        self.kernels = {kernel: number for number, kernel in enumerate(self._kernels.values())}
        self.weights = {weights: number for number, weights in enumerate(self._weights.values())}

    def kernel(self, task: Task, workload: Workload) -> Kernel:
        return self._make_kernel(workload, task.placement == "split")

    def argument(self, buffer: Buffer) -> Buffer | Weights:
        """What to pass for a buffer that is read as it is."""
        if buffer.data is None:
            return buffer
        slot = Slot("constant", buffer.type, buffer.strides)
        return self._weights.setdefault(id(buffer.data), Weights(buffer.type, {slot: buffer.data}))

    def room(self, buffer: Buffer) -> int:
        """`Slot.room`. Only floats have any, since a stray integer could become an index."""
        return aligned(buffer.nbytes) // 4 if buffer.is_scratch and is_overhung(buffer) else 0

    def _launch(self, task: Task) -> Launch:
        slots: dict[Buffer, Slot] = {}
        for buffer in dict.fromkeys(task.buffers.values()):
            is_constant = buffer.data is not None
            known = is_constant, self._is_finite(buffer), self.room(buffer)
            slots[buffer] = Slot(f"p{len(slots)}", buffer.type, buffer.strides, *known)
        by_value = {value: slots[buffer] for value, buffer in task.buffers.items()}
        workload, split = workload_of(task.op, by_value, task.working_set), task.placement == "split"
        key: Hashable = workload, split, task.team, type(task.op).__name__
        if key not in self._kernels:
            self._kernels[key] = self._library_kernel(task.op, by_value, split) or self.kernel(task, workload)
        kernel = self._kernels[key]

        buffers = {slot: buffer for buffer, slot in slots.items()}
        packed = {packing.slot: self._packed(packing, buffers) for packing in kernel.packings}
        args = tuple(packed.get(slot) or self.argument(buffers[slot]) for slot in kernel.params)
        shares = {(buffers[slot], written): parts for (slot, written), parts in kernel.shares.items()}
        return Launch(kernel, args, shares, workload)

    def _packed(self, packing: Packing, buffers: dict[Slot, Buffer]) -> Weights:
        contents = {slot: data for slot in packing.sources if (data := buffers[slot].data) is not None}
        key = (packing.recipe, *(id(contents[slot]) for slot in packing.sources))
        return self._weights.setdefault(key, Weights(packing.slot.type, contents, packing))

    def _is_finite(self, buffer: Buffer) -> bool:
        if buffer.data is None:
            return False
        if id(buffer.data) not in self._finite:
            self._finite[id(buffer.data)] = not is_float(buffer.type.dtype) or bool(np.isfinite(buffer.data).all())
            release(buffer.data)
        return self._finite[id(buffer.data)]
