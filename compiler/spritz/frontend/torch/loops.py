"""``for`` and ``while``: as one region if possible, else with the first trips apart, else unrolled."""

from __future__ import annotations

import gc
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import CodeType
from typing import Any

import torch

from spritz import ir
from spritz.frontend.torch import runs
from spritz.frontend.torch.branches import branch, is_harmless, nothing, truth
from spritz.frontend.torch.choices import for_each
from spritz.frontend.torch.heap import Reachable, Scope
from spritz.frontend.torch.regions import REACHABLE, LoopTrace, Peel, Unroll, endless
from spritz.frontend.torch.scalars import Scalar, expr_of, known, number
from spritz.frontend.torch.tables import table
from spritz.frontend.torch.tensors import adopt
from spritz.frontend.torch.tracer import Refusal, builder, current
from spritz.ir import INT64, UNBOUNDED, Const, Expr
from spritz.ir.expr import is_apply
from spritz.ir.index import terms_of

MAX_PEELS = 2
MAX_UNROLL = 4096
_DONE = object()
_LIST_ITERATORS: tuple[type, ...] = (type(iter([])), type(reversed([])))
_CHANGED = "a list whose length depends on data is changed while a loop runs over it; use `while` and pop()"


class Indexed(Reachable):
    """An iterable whose items can be had by a run-time position, such as a range with run-time bounds."""

    __slots__ = ("guards", "item", "length")

    def __init__(self, length: Any, item: Callable[[Any], Any], guards: Sequence[Callable[[], None]] = ()) -> None:
        self.length = length
        self.item = item
        self.guards = guards
        """They refuse if a list behind it has changed, so that `length` is no longer right."""

    def reach(self, scope: Scope) -> Iterable[Any]:
        return (self.item,)

    def __len__(self) -> int:
        return int(known(self.length, "using a range like this, other than in a `for` loop,"))

    def __iter__(self) -> Iterator[Any]:
        return map(self.item, range(len(self)))

    def __getitem__(self, position: Any) -> Any:
        return self.item(range(len(self))[position])


