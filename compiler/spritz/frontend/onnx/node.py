"""What an operator's handler is given, and the table of handlers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import onnx

from spritz import ir, ops
from spritz.errors import UnsupportedError
from spritz.frontend.onnx.datum import Datum
from spritz.frontend.onnx.folding import SHAPE_LIKE, FoldingBuilder
from spritz.frontend.onnx.protos import check_size
from spritz.ir import INT64, Const, Expr, Value
from spritz.ir.expr import loads, reductions
from spritz.ir.value import is_float
from spritz.ops import Dim, ShapeError, Tensor

Handler = Callable[..., Datum | Sequence[Datum | None]]
_AnyHandler = TypeVar("_AnyHandler", bound=Handler)

HANDLERS: dict[str, Handler] = {}
"""``handler(node, *inputs)`` returns the outputs. An omitted input is None."""

_USEFUL_BOUND = 2**24  # A looser bound than this comes from a type's range, not from the model.


def handles(*names: str) -> Callable[[_AnyHandler], _AnyHandler]:
    def register(handler: _AnyHandler) -> _AnyHandler:
        HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return register


class NeedsValues(Exception):
    """The conversion must start again, with the values of these inputs fixed."""

    def __init__(self, names: set[str]) -> None:
        self.names = names


@dataclass
class Context:
    """The state of one conversion."""

    room: int
    budget: int
    """How many more nodes may be converted. A region is built again whenever a size in it turns out to vary."""
    lengths_vary: bool
    """Whether inputs have been fixed so often that a single length is better left to run time."""
    producer: str
    """The tool that wrote the model."""
    builder: FoldingBuilder = field(default_factory=FoldingBuilder)
    inputs: dict[Value, str] = field(default_factory=dict)
    fallbacks: list[Value] = field(default_factory=list)
    """Values left to run time although they affect shapes, to be fixed if the conversion fails."""

    def deciding_inputs(self, values: list[Value]) -> set[str]:
        """The inputs whose values decide `values`, if those are small and nothing else has a say."""
        roots = self.builder.ancestry(values)[1]
        if all(root in self.inputs and root.type.size <= SHAPE_LIKE for root in roots):
            return {self.inputs[root] for root in roots}
        return set()


@dataclass
class Node:
    context: Context
    schema: onnx.defs.OpSchema
    attributes: dict[str, Any]
    inputs: list[Datum | None]
    wanted: list[bool]
    """For each output, whether the graph names it."""
    run: Callable[[onnx.GraphProto, Sequence[Datum]], list[Datum]]
    """Converts a subgraph in this node's scope."""

    @property
    def op(self) -> str:
        return self.schema.name

    @property
    def version(self) -> int:
        return self.schema.since_version

    @property
    def builder(self) -> FoldingBuilder:
        return self.context.builder

    def __getitem__(self, name: str) -> Any:
        return self.attributes[name]

    def get(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)

    def choice(self, name: str, options: dict[Any, Any], default: Any = None) -> Any:
        """What `options` has for an attribute's value."""
        value = self.get(name, default)
        if value not in options:
            raise UnsupportedError(f"{name}={value!r}")
        return options[value]

    def wants(self, output: int) -> bool:
        return output < len(self.wanted) and self.wanted[output]

    def operand(self, name: str) -> Tensor | None:
        """Something that is an attribute in older opsets and an input in newer ones."""
        if name in self.attributes:
            return ops.constant(self.builder, self[name])
        pairs = zip(self.schema.inputs, self.inputs, strict=False)
        return next((tensor for formal, tensor in pairs if formal.name == name and isinstance(tensor, Tensor)), None)

    def array(self, x: Tensor) -> np.ndarray:
        """The contents of `x`, which the operator needs at compile time."""
        sizes = [node.source for node in loads(map(ops.extent, x.shape))]
        array = None if sizes else self.builder.known(x.value)
        if array is not None:
            return array
        if names := self.context.deciding_inputs([x.value, *sizes]):
            raise NeedsValues(names)
        raise UnsupportedError(f"its operand {x} must be known at compile time, but depends on data")

    def integers(self, name: str) -> list[int] | None:
        x = self.operand(name)
        return None if x is None else [int(number) for number in self.array(x).reshape(-1)]

    def scalars(self, x: Tensor) -> list[Expr]:
        """The elements of a small tensor, which may stay unknown until the program runs."""
        if not x.is_static or x.value.type.size > SHAPE_LIKE:
            array = self.array(x)
            return [Const(number, x.dtype) for number in array.reshape(-1)]
        self.context.fallbacks.append(x.value)
        return self.builder.elements(x.value)

    def single(self, x: Tensor, what: str) -> Expr:
        """The one element of `x`, as a constant if it is known."""
        ops.require(self.builder, ops.extent(ops.product(x.shape)).eq(1), f"{what} must have one element, not {x}")
        array = self.builder.known(x.value) if x.is_static else None
        return x.at(*[0] * x.rank) if array is None else Const(array.item(), x.dtype)

    def lengths(self, x: Tensor) -> list[Expr]:
        """`scalars` that become sizes. Inputs that hold them, give or take some arithmetic, are fixed."""
        elements = self.scalars(x)
        unknown = sum(not isinstance(element, Const) for element in elements)
        if not unknown or (unknown == 1 and self.context.lengths_vary):
            return elements
        if x.value in self.builder.steady or self.is_held_by_inputs(x.value):
            return [Const(number, x.dtype) for number in self.array(x).reshape(-1)]
        return elements

    def is_held_by_inputs(self, value: Value) -> bool:
        """Whether `value` is a setting in small inputs, give or take some arithmetic, and not a measure of data."""
        steps, roots = self.builder.ancestry([value])
        measures_data = any(not isinstance(op, ir.Compute) or reductions(op.expressions()) for op in steps)
        from_integers = value in roots or not any(is_float(root.dtype) for root in roots)
        return from_integers and not measures_data and bool(self.context.deciding_inputs([value]))

    def dimension(self, length: Expr, most: int | None = None) -> Dim:
        """A size, with a capacity from its bounds, from `most`, or else from the conversion's room."""
        length = ir.cast(length, INT64)
        ops.require(self.builder, length >= 0, "a size is negative")
        if isinstance(length, Const):
            check_size([length.value])
            return length.value
        if most is not None or length.bounds[1] <= _USEFUL_BOUND:
            room = length.bounds[1] if most is None else min(most, length.bounds[1])
            ops.require(self.builder, length <= room, f"a size exceeds {room}")
            return ops.dimension(length, room)
        return ops.fitted(self.builder, length, self.context.room)

    def shape(self, x: Tensor) -> list[Dim]:
        if x.rank != 1:
            raise ShapeError(f"{x} is not a shape")
        dims = [self.dimension(length) for length in self.lengths(x)]
        check_size(ops.capacities(dims))
        return dims

    def vector(self, elements: Sequence[Expr]) -> Tensor:
        """A tensor of int64 `elements`, from which `scalars` recovers them."""
        if all(isinstance(element, Const) for element in elements):
            return ops.constant(self.builder, [element.bounds[0] for element in elements], INT64)
        result = ops.stack([ops.scalar(self.builder, element) for element in elements])
        self.builder.symbols[result.value] = list(elements)
        return result
