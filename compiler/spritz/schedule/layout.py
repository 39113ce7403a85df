"""Which dimension of each scratch buffer is contiguous.

A product with weights is fastest with its lanes along the axis that only the weights have: the output
channels of a convolution. That choice spreads to everything that walks the same axis, across branches and
loops too, since they share buffers. Inputs, outputs and arguments stay row-major.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence

from spritz.ir.cost import arithmetic, weight_factors
from spritz.ir.expr import Expr, Var, reductions
from spritz.ir.index import row_major_strides, stride_along
from spritz.schedule.plan import Buffer, Invoke, Routine, Task, walk_steps

_ALIASING_BYTES = 2048  # Rows this far apart fall into the same few sets of a first-level cache.
_LINE_BYTES = 64


def choose_layouts(routine: Routine) -> None:
    steps = list(walk_steps(routine.steps))
    tasks = [step for step in steps if isinstance(step, Task)]
    fixed = {b for step in steps if isinstance(step, Invoke) for arg in (*step.args, *step.results) for b in arg.ring}
    fixed.update(buffer for task in tasks if task.op.is_row_major for buffer in task.writes())
    touching: dict[Buffer, list[Task]] = {}
    for task in tasks:
        for buffer in task.buffers.values():
            touching.setdefault(buffer, []).append(task)

    inner: dict[Buffer, int] = {}
    heaviest_first = sorted(tasks, key=lambda task: arithmetic(task.op), reverse=True)
    pending = deque((task, axis) for task in heaviest_first if (axis := _weight_axis(task)) is not None)
    settled = {task for task, _ in pending}
    multiplied = {buffer for task in settled for buffer in task.reads()}
    while pending:
        task, axis = pending.popleft()
        for buffer, index in _accesses(task):
            along = [d for d, coordinate in enumerate(index) if stride_along(coordinate, axis) == 1]
            if along and buffer.is_scratch and buffer not in inner and buffer not in fixed:
                inner.update(dict.fromkeys(buffer.ring, along[-1]))
                for other in (other for member in buffer.ring for other in touching.get(member, ())):
                    if other not in settled and (follows := _axis_along(other, buffer.ring, along[-1])) is not None:
                        settled.add(other)
                        pending.append((other, follows))
    for buffer, dimension in inner.items():
        buffer.strides = _strides(buffer, dimension, padded=not multiplied.isdisjoint(buffer.ring))


def _accesses(task: Task) -> Iterator[tuple[Buffer, Sequence[Expr]]]:
    for store in task.op.stores:
        yield task.buffers[task.op.results[store.target]], store.index
    for node in task.op.loads():
        yield task.buffers[node.source], node.args


def _weight_axis(task: Task) -> Var | None:
    for node in reductions(task.op.expressions()):
        if factors := weight_factors(node):
            weight, other = factors
            # A depthwise convolution has no such axis, and does well in whatever layout its neighbours have.
            axes = [axis for axis in reversed(task.op.axes) if axis in weight.vars and axis not in other.args]
            if axes:
                return max(axes, key=lambda axis: (axis not in other.vars, axis.extent))
    return None


def _axis_along(task: Task, ring: Sequence[Buffer], dimension: int) -> Var | None:
    """The axis of `task` that walks a dimension of the buffer."""
    for buffer, index in _accesses(task):
        if buffer in ring:
            for axis in task.op.axes:
                if stride_along(index[dimension], axis) == 1:
                    return axis
    return None


def _strides(buffer: Buffer, inner: int, padded: bool) -> tuple[int, ...]:
    shape, itemsize = buffer.type.shape, buffer.type.dtype.itemsize
    order = [*(d for d in range(len(shape)) if d != inner), inner]
    sizes = [shape[d] for d in order]
    if padded and sizes[-1] * itemsize % _ALIASING_BYTES == 0 and buffer.type.size > 8 * sizes[-1]:
        sizes[-1] += _LINE_BYTES // itemsize
    strides = dict(zip(order, row_major_strides(sizes), strict=True))
    return tuple(strides[d] for d in range(len(shape)))