def indexed(iterable: Any) -> Indexed | None:
    if isinstance(iterable, Indexed):
        return iterable
    if isinstance(iterable, range) and max(abs(iterable.start), abs(iterable.stop)) < 2**63:
        count = max(-((iterable.start - iterable.stop) // iterable.step), 0)
        return Indexed(min(count, UNBOUNDED), lambda i: iterable.start + i * iterable.step)
    if isinstance(iterable, torch.Tensor) and iterable.dim():
        tensor = adopt(iterable)
        return Indexed(tensor.size(0), lambda i: tensor[i])
    if runs.has_run(iterable) and (run := runs.gathered(iterable)) is not None:
        return Indexed(run.count(), _while_unchanged(iterable, run.item))
    if pick := table(iterable):
        item = _while_unchanged(iterable, lambda at: pick(at) if isinstance(at, Scalar) else iterable[at])
        return Indexed(len(iterable), item, [lambda: item(0)])
    return None


def _while_unchanged(items: Sequence[Any], pick: Callable[[Any], Any]) -> Callable[[Any], Any]:
    contents = list(items)

    def item(position: Any) -> Any:
        if len(items) != len(contents) or not all(map(operator.is_, items, contents)):
            raise Refusal(_CHANGED)
        return pick(position)

    return item


def plain_iterable(iterable: Any) -> Any:
    """`iterable`, if Python itself may run over it."""
    tracer = current()
    if isinstance(iterable, Iterator):
        is_outer = any(scope.existed(iterable) for scope in tracer.scopes)
        if is_outer or any(iterable is spent for spent in tracer.spent):
            raise Refusal(
                "an iterator is advanced on a path that depends on data, or outlives the call; "
                "loop over a list or a range instead"
            )
    return runs.spelled_out(iterable)


class Body(Reachable):
    """A loop's body. `run(*item)` runs it once, and says whether no ``break`` or ``return`` ended the loop."""

    __slots__ = ("may_leave", "run", "site", "skip")

    def __init__(self, run: Callable[..., Any], site: CodeType, may_leave: bool, skip: Callable[[], Any]):
        self.run = run
        self.site = site
        self.may_leave = may_leave
        self.skip = skip
        """What to do in place of a trip, once the loop has ended."""

    def reach(self, scope: Scope) -> Iterable[Any]:
        return (self.run,)

    def unless_ended(self, going: Any, code: Callable[[], Any]) -> Any:
        def ended() -> bool:
            self.skip()
            return False

        return branch(going, code, ended)


def for_loop(iterable: Any, body: Body) -> None:
    def run(option: Any) -> None:
        items = indexed(option)
        if items is None:
            _unroll(plain_iterable(option), body)
        else:
            _counted(items, body, 0)
            for guard in items.guards:
                guard()

    for_each(iterable, run)


class _Cursor:
    """An iterator where no `Scope` looks for it."""

    def __init__(self, iterable: Any) -> None:
        self.iterator = iter(iterable)
        self.is_done = False
        below = [self.iterator]
        for _ in range(4):  # Through `enumerate`, `zip` and the like.
            found = [part for part in gc.get_referents(*below) if isinstance(part, Iterator | tuple)]
            below = list({id(part): part for part in below + found}.values())
        self.lists = gc.get_referents(*(part for part in below if isinstance(part, _LIST_ITERATORS)))


def _unroll(iterable: Any, body: Body) -> None:
    cursor, going, guarded = _Cursor(iterable), True, 0

    def step() -> Any:
        if any(map(runs.has_run, cursor.lists)):
            raise Refusal(_CHANGED)
        item = next(cursor.iterator, _DONE)
        cursor.is_done = item is _DONE
        return False if cursor.is_done else body.run(item)

    while going is not False and not cursor.is_done:
        if going is not True:
            guarded += 1
            current().spent.append(cursor.iterator)
        if guarded > MAX_UNROLL:
            raise Refusal(f"this loop would be unrolled more than {MAX_UNROLL} times; loop over a range")
        going = truth(body.unless_ended(going, step))


def _is_outside(refusal: Refusal) -> bool:
    """Whether the value that Python needed comes from outside the loop, so that unrolling cannot help."""
    return refusal.needs is not None and builder().sees(refusal.needs)


def _counted(items: Indexed, body: Body, start: int) -> None:
    remaining, hints = items.length - start, current().hints
    can_unroll = isinstance(remaining, int) and remaining <= MAX_UNROLL
    if not (can_unroll and (remaining <= 1 or body.site in hints.unrolled)):
        trips = ir.apply("max", expr_of(remaining), 0)

        def trip(counter: Expr) -> Any:
            return body.run(items.item(number(counter + start)))

        loop = LoopTrace(trips, trip, body.site, start < MAX_PEELS, body.may_leave, can_unroll)
        try:
            loop.converge()
        except Peel:

            def peeled() -> None:
                body.unless_ended(body.run(items.item(start)), lambda: _counted(items, body, start + 1))

            return branch(remaining > 0, peeled, nothing)
        except Unroll:
            pass
        except Refusal as refusal:
            if not can_unroll or _is_outside(refusal):
                raise
            hints.unrolled.add(body.site)
        else:
            return loop.emit()
    return _unroll(map(items.item, range(start, items.length)), body)


class WhileLoop(Reachable):
    """``while tests[0]() and tests[1]() and ...: body``."""

    def __init__(self, tests: Sequence[Callable[[], Any]], body: Body, tidy: Callable[[], None]) -> None:
        self.tests = tests
        self.body = body
        self.tidy = tidy
        self.first_test: Any = None

    def reach(self, scope: Scope) -> Iterable[Any]:
        return *self.tests, self.body

    def run(self) -> None:
        going = self._test(0)
        self.tidy()
        self._resume(going, 0)

    def _test(self, position: int, is_counted: bool = False) -> Any:
        holds = truth(self.tests[position]())
        if not position:
            self.first_test = holds
        if position + 1 == len(self.tests):
            return is_counted or holds

        def rest() -> Any:
            return self._test(position + 1)

        # The trips already cover the first test, so it is only needed if it guards the others.
        return branch((is_counted and is_harmless(rest)) or holds, rest, lambda: False)

    def _trip(self, is_counted: bool = False) -> Any:
        self.first_test = None
        going = self.body.unless_ended(self.body.run(), lambda: self._test(0, is_counted))
        self.tidy()
        return going

    def _resume(self, going: Any, peels: int) -> None:
        tracer, refusal = current(), None
        for count in itertools.count():
            going = truth(going)
            if going is False:
                return
            if refusal and (going is not True or count > MAX_UNROLL // 4):
                raise refusal
            if not refusal and not (going is True and self.body.site in tracer.hints.unrolled and count < 1024):
                try:
                    return self._as_region(going, peels, starts_known=going is True and count < 64)
                except Peel:
                    branch(going, lambda: self._resume(self._trip(), peels + 1), nothing)
                    return
                except Unroll:
                    going = self._run_plainly()
                    continue
                except Refusal as error:
                    if going is not True or _is_outside(error):
                        raise
                    refusal = error
            going = self._trip()

    def _run_plainly(self) -> Any:
        """Trips in Python, for as long as they leave no trace in the graph."""
        ops = builder().region.ops
        for _ in range(MAX_UNROLL):
            size = len(ops)
            going = self._trip()
            if going is not True or len(ops) > size:
                break
        return going

    def _as_region(self, going: Any, peels: int, starts_known: bool) -> None:
        site, may_peel = self.body.site, peels < MAX_PEELS
        loop = LoopTrace(endless(going), lambda _: self._trip(), site, may_peel, True, False, starts_known)
        loop.converge()
        trips = _trips_allowed(self.first_test, loop.counter) if loop.end is not None else None
        if trips is not None:
            trips = ir.select(expr_of(going), trips, 0)
            is_short = isinstance(trips, Const) and trips.value <= 1024
            may_leave = self.body.may_leave or len(self.tests) > 1
            loop = LoopTrace(trips, lambda _: self._trip(is_counted=True), site, may_peel, may_leave, is_short)
            try:
                loop.converge()
            except Unroll:
                current().hints.unrolled.add(site)
                raise
        loop.emit()


def _trips_allowed(test: Any, counter: Expr) -> Expr | None:
    """If the test after each trip compares a steady count with a fixed limit, the most trips that can run."""
    if not isinstance(test, Scalar) or not (is_apply(test.expr, "lt") or is_apply(test.expr, "le")):
        return None
    if test.expr.args[0].dtype != INT64:
        return None
    slopes = [terms_of(side)[0].get(counter, 0) for side in test.expr.args]
    starts = [side - counter * slope for side, slope in zip(test.expr.args, slopes, strict=True)]
    slope = slopes[0] - slopes[1]
    is_small = [max(map(abs, start.bounds)) <= REACHABLE for start in starts]
    if slope <= 0 or not any(is_small) or not all(map(builder().sees, starts)):
        return None
    left, right = (ir.apply("min", ir.apply("max", start, -UNBOUNDED // 2), UNBOUNDED // 2) for start in starts)
    gap = right - left + int(is_apply(test.expr, "le"))
    return ir.apply("max", (gap + slope - 1) // slope, 0) + 1
