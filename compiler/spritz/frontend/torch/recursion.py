"""Calls of Python functions. One that re-enters itself under a run-time condition becomes a `Function`."""

from __future__ import annotations

import inspect
import types
from dataclasses import dataclass
from typing import Any

import torch

from spritz import ir
from spritz.frontend.torch.branches import Outcome, attempt
from spritz.frontend.torch.frozen import Freezer, Node
from spritz.frontend.torch.heap import Scope, Slot
from spritz.frontend.torch.plans import Plan, check_copies
from spritz.frontend.torch.regions import MAX_ATTEMPTS, History
from spritz.frontend.torch.storage import Storage
from spritz.frontend.torch.tracer import Diverged, Refusal, Restart, builder, current
from spritz.ir import Call, Function, Region, Value
from spritz.limits import label

MAX_INLINED_DEPTH = 24


@dataclass
class _Activation:
    key: tuple[Any, ...]
    uncertainty: int
    trace: _FunctionTrace | None = None


def enter(function: types.FunctionType, /, *args: Any, **kwargs: Any) -> Any:
    """``function(*args, **kwargs)``."""
    tracer, code = current(), function.__code__
    # The same method of another module, or another closure, is another function.
    receivers = [arg for arg in (*args, *kwargs.values()) if isinstance(arg, torch.nn.Module | types.FunctionType)]
    key = (id(code), *map(id, function.__closure__ or ()), *map(id, receivers))
    earlier = [activation for activation in tracer.calls if activation.key == key]
    if earlier and earlier[-1].trace:
        return earlier[-1].trace.call_again(args, kwargs)
    if earlier and earlier[0].uncertainty < tracer.uncertainty:
        if code not in tracer.hints.functions:
            tracer.hints.functions.add(code)
            raise Restart
        if len(earlier) > MAX_INLINED_DEPTH:
            raise tracer.hints.inlined.get(code) or Refusal("this recursion cannot be captured")
    tracer.calls.append(activation := _Activation(key, tracer.uncertainty))
    try:
        if code in tracer.hints.functions and code not in tracer.hints.inlined and not earlier:
            activation.trace = _FunctionTrace(function, args, kwargs)
            try:
                if activation.trace.converge():
                    return activation.trace.emit()
            except Refusal as refusal:
                tracer.hints.inlined[code] = refusal  # Its depth may still be bounded at compile time.
                raise Restart from None
            activation.trace = None
        return function(*args, **kwargs)
    finally:
        tracer.calls.pop()


