"""Where PyTorch's operators arrive while a model is captured, whole and before any has run."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from spritz import ops
from spritz.errors import VerificationError
from spritz.frontend.torch import aten, locations
from spritz.frontend.torch.aten.registry import LOWERINGS, Lowering, category
from spritz.frontend.torch.boundary import leaves, map_arguments
from spritz.frontend.torch.scalars import Scalar, known
from spritz.frontend.torch.tensors import Traced, adopt, to_array, traced
from spritz.frontend.torch.tracer import Refusal, current

__all__ = ["aten", "capturing"]

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_RANDOM = "random numbers cannot be captured; draw them outside the model and pass them in"


@contextmanager
def capturing() -> Iterator[None]:
    """Below autograd, composite operators such as ``linear`` and ``lstm`` are not yet taken apart. The fast
    path of attention layers is one opaque operator for what their Python spells out."""
    had_fast_path, had_cache = torch.backends.mha.get_fastpath_enabled(), torch.is_autocast_cache_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    torch.set_autocast_cache_enabled(False)  # A weight that it converted would outlive its region, or the capture.
    try:
        with torch.no_grad(), torch._C._AutoDispatchBelowADInplaceOrView(), _Mode():
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(had_fast_path)
        torch.set_autocast_cache_enabled(had_cache)


class _Mode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise the first operator imports Dynamo, which takes seconds.

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        tracer = current()
        couriers, tracer.couriers = tracer.couriers, None
        origin, trace = tracer.builder.origin, sys.gettrace()
        sys.settrace(getattr(trace, "previous", trace))  # The tripwire would only slow lowering down.

        def arrive(value: Any) -> Any:
            if isinstance(value, torch.Tensor):
                return adopt(value)
            return couriers.receive(value) if couriers else value

        try:
            name = operator._schema.name.partition("::")[2]
            if name == "dim":
                return args[0].dim()
            if name.removeprefix("sym_") in ("size", "numel", "stride", "is_contiguous"):
                raise Refusal("this operation needs static shapes, but a size depends on data or is dynamic")
            if name in ("item", "_local_scalar_dense"):
                value = adopt(args[0]).item()
                is_sendable = couriers and not (isinstance(value, Scalar) and value.kind is bool)
                return couriers.send(value) if is_sendable else known(value, "a tensor used as a number here")
            if name in ("lift_fresh", "lift_fresh_copy") and not isinstance(args[0], Traced):
                return traced(ops.constant(tracer.builder, to_array(args[0]).copy()), contiguous=True)
            tracer.tensor_operations += 1
            tracer.builder.origin = f"{name} {locations.short_here()}"
            return self._dispatch(operator, name, *map_arguments(arrive, (args, kwargs or {})))
        except ops.ShapeError as error:
            tracer.raised.append(mismatch := RuntimeError(f"{name}: {error}"))
            raise mismatch from None
        except VerificationError as error:
            raise Refusal(f"{name} is not supported for these types ({error}); convert its operands") from error
        finally:
            tracer.couriers, tracer.builder.origin = couriers, origin
            sys.settrace(trace)

    def _dispatch(self, operator: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        if not any(isinstance(leaf, Traced) for leaf in leaves((args, kwargs))) and not _makes_tensors(operator):
            return operator(*args, **kwargs)
        if lowering := _lowering(operator, name):
            outputs = [kwargs.pop(arg.name) for arg in operator._schema.arguments if arg.is_out]
            result = _lower(lowering, args, kwargs)
            return _write_outputs(outputs, result) if outputs else result
        if (plain := _without_mutation(name)) and (lowering := _lowering(operator, plain)):
            result = _lower(lowering, args, kwargs)
            if result is not args[0]:
                (_rebind if lowering.aliases else _write)(args[0], result)
            return args[0]
        if torch.Tag.nondeterministic_seeded in operator.tags:
            raise Refusal(_RANDOM)
        return self._decompose(operator, args, kwargs)

    def _decompose(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        args, kwargs = map_arguments(lambda value: known(value, f"this argument of {operator}"), (args, kwargs))
        for leaf in leaves((args, kwargs)):
            for size in leaf.shape if isinstance(leaf, Traced) else ():
                known(size, f"the shape of an operand of {operator}")
        with self:
            if torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), _COMPOSITE):
                try:
                    return operator._op_dk(_COMPOSITE, *args, **kwargs)
                except RuntimeError as error:
                    if "not allocated" not in str(error):  # It wanted to see the elements.
                        raise
            if decomposition := torch._decomp.decomposition_table.get(operator):
                result = decomposition(*args, **kwargs)
                if result is not NotImplemented:
                    return result
        raise Refusal(f"the operator {operator} is not supported; express it with other operators")


def _makes_tensors(operator: Any) -> bool:
    return any("Tensor" in str(result.type) for result in operator._schema.returns)


def _lowering(operator: Any, name: str) -> Lowering | None:
    if operator.namespace != "aten":
        return LOWERINGS.get(f"{operator.namespace}::{name}")
    return LOWERINGS.get(f"{name}.{operator._overloadname}") or LOWERINGS.get(name)


@functools.cache
def _without_mutation(name: str) -> str | None:
    if name.startswith("__i"):
        return f"__{name[3:]}"
    return name[:-1] if name.endswith("_") and not name.endswith("__") else None


def _is_orderly(x: Traced) -> bool:
    """Whether, as an operand, it leaves the result of an elementwise operator row-major."""
    if x.known_contiguous():
        return True
    if (strides := x.known_strides()) is None:
        return False
    moving = [stride for stride, size in zip(strides, x.dims, strict=True) if stride and size != 1]
    return moving == sorted(moving, reverse=True)


def _lower(lowering: Lowering, args: Any, kwargs: dict[str, Any]) -> Any:
    operands = [leaf for leaf in leaves((args, kwargs)) if isinstance(leaf, Traced)]

    def convert(value: Any) -> Any:
        if isinstance(value, Traced):
            return value if lowering.aliases else value.read()
        return value if lowering.scalars else known(value, "this argument")

    args, kwargs = map_arguments(convert, (args, kwargs))
    result = lowering.function(*args, **kwargs)
    if lowering.aliases:
        return result
    is_dense = lowering.layout == "contiguous" or (lowering.layout == "as inputs" and all(map(_is_orderly, operands)))
    is_dense &= kwargs.get("memory_format") in (None, torch.preserve_format, torch.contiguous_format)
    return map_arguments(lambda x: None if x is None else traced(x, contiguous=is_dense), result)


def _write(target: Traced, result: Traced) -> None:
    if category(result.element_type) > category(target.element_type):
        raise ops.ShapeError(f"result type {result.dtype} can't be cast to the output type {target.dtype}")
    target.write(result.read())


def _write_outputs(outputs: list[Traced], result: Any) -> Any:
    for output, value in zip(outputs, result if isinstance(result, tuple) else [result], strict=True):
        if output.dims != value.dims:
            raise Refusal("out= with a tensor of another shape cannot be captured; use the result instead")
        _write(output, value)
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _rebind(target: Traced, view: Traced) -> None:
    """An operator such as ``unsqueeze_``."""
    if view.window == target.window:
        return
    may_be_listed = current().replaced_iteration and (target.is_joined or target.store.read_only)
    if target.region is not current().builder.region or target.store.serial < 0 or may_be_listed:
        raise Refusal("changing the shape of this tensor in place cannot be captured; use the form without _")
    with torch._C._DisableTorchDispatch():
        torch.Tensor.data.__set__(target, view)  # type: ignore[attr-defined]
    target.window = view.window
