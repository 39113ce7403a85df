"""One run of the model, from traced arguments to a graph and its signature."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from types import FunctionType
from typing import Any

from spritz import ir, ops, signature
from spritz.arguments import describe
from spritz.errors import VerificationError
from spritz.frontend.torch import hooks, tripwire
from spritz.frontend.torch.dispatch import capturing
from spritz.frontend.torch.heap import Holder, Scope
from spritz.frontend.torch.locations import Line
from spritz.frontend.torch.places import Held, changed_places
from spritz.frontend.torch.plans import check_copies
from spritz.frontend.torch.results import Outputs
from spritz.frontend.torch.scalars import Scalar
from spritz.frontend.torch.storage import fresh
from spritz.frontend.torch.tensors import Traced, outer
from spritz.frontend.torch.tracer import Diverged, Refusal, Restart, Tracer, refuse_if_artefact
from spritz.frontend.torch.watch import Watch
from spritz.signature import Container, Length, Node, Signature
from spritz.source import Request, Specialisation


@dataclass
class Findings:
    """What earlier runs have learned about the model's inputs and state."""

    places: dict[str, Any] = field(default_factory=dict)
    merges_duplicates: bool = False


def _run_model(model: Any, args: Any, kwargs: Any, definition: Line) -> Any:
    """`locations` stops at this frame, and reads `definition` there."""
    return hooks.callee(model)(*args, **kwargs)


