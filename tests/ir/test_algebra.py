import itertools
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spritz import ir
from spritz.errors import VerificationError
from spritz.ir import FLOAT32, Const, Type, Value, Var, load
from spritz.ir.evaluate import Grid
from spritz.ir.index import flatten, is_injective, unflatten

X, Y = Var("x", 7), Var("y", 12)
STEPS = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]

formulas = st.recursive(
    st.sampled_from(["x", "y"]),
    lambda inner: st.tuples(st.sampled_from(STEPS), inner, inner | st.integers(-13, 25).filter(bool)),
    max_leaves=8,
)


def compute(formula, x, y):
    if isinstance(formula, tuple):
        return formula[0](compute(formula[1], x, y), compute(formula[2], x, y))
    return {"x": x, "y": y}.get(formula, formula)


@settings(max_examples=600, derandomize=True, deadline=None)
@given(formulas)
def test_simplified_index_arithmetic_keeps_its_values_and_its_bounds_hold(formula):
    expr = compute(formula, X, Y)
    with np.errstate(all="ignore"):
        want = compute(formula, *np.indices((7, 12)))
        got = Grid({X: range(7), Y: range(12)}, None)(expr)
    np.testing.assert_array_equal(np.broadcast_to(got, want.shape), want)
    assert expr.bounds[0] <= want.min() and want.max() <= expr.bounds[1]


@pytest.mark.parametrize("shape", [(84,), (12, 7), (2, 6, 7), (3, 2, 14), (1, 84, 1)])
def test_a_reshape_and_back_is_the_same_index(shape):
    assert flatten(unflatten(flatten([X, Y], (7, 12)), shape), shape) is X * 12 + Y


def test_arithmetic_that_may_wrap_is_not_cancelled():
    unknown = load(Value(Type(ir.INT64)))
    assert (unknown * 2) // 2 is not unknown
    assert (unknown < unknown + 1) is not ir.TRUE


def test_float_identities_that_fail_for_nan_or_zero_are_not_used():
    x = load(Value(Type(FLOAT32)))
    assert x + 0 is not x and x * 0 is not Const(0, FLOAT32) and x.eq(x) is not ir.TRUE
    assert x / 3 is not x * (1 / 3) and x / 4 is x * 0.25
    assert Const(0.0, FLOAT32) is not Const(-0.0, FLOAT32)


def test_injectivity_is_only_claimed_where_it_holds():
    for a, b in itertools.product(range(-13, 14), repeat=2):
        if is_injective([X * a + Y * b], [X, Y]):
            assert len({x * a + y * b for x in range(7) for y in range(12)}) == 84
    assert is_injective([X * 12 + Y], [X, Y]) and is_injective([X + Y, Y], [X, Y])


def test_operands_of_different_types_are_refused():
    with pytest.raises(VerificationError, match="differ in type"):
        X + Const(1, FLOAT32)
