"""From a scheduled nest to statements: bindings applied, temporaries shrunk to a tile, constants packed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass, field, replace

from spritz.ir.algebra import TRUE, all_of, conjuncts, rewrite_loads, substitute
from spritz.ir.expr import Const, Expr, Var, is_apply, loads
from spritz.ir.index import excess_of, integer, linear, row_major_strides, stays_false, stride_along, terms_of
from spritz.ir.scalar import identity
from spritz.ir.value import Type, Value
from spritz.kernels.access import Read, Slot, read, reads
from spritz.kernels.nest import Assign, Block, For, Nest, map_assigns, walk_nest
from spritz.kernels.packing import Packing, is_packable, pack
from spritz.kernels.partition import partition
from spritz.kernels.shares import Shares
from spritz.kernels.sizes import size_tests, trips_within
from spritz.kernels.statements import Body, Declare, Prefetch, Range, Statement, Tasks, When, Writes, walk_body


@dataclass(frozen=True, eq=False)
class Kernel:
    body: Body
    params: tuple[Slot, ...]
    written: frozenset[Slot]
    packings: tuple[Packing, ...]
    shares: Shares = field(default_factory=dict, kw_only=True)
    """What each worker touches, where that is known."""
    alternates: bool = field(default=False, kw_only=True)
    """Whether a loop does well to run its uTasks backwards on every other trip."""

    @property
    def is_parallel(self) -> bool:
        return any(isinstance(statement, Tasks) for statement, _ in walk_body(self.body))


@dataclass(frozen=True, eq=False, kw_only=True)
class LibraryKernel(Kernel):
    """In place of a body, a call of ``function(worker, operands)``, whose address starts the first operand."""

    operands: tuple[tuple[Slot, Expr], ...]
    """Each is a slot with an offset into it."""
    workers: int
    note: str

    @property
    def is_parallel(self) -> bool:
        return self.workers > 1


def lower(nest: Nest, finish: Callable[[Body], Body] = tuple) -> Kernel:
    """`finish` is a target's own rewrite of the statements, while each loop is still in one piece."""
    lowering = Lowering(nest)
    return assemble(partition(finish(lowering.body(nest, ()))), lowering.packings)


def assemble(body: Body, packings: Sequence[Packing]) -> Kernel:
    """The kernel whose parameters are the slots that `body` uses and does not declare."""
    statements = [statement for statement, _ in walk_body(body)]
    all_writes = [statement for statement in statements if isinstance(statement, Writes)]
    written = [a.target for writes in all_writes for a in writes.assigns if isinstance(a.target, Slot)]
    exprs = [expr for writes in all_writes for expr in writes.expressions()]
    exprs += [statement.condition for statement in statements if isinstance(statement, When)]
    exprs += [statement.offset for statement in statements if isinstance(statement, Prefetch)]
    exprs += [s.leading for s in statements if isinstance(s, Tasks) and s.leading is not None]
    used = [access.source for access in reads(exprs)]
    used += [statement.slot for statement in statements if isinstance(statement, Prefetch)]
    temporaries = {statement.slot for statement in statements if isinstance(statement, Declare)}
    params = tuple(slot for slot in dict.fromkeys([*used, *written]) if slot not in temporaries)
    needed = tuple(packing for packing in packings if packing.slot in params)
    return Kernel(body, params, frozenset(written) - temporaries, needed)


@dataclass(frozen=True)
class _Tile:
    """The part of a temporary that lives within the loops `around`, which all its uses share."""

    slot: Slot
    around: tuple[For, ...]

    def offset(self, index: Sequence[Expr]) -> Expr:
        return self.slot.offset([_within(coordinate, self.around) for coordinate in index])


def _within(coordinate: Expr, around: Sequence[For]) -> Expr:
    outer = {loop.var for loop in around}
    terms, offset = terms_of(coordinate)
    return linear(((term, c) for term, c in terms.items() if not term.vars <= outer), offset)


