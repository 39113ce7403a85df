"""Replacing operations one by one."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from spritz.ir.builder import Builder
from spritz.ir.graph import Op, Region
from spritz.ir.value import Value


def rewrite_ops(regions: Iterable[Region], rule: Callable[[Builder, Op], list[Value] | None]) -> None:
    """`rule` emits before an operation, and returns what stands for its results, or None to keep it."""
    for region in regions:
        ops, region.ops = region.ops, []
        builder = Builder(region)
        renaming: dict[Value, Value] = {}
        for op in ops:
            if renaming:
                op.rename(renaming)
            builder.origin = op.origin
            if (results := rule(builder, op)) is None:
                region.ops.append(op)
            else:
                renaming.update((old, new) for old, new in zip(op.results, results, strict=True) if old is not new)
        region.results = [renaming.get(result, result) for result in region.results]
