"""A kernel as a device function that all threads of a block call together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container

import numpy as np

from spritz.codegen.kernel import KernelRenderer
from spritz.codegen.scalar import Scalars, c_type, operator_text
from spritz.codegen.writer import Writer
from spritz.hardware import Gpu
from spritz.ir.algebra import TRUE, all_of, conjuncts, substitute
from spritz.ir.cost import points
from spritz.ir.expr import Apply, Const, Expr, Linear, Var, is_apply
from spritz.ir.index import integer, mod, stride_along
from spritz.ir.value import BOOL, INT64, is_float
from spritz.kernels.access import Read, Slot, reads
from spritz.kernels.gpu.lower import SHARED_ALIGNMENT, GpuKernel
from spritz.kernels.gpu.threads import all_writes, is_team_loop
from spritz.kernels.nest import Assign
from spritz.kernels.statements import Body, Prefetch, Range, Sync, Tasks, Writes

WEIGHT_UNIT = SHARED_ALIGNMENT
_NARROW = 2**31 - 1


def by_value(kernel: GpuKernel, slot: Slot) -> bool:
    """A scalar that is only read is passed itself, since it may live in a register."""
    return slot.type.size == 1 and slot not in kernel.written and not slot.is_constant


class _GpuScalars(Scalars):
    """Indices take 32 bits where they fit: 64 cost a GPU twice the registers and instructions."""

    def __init__(self, values: Container[Slot], out: Writer, names: dict[Expr, str] | None) -> None:
        super().__init__(out, names)
        self.values = values

    def element(self, slot: Slot, offset: str) -> str:
        return slot.name if slot in self.values else super().element(slot, offset)

    def _define(self, node: Expr) -> str:
        if node.dtype != INT64 or not isinstance(node, Linear | Apply | Read):
            return super()._define(node)
        args = [self.names[arg] for arg in node.args]
        size = max(map(abs, node.bounds))
        if isinstance(node, Linear):
            terms = zip(node.args, node.coefficients, strict=True)
            size = abs(node.offset) + sum(max(*map(abs, arg.bounds), 1) * abs(scale) for arg, scale in terms)
            args = args if size <= _NARROW else [f"(int64_t){arg}" for arg in args]
        return self.out.define("int32_t" if size <= _NARROW else "int64_t", self._text(node, args))


class GpuKernelRenderer(KernelRenderer):
    def __init__(self, out: Writer, kernel: GpuKernel, gpu: Gpu) -> None:
        super().__init__(out)
        self.kernel, self.gpu = kernel, gpu
        self.values = {slot for slot in kernel.params if by_value(kernel, slot)}
        self.in_memory = {*kernel.params, *kernel.shared} - self.values
        self.team: list[Var] = []  # The thread loops that are open.

    def function(self, name: str, resident: Container[Slot] | None = None) -> None:
        """Without `resident` the function is to be a whole kernel's body, and takes constants by address.

        Otherwise it takes their offsets, in ``weights`` or in shared memory and in units of `WEIGHT_UNIT`: a
        loop would compute all its addresses ahead, and run out of registers to hold them.
        """
        placed = [slot for slot in self.kernel.params if slot.is_constant and resident is not None]
        params = [
            f"unsigned {slot.name}_at" if slot in placed else self._parameter(slot) for slot in self.kernel.params
        ]
        leading = ["int worker", *["const char* weights"] * (resident is not None)]
        qualifier = "INLINE" if resident is None or self.kernel.is_scalar else "OUTLINE"
        with self.out.block(f"{qualifier} void {name}({', '.join([*leading, *params])})"):
            for slot in placed:
                base, unit = ("block_memory", "u") if slot in (resident or ()) else ("weights", "ull")
                address = f"({c_type(slot.dtype)}*)({base} + {slot.name}_at * {WEIGHT_UNIT}{unit})"
                self.out.line(f"{self._parameter(slot)} = {address};")
            for slot, offset in self.kernel.shared.items():
                pointer = f"{c_type(slot.dtype)}*"
                self.out.line(f"{pointer} {slot.name} = ({pointer})(block_memory + {offset});")
            self.body(self.kernel.body)

    def _parameter(self, slot: Slot) -> str:
        if slot in self.values:
            return f"{c_type(slot.dtype)} {slot.name}"
        # On anything but a constant, `const __restrict` would invite loads through the read-only cache, which
        # does not see what other blocks write.
        qualified = "const {}* __restrict" if slot.is_constant else "{}*"
        return f"{qualified.format(c_type(slot.dtype))} {slot.name}"

    def scalars(self, names: dict[Expr, str] | None = None) -> Scalars:
        return _GpuScalars(self.values, self.out, names)

    def index_type(self, limit: int) -> str:
        return "int32_t" if limit < _NARROW // 2 else "int64_t"

    def declare(self, slot: Slot) -> None:
        if slot not in self.kernel.shared:
            # Left unset, it would count as live from one uTask to the next in the threads that never write it.
            self.out.line(f"{c_type(slot.dtype)} {slot.name}[{slot.type.size}] = {{}};")

    def body(self, body: Body) -> None:
        for statement in body:
            if isinstance(statement, Sync):
                self.out.line("__syncthreads();")
            else:
                super().body((statement,))

    def prefetch(self, prefetch: Prefetch) -> None:
        raise AssertionError("a GPU kernel loads ahead into registers")

    def tasks(self, tasks: Tasks) -> None:
        count = points(tasks.vars)
        self.out.line("#pragma unroll 1")
        with self.out.block(f"for ({self.index_type(count)} task = worker; task < {count}; task += gridDim.x)"):
            self.unflatten("task", tasks.vars)
            self.body(tasks.body)

    def range(self, loop: Range) -> None:
        if loop.kind == "thread":
            self._team_loop(loop)
        elif loop.kind == "vector":
            for writes in loop.body:
                assert isinstance(writes, Writes)
                self._vector(loop.var, writes)
        else:
            self.out.line("#pragma unroll" if loop.kind == "unrolled" else "#pragma unroll 1")
            super().range(loop)

    def _team_loop(self, loop: Range) -> None:
        self.team = [loop.var]
        while isinstance(inner := loop.body[0], Range) and is_team_loop(inner):
            self.team.append((loop := inner).var)
        count = points(self.team)
        # A shuffle needs its whole warp, so the spare threads repeat the work of the others.
        shuffles = any(writes.init for writes, _ in all_writes(loop.body))
        running = count + -count % self.gpu.warp if shuffles else count
        with self.out.block(f"if (threadIdx.x < {running})" if running < self.gpu.threads else ""):
            self.unflatten(f"(threadIdx.x % {count})" if running > count else "threadIdx.x", self.team)
            self.body(loop.body)

    def writes(self, writes: Writes) -> None:
        if writes.init:
            self._across_threads(writes)
        else:
            self._assign(writes.assigns, self.scalars())

    def _assign(self, assigns: tuple[Assign, ...], scalars: Scalars, vectors: dict[Assign, str] | None = None) -> None:
        """`vectors` names what stands in for the element that an assignment writes."""
        terms = [assign.value.args if self._is_multiply_add(assign) else (assign.value,) for assign in assigns]
        for assign, factors in zip(assigns, terms, strict=True):
            for expr in (*factors, assign.mask, *assign.index):
                scalars(expr)
        for assign, factors in zip(assigns, terms, strict=True):
            assert isinstance(assign.target, Slot)
            element = (vectors or {}).get(assign) or scalars.element(assign.target, scalars(assign.index[0]))
            dtype, args = assign.value.dtype, [*map(scalars, factors)]
            if len(args) > 1:
                value = operator_text("fma", dtype, [*args, element])
            else:
                value = operator_text(assign.combiner, dtype, [element, *args]) if assign.combiner else args[0]
            self.out.line(f"{'' if assign.mask is TRUE else f'if ({scalars(assign.mask)}) '}{element} = {value};")

    def _is_multiply_add(self, assign: Assign) -> bool:
        """Only sums may round once: elsewhere the result would differ from that of separate operators."""
        is_sum = assign.combiner == "add" and assign.target not in self.kernel.params
        return is_sum and is_float(assign.value.dtype) and is_apply(assign.value, "mul")

    def _across_threads(self, writes: Writes) -> None:
        """The innermost thread loop feeds the reduction, and lies within a warp."""
        scalars = self.scalars()
        alike: dict[tuple[str | None, np.dtype], list[Assign]] = defaultdict(list)
        for assign in writes.assigns:
            alike[assign.combiner, assign.value.dtype].append(assign)
        for (combiner, dtype), assigns in alike.items():
            assert combiner is not None
            totals = self._totals(combiner, dtype, [scalars(assign.value) for assign in assigns])
            for assign, (total, lane) in zip(assigns, totals, strict=True):
                assert isinstance(assign.target, Slot)
                element = scalars.element(assign.target, scalars(assign.index[0]))
                self.out.line(
                    f"if ({self.team[-1].name} == {lane} && threadIdx.x < {points(self.team)}) {element} = {total};"
                )

    def _totals(self, combiner: str, dtype: np.dtype, parts: list[str], distance: int = 1) -> list[tuple[str, int]]:
        """For each of `parts`, a variable with its total over the lanes, and the lane that has it.

        Two lanes divide their parts between them, so that each shuffle serves two totals.
        """
        lane, kind = self.team[-1], c_type(dtype)
        if distance == lane.extent:
            return [(part, 0) for part in parts]

        def combined(kept: str, sent: str) -> str:
            own, other = self.out.define(kind, kept), self.out.define(kind, f"exchange<{kind}>({sent}, {distance})")
            return self.out.define(kind, operator_text(combiner, dtype, [own, other]))

        if len(parts) % 2:
            return self._totals(combiner, dtype, [combined(part, part) for part in parts], 2 * distance)
        is_upper, pairs = f"{lane.name} & {distance}", zip(parts[::2], parts[1::2], strict=True)
        halved = [combined(f"{is_upper} ? {b} : {a}", f"{is_upper} ? {a} : {b}") for a, b in pairs]
        totals = self._totals(combiner, dtype, halved, 2 * distance)
        return [(total, holder + upper) for total, holder in totals for upper in (0, distance)]

    def _whole(self, slot: Slot, offset: Expr, mask: Expr, lane: Var) -> tuple[Expr, Expr] | None:
        """The first offset and the one mask of an access that is a single aligned vector."""
        start, same = _at(offset, lane, 0), _for_all_lanes(mask, lane)
        is_aligned = stride_along(offset, lane) == 1 and mod(start, lane.extent) is integer(0)
        return (start, same) if slot in self.in_memory and is_aligned and same is not None else None

    def _vector(self, lane: Var, writes: Writes) -> None:
        """Whole vectors are loaded before a loop over the lanes, and stored after it."""
        guard = _for_all_lanes(writes.guard, lane)
        if guard is None:
            self.range(Range(lane, "unrolled", (writes,)))
            return
        with self.guarded(guard):
            outer = self.scalars()
            names: dict[Expr, str] = {}
            for access in reads(writes.expressions()[1:]):
                if whole := self._whole(access.source, access.offset, access.mask, lane):
                    start, mask = map(outer, whole)
                    vector = self.out.define(
                        "auto", f"load_vector<{lane.extent}>({access.source.name} + {start}, {mask})"
                    )
                    element = f"{vector}.at[{lane.name}]"
                    names[access] = f"({element} != 0)" if access.dtype == BOOL else element
            vectors, stores = {}, []
            for assign in writes.assigns:
                slot = assign.target
                assert isinstance(slot, Slot)
                if not assign.combiner and (whole := self._whole(slot, assign.index[0], assign.mask, lane)):
                    vector = self.out.define(f"Vector<{c_type(slot.dtype)}, {lane.extent}>", "{}")
                    vectors[assign] = f"{vector}.at[{lane.name}]"
                    stores.append(f"if ({outer(whole[1])}) store_vector({slot.name} + {outer(whole[0])}, {vector});")
            self.out.line("#pragma unroll")
            with self.out.block(f"for (int32_t {lane.name} = 0; {lane.name} < {lane.extent}; {lane.name}++)"):
                self._assign(writes.assigns, self.scalars({**outer.names, **names}), vectors)
            for store in stores:
                self.out.line(store)


def _at(expr: Expr, lane: Var, position: int) -> Expr:
    return substitute([expr], {lane: integer(position)})[0]


def _for_all_lanes(condition: Expr, lane: Var) -> Expr | None:
    """`condition` without `lane`, if it holds either in all lanes or in none."""
    for part in conjuncts(condition):
        if lane in part.vars:
            if not is_apply(part, "lt") or not isinstance(part.args[1], Const) or part.args[1].dtype != INT64:
                return None
            excess = part.args[0] - part.args[1]
            if stride_along(excess, lane) != 1 or mod(_at(excess, lane, 0), lane.extent) is not integer(0):
                return None
    return all_of(_at(part, lane, 0) for part in conjuncts(condition))
