"""What the model returned or left behind, as outputs of the graph."""

from __future__ import annotations

import types
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from spritz import ir, ops, signature
from spritz.frontend.torch.choices import Choice, narrowed, parts
from spritz.frontend.torch.heap import UNBOUND
from spritz.frontend.torch.loops import Indexed
from spritz.frontend.torch.runs import Records, Run, spelled_out
from spritz.frontend.torch.scalars import Scalar, Symbolic
from spritz.frontend.torch.sources import is_rewritten
from spritz.frontend.torch.tensors import Sizes, adopt
from spritz.frontend.torch.tracer import Refusal, builder
from spritz.ir import Expr, Value
from spritz.ops.tensor import cleared
from spritz.structure import Form, is_data, take_apart


class Outputs:
    def __init__(self, passed: Mapping[int, int], where: str) -> None:
        self.values: list[Value] = []
        self.passed = passed
        """By id, the tensors that the caller passed, with their slots."""
        self.where = where
        self.tensors: dict[int, tuple[Any, signature.Tensor]] = {}

    def _add(self, value: Value) -> int:
        self.values.append(value)
        return len(self.values) - 1

    def contents(self, x: ops.Tensor) -> signature.Tensor:
        shape = tuple(
            signature.Length(self._add(builder().scalar(dim.expr)), room) if isinstance(dim, ops.Size) else dim
            for dim, room in zip(x.shape, x.value.shape, strict=True)
        )
        return signature.Tensor(self._add(cleared(x).value), x.dtype.name, shape)

    def _tensor(self, tensor: torch.Tensor) -> signature.Tensor:
        if id(tensor) not in self.tensors:
            self.tensors[id(tensor)] = tensor, self.contents(adopt(tensor).read())
        return self.tensors[id(tensor)][1]

    def container(self, value: Any, reached: Expr = ir.TRUE, above: tuple[int, ...] = ()) -> signature.Container:
        if type(value) is list and all(isinstance(item.count(), int) for item in value if isinstance(item, Run)):
            value = spelled_out(value) if Records in map(type, value) else value
        form, items = take_apart(value)
        form = Form(torch.Size, form.keys) if isinstance(value, Sizes) else form
        return signature.Container(form, tuple(self.describe(item, reached, (*above, id(value))) for item in items))

    def describe(self, value: Any, reached: Expr = ir.TRUE, above: tuple[int, ...] = ()) -> signature.Node:
        value = narrowed(value)
        if isinstance(value, torch.Tensor):
            slot = self.passed.get(id(adopt(value)))
            return self._tensor(value) if slot is None else signature.Argument(slot)
        if isinstance(value, Scalar):
            return signature.Number(self._add(builder().scalar(value.expr)), value.kind.__name__)
        if isinstance(value, Records):
            message = (
                "a list of tuples whose length depends on data cannot leave the model; return a list for each field"
            )
            raise Refusal(message, where=self.where)
        if isinstance(value, Run):
            return signature.Rows(self._tensor(value.rows), value.numbers)
        if isinstance(value, Choice):
            condition, first, second = parts(value)
            options = (
                self.describe(second, reached & ~condition, above),
                self.describe(first, reached & condition, above),
            )
            return signature.Choice(self._add(builder().scalar(ir.cast(condition, ir.INT64))), options)
        if value is UNBOUND and reached is not ir.TRUE:
            builder().check(~reached, "RuntimeError", "a variable is returned that was not assigned on the path taken")
            return signature.Static(None)
        if is_data(value) and id(value) not in above:
            return self.container(value, reached, above)
        if is_data(value) or _holds_traced(value):
            message = f"a {type(value).__name__} cannot leave the model; use tensors, numbers and containers of them"
            raise Refusal(message, where=self.where)
        return signature.Static(value)


def _holds_traced(value: Any) -> bool:
    if isinstance(value, types.FunctionType):
        return is_rewritten(value.__code__) or bool(value.__closure__ and "<locals>" in value.__qualname__)
    if isinstance(value, slice):
        return any(isinstance(bound, Symbolic | torch.Tensor) for bound in (value.start, value.stop, value.step))
    return isinstance(value, Indexed | Iterator | set | deque | bytearray | np.ndarray)
