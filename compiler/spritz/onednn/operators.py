"""Recognising a reduction as a matmul, a convolution or a pooling. The IR itself knows none of them by name."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from spritz.ir.algebra import TRUE, conjuncts, in_range, substitute
from spritz.ir.cost import points
from spritz.ir.expr import Const, Expr, Load, Reduce, Var, is_apply
from spritz.ir.index import integer, is_affine, terms_of
from spritz.ir.scalar import identity
from spritz.ir.value import FLOAT32

Kind = Literal["matmul", "convolution", "max pooling", "average pooling"]

UNIT = Var("unit", 1)
"""Stands for a dimension that oneDNN expects and the reduction lacks."""

_MAX_WINDOWS = 3
_MAX_MATMUL_AXES = 8


@dataclass(frozen=True)
class View:
    """A strided part of a tensor: `access` at each point of `axes`, all of which are in range."""

    access: Load
    axes: tuple[Var, ...]


class Window(NamedTuple):
    size: int
    stride: int
    dilation: int
    before: int
    after: int


@dataclass(frozen=True)
class Operator:
    """The axes of a convolution or pooling are in oneDNN's order. A matmul's factors end with the summed one."""

    kind: Kind
    source: View
    weights: View | None
    result: tuple[Var, ...]
    windows: tuple[Window, ...] = ()

    @property
    def name(self) -> str:
        """The same for operators that differ only in the number of their rows, images or pixels."""
        sizes = "x".join(str(window.size) for window in self.windows)
        strides = "x".join(str(window.stride) for window in self.windows)
        if self.weights is None:
            return f"{self.kind} {sizes} by {strides}, {self.result[1].extent} channels"
        if self.kind == "convolution":
            return f"{self.kind} {sizes} by {strides}, {self.source.axes[1].extent} to {self.result[1].extent}"
        columns = points(set(self.weights.axes) - set(self.source.axes))
        return f"{self.kind}, {self.source.axes[-1].extent} to {columns}"


def recognise(node: Reduce, axes: Sequence[Var]) -> Operator | None:
    """`axes` are those of the operation that holds `node`."""
    if node.dtype != FLOAT32 or not node.vars:
        return None
    if factors := factors_of(node):
        left, right = factors
        return _convolution(node, left, right) or _convolution(node, right, left) or _matmul(node, axes, left, right)
    return _pooling(node) if node.combiner in ("add", "max") else None


def factors_of(node: Reduce) -> tuple[Load, Load] | None:
    """The two loads of a sum of products. A constant comes last."""
    if node.combiner != "add" or not is_apply(node.body, "mul"):
        return None
    left, right = node.body.args
    if not isinstance(left, Load) or not isinstance(right, Load):
        return None
    return (left, right) if left.source.data is None else (right, left)


def is_strided(access: Load) -> bool:
    forwards = all(step > 0 for c in access.args for term, step in terms_of(c)[0].items() if term.vars)
    return forwards and all(map(is_affine, access.args)) and in_range(access.args, access.source.shape) is TRUE


def _matmul(node: Reduce, axes: Sequence[Var], left: Load, right: Load) -> Operator | None:
    result = tuple(axis for axis in axes if axis in node.vars)
    if len(node.axes) > 1 or len(result) > _MAX_MATMUL_AXES or left.vars == right.vars:
        return None
    if not all(is_strided(factor) and node.axes[0] in factor.vars for factor in (left, right)):
        return None
    if right.source.data is None and result[-1] not in right.vars:
        left, right = right, left
    source, weights = (View(f, (*(axis for axis in result if axis in f.vars), *node.axes)) for f in (left, right))
    return Operator("matmul", source, weights, result)


class _Slide(NamedTuple):
    """One dimension of an image, which is read at ``position * stride + tap * dilation - before``."""

    place: int
    position: Var
    tap: Var
    window: Window
    pixels: Var
    first: int

    @property
    def is_plain(self) -> bool:
        return self.window[1:] == (1, 1, 0, 0) and UNIT in (self.position, self.tap)


def _slide(access: Load, place: int, summed: Sequence[Var]) -> _Slide | None:
    terms, offset = terms_of(access.args[place])
    steps = {term: step for term, step in terms.items() if isinstance(term, Var) and step > 0}
    positions, taps = [axis for axis in steps if axis not in summed], [axis for axis in steps if axis in summed]
    if len(steps) < len(terms) or len(positions) > 1 or len(taps) > 1:
        return None
    position, tap = next(iter(positions), UNIT), next(iter(taps), UNIT)
    stride, first = steps.get(position, 1), max(offset, 0)
    end, length = access.args[place].bounds[1] + 1, access.source.shape[place]
    # Pixels that no window reaches stay in the view if oneDNN skips them too, so that it stays dense.
    pixels = Var(f"pixel{place}", (length if length - end < stride else end) - first)
    window = Window(tap.extent, stride, steps.get(tap, 1), first - offset, max(end - length, 0))
    return _Slide(place, position, tap, window, pixels, first)


def _image(access: Load, leading: tuple[Var, Var], slides: Sequence[_Slide], fixed: dict[int, Expr]) -> View | None:
    """`access` over its pixels, with the coordinates `fixed` in place of its own."""
    coordinates = dict(enumerate(access.args)) | fixed | {s.place: s.pixels + s.first for s in slides}
    view = View(Load(access.source, tuple(coordinates.values())), (*leading, *(slide.pixels for slide in slides)))
    fits = 0 < len(slides) <= _MAX_WINDOWS and view.access.vars <= set(view.axes) and is_strided(view.access)
    return view if fits else None


def _lone_axis(coordinate: Expr) -> Var | None:
    """The axis of ``axis + something that stays the same``."""
    moving = [(term, step) for term, step in terms_of(coordinate)[0].items() if term.vars]
    return moving[0][0] if len(moving) == 1 and isinstance(moving[0][0], Var) and moving[0][1] == 1 else None


def _plain_axes(access: Load) -> dict[int, Var]:
    """By dimension, the axes that walk one alone, without leaving it."""
    inside = (in_range([c], [size]) is TRUE for c, size in zip(access.args, access.source.shape, strict=True))
    found = {place: _lone_axis(access.args[place]) for place, is_inside in enumerate(inside) if is_inside}
    return {place: axis for place, axis in found.items() if axis is not None}


def _slides(access: Load, summed: Sequence[Var], others: Sequence[int]) -> list[_Slide]:
    """For each dimension that moves, apart from `others`. Empty unless all slide."""
    places = [place for place, coordinate in enumerate(access.args) if coordinate.vars and place not in others]
    slides = [slide for place in places if (slide := _slide(access, place, summed))]
    return slides if len(slides) == len(places) else []


def _covers(node: Reduce, result: Sequence[Var], summed: Sequence[Var]) -> bool:
    """Whether each axis of `node` has exactly one part to play."""
    named = [axis for axis in (*result, *summed) if axis is not UNIT]
    return len(named) == len(set(named)) and set(named) == node.vars | set(node.axes)


def _convolution(node: Reduce, image: Load, weight: Load) -> Operator | None:
    output, *more = list(weight.vars - set(node.axes)) or [UNIT]
    if more or not is_strided(weight) or not weight.vars.issuperset(node.axes):
        return None
    plain = _plain_axes(image)
    grouped = [place for place, coordinate in enumerate(image.args) if output in coordinate.vars]
    channel_places = grouped or [place for place, axis in plain.items() if axis in node.axes][:1]
    channel = next((axis for at in channel_places for axis in node.axes if axis in image.args[at].vars), UNIT)
    batch = {0: plain[0]} if 0 in plain and plain[0] not in weight.vars else {}
    slides = _slides(image, node.axes, [*batch, *channel_places])
    result = (batch.get(0, UNIT), output, *(slide.position for slide in slides))
    taps = [slide.tap for slide in slides]
    if len(grouped) > 1 or not _covers(node, result, [channel, *taps]):
        return None
    if len(node.axes) == 1 and all(slide.is_plain for slide in slides):
        return None  # A matmul.

    channels, fixed, groups = channel, {}, 1
    for place in grouped:
        coordinate = image.args[place]
        first, last = coordinate.bounds
        groups = (last - first + 1) // channel.extent
        if not groups or output.extent % groups:
            return None
        if coordinate is not output // (output.extent // groups) * channel.extent + channel % channel.extent + first:
            return None
        channels = Var("channel", last - first + 1)
        fixed = {place: channels + first}
    if (source := _image(image, (result[0], channels), slides, fixed)) is None:
        return None
    weights = View(weight, (output, channel, *taps))
    if groups > 1:
        group, member = Var("group", groups), Var("member", output.extent // groups)
        (by_group,) = substitute([weight], {output: group * member.extent + member})
        assert isinstance(by_group, Load)
        weights = View(by_group, (group, member, channel, *taps))
    return Operator("convolution", source, weights, result, tuple(slide.window for slide in slides))


def _pooling(node: Reduce) -> Operator | None:
    image, inside = node.body, TRUE
    if is_apply(image, "select") and image.args[2] is Const(identity(node.combiner, FLOAT32), FLOAT32):
        inside, image = image.args[:2]
    if not isinstance(image, Load):
        return None
    bounds = set(conjuncts(in_range(image.args, image.source.shape)))
    # A load beyond the edge gives zero, which is neutral only in a sum.
    if set(conjuncts(inside)) != bounds and (node.combiner == "max" or inside is not TRUE):
        return None
    kept = [(place, axis) for place, axis in _plain_axes(image).items() if axis not in node.axes][:2]
    batch, channels = [UNIT, UNIT, *(axis for _, axis in kept)][-2:]
    slides = _slides(image, node.axes, [place for place, _ in kept])
    result = (batch, channels, *(slide.position for slide in slides))
    if not _covers(node, result, [slide.tap for slide in slides]) or any(map(_misses_image, slides)):
        return None
    source = _image(image, (batch, channels), slides, {})
    if source is None or all(UNIT in (slide.position, slide.tap) for slide in slides):
        return None  # Sums and maxima over whole axes are no pooling.
    kind: Kind = "max pooling" if node.combiner == "max" else "average pooling"
    return Operator(kind, source, None, result, tuple(slide.window for slide in slides))


def _misses_image(slide: _Slide) -> bool:
    """Whether a window might hold nothing but padding."""
    window = slide.window
    span = (window.size - 1) * window.dilation + 1
    return max(window.before, window.after) >= span or window.dilation > slide.pixels.extent


def at_origin(view: View, expr: Expr) -> Expr:
    """`expr` at the first point of `view`."""
    return substitute([expr], dict.fromkeys(view.axes, integer(0)))[0]
