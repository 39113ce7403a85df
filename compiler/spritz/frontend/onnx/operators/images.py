"""Resizing and sampling."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from spritz import ir, ops
from spritz.frontend.onnx.node import Node, handles
from spritz.frontend.onnx.protos import check_size
from spritz.ir import FLOAT64, INT64
from spritz.ir.value import dtype_bounds, is_float
from spritz.ops import ShapeError, Tensor


@dataclass(frozen=True)
class _Axis:
    """How one axis is resized. `start` and `end` are the region of interest, as shares of the axis."""

    old: int
    new: int
    scale: float
    start: float = 0.0
    end: float = 1.0

    def half_pixel(self, i: Tensor) -> Tensor:
        return (i + 0.5) / self.scale - 0.5

    def half_pixel_symmetric(self, i: Tensor) -> Tensor:
        return self.half_pixel(i) + (self.old - self.new / self.scale) / 2

    def pytorch_half_pixel(self, i: Tensor) -> Tensor:
        return self.half_pixel(i) if self.new > 1 else i

    def align_corners(self, i: Tensor) -> Tensor:
        return i * (self.old - 1) / (self.new - 1) if self.new > 1 else i

    def asymmetric(self, i: Tensor) -> Tensor:
        return i / self.scale

    def tf_half_pixel_for_nn(self, i: Tensor) -> Tensor:
        return (i + 0.5) / self.scale

    def tf_crop_and_resize(self, i: Tensor) -> Tensor:
        share = (
            i * (self.end - self.start) / (self.new - 1) + self.start
            if self.new > 1
            else i + (self.start + self.end) / 2
        )
        return share * (self.old - 1)


_MAPPINGS = {name: method for name, method in vars(_Axis).items() if callable(method) and name[0] != "_"}

_SLACK = 1e-9  # Positions that are whole or half numbers on paper may be off by a rounding error.
_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "floor": lambda at: ops.apply("floor", at + _SLACK),
    "ceil": lambda at: ops.apply("ceil", at - _SLACK),
    "round_prefer_floor": lambda at: ops.apply("ceil", at - (0.5 + _SLACK)),
    "round_prefer_ceil": lambda at: ops.apply("floor", at + (0.5 + _SLACK)),
}


def _numbers(node: Node, name: str) -> list[float]:
    x = node.operand(name)
    return [] if x is None else node.array(x).reshape(-1).tolist()


def _resized_axes(node: Node, x: Tensor, crops: bool) -> dict[int, _Axis]:
    axes = ops.normal_axes(node.get("axes"), x.rank)
    scales, sizes = _numbers(node, "scales"), _numbers(node, "sizes")
    region = (_numbers(node, "roi") if crops else []) or [0.0] * len(axes) + [1.0] * len(axes)
    if bool(scales) == bool(sizes) or len(scales or sizes) != len(axes) or min(scales or sizes) <= 0:
        raise ShapeError(f"it needs {len(axes)} positive scales or as many sizes")
    # An axis that stays as it is may have a run-time size.
    kept = {axis for axis, scale in zip(axes, scales, strict=False) if scale == 1 and not crops}
    old = [1 if axis in kept else ops.static(x.shape[axis], "a resized dimension") for axis in axes]
    if scales:
        new = [math.floor(length * scale) for length, scale in zip(old, scales, strict=True)]
    else:
        new, scales = list(map(int, sizes)), [size / length for size, length in zip(sizes, old, strict=True)]
        policies = {"stretch": None, "not_larger": min, "not_smaller": max}
        if policy := node.choice("keep_aspect_ratio_policy", policies, "stretch"):
            scales = [policy(scales)] * len(axes)
            new = [math.floor(length * scales[0] + 0.5) for length in old]
    check_size(new)
    plans = map(_Axis, old, new, scales, region, region[len(axes) :])
    return {axis: plan for axis, plan in zip(axes, plans, strict=True) if plan != _Axis(plan.old, plan.old, 1.0)}


def _restored(result: Tensor, like: Tensor) -> Tensor:
    """Interpolated values in the type of `like`."""
    if is_float(like.dtype) or not is_float(result.dtype):
        return ops.cast(result, like.dtype)
    low, high = dtype_bounds(like.dtype)
    return ops.elementwise(lambda value: ops.clamp(ir.apply("round", value), low, high), result, dtype=like.dtype)


@handles("Resize", "Upsample")
def resize(node: Node, x: Tensor, *_: Tensor | None) -> Tensor:
    mapping = node.choice("coordinate_transformation_mode", _MAPPINGS, "asymmetric")
    filters = {
        "nearest": None,
        "linear": ops.linear_filter(),
        "cubic": ops.cubic_filter(node.get("cubic_coeff_a", 0)),
    }
    filter, crops = node.choice("mode", filters), mapping is _Axis.tf_crop_and_resize
    result = x if filter is None or is_float(x.dtype) else ops.cast(x, FLOAT64)
    outside = []
    for axis, plan in _resized_axes(node, x, crops).items():
        positions = mapping(plan, ops.arange(node.builder, plan.new, dtype=FLOAT64))
        if filter is None:
            rounding = node.choice("nearest_mode", _ROUNDINGS, "floor" if plan.scale >= 1 else "ceil")
            nearest = ops.elementwise(ops.clamp, ops.cast(rounding(positions), INT64), 0, plan.old - 1)
            result = ops.take(result, nearest, axis)
        else:
            stretch = max(1 / plan.scale, 1) if node.get("antialias") else 1
            result = ops.resample(result, axis, positions, filter, stretch, bool(node.get("exclude_outside")))
        if crops:
            beyond = (positions < -_SLACK) | (positions > plan.old - 1 + _SLACK)
            outside.append(ops.unsqueeze(beyond, *range(1, x.rank - axis)))
    for mask in outside:
        result = ops.where(mask, node["extrapolation_value"], result)
    return _restored(result, x)


@handles("GridSample")
def grid_sample(node: Node, x: Tensor, grid: Tensor) -> Tensor:
    linear, cubic = ops.linear_filter(), ops.cubic_filter()
    filters = {"nearest": None, "linear": linear, "bilinear": linear, "cubic": cubic, "bicubic": cubic}
    filter, padding = (
        node.choice("mode", filters),
        node.choice("padding_mode", {m: m for m in ("zeros", "border", "reflection")}),
    )
    return _restored(ops.grid_sample(x, grid, filter, padding, bool(node["align_corners"])), x)
