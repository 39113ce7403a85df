"""A whole program as one native call on the thread team."""

from __future__ import annotations

import ctypes
import struct

from spritz.codegen.status import INTERRUPTED
from spritz.hardware import Cpu
from spritz.ir import Graph
from spritz.ir.interpreter import MAX_CALL_DEPTH
from spritz.runtime import team
from spritz.runtime.executable import Executable, alarms_of
from spritz.runtime.memory import allocate, place_weights
from spritz.runtime.toolchain import load_library
from spritz.schedule.binding import Binding
from spritz.schedule.plan import Plan, Space
from spritz.schedule.report import explain

_STACK_BYTES = 4096 * MAX_CALL_DEPTH
_MAX_FRAME_BYTES = 1 << 36  # Address space for the frames of a recursion, which lowers the depth if they are huge.


class CpuProgram(Executable):
    def __init__(
        self, graph: Graph, plan: Plan, binding: Binding, source: str, cpu: Cpu, may_run_alone: bool = False
    ) -> None:
        """If it `may_run_alone`, the runtime leaves out the team whenever it finds that faster."""
        super().__init__(graph)
        self.source = source
        self._explanation = explain(plan, binding, "device")
        self._faults = plan.faults
        self._library = load_library(source, cpu.flags, cpu.identity)
        self.alarms = alarms_of(self._library, graph)
        self._launch = team.launcher()
        self._pack = struct.Struct(f"{len(self.inputs) + len(self.outputs)}P").pack
        self._weights = place_weights(binding.weights)
        self._constants = (ctypes.c_void_p * len(self._weights))(*(array.ctypes.data for array in self._weights))

        recursive = len(plan.routines) > 1
        frames: dict[Space, int] = {
            space: max((routine.frame[space] for routine in plan.routines[1:]), default=0) for space in plan.main.frame
        }
        depth = min(MAX_CALL_DEPTH, _MAX_FRAME_BYTES // max(*frames.values(), 1))
        self._shared_bytes = plan.main.frame["shared"] + depth * frames["shared"]
        self._job = team.Job(
            run=ctypes.cast(self._library.program, ctypes.c_void_p),
            constants=ctypes.addressof(self._constants),
            own_bytes=plan.main.frame["private"] + depth * frames["private"] + recursive * _STACK_BYTES,
            stack_bytes=recursive * _STACK_BYTES,
            max_depth=depth,
            workers=plan.workers,
            may_run_alone=may_run_alone and plan.workers > 1,
        )
        # Each call takes a workspace, so that threads need no lock and a fork cannot leave one held.
        self._idle = [self._workspace()]

    def _workspace(self) -> tuple[object, ...]:
        job = team.Job.from_buffer_copy(self._job)
        sparse = bool(job.stack_bytes)
        block = allocate(self._shared_bytes + job.own_bytes * job.workers, sparse)
        job.shared, job.own = block.ctypes.data, block.ctypes.data + self._shared_bytes
        return ctypes.byref(job), block

    def launch(self, *addresses: int) -> None:
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = self._workspace()
        try:
            # If Python's handler lets an interrupt pass, starting again is right, since programs are pure.
            while (status := self._launch(workspace[0], self._pack(*addresses))) == INTERRUPTED:
                pass
        finally:
            self._idle.append(workspace)
        if status:
            raise team.error_for(status, self._faults)

    def explain(self) -> str:
        return self._explanation