class _FunctionTrace:
    """What the function changes outside itself is passed in, and returned, beside arguments and result."""

    def __init__(self, function: types.FunctionType, args: Any, kwargs: Any) -> None:
        self.python = function
        self.signature = inspect.signature(function, follow_wrapped=False)
        self.arguments = self._bound(args, kwargs)
        self.scope = Scope([function, *self.arguments[0], *self.arguments[1].values()])
        self.history = History(self.scope)
        self.function = Function(label(function.__name__))
        self.exit: Plan | None = None
        self.returns_argument = False
        self.calls: list[tuple[Call, Outcome, dict[Slot, Any]]] = []

    def _bound(self, args: Any, kwargs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return bound.args, dict(sorted(bound.kwargs.items()))

    def _freeze_arguments(self, freezer: Freezer, arguments: Any) -> list[Node]:
        args, kwargs = arguments
        if (len(args), kwargs.keys()) != (len(self.arguments[0]), self.arguments[1].keys()):
            raise Refusal("the number of arguments of a recursive function changes from call to call")
        return [freezer(value) for value in (*args, *kwargs.values())]

    def converge(self) -> bool:
        """Whether the function calls itself at all."""
        history = self.history
        first = self._freeze_arguments(history.freezer, self.arguments)
        entries: list[tuple[list[Node], list[Node]]] = [([], first)]
        exits: list[tuple[list[Node], list[Node]]] = []
        self.entry = Plan([first])
        for _ in range(MAX_ATTEMPTS):
            self.calls = []
            self.outcome = self._attempt()
            if not self.calls:
                return False
            if not self.outcome.returns and not exits and len(entries) > 4:
                raise Refusal("this recursion has no path that returns")
            history.learn(self.outcome, *(site for _, site, _ in self.calls))
            count = len(history.slots)
            self.sites = [(call, self._freeze_site(site, local)) for call, site, local in self.calls]
            entries += [(nodes[:count], nodes[count:]) for _, nodes in self.sites]
            entry = Plan([history.completed(slots) + rest for slots, rest in entries], widen=True)
            if self.outcome.returns:
                self.end = self.outcome.freeze(self.scope, history.slots)
                exits.append((self.end[:count], self.end[count:]))
            exit = Plan([history.completed(slots) + rest for slots, rest in exits], widen=True) if exits else None
            returns_argument = exit is not None and any(storage.read_only for storage in exit.families())
            is_stable = exit and exit.matches(self.exit) and entry.matches(self.entry)
            is_stable = is_stable and returns_argument == self.returns_argument
            self.entry, self.exit, self.returns_argument = entry, exit, returns_argument
            if is_stable:
                self.first = history.initial + first
                return True
            if len(exits) > 8 and (entry.changes_type or (exit and exit.changes_type)):
                break
        raise Refusal("the arguments or the result of this recursive function change structure at every level")

    def _attempt(self) -> Outcome:
        region = Region(self.entry.new_values())

        def run() -> Any:
            values, storages = self.entry.arrive(region.params, self.history.slots, is_final=False)
            for storage in storages:
                storage.read_only, storage.lies = "an argument that changes along a recursion", "unknown"
            count = len(self.arguments[0])
            return self.python(*values[:count], **dict(zip(self.arguments[1], values[count:], strict=True)))

        return attempt(self.scope, region, run, uncertain=False)

    def call_again(self, args: Any, kwargs: Any) -> Any:
        """The call's operands are filled in once the patterns are final."""
        check_copies()
        arguments = self._bound(args, kwargs)
        # What the arguments hold may change before they are compared, so that is kept too.
        reached = Scope([*arguments[0], *arguments[1].values()])
        call = Call([], self.function, [])
        tensors = [value for value in reached.seen.values() if isinstance(value, torch.Tensor)]
        storages = [tensor.store for tensor in tensors if hasattr(tensor, "store")]
        local = reached.before | {storage: storage.content for storage in storages}
        self.calls.append((call, Outcome(builder().region, self.scope.changes(), arguments), local))
        return self._receive(call, storages)

    def _freeze_site(self, site: Outcome, local: dict[Slot, Any]) -> list[Node]:
        now = {slot: slot.read() for slot in local}
        with self.scope.applied(site.changes):
            for slot, value in local.items():
                slot.write(value)
            freezer = Freezer(self.scope)
            nodes = freezer.slots(self.history.slots) + self._freeze_arguments(freezer, site.result)
        for slot, value in now.items():
            slot.write(value)
        return nodes

    def _receive(self, call: Call, arguments: list[Storage]) -> Any:
        if self.exit is None:
            raise Diverged  # Until some path has returned, nothing is known of the result.
        call.results = self.exit.new_values()
        builder().emit(call)

        def write(slot: Slot, value: Any) -> None:
            if not isinstance(slot, Storage):
                slot.write(value)
            else:
                slot.assign(value)

        (result,), storages = self.exit.arrive(call.results, self.history.slots, write=write)
        for storage in storages:
            for argument in arguments if self.returns_argument else ():
                for alias in argument.family():
                    storage.may_alias(alias)
        for storage in storages:
            # Every activation uses the same identities, so they mean nothing outside it.
            storage.lies = "unknown" if storage.aliases or storage.repeats else "whole"
            storage.identity, storage.positions = ir.as_expr(storage.serial), None
        return result

    def emit(self) -> Any:
        graph, body = builder(), self.outcome.region
        assert self.exit is not None
        with graph.inside(body):
            body.results = self.exit.pack(self.end)
        self.function.body = body
        regions = ir.Graph(body).regions()
        for call, nodes in self.sites:
            home = next((region for region in regions if call in region.ops), None)
            if home is None:
                continue  # It was made by an attempt at a loop that another has replaced.
            with graph.inside(Region()) as packing:
                call.args = self.entry.pack(nodes)
            position = home.ops.index(call)
            home.ops[position:position] = packing.ops
        args: list[Value] = self.entry.pack(self.first)
        return self._receive(Call([], self.function, args), self.entry.families())
