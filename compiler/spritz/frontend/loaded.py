"""Programs as files: saving specialisations, and serving calls from those that were saved.

A file holds one graph. Its main region calls one function for each specialisation, and returns the arrays
of the model's state.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from spritz import saved
from spritz.arguments import describe, summarise_call
from spritz.arrays import arrays_of
from spritz.errors import UnsupportedError
from spritz.ir import Builder, Call, Function, Graph, Value, constant
from spritz.signature import Container, Node, Number, Signature, Static, Tensor, slot_values
from spritz.source import Request, Source, Specialisation

Path = str | os.PathLike[str]


def save(path: Path, specialisations: Sequence[Specialisation]) -> None:
    builder = Builder()
    for number, version in enumerate(specialisations):
        main = version.graph.main
        args = [builder.input(param.type) for param in main.params]
        builder.call(Function(f"specialisation{number}", main), args, [value.type for value in main.results])
    state = {name: place.get() for version in specialisations for name, place in version.state.items()}
    leaves: dict[int, Any] = {}
    trees = Signature(describe(((), state), leaves), Static(None))
    arrays = [kind.to_numpy(leaf) if (kind := arrays_of(leaf)) else leaf for leaf in leaves.values()]
    graph = builder.finish([constant(array) for array in arrays])
    signatures = [version.signature.to_json() for version in specialisations]
    saved.write(path, graph, {"signatures": signatures, "state": trees.to_json()})


@dataclass
class _Variable:
    value: Any

    def get(self) -> Any:
        return self.value

    def set(self, value: Any) -> None:
        self.value = value


def _restore(node: Node, arrays: Sequence[Value]) -> Any:
    match node:
        case Tensor():
            return np.array(arrays[node.slot].data)
        case Number():
            return np.array(arrays[node.slot].data).item()
        case Container():
            return node.form.build([_restore(child, arrays) for child in node.children])
        case Static():
            return node.value
    raise ValueError("its state is malformed")


def _check(signature: Signature, graph: Graph) -> None:
    """A call hands raw addresses to native code, so the two must agree."""
    inputs = {slot: value.type for slot, value in slot_values(*signature.input_trees()).items()}
    outputs = {slot: value.type for slot, value in slot_values(*signature.output_trees()).items()}
    if inputs != {slot: value.type for slot, value in enumerate(graph.main.params)}:
        raise ValueError("its signature does not match its inputs")
    if not outputs.items() <= {slot: value.type for slot, value in enumerate(graph.main.results)}.items():
        raise ValueError("its signature does not match its outputs")


class SavedModel(Source):
    can_specialise = False

    def __init__(self, path: Path) -> None:
        graph, description = saved.read(path)
        try:
            _, values = _restore(Signature.from_json(description["state"]).arguments, graph.main.results)
            state = {name: _Variable(value) for name, value in values.items()}
            self.specialisations = []
            calls = [op for op in graph.main.ops if isinstance(op, Call)]
            for call, data in zip(calls, description["signatures"], strict=True):
                signature, own = Signature.from_json(data), Graph(call.function.body)
                _check(signature, own)
                places = {name: state[name] for name, _ in signature.state}
                self.specialisations.append(Specialisation(signature, own, places))
            self.parameters = self.specialisations[0].signature.parameters
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise saved.FormatError(f"{path} is damaged: {error}") from None

    def specialise(self, request: Request) -> Specialisation:
        known = [version.signature.arguments for version in self.specialisations]
        message = (
            f"this program was saved for {' or '.join(map(summarise_call, known))}, "
            f"not for {summarise_call(request.arguments)}"
        )
        if _counts(request.arguments) not in map(_counts, known):
            raise TypeError(message)
        raise UnsupportedError(
            f"{message}. A loaded program cannot be captured again: compile the model for these arguments, "
            "or with dynamic= for the dimensions that vary, and save that"
        )


def _counts(arguments: Container) -> list[Any]:
    return [child.form.keys for child in arguments.children if isinstance(child, Container)]
