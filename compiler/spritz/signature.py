"""How Python arguments and results map to a graph's inputs and outputs.

A signature is a few trees whose leaves name slots: positions among the graph's inputs in `arguments` and
`state`, and among its outputs everywhere else.
"""

from __future__ import annotations

import collections
import dataclasses
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from spritz.errors import UnsupportedError
from spritz.ir.value import BOOL, DTYPES, FLOAT64, INT64, Type, Value
from spritz.structure import Form

NUMBER_DTYPES = {"bool": BOOL, "int": INT64, "float": FLOAT64}


@dataclass(frozen=True)
class Length:
    """A run-time dimension. The graph's tensor has `capacity` there, and an int64 scalar says how much counts.

    An input's length is at least 1 and its padding is zero. Dimensions that share a slot are equal.
    """

    slot: int
    capacity: int


@dataclass(frozen=True)
class Tensor:
    slot: int
    dtype: str
    shape: tuple[int | Length, ...]
    value: tuple[Any, ...] | None = None
    """The elements, in row-major order, that an argument must have because they decide shapes."""
    contiguous: bool = False
    """Whether an argument must be contiguous, because the model writes through a reshape of it."""
    strides: tuple[int, ...] | None = None
    """For the same reason, those that an argument must have if it is not contiguous."""

    @property
    def type(self) -> Type:
        capacities = (size.capacity if isinstance(size, Length) else size for size in self.shape)
        return Type(DTYPES[self.dtype], tuple(capacities))


@dataclass(frozen=True)
class Number:
    """A Python bool, int or float, which the graph has as a scalar."""

    slot: int
    kind: str
    value: float | None = None
    """What an argument must equal, because the model needed it while it was captured."""


@dataclass(frozen=True)
class Static:
    """Anything that is fixed at compile time: None, a string, a function."""

    value: Any


@dataclass(frozen=True)
class Container:
    form: Form
    children: tuple[Node, ...]


@dataclass(frozen=True)
class Argument:
    """The very tensor that was passed for an input slot."""

    slot: int


@dataclass(frozen=True)
class Choice:
    """A result whose structure depends on the path taken: the option that an int64 output names."""

    slot: int
    options: tuple[Node, ...]


@dataclass(frozen=True)
class Rows:
    """In a list or tuple, one item for each row of a tensor: tensors, or Python numbers."""

    tensor: Tensor
    numbers: bool


Node = Tensor | Number | Static | Container | Argument | Choice | Rows


@dataclass(frozen=True)
class Signature:
    arguments: Container
    """A pair: the tuple of positional arguments, and the dictionary of the others sorted by name."""
    results: Node
    writes: tuple[tuple[int, Tensor], ...] = ()
    """Input slots, each with the output to copy over it."""
    state: tuple[tuple[str, Node], ...] = ()
    """Further inputs, by name: what the model keeps between calls and changes, such as a buffer."""
    assignments: tuple[tuple[str, Node], ...] = ()
    """The state that the model replaces rather than writes to."""
    refills: tuple[tuple[int, Container], ...] = ()
    """Containers among the arguments, counted in the order of `nodes`, each with its new contents."""
    distinct: bool = False
    """Whether it matters that tensors in different slots are different objects."""
    parameters: tuple[str, ...] = ()
    """The names by which positional arguments may also be passed."""
    outputs: tuple[str, ...] = ()
    """The names of the results, where the model gives them any."""

    def to_json(self) -> Any:
        return _encode(self)

    @staticmethod
    def from_json(data: Any) -> Signature:
        """Raises ValueError for anything that `to_json` cannot have made. No code is imported or run."""
        try:
            signature = _decode(data)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"not a signature: {error!r}") from None
        if not isinstance(signature, Signature):
            raise ValueError("not a signature")
        return signature

    def input_trees(self) -> list[Node]:
        return [self.arguments, *(node for _, node in self.state)]

    def output_trees(self) -> list[Node]:
        return [self.results, *(node for _, node in (*self.writes, *self.assignments, *self.refills))]


def sequence(*children: Node) -> Container:
    """A tuple."""
    return Container(Form(tuple, len(children)), children)


def nodes(root: Node) -> Iterator[Node]:
    """`root` and all below it, parents first."""
    yield root
    match root:
        case Container(children=below) | Choice(options=below):
            for child in below:
                yield from nodes(child)
        case Rows():
            yield root.tensor


def map_leaves(root: Any, function: Callable[[Any], Node]) -> Any:
    """A tree of arguments with other leaves."""
    if isinstance(root, Container):
        return replace(root, children=tuple(map_leaves(child, function) for child in root.children))
    return function(root)


def slot_values(*roots: Node) -> dict[int, Value]:
    """A new value of the right type for each slot in the trees, in order: a graph's parameters."""
    values = {}
    for node in (node for root in roots for node in nodes(root)):
        match node:
            case Tensor():
                values[node.slot] = Value(node.type)
                for size in node.shape:
                    if isinstance(size, Length):
                        values[size.slot] = Value(Type(INT64), "length", bounds=(1, size.capacity))
            case Number():
                values[node.slot] = Value(Type(NUMBER_DTYPES[node.kind]))
            case Choice():
                values[node.slot] = Value(Type(INT64))
    return dict(sorted(values.items()))


class StandIn:
    """Marks a class that a loaded program made in place of the user's class of the same name."""

    __slots__ = ()


_RECORDS = {cls.__name__: cls for cls in (Signature, Length, *Node.__args__)}
_BUILT_IN = {cls.__name__: cls for cls in (tuple, list, dict, collections.OrderedDict, types.SimpleNamespace)}


def _encode(value: Any) -> Any:
    if value is None or type(value) in (bool, int, str):
        return value
    if type(value) is float:
        return {"float": value.hex()}  # JSON has no infinity.
    if type(value) is tuple:
        return [_encode(item) for item in value]
    if isinstance(value, Form):
        cls = value.cls
        base = next((base.__name__ for base in (tuple, list, dict) if issubclass(cls, base)), "SimpleNamespace")
        fields = getattr(cls, "__match_args__", ()) if base == "tuple" else ()
        return {"Form": _encode((cls.__name__, base, fields, value.keys, value.attributes))}
    if type(value) in _RECORDS.values():
        return {type(value).__name__: [_encode(getattr(value, f.name)) for f in dataclasses.fields(value)]}
    raise UnsupportedError(
        f"a program that takes or returns {value!r} cannot be saved; "
        "use tensors, numbers, strings, None and containers of them"
    )


def _decode(data: Any) -> Any:
    if isinstance(data, list):
        return tuple(map(_decode, data))
    if not isinstance(data, dict):
        return data
    ((tag, content),) = data.items()
    if tag == "float":
        return float.fromhex(content)
    if tag != "Form":
        return _RECORDS[tag](*_decode(content))
    name, base_name, fields, keys, attributes = _decode(content)
    base = collections.namedtuple("Fields", fields, rename=True) if fields else _BUILT_IN[base_name]
    return Form(_BUILT_IN.get(name) or type(name, (base, StandIn), _slots_for(base)), keys, attributes)


def _slots_for(base: type) -> dict[str, Any]:
    return {"__slots__": ()} if issubclass(base, tuple) else {}