class Capture:
    def __init__(self, model: Any, definition: Line, request: Request, tracer: Tracer, findings: Findings) -> None:
        self.model = model
        self.definition = definition
        self.where = "{}:{}".format(*definition)
        self.tracer = tracer
        self.findings = findings
        self.leaves = dict(request.leaves)
        self.arguments = request.arguments
        if findings.merges_duplicates:
            self.arguments, self.leaves = merge_duplicates(self.arguments, self.leaves)
        self.leaves.update(dict.fromkeys(signature.slot_values(self.arguments).keys() - self.leaves.keys()))
        self.state = {name: describe(place.get(), self.leaves) for name, place in findings.places.items()}
        self.params = signature.slot_values(self.arguments, *self.state.values())
        tracer.builder.main.params = list(self.params.values())
        self.tensors: dict[int, Traced] = {}
        self.containers: list[Any] = []

    def _stand_in(self, node: Node) -> Any:
        match node:
            case signature.Tensor(slot):
                shape = [
                    ops.dimension(ir.load(self.params[size.slot])) if isinstance(size, Length) else size
                    for size in node.shape
                ]
                content = ops.wrap(self.tracer.builder, self.params[slot], shape)
                self.tensors[slot] = outer(content, self.leaves[slot])
                return self.tensors[slot]
            case signature.Number(slot):
                if slot in self.tracer.hints.pinned:
                    return self.leaves[slot]
                self.tracer.numbers[self.params[slot]] = slot
                return Scalar(ir.load(self.params[slot]))
            case signature.Argument(slot):
                return self.tensors[slot]
            case Container():
                self.containers.append(None)
                position = len(self.containers) - 1
                self.containers[position] = node.form.build([self._stand_in(child) for child in node.children])
                return self.containers[position]
        assert isinstance(node, signature.Static)
        return node.value

    def run(self) -> Specialisation:
        positional, keywords = self.arguments.children
        assert isinstance(positional, Container) and isinstance(keywords, Container)
        args = [self._stand_in(child) for child in positional.children]
        kwargs = self._stand_in(keywords) if keywords.children else {}
        self.initial = {name: self._stand_in(node) for name, node in self.state.items()}
        self.scope = Scope([self.model, *args, *kwargs.values(), *self.initial.values()])
        self.contents = {slot: tensor.store.content for slot, tensor in self.tensors.items()}
        self._place_state()
        with self.scope.trial(), capturing():
            for name, place in self.findings.places.items():
                if not isinstance(place, Held):
                    place.set(self.initial[name])
            try:
                with tripwire.available():
                    result = _run_model(self.model, args, kwargs, self.definition)
            except Diverged:
                result = None
            except Exception as error:
                refuse_if_artefact(error)
                raise
            finally:
                has_new_state = self._find_state()
            if has_new_state:
                raise Restart
            check_copies()
            described = self._signature(result)
        return self._finish(described)

    def _place_state(self) -> None:
        for name, place in self.findings.places.items():
            if isinstance(place, Held):
                self.tracer.weights[id(place.tensor)] = place.tensor, self.initial[name]

    def _find_state(self) -> bool:
        """Whether the model turned out to change something that this run took as constant."""
        known = self.findings.places
        count = len(known)
        own = set(map(id, self.containers))
        for slot, new in self.scope.changes().items():
            if not (isinstance(slot, Holder) and id(slot.container) in own):
                for place in changed_places(slot, self.scope.before[slot], new, self.where):
                    if not any(place.is_like(other) for other in known.values()):
                        known[f"state{len(known)}"] = place
        if len(known) > count:
            return True  # A tensor that is both written and replaced is reached through its variable.
        for tensor, stand_in in self.tracer.weights.values():
            if stand_in.store in self.scope.before and not any(Held(tensor).is_like(p) for p in known.values()):
                known[f"state{len(known)}"] = Held(tensor)
        return len(known) > count

    def _signature(self, result: Any) -> Signature:
        self.outputs = outputs = Outputs({id(tensor): slot for slot, tensor in self.tensors.items()}, self.where)
        results = outputs.describe(result)
        written = [slot for slot, tensor in self.tensors.items() if tensor.store.content is not self.contents[slot]]
        writes = tuple((slot, outputs.contents(fresh(self.tensors[slot].store.content))) for slot in written)
        assignments = tuple(
            (name, outputs.describe(place.get()))
            for name, place in self.findings.places.items()
            if not isinstance(place, Held) and place.get() is not self.initial[name]
        )
        changed = {id(slot.container) for slot in self.scope.changes() if isinstance(slot, Holder)}
        refills = tuple(
            (position, outputs.container(container))
            for position, container in enumerate(self.containers)
            if id(container) in changed
        )
        distinct = bool(writes) or self.tracer.uses_identity
        passed = [id(self.leaves[slot]) for slot in self.tensors]
        if distinct and len(set(passed)) < len(passed):
            if self.findings.merges_duplicates:
                raise Refusal("a tensor is both an argument and the model's own state; pass a clone", where=self.where)
            self.findings.merges_duplicates = True
            raise Restart
        state = tuple((name, signature.map_leaves(node, self._guarded)) for name, node in self.state.items())
        arguments = signature.map_leaves(self.arguments, self._guarded)
        return Signature(arguments, results, writes, state, assignments, refills, distinct)

    def _guarded(self, node: Node) -> Node:
        if isinstance(node, signature.Number) and node.slot in self.tracer.hints.pinned:
            return replace(node, value=self.leaves[node.slot])
        if isinstance(node, signature.Tensor) and self.tracer.uses_layout:
            store = self.tensors[node.slot].store
            return replace(node, contiguous=store.contiguous, strides=store.strides)
        return node

    def _finish(self, described: Signature) -> Specialisation:
        graph = self.tracer.builder.finish(self.outputs.values)
        try:
            ir.verify(graph)
        except VerificationError as error:
            message = f"a value from a branch or loop reaches later code by a way that capture cannot follow ({error})"
            raise Refusal(message, where=self.where) from error
        places = self.findings.places
        held = {id(place.tensor) for place in places.values() if isinstance(place, Held)}
        weights = [tensor for tensor, _ in self.tracer.weights.values() if id(tensor) not in held]
        own, seen = set(map(id, self.containers)), self.scope.seen.values()
        # Every function has a dictionary of attributes. Watching empty ones would slow the smallest calls.
        own.update(id(vars(value)) for value in seen if type(value) is FunctionType and not vars(value))
        slots = {
            slot: old for slot, old in self.scope.before.items() if id(getattr(slot, "container", None)) not in own
        }
        classes = [value for value in seen if issubclass(type(value), type)]
        watch = Watch(weights, slots, list(places.values()), classes, self.tracer.names)
        return Specialisation(
            described, graph, dict(places), watch.checker(), watch.holds, self.tracer.exceptions, watch.is_fresh
        )


def merge_duplicates(arguments: Container, leaves: dict[int, Any]) -> tuple[Container, dict[int, Any]]:
    """The same arguments, with one slot for a tensor that was passed twice."""
    slots: dict[Any, int] = {}
    merged: dict[int, Any] = {}

    def renumbered(node: Any) -> Any:
        if not isinstance(node, signature.Tensor | signature.Number):
            return node
        leaf = leaves[node.slot]
        key = id(leaf) if isinstance(node, signature.Tensor) else ("number", node.slot)
        if key in slots:
            return signature.Argument(slots[key])
        node = replace(node, slot=slots.setdefault(key, len(slots)))
        merged[node.slot] = leaf
        if isinstance(node, signature.Number):
            return node
        shape = (
            replace(size, slot=slots.setdefault(("length", size.slot), len(slots)))
            if isinstance(size, Length)
            else size
            for size in node.shape
        )
        return replace(node, shape=tuple(shape))

    return signature.map_leaves(arguments, renumbered), merged
