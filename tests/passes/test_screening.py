"""Screening gives the argmax of all the scores, whatever the weights and the input are."""

import numpy as np
import pytest
import torch

import spritz
from spritz import targets
from spritz.hardware import runnable_cpus
from spritz.ir import FLOAT32, Builder, Compute, Type, constant, interpret, load, reduce
from spritz.ir.expr import Var, is_apply, walk
from spritz.passes.product_bounds import product_bound
from spritz.passes.products import tensor_of

DEPTH, COLUMNS = 70, 1000
ARCHS = [arch for arch in ("avx512", "avx2") if arch in runnable_cpus()]
pytestmark = pytest.mark.skipif(not ARCHS, reason="only x86 screens")


def randn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def is_screened(program):
    graph = targets.optimise(program.graph, targets.Settings())
    exprs = [expr for op in graph.main.walk() if isinstance(op, Compute) for expr in op.expressions()]
    return any(is_apply(node, "dot4") for node in walk(exprs))


def whole_numbers(*shape, size, seed=0):
    """Sums of their products are exact, so that no order of summing breaks a tie."""
    return (randn(*shape, seed=seed) * size).round()


W, OTHER, BIAS = whole_numbers(DEPTH, COLUMNS, size=200), whole_numbers(DEPTH, COLUMNS, size=9, seed=1), randn(COLUMNS)
W[:, 500:] = W[:, :1] + whole_numbers(DEPTH, 500, size=0.4, seed=2)  # Columns that bytes cannot tell apart.
W[:, 999] = W[:, 3]
JOINED = torch.cat([W, OTHER])

SCREENED = {
    "argmax": lambda x, extra: (x @ W).argmax(-1),
    "max": lambda x, extra: tuple((x @ W + BIAS.round() + extra).max(-1)),
    "amax": lambda x, extra: (x @ W - extra).amax(-1),
    "argmin": lambda x, extra: (extra - 2 * (x @ W)).argmin(-1),
    "masked": lambda x, extra: (x @ W / 4).masked_fill(extra > 0, -torch.inf).argmax(-1),
    "joined": lambda x, extra: (torch.cat([x, -x], -1) @ JOINED).argmax(-1),
    "softmax": lambda x, extra: (x @ W + extra).softmax(-1).argmax(-1),
    "log_softmax": lambda x, extra: (x @ W + extra).log_softmax(-1).max(-1)[1],
    "transposed": lambda x, extra: (W.T @ x.T).argmax(0),
}


def inputs(rows):
    x, extra = whole_numbers(rows, DEPTH, size=20), whole_numbers(rows, COLUMNS, size=300, seed=3)
    aligned = (W[:, :1].T / 16).round().expand(rows, -1).contiguous()
    yield from ((one, extra) for one in (x, aligned, -aligned, x * 0, x * 2.0**-100, x * 2.0**70))
    yield from ((x, torch.full_like(extra, value)) for value in (0, 1, torch.inf, -torch.inf))
    for value in (torch.nan, torch.inf, -torch.inf, 2.0**40):
        odd_x, odd_extra = x * 0, extra.clone()
        odd_x[0, 5], odd_extra[0, [77, 998]] = value, value
        yield from ((odd_x, extra), (x, odd_extra))


@pytest.mark.parametrize("name", SCREENED)
@pytest.mark.parametrize(("rows", "arch"), [(1, ARCHS[-1:]), (5, ARCHS[:1])])
def test_ties_and_extremes_are_as_in_eager(name, rows, arch):
    model = SCREENED[name]
    program = spritz.compile(model, arch=arch[0], threads=2, options=spritz.Options(level="device", verify=True))
    for args in inputs(rows):
        torch.testing.assert_close(program(*args), model(*args), rtol=0, atol=0, equal_nan=True)
    assert rows > 1 or is_screened(program)


@pytest.mark.parametrize(
    "model",
    [
        lambda x, extra: ((scores := x @ W).argmax(-1), scores),
        lambda x, extra: (x @ W * extra).argmax(-1),
        lambda x, extra: (x @ W).abs().argmax(-1),
        lambda x, extra: (x @ W)[:, ::2].argmax(-1) + (x @ W).argmin(-1),
        lambda x, extra: (x @ (W * 2.0**60)).argmax(-1),
    ],
)
def test_what_bounds_cannot_decide_is_computed_in_full(model):
    args = next(inputs(1))
    program = spritz.compile(model, args)
    torch.testing.assert_close(program(*args), model(*args))
    assert not is_screened(program)


@pytest.mark.parametrize("seed", range(4))
def test_the_bounds_hold_where_rounding_errors_line_up(seed):
    random = np.random.default_rng(seed)
    depth = int(random.integers(16, 600))
    weights = (random.standard_normal((40, depth)) * 10.0 ** random.integers(-20, 8, (40, 1))).astype(np.float32)
    weights[:10] = np.abs(weights[:10, :1])  # Exact in bytes, which leaves only the rounding of x.
    steps = np.abs(weights).max(axis=1, keepdims=True) / 127
    rests = weights - np.rint(weights / steps) * steps
    xs = np.concatenate([rests / steps, -rests / steps, weights, np.ones((1, depth))]).astype(np.float32)

    builder = Builder()
    x, table, row, column = builder.input(Type(FLOAT32, xs.shape)), constant(weights), Var("i0", len(xs)), Var("i1", 40)
    product = reduce("add", [depth], lambda k: load(x, [row, k]) * load(table, [column, k]))
    ends = [
        tensor_of(builder, [row, column], product_bound(builder, product, [row], column, up)) for up in (False, True)
    ]
    lower, upper = interpret(builder.finish([end.source for end in ends]), [xs])
    for exact in (xs.astype(np.float64) @ weights.T, xs @ weights.T):
        assert (lower <= exact).all() and (exact <= upper).all()
    lengths = [np.linalg.norm(array.astype(np.float64), axis=1) + 1e-12 for array in (xs, weights)]
    assert (upper - lower <= 0.03 * np.outer(*lengths)).all()