def block_bindings(block: Block, around: Sequence[For]) -> tuple[dict[Var, Expr], list[Expr]]:
    """Bindings and guards without the loops that have one iteration."""
    moved = block.rebound({loop.var: integer(0) for loop in around if loop.var.extent == 1})
    return dict(moved.bindings), [guard for guard in moved.guards if guard is not TRUE]


def _tiles(nest: Nest) -> dict[Value, _Tile]:
    uses: dict[Value, list[tuple[list[Expr], tuple[For, ...]]]] = defaultdict(list)
    for block, around in walk_nest(nest):
        if isinstance(block, Block):
            bindings, _ = block_bindings(block, around)
            accesses = [(assign.target, assign.index) for assign in block.body]
            for source, index in [
                *accesses,
                *((node.source, node.args) for node in loads(block.expressions())),
            ]:
                if isinstance(source, Value):
                    uses[source].append((substitute(index, bindings), around))

    tiles: dict[Value, _Tile] = {}
    for value, found in uses.items():
        levels = zip(*(around for _, around in found), strict=False)
        shared = tuple(level[0] for level in levels if len(set(level)) == 1)
        dimensions = list(zip(*(index for index, _ in found), strict=True))
        shape = tuple(max(_within(c, shared).bounds[1] for c in dimension) + 1 for dimension in dimensions)
        # Lanes must be adjacent, whichever axis they belong to.
        lanes = {loop.var for _, around in found[:1] for loop in around if loop.kind == "vector"}
        order = sorted(range(len(shape)), key=lambda d: bool(dimensions[d][0].vars & lanes))
        strides = dict(zip(order, row_major_strides([shape[d] for d in order]), strict=True))
        slot = Slot(f"t{len(tiles)}", Type(value.dtype, shape), tuple(strides[d] for d in range(len(shape))))
        tiles[value] = _Tile(slot, shared)
    return tiles


def _when(tests: Sequence[Expr], body: Body) -> Body:
    return (When(all_of(tests), body),) if tests else body


class Lowering:
    def __init__(self, nest: Nest) -> None:
        self.tiles = _tiles(nest)
        self.packings: list[Packing] = []

    def body(self, nest: Nest, around: tuple[For, ...]) -> Body:
        body: list[Statement] = []
        for node in nest:
            if isinstance(node, Block):
                body.append(self.block(node, around))
                continue
            inner = self.body(node.body, (*around, node))
            tests = size_tests(node, around)
            if node.var.extent == 1:
                body += inner
            elif node.kind not in ("parallel", "block"):
                body.append(Range(node.var, node.kind, _when(tests, inner)))
            else:
                others, inner = (inner[0].vars, inner[0].body) if isinstance(inner[0], Tasks) else ((), inner)
                body.append(Tasks((node.var, *others), _when(tests, inner), trips_within(tests, node.var)))
        for tile in self.tiles.values():
            if tile.around == around:
                body = [Declare(tile.slot, tuple(body))]
        return tuple(body)

    def block(self, block: Block, around: tuple[For, ...]) -> Writes:
        bindings, guards = block_bindings(block, around)
        assigns, conditions = _lift_conditions(block)
        lifted = substitute(conditions, bindings)
        guards += [*lifted, *_for_whole_tile([*lifted, *substitute(block.needed, bindings)], around)]
        lane = around[-1].var if around and around[-1].kind == "vector" else None

        def bound(exprs: list[Expr]) -> list[Expr]:
            return substitute(exprs, bindings)

        packable = [node for node in reads(assign.value for assign in assigns) if is_packable(node)]
        strided = [
            access
            for access in substitute(packable, bindings)
            if isinstance(access, Read) and lane is not None and lane in access.offset.vars
            if block.is_update or stride_along(access.offset, lane) != 1
        ]
        packed = pack(strided, [loop.var for loop in around], self.packings)
        assigns = map_assigns(assigns, lambda exprs: substitute(bound(exprs), packed))

        # Lanes beyond an edge may compute what they like in a tile, but must not touch the memory outside.
        edge = [guard for guard in guards if lane in guard.vars]
        reducing = block.loops_of((*block.reduction, *block.partial))
        exact = all_of(guard for guard in edge if guard.vars & reducing or guard in lifted)
        if lane is not None and edge:
            roomy = {packing.slot for packing in self.packings}
            assigns = map_assigns(assigns, lambda exprs: mask_reads(exprs, {lane}, all_of(edge), roomy))
            assigns = tuple(
                replace(a, mask=a.mask & (_store_mask(a, edge) if isinstance(a.target, Slot) else exact))
                for a in assigns
            )
        guard = all_of(guard for guard in guards if lane not in guard.vars)
        return Writes(self.tiled(assigns), guard, self.tiled(map_assigns(block.init, bound)))

    def tiled(self, assigns: Sequence[Assign]) -> tuple[Assign, ...]:
        def from_tile(source: Value, index: tuple[Expr, ...]) -> Expr:
            return read(self.tiles[source].slot, self.tiles[source].offset(index))

        def to_tile(assign: Assign) -> Assign:
            if isinstance(assign.target, Slot):
                return assign
            tile = self.tiles[assign.target]
            return replace(assign, target=tile.slot, index=(tile.offset(assign.index),))

        return tuple(map(to_tile, map_assigns(assigns, lambda exprs: rewrite_loads(exprs, from_tile))))


