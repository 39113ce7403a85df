"""Recursion on an explicit stack: all routines are one device function, and a call is a jump.

Each block has a stack of its own. A frame is the callee's private scratch, then a record of where to go back to
and of the caller's variables. The first frames lie in shared memory, if the options say so, and the rest in global.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from spritz.codegen.gpu.routine import GpuRoutine
from spritz.codegen.scalar import c_type
from spritz.codegen.status import TOO_DEEP
from spritz.codegen.writer import Writer
from spritz.schedule.binding import Binding
from spritz.schedule.grid import Grid
from spritz.schedule.plan import Buffer, Invoke, Plan, Routine, Task


class _Hoisting(Writer):
    """C++ lets no jump pass a declaration, so they are collected to stand at the top."""

    def __init__(self) -> None:
        super().__init__()
        self.variables: dict[str, str] = {}
        self.call_sites = 0

    def define(self, c_type: str, text: str) -> str:
        name = f"v{len(self.variables)}"
        self.variables[name] = c_type
        self.line(f"{name} = {text};")
        return name


class _StackRoutine(GpuRoutine):
    out: _Hoisting

    def prepare(self, others: Mapping[Routine, _StackRoutine]) -> None:
        self.others, self.number = others, self.plan.routines.index(self.routine)
        self.trips: dict[str, str] = {}
        self.names = {buffer: f"r{self.number}_{name}" for buffer, name in self.names.items()}
        for buffer, name in self.names.items():
            self.out.variables[name] = f"{c_type(buffer.type.dtype)}*"
            if buffer in self.grid.per_thread:
                self.out.variables[f"{name}_value"] = c_type(buffer.type.dtype)

    def point_at_frames(self, buffers: Sequence[Buffer]) -> None:
        """Set ``shared`` and ``own`` for this routine at ``depth``, and the pointers of `buffers`."""
        frames, main = self.grid.frames, self.plan.main
        if self.routine is main:
            self.out.line("shared = first_shared, own = first_own;")
        else:
            self.out.line(f"shared = first_shared + {main.frame['shared']} + (depth - 1) * {frames.shared}ll;")
            self.out.line(f"own = {self._frame()};")
        for buffer in buffers:
            if buffer.is_scratch:
                name = self.names[buffer]
                self.out.line(f"{name} = ({self.out.variables[name]})({self.scratch(buffer)});")

    def _frame(self) -> str:
        size, near = self.grid.frames.private + self.grid.frames.record, self.grid.near_frames
        far = f"first_own + {self.plan.main.frame['private']} + (depth - 1) * {size}ll"
        return (
            f"(depth <= {near} ? block_memory + {self.grid.stack_start} + (depth - 1) * {size} : {far})"
            if near
            else far
        )

    def scratch(self, buffer: Buffer) -> str:
        return f"&{self.names[buffer]}_value" if buffer in self.grid.per_thread else super().scratch(buffer)

    def counter(self, name: str, trips: str) -> str:
        self.out.variables[name] = "int64_t"
        self.trips[name] = trips
        return name

    def _live(self) -> list[str]:
        """The variables that a callee may overwrite, and that the frames do not tell."""
        live = [name for counter in self.loops for name in (counter, self.trips[counter])]
        if self.routine is not self.plan.main:
            for buffer, name in self.names.items():
                if buffer in self.grid.per_thread:
                    live.append(f"{name}_value")
                elif buffer.space in ("input", "output") or len(buffer.ring) > 1:
                    live.append(name)
        return live

    def invoke(self, step: Invoke, args: list[str]) -> None:
        out, callee, site = self.out, self.others[step.routine], self.out.call_sites
        out.call_sites += 1
        saved = {name: f"*({out.variables[name]}*)(record + {8 * place})" for place, name in enumerate(self._live(), 1)}
        out.line(f"if (depth++ == {self.grid.frames.depth}) stop(team, {TOO_DEEP});")
        out.line(f"record = {self._frame()} + {self.grid.frames.private};")
        self.sync()
        with out.block("if (threadIdx.x == 0)"):
            out.line(f"*(int*)record = {site};")
            for name, place in saved.items():
                out.line(f"{place} = {name};")
        self.sync()
        params = [callee.names[buffer] for buffer in (*step.routine.inputs, *step.routine.outputs)]
        passed = [out.define(out.variables[param], arg) for param, arg in zip(params, args, strict=True)]
        for param, value in zip(params, passed, strict=True):
            out.line(f"{param} = {value};")
        out.line(f"goto enter{callee.number};")
        out.line(f"back{site}:")
        for name, place in saved.items():
            out.line(f"{name} = {place};")
        out.line("depth--;")
        if self.routine is self.plan.main:
            self.point_at_frames([])
        else:
            self.point_at_frames([b for b in self.names if len(b.ring) == 1 and b not in self.grid.per_thread])


def render_with_stack(out: Writer, plan: Plan, binding: Binding, grid: Grid, callees: Mapping[Task, str]) -> None:
    """Define ``routine0`` as `GpuRoutine` does, with all functions inside it."""
    body = _Hoisting()
    renderers = {routine: _StackRoutine(body, plan, binding, routine, grid, callees) for routine in plan.routines}
    outer = GpuRoutine(out, plan, binding, plan.main, grid, callees)
    for renderer in renderers.values():
        renderer.prepare(renderers)
    for buffer in (*plan.main.inputs, *plan.main.outputs):
        body.line(f"{renderers[plan.main].names[buffer]} = {outer.names[buffer]};")
    for routine, renderer in renderers.items():
        with body.block("" if routine is plan.main else f"enter{renderer.number}:"):
            renderer.point_at_frames(list(renderer.names))
            renderer.declare_turns()
            renderer.steps(routine.steps)
            if routine is plan.main:
                body.line("return;")
            else:
                body.line(f"record = own + {grid.frames.private};")
                body.line("goto back;")
    with body.block("back: switch (*(int*)record)"):
        for site in range(body.call_sites):
            body.line(f"case {site}: goto back{site};")

    with out.block(outer.head()):
        out.line("char *const first_shared = shared, *const first_own = own, *record = 0;")
        for name, declared in body.variables.items():
            out.line(f"{declared} {name} = 0;")
        for line in body.lines:
            out.line(line)
