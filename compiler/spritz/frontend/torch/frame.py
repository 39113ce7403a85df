"""One run of a rewritten function. ``break``, ``continue`` and ``return`` set flags, which may be run-time
values like any other; what follows them runs only while none is set."""

from __future__ import annotations

import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from spritz.frontend.torch.branches import branch, negation, truth
from spritz.frontend.torch.heap import ABSENT, UNBOUND, Cell, Holder, Reachable, Scope
from spritz.frontend.torch.loops import Body, WhileLoop, for_loop

Block = Callable[..., Any]
Names = Sequence[str]


class Frame(Reachable):
    __slots__ = ("cells", "state")

    def __init__(self, variables: types.FunctionType) -> None:
        pairs = zip(variables.__code__.co_freevars, variables.__closure__ or (), strict=True)
        self.cells = {name: Cell(cell, name) for name, cell in pairs}
        self.state = types.SimpleNamespace()
        self._go_on()

    def reach(self, scope: Scope) -> Iterable[Any]:
        (state,) = scope.watch(Holder(self.state), (id(self.state), None))
        return state.items + [value for c in self.cells.values() for value in scope.watch(c, (id(c.cell), None))]

    def run(self, body: Block) -> Any:
        body()
        return self.state.value

    def assign(self, name: str, value: Any) -> Any:
        self.cells[name].write(value)
        return value

    def _set(self, names: Names, marker: Any) -> None:
        for name in names:
            if name in self.cells:
                self.cells[name].write(marker)

    def _go_on(self) -> None:
        vars(self.state).update(returned=False, broke=False, continued=False, value=ABSENT)

    def return_(self, value: Any, dead: Names) -> None:
        self.state.returned, self.state.value = True, value
        self._set(dead, ABSENT)

    def break_(self, dead: Names) -> None:
        self.state.broke = True
        self._set(dead, ABSENT)

    def continue_(self, dead: Names) -> None:
        self.state.continued = True
        self._set(dead, ABSENT)

    def _stopped(self, unread: Names) -> None:
        """On a path where some flag is set."""
        if self.state.broke is False and self.state.continued is False:
            self.return_(self.state.value, unread)

    def _arm(self, block: Block | None, dead: Names) -> Callable[[], None]:
        def run() -> None:
            if block:
                block()
            self._set(dead, UNBOUND)

        return run

    def if_(self, condition: Any, then: Block, otherwise: Block | None, dead: Names) -> None:
        if condition is True:
            then()
        elif condition is not False:
            branch(condition, self._arm(then, dead), self._arm(otherwise, dead))
        elif otherwise:
            otherwise()

    def unless_stopped(self, rest: Block, dead: Names, unread: Names) -> None:
        def go_on() -> None:
            self._go_on()
            rest()

        state = self.state
        is_clear = negation(state.returned | state.broke | state.continued)
        branch(is_clear, self._arm(go_on, dead), self._arm(lambda: self._stopped(unread), dead))

    def _body(self, block: Block, may_leave: bool, dead: Names, unread: Names) -> Body:
        def run(*item: Any) -> Any:
            self._go_on()
            block(*item)
            self.state.continued = False
            self._set(dead, UNBOUND)
            return negation(self.state.returned | self.state.broke)

        return Body(run, block.__code__, may_leave, lambda: self._stopped(unread))

    def _finish(self, otherwise: Block | None) -> None:
        state = self.state
        has_left, state.broke = truth(state.returned | state.broke), False

        def go_on() -> None:
            self._go_on()
            assert otherwise
            otherwise()

        if otherwise:
            branch(has_left, lambda: None, go_on)

    def for_(
        self, iterable: Any, block: Block, otherwise: Block | None, may_leave: bool, dead: Names, unread: Names
    ) -> None:
        self._set(dead, UNBOUND)
        for_loop(iterable, self._body(block, may_leave, dead, unread))
        self._finish(otherwise)

    def while_(
        self, tests: Sequence[Block], block: Block, otherwise: Block | None, may_leave: bool, dead: Names, unread: Names
    ) -> None:
        WhileLoop(tests, self._body(block, may_leave, (), unread), lambda: self._set(dead, UNBOUND)).run()
        self._finish(otherwise)

    @contextmanager
    def cleanup(self) -> Iterator[None]:
        """A ``finally`` block runs whichever flags are set."""
        saved = dict(vars(self.state))
        self._go_on()
        yield
        vars(self.state).update(saved)
