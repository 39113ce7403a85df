"""Comparing a compiled program with eager PyTorch."""

import copy
import inspect
import math

import pytest
import torch

import spritz
from spritz.ir import Call, If, Loop
from spritz.structure import is_data, take_apart

TOLERANCES = {torch.float64: 1e-11, torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}


def assert_same(got, want):
    """Types, structure and integers exactly; floats to rounding."""
    if isinstance(want, torch.Tensor):
        tolerance = TOLERANCES.get(want.dtype, 0)
        assert isinstance(got, torch.Tensor)
        torch.testing.assert_close(got, want.detach(), rtol=tolerance, atol=tolerance / 5, equal_nan=True)
        return
    assert type(got) is type(want), f"{got!r} is not {want!r}"
    if is_data(want):
        (form, items), (wanted_form, wanted_items) = take_apart(got), take_apart(want)
        assert form == wanted_form
        for item, wanted in zip(items, wanted_items, strict=True):
            assert_same(item, wanted)
    elif isinstance(want, float):
        assert math.isclose(got, want, rel_tol=1e-4, abs_tol=1e-5) or (math.isnan(got) and math.isnan(want))
    else:
        assert got == want


def outcome(function, args):
    try:
        with torch.no_grad():
            return function(*args)
    except spritz.SpritzError:
        raise
    except Exception as error:
        return type(error)


def agrees(model, *calls, compilations=1, target="interpreter", **options):
    """Each call gives eager's result or exception, and leaves its arguments as eager does."""
    program = spritz.compile(model, target=target, **options)
    assert_agrees(program, model, calls)
    assert compilations is None or len(program.specialisations) == compilations
    return program


def assert_agrees(program, model, calls):
    for call in calls:
        args = call if isinstance(call, tuple) else (call,)
        ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
        got, want = outcome(program, ours), outcome(model, theirs)
        if isinstance(got, type) and got is not want:
            program(*copy.deepcopy(args))  # For the traceback.
        assert_same(got, want)
        if not isinstance(want, type):
            assert_same(ours, theirs)


def refuses(model, *args, match):
    """The error names the line of `model` that is marked ``# refused``."""
    lines, first = inspect.getsourcelines(type(model) if isinstance(model, torch.nn.Module) else model)
    (line,) = [first + offset for offset, text in enumerate(lines) if "# refused" in text]
    with pytest.raises(spritz.UnsupportedError, match=match) as caught:
        spritz.compile(model, args, target="interpreter")
    assert f".py:{line}" in str(caught.value)


def count(program, kind):
    return sum(isinstance(op, kind) for body in program.graph.bodies() for op in body.walk())


def regions(program):
    """How many loops, branches and calls the newest graph has."""
    return tuple(count(program, kind) for kind in (Loop, If, Call))


def randn(*shape, seed=0, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


X = randn(4, 3)
SIGNS = [X.abs(), -X.abs(), X, randn(4, 3, seed=5)]
"""Inputs of one shape that take different paths."""

COUNTS = [(X, n) for n in (3, 0, 1, 4, -2)]
