"""Describing a call's arguments, and choosing which of their dimensions to leave open."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from spritz.arrays import arrays_of
from spritz.ir.value import DTYPES
from spritz.signature import Container, Length, Node, Number, Static, Tensor, map_leaves, nodes
from spritz.structure import is_data, take_apart

Dynamic = Mapping[str | int, int | Collection[int] | Mapping[int, int]]
"""For arguments by name or position: an axis, several, or several each with the size to make room for."""

Axis = tuple[int, int]
"""A tensor's slot and one of its dimensions."""

STATIC_SHAPES = 3
"""How many sets of shapes get code of their own before the dimensions that differ become dynamic."""

DEFAULT_CAPACITY = 64
AUTOMATIC_CAPACITY = 16
GROWTH, FAST_GROWTH_LIMIT = 4, 256
"""A capacity that is outgrown grows by this factor up to the limit. Beyond, padding costs too much, and it doubles."""


def describe(value: Any, leaves: dict[int, Any], above: tuple[int, ...] = ()) -> Any:
    """The tree for `value`. Its arrays and numbers are added to `leaves`, in new slots."""
    slot = max(leaves, default=-1) + 1
    if (arrays := arrays_of(value)) is not None:
        dtype = arrays.dtype_name(value)
        if dtype not in DTYPES:
            raise TypeError(f"tensors of type {dtype} are not supported")
        leaves[slot] = value
        return Tensor(slot, dtype, tuple(value.shape))
    if type(value) is float or (type(value) is int and -(2**63) <= value < 2**63):
        leaves[slot] = value
        return Number(slot, type(value).__name__)
    if not is_data(value) or id(value) in above:
        return Static(value)
    form, contents = take_apart(value)
    return Container(form, tuple(describe(item, leaves, (*above, id(value))) for item in contents))


def summarise(node: Node) -> str:
    """A tree of arguments, for people."""
    match node:
        case Tensor():
            sizes = (f"<={size.capacity}" if isinstance(size, Length) else str(size) for size in node.shape)
            return f"{node.dtype}[{','.join(sizes)}]" + ("" if node.value is None else f" = {list(node.value)}")
        case Number():
            return node.kind if node.value is None else repr(node.value)
        case Container(form):
            keys = [None] * form.keys if isinstance(form.keys, int) else list(form.keys)
            items = [
                summarise(child) if key is None else f"{key}={summarise(child)}"
                for key, child in zip([*keys, *form.attributes], node.children, strict=True)
            ]
            return f"{'' if form.cls is tuple else form.cls.__name__}({', '.join(items)})"
        case Static():
            return repr(node.value)
    return "the same tensor"


def summarise_call(arguments: Container) -> str:
    positional, keywords = map(summarise, arguments.children)
    return positional if keywords == "dict()" else f"{positional} and {keywords.removeprefix('dict')}"


def _sizes(arguments: Container) -> dict[Axis, Any]:
    tensors = (node for node in nodes(arguments) if isinstance(node, Tensor))
    return {(tensor.slot, axis): size for tensor in tensors for axis, size in enumerate(tensor.shape)}


def _outline(arguments: Container) -> str:
    """What calls have in common when they differ only in sizes."""

    def blank(node: Node) -> Node:
        return replace(node, shape=(0,) * len(node.shape)) if isinstance(node, Tensor) else node

    return summarise(map_leaves(arguments, blank))


class ShapePolicy:
    """Makes dynamic the dimensions that the user named, and those that keep changing."""

    def __init__(self, dynamic: Dynamic | None, parameters: Sequence[str]) -> None:
        if dynamic is not None and not isinstance(dynamic, Mapping):
            raise TypeError("dynamic maps arguments, by name or position, to axes: dynamic={'x': [0, 1]}")
        self.dynamic = dynamic or {}
        self.parameters = parameters
        self.history: dict[str, list[dict[Axis, int]]] = defaultdict(list)

    def candidates(self, arguments: Container) -> list[Container]:
        """Descriptions that cover `arguments`, the most general first. The last must be compiled."""
        sizes = _sizes(arguments)
        seen = self.history[_outline(arguments)]
        if sizes not in seen:
            seen.append(sizes)
        named = self._named(arguments)
        varying = {axis: AUTOMATIC_CAPACITY for axis in sizes if len({earlier[axis] for earlier in seen}) > 1}
        choices = [(named, 1)]
        if len(seen) > STATIC_SHAPES and varying.keys() - named.keys():
            choices.insert(0, (varying | named, STATIC_SHAPES + 1))
        return [_opened(arguments, least, seen, examples) for least, examples in choices]

    def _named(self, arguments: Container) -> dict[Axis, int]:
        positional, keywords = arguments.children
        assert isinstance(positional, Container) and isinstance(keywords, Container)
        assert not isinstance(keywords.form.keys, int)
        by_key: dict[str | int, Node] = dict(enumerate(positional.children))
        by_key.update(zip(self.parameters, positional.children, strict=False))
        by_key.update(zip(keywords.form.keys, keywords.children, strict=True))
        least = {}
        for key, axes in self.dynamic.items():
            if key not in by_key:
                if key in self.parameters:
                    continue
                raise ValueError(f"dynamic names {key!r}, but the arguments are {list(by_key)}")
            axes = [axes] if isinstance(axes, int) else axes
            for tensor in (node for node in nodes(by_key[key]) if isinstance(node, Tensor)):
                rank = len(tensor.shape)
                for axis in axes:
                    if not isinstance(axis, int) or not -rank <= axis < rank:
                        raise ValueError(f"dynamic names axis {axis!r} of {key!r}, which has {rank} dimensions")
                    least[tensor.slot, axis % rank] = axes[axis] if isinstance(axes, Mapping) else DEFAULT_CAPACITY
        return least


def _capacity(least: int, history: Sequence[int], examples: int) -> int:
    """The first `examples` sizes decide the first capacity. Later ones may have outgrown it."""
    capacity = max(least, 2)
    for count, size in enumerate(history):
        if size > capacity:
            ahead = min(capacity * GROWTH, FAST_GROWTH_LIMIT) if count >= examples else 0
            capacity = max(1 << (size - 1).bit_length(), ahead)
    return capacity


def _opened(
    arguments: Container, least: Mapping[Axis, int], seen: Sequence[Mapping[Axis, int]], examples: int
) -> Container:
    """`arguments` with run-time lengths. Dimensions that have always been equal share one."""
    sizes = _sizes(arguments)
    groups: dict[tuple[int, ...], list[Axis]] = defaultdict(list)
    for axis in least:
        if sizes[axis]:
            groups[tuple(earlier[axis] for earlier in seen)].append(axis)
    slot = 1 + max((node.slot for node in nodes(arguments) if isinstance(node, Tensor | Number)), default=-1)
    for offset, (history, axes) in enumerate(groups.items()):
        capacity = _capacity(max(least[axis] for axis in axes), history, examples)
        sizes.update(dict.fromkeys(axes, Length(slot + offset, capacity)))

    def reshape(node: Node) -> Node:
        if not isinstance(node, Tensor):
            return node
        return replace(node, shape=tuple(sizes[node.slot, axis] for axis in range(len(node.shape))))

    opened: Container = map_leaves(arguments, reshape)
    return opened
