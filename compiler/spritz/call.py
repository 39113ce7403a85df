"""The path of one call: check the arguments, allocate, launch, and give the results their structure.

Everything that can be decided once is, so that a call is a few closures.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import call as invoke
from typing import Any

import numpy as np

from spritz.arrays import Arrays, arrays_of, strides_of
from spritz.errors import UnsupportedError
from spritz.ir import INT64
from spritz.runtime.executable import Executable
from spritz.signature import (
    NUMBER_DTYPES,
    Argument,
    Choice,
    Container,
    Length,
    Node,
    Number,
    Rows,
    StandIn,
    Static,
    Tensor,
    nodes,
)
from spritz.source import Specialisation
from spritz.structure import Form, is_data, same_constant, take_apart

MISS: Any = object()
"""What a call returns, having done nothing, for arguments that it does not fit."""

Call = Callable[[tuple[Any, ...], dict[str, Any]], Any]
Matcher = Callable[[Any, list[Any]], bool]
Assembler = Callable[[list[Any], list[Any]], Any]


def _is_plain(node: Tensor) -> bool:
    return node.value is None and node.strides is None and not any(isinstance(size, Length) for size in node.shape)


class Reader:
    """Checks arguments against a signature, and collects them in a list with three parts: what to launch on
    for each input slot, what the caller passed for it, and the containers that were met."""

    def __init__(self, version: Specialisation, arrays: Arrays) -> None:
        self.arrays = arrays
        self.count = len(version.graph.main.params)
        self.distinct = version.signature.distinct
        trees = version.signature.input_trees()
        self.tensors = [node.slot for tree in trees for node in nodes(tree) if isinstance(node, Tensor)]
        positional, keywords = version.signature.arguments.children
        assert isinstance(positional, Container) and isinstance(keywords, Container)
        self.keeps_containers = bool(version.signature.refills)
        self.positional = [self._matcher(child) for child in positional.children]
        self.keywords = self._matcher(keywords) if keywords.children else None
        self.places = [(version.state[name].get, self._matcher(node)) for name, node in version.signature.state]
        plain = [node for node in positional.children if isinstance(node, Tensor) and _is_plain(node)]
        is_simple = [node.slot for node in plain] == list(range(self.count)) and len(plain) == len(self.positional)
        is_simple &= not (self.keywords or self.places or self.distinct)
        self.shortcuts = [arrays.is_ready(node.type) for node in plain] if is_simple else None
        """If the arguments are just the inputs, tests that they can be launched on as they are."""

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any] | None:
        if len(args) != len(self.positional):
            return None
        found = [None] * (2 * self.count)
        for match, arg in zip(self.positional, args):  # noqa: B905
            if not match(arg, found):
                return None
        if (kwargs or self.keywords) and not (self.keywords and self.keywords(kwargs, found)):
            return None
        for get, match in self.places:
            if not match(get(), found):
                return None
        if self.distinct and len({id(found[self.count + slot]) for slot in self.tensors}) < len(self.tensors):
            return None
        return found

    def accepts(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        return self(args, kwargs) is not None

    def _matcher(self, node: Node) -> Matcher:
        match node:
            case Tensor():
                return self._tensor(node)
            case Number():
                return self._number(node)
            case Container():
                return self._container(node)
            case Argument(slot):
                return lambda value, found: value is found[self.count + slot]
        assert isinstance(node, Static)
        return lambda value, found: same_constant(value, node.value)

    def _tensor(self, node: Tensor) -> Matcher:
        read = self.arrays.reader(node.dtype, node.contiguous)
        slot, passed, shape = node.slot, self.count + node.slot, node.shape
        is_plain, type = _is_plain(node), node.type

        def convert(value: Any) -> Any:
            kind = arrays_of(value)
            if kind is None or kind is self.arrays or kind.dtype_name(value) != node.dtype:
                return None
            array = kind.to_numpy(value)
            return read(self.arrays.from_numpy(array if node.contiguous else np.array(array, node.type.dtype)))

        def match(value: Any, found: list[Any]) -> bool:
            array = read(value)
            if array is None and (array := convert(value)) is None:
                return False
            found[slot], found[passed] = array, value
            if is_plain:
                return bool(array.shape == shape)
            if not self._fits(node, array, found) or (node.strides and strides_of(value) != node.strides):
                return False
            if array.shape != type.shape:
                found[slot] = self.arrays.padded(array, type)
            return True

        return match

    def _fits(self, node: Tensor, array: Any, found: list[Any]) -> bool:
        if len(array.shape) != len(node.shape):
            return False
        for size, wanted in zip(array.shape, node.shape, strict=True):
            if isinstance(wanted, Length):
                if not 1 <= size <= wanted.capacity or found[self.count + wanted.slot] not in (None, size):
                    return False
                found[self.count + wanted.slot] = size
                found[wanted.slot] = self.arrays.from_numpy(np.array(size, INT64))
            elif size != wanted:
                return False
        return node.value is None or all(map(same_constant, array.reshape(-1).tolist(), node.value))

    def _number(self, node: Number) -> Matcher:
        kind, dtype = {"bool": bool, "int": int, "float": float}[node.kind], NUMBER_DTYPES[node.kind]

        def match(value: Any, found: list[Any]) -> bool:
            if type(value) is not kind or (isinstance(value, int) and not -(2**63) <= value < 2**63):
                return False
            found[node.slot] = self.arrays.from_numpy(np.array(value, dtype))
            return node.value is None or same_constant(value, node.value)

        return match

    def _container(self, node: Container) -> Matcher:
        children = [self._matcher(child) for child in node.children]

        def match(value: Any, found: list[Any]) -> bool:
            if not is_data(value):
                return False
            form, contents = take_apart(value)
            if self.keeps_containers:
                found.append(value)
            if form != node.form and not _stands_for(node.form, form):
                return False
            return all(match(item, found) for match, item in zip(children, contents, strict=True))

        return match


def _stands_for(saved: Form, form: Form) -> bool:
    alike = (saved.cls.__name__, saved.keys, saved.attributes) == (
        form.cls.__name__,
        form.keys,
        form.attributes,
    )
    return alike and issubclass(saved.cls, StandIn)


def _assembler(node: Node, arrays: Arrays, count: int) -> Assembler:
    """A function of the graph's outputs and a `Reader`'s list that gives the value which `node` describes."""
    match node:
        case Tensor(slot, _, shape) if any(isinstance(size, Length) for size in shape):

            def trim(outputs: list[Any], found: list[Any]) -> Any:
                sizes = tuple(outputs[size.slot].item() if isinstance(size, Length) else size for size in shape)
                if outputs[slot].shape != sizes:
                    outputs[slot] = arrays.copy(outputs[slot][tuple(map(slice, sizes))])
                return outputs[slot]

            return trim
        case Tensor(slot):
            return lambda outputs, found: outputs[slot]
        case Number(slot):
            return lambda outputs, found: outputs[slot].item()
        case Argument(slot):
            return lambda outputs, found: _as_kind(found[count + slot], arrays)
        case Choice(slot):
            options = [_assembler(option, arrays, count) for option in node.options]
            return lambda outputs, found: options[outputs[slot].item()](outputs, found)
        case Rows(tensor, numbers):
            rows = _assembler(tensor, arrays, count)
            return lambda outputs, found: rows(outputs, found).tolist() if numbers else rows(outputs, found)
        case Container(form):
            contents = _contents(node, arrays, count)
            if form.cls in (tuple, list):
                return lambda outputs, found: form.cls(contents(outputs, found))

            def build(outputs: list[Any], found: list[Any]) -> Any:
                values = contents(outputs, found)
                return _resized(form, values).build(values)

            return build
    assert isinstance(node, Static)
    return lambda outputs, found: node.value


def _as_kind(array: Any, arrays: Arrays) -> Any:
    kind = arrays_of(array)
    assert kind is not None
    return array if kind is arrays else arrays.from_numpy(kind.to_numpy(array))


def _contents(node: Container, arrays: Arrays, count: int) -> Assembler:
    parts = [_assembler(child, arrays, count) for child in node.children]
    if not any(isinstance(child, Rows) for child in node.children):
        return lambda outputs, found: [part(outputs, found) for part in parts]
    return lambda outputs, found: [
        item
        for child, part in zip(node.children, parts, strict=True)
        for item in (part(outputs, found) if isinstance(child, Rows) else [part(outputs, found)])
    ]


def _resized(form: Form, contents: Sequence[Any]) -> Form:
    if not isinstance(form.keys, int):
        return form
    return Form(form.cls, len(contents) - len(form.attributes), form.attributes)


class Effects:
    """What a call does besides returning: writes to its arguments and to the model's state."""

    def __init__(self, version: Specialisation, arrays: Arrays, tensors: Sequence[int]) -> None:
        signature = version.signature
        self.count = count = len(version.graph.main.params)
        self.holds = version.holds
        self.tensors = tensors
        self.writes = [(slot, _assembler(node, arrays, count)) for slot, node in signature.writes]
        self.assignments = [
            (version.state[name], _assembler(node, arrays, count)) for name, node in signature.assignments
        ]
        self.refills = [(index, node.form, _contents(node, arrays, count)) for index, node in signature.refills]

    def check(self, found: list[Any]) -> None:
        """Refuse inputs that are less separate than the graph takes them to be."""
        passed = {slot: found[self.count + slot] for slot in self.tensors}
        for slot, _ in self.writes:
            written = passed[slot]
            others = (array for other, array in passed.items() if other != slot)
            if any(_overlap(written, array) for array in others) or (self.holds and self.holds(written)):
                raise UnsupportedError(
                    "the model writes to a tensor that shares memory with another argument or a weight; "
                    "pass a clone, or pass the whole tensor and take the views inside the model"
                )

    def apply(self, outputs: list[Any], found: list[Any]) -> None:
        for slot, assemble in self.writes:
            target, source = found[self.count + slot], assemble(outputs, found)
            kind = arrays_of(target)
            assert kind is not None
            kind.write(target, _as_kind(source, kind))
        for place, assemble in self.assignments:
            place.set(assemble(outputs, found))
        for index, form, assemble in self.refills:
            contents = assemble(outputs, found)
            _resized(form, contents).fill(found[2 * self.count + index], contents)


