"""When a result may take the memory of something that its operation reads."""

from __future__ import annotations

from spritz.ir.expr import Load, loads, reductions
from spritz.ir.graph import Compute, Store
from spritz.ir.index import is_injective
from spritz.ir.value import Value


def overwrites_safely(op: Compute, target: int, source: Value) -> bool:
    """Whether `op` still computes the same when its result `target` lives in the memory of `source`."""
    accesses = [node for node in op.loads() if node.source is source]
    stores = [store for store in op.stores if store.target == target]
    written = {store.index for store in stores}
    if not op.axes:
        return True  # At a single point, all loads precede all stores.
    repeated = set(loads(reductions(op.expressions())))

    def is_harmless(access: Load, store: Store) -> bool:
        if access.args in written:  # Only this point writes the element, and it reads first.
            return access not in repeated and is_injective(store.index, op.axes)
        gaps = [a - b for a, b in zip(access.args, store.index, strict=True) if not a.vars | b.vars]
        return any(gap.bounds[0] > 0 or gap.bounds[1] < 0 for gap in gaps)

    return all(is_harmless(access, store) for access in accesses for store in stores)
