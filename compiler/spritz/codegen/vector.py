"""One vector loop as operations on the types of ``vector.h``."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager

from spritz.codegen.scalar import INFIX, Scalars, c_type, library_function, operator_text
from spritz.codegen.writer import Writer
from spritz.ir.algebra import TRUE, all_of, conjuncts, substitute
from spritz.ir.expr import Apply, Const, Expr, Linear, Var, is_apply, walk
from spritz.ir.index import floordiv, integer, linear, mod, stride_along, terms_of
from spritz.ir.scalar import identity
from spritz.ir.value import BOOL, FLOAT32, INT32, INT64, is_half
from spritz.kernels.access import Read, Slot
from spritz.kernels.nest import Assign
from spritz.kernels.statements import Range, Writes

VECTOR_TYPES = {FLOAT32: "vf", INT32: "vi"}

_LANE_BY_LANE = ("sqrt", "floor", "ceil", "trunc", "round", "fmod")  # C compilers vectorise all but the last.
_INTEGER_OPERATORS = ("add", "sub", "mul", "min", "max", "neg", "not", "and", "or", "xor", "eq", "lt", "le")


def _vector_type(expr: Expr) -> str | None:
    """Booleans are masks. Half precision, and an int64 that stays small, are held in 32 bits."""
    is_small = expr.dtype == INT64 and expr.bounds[0] >= -(2**31) and expr.bounds[1] < 2**31
    if expr.dtype == BOOL or is_half(expr.dtype) or is_small:
        return "vi"
    return VECTOR_TYPES.get(expr.dtype)


def _is_plain_shift(node: Expr) -> bool:
    is_shift = (is_apply(node, "shl") or is_apply(node, "shr")) and node.dtype == INT32
    return is_shift and 0 <= node.args[1].bounds[0] <= node.args[1].bounds[1] < 32


def is_vectorisable(writes: Writes) -> bool:
    """If not, the loop is left to the C compiler."""
    if any(assign.combiner and assign.value.dtype not in VECTOR_TYPES for assign in writes.assigns):
        return False
    values = walk((assign.value for assign in writes.assigns), lambda node: not isinstance(node, Read))
    return any(node.dtype in VECTOR_TYPES and node.vars for node in values) or all(
        assign.value.dtype in VECTOR_TYPES for assign in writes.assigns
    )


def transposed_sum(loop: Range, tiles: Container[Slot], lanes: int) -> tuple[Var, Assign, Read] | None:
    """The lane, the assignment and the first element, if `loop` combines vector l of a tile into lane l."""
    match loop.body:
        case [Range(lane, "vector", [Writes([Assign(value=Read() as term) as assign])])]:
            steps = [(stride_along(term.offset, var), var.extent) for var in (loop.var, lane)]
            is_fixed = loop.var not in assign.index[0].vars | assign.mask.vars and term.mask is TRUE
            if term.source in tiles and assign.combiner and is_fixed and steps == [(1, lanes), (lanes, lanes)]:
                (first,) = substitute([term], {loop.var: integer(0), lane: integer(0)})
                assert isinstance(first, Read)
                return lane, assign, first
    return None


class Vectors:
    """Renders `Writes` for all values of `lane` at once. What has no vector form is computed lane by lane."""

    def __init__(
        self,
        out: Writer,
        lane: Var,
        lanes: int,
        scalars: Callable[..., Scalars],
        in_registers: Container[Slot],
    ) -> None:
        self.out, self.lane, self.lanes, self.in_registers = out, lane, lanes, in_registers
        self.new_scalars = scalars
        self.scalars = scalars()
        self.names: dict[Expr, str] = {}
        self.active = None if lane.extent == lanes else f"(RAMP < {lane.extent})"

    def writes(self, writes: Writes) -> None:
        stores = [self._prepare(assign) for assign in writes.assigns]
        for store in stores:
            store()

    def combine_each(self, assign: Assign, first: Read) -> None:
        """Do `assign` with the combined lanes of the vectors from `first` on. Halving shares the shuffles."""
        kind, combiner = VECTOR_TYPES[first.dtype], str(assign.combiner)
        rows = [self._whole(first.source, first.offset + row * self.lanes) for row in range(self.lanes)]
        while len(rows) > 1:
            halves = [
                [self.out.define(kind, f"EVERY_OTHER({a}, {b}, {start})") for start in (0, 1)]
                for a, b in zip(rows[::2], rows[1::2], strict=True)
            ]
            rows = [self.out.define(kind, self._operate(combiner, kind, pair)) for pair in halves]
        self.names[assign.value] = rows[0]
        self._prepare(assign)()

    def __call__(self, expr: Expr) -> str:
        for node in walk([expr], lambda node: node not in self.names and self._has_vector_form(node)):
            if node not in self.names:
                self.names[node] = self._define(node)
        return self.names[expr]

    def _has_vector_form(self, node: Expr) -> bool:
        """Whether `node` is computed from vectors of its operands."""
        if self.lane not in node.vars or not isinstance(node, Apply | Linear):
            return False
        if _is_plain_shift(node):
            return True
        if isinstance(node, Apply) and node.operator not in ("select", "cast", *_INTEGER_OPERATORS):
            return node.dtype == FLOAT32
        return all(map(_vector_type, node.args))

    def _define(self, node: Expr) -> str:
        kind = _vector_type(node)
        assert kind is not None
        if self.lane not in node.vars:
            return self.out.define(kind, f"{kind}_all({'-' * (node.dtype == BOOL)}{self.scalars(node)})")
        if node is self.lane:
            return "RAMP"
        if self._has_vector_form(node):
            return self.out.define(kind, self._text(node, kind, [self.names[arg] for arg in node.args]))
        if isinstance(node, Read) and (text := self._irregular_load(node)):
            return self.out.define(kind, f"({kind}){text}")
        if isinstance(node, Read) and (stride := stride_along(node.offset, self.lane)) is not None:
            if node.dtype in VECTOR_TYPES and stride == 1:
                return self.out.define(kind, self._load(node.source, node.offset, node.mask))
            if (
                node.mask is TRUE
                and not self.active
                and (node.dtype in VECTOR_TYPES or (stride == 1 and node.dtype == BOOL))
            ):
                first = self.out.define(f"const {c_type(node.dtype)}*", self._address(node.source, node.offset))
                elements = ", ".join(f"{first}[{lane * stride}]" for lane in range(self.lanes))
                return self.out.define(kind, f"load_flags({first})" if node.dtype == BOOL else f"{{{elements}}}")
        values = self._lane_by_lane(node, "float" if kind == "vf" else "int32_t")
        return self.out.define(kind, f"{'-' * (node.dtype == BOOL)}*({kind}*){values}")

    def _irregular_load(self, node: Read) -> str | None:
        """A vector of integers with the bits of `node`, if it is a load of halves, an exchange or a gather."""
        slot, offset = node.source, node.offset
        stride = stride_along(offset, self.lane)
        if is_half(node.dtype) and stride == 1 and node.mask is TRUE and not self.active:
            return f"load_halves({self._address(slot, offset)})"
        if stride is not None or node.dtype not in VECTOR_TYPES or not 0 < slot.type.nbytes < 2**31:
            return None
        terms, _ = terms_of(offset)
        moving = {term: step for term, step in terms.items() if self.lane in term.vars}
        if not all(map(_vector_type, moving)):
            return None
        uniform, lanes = self._masks(node.mask)
        mask = " & ".join(filter(None, [uniform and f"vi_all(-{uniform})", lanes]))
        if (exchange := self._exchange(moving)) is not None:
            term, first, distance = exchange
            start = substitute([offset], {term: (first ^ distance) & -self.lanes})[0]
            address, distance_name = self._address(slot, start), self.scalars(distance)
            whole = f"vi_load_where({address}, vi_exchange({mask}, {distance_name}))" if mask else f"*(vi*){address}"
            return f"vi_exchange({whole}, {distance_name})"
        # Where the mask holds the offset is in range, so it does no harm that the sum wraps.
        rest = self.scalars(offset - linear(moving.items()))
        offsets = " + ".join(
            [*(f"{self(term)} * (int32_t){step}" for term, step in moving.items()), f"(int32_t){rest}"]
        )
        return f"vi_gather({slot.name}, {offsets}, {mask or 'vi_all(-1)'})"

    def _exchange(self, moving: dict[Expr, int]) -> tuple[Expr, Expr, Expr] | None:
        """For ``(first + lane) ^ distance``, where `first` is a multiple of the lanes: itself, and those two."""
        (term, step), *others = moving.items()
        for position, distance in (
            (term.args, term.args[::-1]) if is_apply(term, "xor") and step == 1 and not others else ()
        ):
            first = position - self.lane
            if self.lane not in first.vars | distance.vars and mod(first, self.lanes) is integer(0):
                return term, first, distance
        return None

    def _lane_by_lane(self, expr: Expr, element_type: str) -> str:
        """An array of `expr` in each lane. Those of its parts that have a vector form are computed as vectors."""

        def is_vector(node: Expr) -> bool:
            return node is not expr and bool(_vector_type(node)) and node.dtype != INT64 and self._has_vector_form(node)

        parts = filter(is_vector, walk([expr], lambda node: not is_vector(node) and not isinstance(node, Read)))
        known = {part: f"({'-' * (part.dtype == BOOL)}{self(part)}[{self.lane.name}])" for part in parts}
        values = self.out.define_array(element_type, self.lanes)
        with self._each_lane() as scalars:
            scalars.names |= known
            self.out.line(f"{values}[{self.lane.name}] = {scalars(expr)};")
        return values

    @contextmanager
    def _each_lane(self) -> Iterator[Scalars]:
        name = self.lane.name
        with self.out.block(f"for (int64_t {name} = 0; {name} < {self.lane.extent}; {name}++)"):
            yield self.new_scalars(self.scalars.names)

    def _text(self, node: Expr, kind: str, args: list[str]) -> str:
        if isinstance(node, Linear):
            terms = (f"{arg} * (int32_t){c}" for arg, c in zip(args, node.coefficients, strict=True))
            return f"{' + '.join(terms)} + (int32_t){node.offset}"
        assert isinstance(node, Apply)
        if node.operator == "select":
            return f"{kind}_select({', '.join(args)})"
        if node.operator == "cast" and is_half(node.dtype) != is_half(source := node.args[0].dtype):
            return f"vi_to_{node.dtype.name}({args[0]})" if is_half(node.dtype) else f"vf_from_{source.name}({args[0]})"
        if node.operator == "cast":
            return f"__builtin_convertvector({'-' * (node.args[0].dtype == BOOL)}{args[0]}, {kind})"
        limit = node.args[-1]
        if node.operator in ("min", "max") and kind == "vf" and isinstance(limit, Const) and limit.value == limit.value:
            return f"vf_at_{'most' if node.operator == 'min' else 'least'}({', '.join(args)})"
        return self._operate(node.operator, str(_vector_type(node.args[0])), args)

    def _operate(self, operator: str, kind: str, args: list[str]) -> str:
        a, b = args[0], args[-1]
        if operator in INFIX:
            return f"{a} {INFIX[operator]} {b}"
        if operator in ("shl", "shr"):
            return f"{a} {'<<' if operator == 'shl' else '>>'} {b}"
        if operator in ("neg", "not"):
            return f"{'-' if operator == 'neg' else '~'}{a}"
        if operator in ("min", "max"):
            if kind == "vf":
                return f"vf_select({b} != {b}, {b}, vf_at_{'most' if operator == 'min' else 'least'}({a}, {b}))"
            return f"vi_select({a} {'<' if operator == 'min' else '>'} {b}, {a}, {b})"
        if operator not in _LANE_BY_LANE:
            return f"vf_{operator}({', '.join(args)})"
        result = self.out.define(kind, "{0}")
        lanewise = ", ".join(f"{arg}[l]" for arg in args)
        self.out.line(f"EACH_LANE(l) {result}[l] = {library_function(operator, FLOAT32)}({lanewise});")
        return result

    def _masks(self, mask: Expr) -> tuple[str | None, str | None]:
        """The part of `mask` that is the same in all lanes, and the rest. None stands for true."""
        parts = conjuncts(mask)
        uniform, varying = (all_of(p for p in parts if (self.lane in p.vars) == varies) for varies in (False, True))
        lanes = [*filter(None, [self.active]), *([] if varying is TRUE else [self(varying)])]
        return None if uniform is TRUE else self.scalars(uniform), " & ".join(lanes) or None

    def _first_lane(self, offset: Expr) -> Expr:
        return substitute([offset], {self.lane: integer(0)})[0]

    def _address(self, slot: Slot, offset: Expr) -> str:
        return "&" + self.scalars.element(slot, self.scalars(self._first_lane(offset)))

    def _whole(self, slot: Slot, offset: Expr) -> str:
        """The vector at `offset`, as something to read or assign."""
        if slot in self.in_registers and mod(start := self._first_lane(offset), self.lanes) is integer(0):
            return f"{slot.name}[{self.scalars(floordiv(start, self.lanes))}]"
        return f"*({VECTOR_TYPES[slot.dtype]}*){self._address(slot, offset)}"

    def _load(self, slot: Slot, offset: Expr, mask: Expr) -> str:
        kind, (uniform, lanes) = VECTOR_TYPES[slot.dtype], self._masks(mask)
        text = f"{kind}_load_where({self._address(slot, offset)}, {lanes})" if lanes else self._whole(slot, offset)
        return f"{uniform} ? {text} : ({kind}){{0}}" if uniform else text

    def _prepare(self, assign: Assign) -> Callable[[], None]:
        """Compute what `assign` needs now, and return what writes it, so that all reads come first."""
        slot, (offset,), value = assign.target, assign.index, assign.value
        assert isinstance(slot, Slot)
        uniform, lanes = self._masks(assign.mask)
        condition = f"if ({uniform}) " if uniform else ""
        stride = stride_along(offset, self.lane) if slot.dtype in VECTOR_TYPES else None
        if stride == 1:
            kind, new = VECTOR_TYPES[slot.dtype], self._accumulated(assign, slot)
            if not lanes:
                text = f"{self._whole(slot, offset)} = {new};"
            elif slot in self.in_registers and not self.active:
                text = f"{self._whole(slot, offset)} = {kind}_select({lanes}, {new}, {self._whole(slot, offset)});"
            else:
                text = f"{kind}_store_where({self._address(slot, offset)}, {new}, {lanes});"
            return lambda: self.out.line(condition + text)
        if stride == 0 and assign.combiner:
            element = self.scalars.element(slot, self.scalars(offset))
            total = self._combine_lanes(assign.combiner, value, lanes)
            text = f"{element} = {operator_text(assign.combiner, slot.dtype, [element, total])};"
            return lambda: self.out.line(condition + text)

        if slot.dtype == BOOL and assign.mask is TRUE and not self.active and stride_along(offset, self.lane) == 1:
            text = f"store_flags({self._address(slot, offset)}, {self(value)});"
            return lambda: self.out.line(text)

        values = self(value) if slot.dtype in VECTOR_TYPES else self._lane_by_lane(value, c_type(slot.dtype))
        where = "" if assign.mask is TRUE else f"if ({self(assign.mask)}[{self.lane.name}]) "

        def scatter() -> None:
            with self._each_lane() as scalars:
                element, new = scalars.element(slot, scalars(offset)), f"{values}[{self.lane.name}]"
                if assign.combiner:
                    new = operator_text(assign.combiner, slot.dtype, [element, new])
                self.out.line(f"{where}{element} = {new};")

        return scatter

    def _accumulated(self, assign: Assign, slot: Slot) -> str:
        if assign.combiner is None:
            return self(assign.value)
        kind = VECTOR_TYPES[slot.dtype]
        own = slot in self.in_registers
        old = self.out.define(kind, self._load(slot, assign.index[0], TRUE if own else assign.mask))
        if own and kind == "vf" and assign.combiner == "add" and is_apply(assign.value, "mul"):
            return self.out.define(kind, f"vf_fma({', '.join(map(self, assign.value.args))}, {old})")
        if assign.combiner == "add" and is_apply(assign.value, "dot4"):
            return self.out.define(kind, f"vi_dot4({', '.join(map(self, assign.value.args))}, {old})")
        return self.out.define(kind, self._operate(assign.combiner, kind, [old, self(assign.value)]))

    def _combine_lanes(self, combiner: str, value: Expr, lanes: str | None) -> str:
        kind, total = VECTOR_TYPES[value.dtype], self(value)
        if lanes:
            neutral = self(Const(identity(combiner, value.dtype), value.dtype))
            total = self.out.define(kind, f"{kind}_select({lanes}, {total}, {neutral})")
        for distance in (self.lanes >> level for level in range(1, self.lanes.bit_length())):
            crossed = self.out.define(kind, f"CROSS({total}, {distance})")
            total = self.out.define(kind, self._operate(combiner, kind, [total, crossed]))
        return f"{total}[0]"