def _overlap(left: Any, right: Any) -> bool:
    kind, other = arrays_of(left), arrays_of(right)
    assert kind is not None and other is not None
    if kind is other:
        return kind.overlap(left, right)
    return bool(np.shares_memory(kind.to_numpy(left), other.to_numpy(right)))


def _renewed(error: Exception, message: str) -> Exception:
    """A copy of an exception that the model raised while it was captured."""
    copy = type(error).__new__(type(error))
    copy.args = error.args
    vars(copy).update(vars(error), __notes__=[f"Raised by the compiled model: {message}"])
    return copy


def make_call(version: Specialisation, executable: Executable, arrays: Arrays, first: int | None) -> Call:
    """A function of ``(args, kwargs)``. The results are `arrays`, as the argument in slot `first` must be."""
    signature = version.signature
    reader = Reader(version, arrays)
    read, count = reader.__call__, reader.count
    allocators = [arrays.allocator(type) for type in executable.outputs]
    assemble = _assembler(signature.results, arrays, count)
    has_effects = signature.writes or signature.assignments or signature.refills
    effects = Effects(version, arrays, reader.tensors) if has_effects else None
    launch, address, is_current = arrays.launcher(executable), arrays.address, version.is_current
    shortcuts = reader.shortcuts

    def call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        found: Any
        inputs: Sequence[Any]
        if shortcuts and not kwargs and len(args) == count and all(map(invoke, shortcuts, args)):
            inputs, found = args, args + args
        elif (found := read(args, kwargs)) is None:
            return MISS
        else:
            inputs, was_converted = found[:count], first is not None and found[first] is not found[count + first]
            if was_converted and arrays_of(found[count + (first or 0)]) is not arrays:
                return MISS
        if is_current and not is_current():
            return MISS
        if effects:
            effects.check(found)
        outputs = [*map(invoke, allocators)]
        try:
            launch(*map(address, (*inputs, *outputs)))
        except Exception as error:
            if (own := version.exceptions.get(str(error))) is None:
                raise
            raise _renewed(own, str(error)) from None
        if effects:
            effects.apply(outputs, found)
        return assemble(outputs, found)

    return call