def _for_whole_tile(conditions: Sequence[Expr], around: Sequence[For]) -> Iterator[Expr]:
    """Tests of run-time sizes that fail only where a condition fails for a whole tile."""
    tile = [loop.var for loop in around if loop.kind in ("unrolled", "vector")]
    for condition in conditions:
        if reads([condition]) and all(stays_false(condition, var) for var in condition.vars.intersection(tile)):
            yield from substitute([condition], dict.fromkeys(tile, integer(0)))


def _store_mask(assign: Assign, edge: Sequence[Expr]) -> Expr:
    """The edge, unless all that lies beyond it is spare room."""
    slot, (offset,) = assign.target, assign.index
    assert isinstance(slot, Slot)
    end = sum((size - 1) * stride for size, stride in zip(slot.type.shape, slot.strides, strict=True)) + 1
    return all_of(guard for guard in edge if not (slot.has_room_for(offset) and excess_of(guard) is offset - end))


def mask_reads(exprs: list[Expr], loops: Set[Var], mask: Expr, roomy: set[Slot]) -> list[Expr]:
    """Add `mask` to each read that moves with `loops`, innermost first, except those from `roomy` slots."""
    masked: dict[Expr, Expr] = {}
    for access in reads(exprs):
        offset, own = substitute(access.args, masked)
        if access.source not in roomy and not access.source.has_room_for(offset) and loops & (offset.vars | own.vars):
            masked[access] = read(access.source, offset, own & mask, access.bounds)
    return substitute(exprs, masked)


def _lift_conditions(block: Block) -> tuple[tuple[Assign, ...], list[Expr]]:
    """The block's body, less the conditions under which none of its terms adds anything; and those."""
    if not block.is_update:
        return block.body, []
    each = [_conditions(assign) for assign in block.body]
    common = [
        condition
        for condition in each[0]
        # A guard is evaluated beyond ragged edges too, so it must not read memory that moves with the loops.
        if all(condition in others for others in each) and not any(access.vars for access in reads([condition]))
    ]
    return map_assigns(block.body, lambda exprs: substitute(exprs, dict.fromkeys(common, TRUE))), common


def _conditions(assign: Assign) -> list[Expr]:
    value = assign.value
    assert assign.combiner is not None
    if is_apply(value, "select") and value.args[2] is Const(identity(assign.combiner, value.dtype), value.dtype):
        return conjuncts(value.args[0])
    if assign.combiner == "add" and is_apply(value, "mul"):
        for factor, other in (value.args, value.args[::-1]):
            if isinstance(factor, Read) and isinstance(other, Read) and other.source.is_finite:
                return conjuncts(factor.mask)
    return []
