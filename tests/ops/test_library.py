"""Each function against NumPy, with fixed sizes and with run-time sizes whose spare room holds rubbish."""

import ml_dtypes
import numpy as np
import pytest

from spritz import ir, ops, targets
from spritz.errors import CapacityError
from spritz.ops import formulas

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape).astype(np.float32)


def run(function, *arrays, spare=0, target="interpreter"):
    """With `spare`, every axis of the first array has that much room beyond its run-time size."""
    b, inputs, tensors = ir.Builder(), [], []

    def given(array):
        inputs.append(np.asarray(array))
        return b.input(ir.Type(inputs[-1].dtype, inputs[-1].shape))

    for place, array in enumerate(arrays):
        if spare and not place:
            shape = [ops.dimension(ir.load(given(n)), n + spare) for n in array.shape]
            rubbish = np.nan if array.dtype.kind == "f" else 77
            tensors.append(ops.wrap(b, given(np.pad(array, (0, spare), constant_values=rubbish)), shape))
        else:
            tensors.append(ops.wrap(b, given(array)))
    result = function(*tensors)
    graph = b.finish([result.value, *(b.scalar(ops.extent(dim)) for dim in result.shape)])
    data, *sizes = targets.build(graph, targets.Settings(target)).run(inputs)
    return data[(*map(slice, sizes), ...)]


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def written(x, where, values):
    x = x.copy()
    x[where] = values
    return x


def accumulated(x, where, values):
    x = x.copy()
    np.add.at(x, where, values)
    return x


def windows(x, fill):
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1)], constant_values=fill)
    return np.lib.stride_tricks.sliding_window_view(padded, 3, -1)[:, :, ::2]


X, W, ROWS = normal(3, 4, 5), normal(5, 2), np.array([2, -1, 0, 2])
SLIDE = [ops.Window(3, 2, 1, 1)]
CASES = {
    "broadcast": (lambda x, y: x * y + 1, lambda x, y: x * y + 1, normal(4, 1)),
    "where": (lambda x: ops.where(x > 0, x, -1), lambda x: np.where(x > 0, x, -1)),
    "reshape": (lambda x: ops.reshape(x, [2, -1, 5]), lambda x: x.reshape(2, -1, 5)),
    "merge": (lambda x: ops.reshape(x, [x.shape[0], -1]), lambda x: x.reshape(3, -1)),
    "permute": (lambda x: ops.move_axis(x, 0, -1), lambda x: np.moveaxis(x, 0, -1)),
    "slice": (lambda x: ops.slice_axis(x, 2, -2, None, -2), lambda x: x[:, :, -2::-2]),
    "slice at data": (lambda x, p: ops.slice_axis(x, 1, p.at(), p.at() + 2), lambda x, p: x[:, p : p + 2], np.array(3)),
    "tile": (lambda x: ops.tile(x, [2, 1, 3]), lambda x: np.tile(x, [2, 1, 3])),
    "concat": (lambda x: ops.concat([x, -x, x], 1), lambda x: np.concatenate([x, -x, x], 1)),
    "long concat": (lambda x: ops.concat([x, -x] * 10, 1), lambda x: np.concatenate([x, -x] * 10, 1)),
    "append": (lambda x: ops.concat([ops.reserve(x, 1, 9), -x], 1), lambda x: np.concatenate([x, -x], 1)),
    "reflect": (lambda x: ops.pad(x, [(1, 7)] * 3, "reflect"), lambda x: np.pad(x, (1, 7), "reflect")),
    "pad": (lambda x: ops.pad(x, [(2, 1)] * 3), lambda x: np.pad(x, (2, 1))),
    "index apart": (lambda x, i: ops.index(x, [i, None, i]), lambda x, i: x[i, :, i], ROWS),
    "index together": (lambda x, i: ops.index(x, [None, i, i]), lambda x, i: x[:, i, i], ROWS),
    "put": (lambda x: ops.put(x, 1, -1, -ops.pick(x, 1, 0)), lambda x: written(x, np.s_[:, -1], -x[:, 0])),
    "accumulate": (
        lambda x, i: ops.index_put(x, [i], ops.pick(x, 0, 1), "add"),
        lambda x, i: accumulated(x, i, x[1]),
        ROWS,
    ),
    "mean": (lambda x: ops.mean(x, [0, 2]), lambda x: x.mean((0, 2))),
    "variance": (lambda x: ops.variance(x, [1], True, 1), lambda x: x.var(1, keepdims=True, ddof=1)),
    "min": (lambda x: ops.reduce("min", x), np.min),
    "argmax": (lambda x: ops.argmax(x, 1), lambda x: x.argmax(1)),
    "softmax": (lambda x: ops.softmax(x, 1), lambda x: softmax(x, 1)),
    "log_softmax": (lambda x: ops.log_softmax(x, 2), lambda x: np.log(softmax(x, 2))),
    "matmul": (ops.matmul, np.matmul, W),
    "matmul by vector": (ops.matmul, np.matmul, W[:, 0]),
    "einsum": (
        lambda x, w: ops.einsum("...ij,jk,...il->lk...", x, w, x),
        lambda x, w: np.einsum("...ij,jk,...il->lk...", x, w, x),
        W,
    ),
    "conv": (
        lambda x, w: ops.conv(x, w, None, SLIDE),
        lambda x, w: np.einsum("ncpk,ock->nop", windows(x, 0), w),
        normal(2, 4, 3),
    ),
    "max_pool": (lambda x: ops.max_pool(x, SLIDE), lambda x: windows(x, -np.inf).max(-1)),
    "average_pool": (lambda x: ops.average_pool(x, SLIDE, False), lambda x: np.nanmean(windows(x, np.nan), -1)),
    "cumulative": (lambda x: ops.cumulative("add", x, 1, reverse=True), lambda x: x[:, ::-1].cumsum(1)[:, ::-1]),
    "nonzero": (lambda x: ops.nonzero(x > 0), lambda x: np.argwhere(x > 0)),
}


@pytest.mark.parametrize(("spare", "target"), [(0, "interpreter"), (2, "interpreter"), (2, "cpu")])
@pytest.mark.parametrize("name", CASES)
def test_against_numpy(name, spare, target):
    ours, theirs, *more = CASES[name]
    got = run(ours, X, *more, spare=spare, target=target)
    np.testing.assert_allclose(got, theirs(X, *more), rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize(("spare", "target"), [(0, "interpreter"), (3, "interpreter"), (3, "cpu")])
@pytest.mark.parametrize("length", [7, 150])
@pytest.mark.parametrize("descending", [False, True])
def test_sorting_is_stable_and_nan_is_greatest(length, descending, spare, target):
    x = rng.choice(np.float32([np.nan, -np.inf, np.inf, *range(5)]), (2, length))
    keys = np.nan_to_num(x, nan=99, posinf=50, neginf=-50)
    order = np.argsort(-keys if descending else keys, kind="stable")
    np.testing.assert_array_equal(run(lambda x: ops.sort(x, 1, descending)[1], x, spare=spare, target=target), order)
    count = min(length, 40)
    got = run(lambda x: ops.top_k(x, count, 1, descending)[1], x, spare=spare, target=target)
    np.testing.assert_array_equal(got, order[:, :count])


def stable_order(x, descending):
    """Along axis 1."""
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    return np.argsort(-ranks if descending else ranks, axis=1, kind="stable")


@pytest.mark.parametrize(("spare", "target"), [(0, "interpreter"), (40, "interpreter"), (3, "cpu")])
@pytest.mark.parametrize("count", [5, 70])
@pytest.mark.parametrize("largest", [False, True])
def test_top_k_of_a_long_axis_takes_the_first_of_equals(largest, count, spare, target):
    mixtures = [
        [np.nan, np.inf, 1, -np.inf],
        [3, 2, 1, -np.inf],
        [-np.inf, 1, np.inf, np.nan],
        [-1, 1, -0.0, 0.0],
        [np.nan] * 4,
        [-np.inf] * 4,
        [np.inf] * 4,
    ]
    x = np.stack([rng.choice(np.float32(choices), 1301, p=[0.001, 0.001, 0.01, 0.988]) for choices in mixtures])
    x[:, -1] = [choices[0] for choices in mixtures]
    x = np.concatenate([x, normal(1, 1301)])
    got = run(lambda x: ops.top_k(x, count, 1, largest)[1], x, spare=spare, target=target)
    np.testing.assert_array_equal(got, stable_order(x, largest)[:, :count])


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint8, np.int32, np.int64, np.uint64, np.float16, np.float64])
@pytest.mark.parametrize("descending", [False, True])
def test_the_extremes_of_a_type_are_sorted_along_a_middle_axis(dtype, descending):
    ends = {"b": [], "f": [-np.inf, np.inf, np.nan]}.get(np.dtype(dtype).kind)
    choices = np.array([0, 1, *([np.iinfo(dtype).min, np.iinfo(dtype).max] if ends is None else ends)], dtype)
    x = rng.choice(choices, (2, 803, 3))
    order = stable_order(x, descending)
    np.testing.assert_array_equal(run(lambda x: ops.sort(x, 1, descending)[1], x, spare=2), order)
    for count in (3, 20):
        values, positions = (run(lambda x, k=count, n=n: ops.top_k(x, k, 1, descending)[n], x, spare=2) for n in (0, 1))
        np.testing.assert_array_equal(positions, order[:, :count])
        np.testing.assert_array_equal(values, np.take_along_axis(x, positions, 1), strict=True)


@pytest.mark.parametrize("dtype", [np.int64, np.uint64, np.uint32, np.float64])
def test_every_bit_of_a_wide_key_counts(dtype):
    halves = rng.choice(np.uint32([0, 1, 2**31 - 1, 2**31, 2**32 - 1]), (2, 2 * 333))
    x = halves.view(dtype)
    order = stable_order(x, True)
    np.testing.assert_array_equal(run(lambda x: ops.sort(x, 1, True)[1], x, target="cpu"), order)
    np.testing.assert_array_equal(run(lambda x: ops.top_k(x, 4)[1], x, target="cpu"), order[:, :4])


@pytest.mark.parametrize(("count", "room"), [(0, 4), (3, 4), (9, 50), (500, 900)])
def test_top_k_with_a_run_time_count(count, room):
    x = normal(2, 900).round(1)
    got = run(lambda x, k: ops.top_k(x, ops.dimension(k.at(), room))[1], x, np.array(count))
    np.testing.assert_array_equal(got, stable_order(x, True)[:, :count])


@pytest.mark.parametrize("shape", [(0, 200), (3, 0)])
def test_nothing_is_sorted_and_summed(shape):
    x = normal(*shape)
    assert run(lambda x: ops.sort(x)[1], x).shape == run(lambda x: ops.cumulative("add", x, 1), x).shape == shape
    assert run(ops.true_positions, x).shape == (0,)


@pytest.mark.parametrize(("spare", "target"), [(0, "interpreter"), (5, "interpreter"), (5, "cpu")])
@pytest.mark.parametrize("length", [9, 64, 101])
@pytest.mark.parametrize("side", ["left", "right"])
def test_search_sorted(side, length, spare, target):
    edges = np.sort(normal(2, length).round(1))
    x = np.concatenate([edges, normal(2, 9), np.float32([[np.nan, np.inf, -np.inf]] * 2)], 1)
    got = run(lambda edges, x: ops.search_sorted(edges, x, side == "right"), edges, x, spare=spare, target=target)
    np.testing.assert_array_equal(got, [np.searchsorted(*row, side) for row in zip(edges, x, strict=True)])


def test_top_k_reaches_the_nans_last():
    x = np.float32([np.nan] * 40 + [1, np.inf])
    assert run(lambda x: ops.top_k(x, 4, largest=False)[1], x).tolist() == [40, 41, 0, 1]


@pytest.mark.parametrize(("spare", "target"), [(0, "interpreter"), (3, "cpu")])
@pytest.mark.parametrize(("length", "exclusive"), [(33, True), (1000, False), (20011, False), (20011, True)])
def test_long_running_totals(length, exclusive, spare, target):
    x = rng.integers(-(2**40), 2**40, length)
    got = run(lambda x: ops.cumulative("add", x, 0, exclusive), x, spare=spare, target=target)
    np.testing.assert_array_equal(got, x.cumsum() - exclusive * x)


@pytest.mark.parametrize("target", ["interpreter", "cpu"])
@pytest.mark.parametrize(("combiner", "function"), [("min", np.minimum), ("max", np.maximum), ("mul", np.multiply)])
@pytest.mark.parametrize("axis", [0, 1])
def test_running_values_pass_nan_on(axis, combiner, function, target):
    x = 1 + normal(37, 301) / 9
    x[20, 150] = np.nan
    got = run(lambda x: ops.cumulative(combiner, x, axis), x, spare=2, target=target)
    np.testing.assert_allclose(got, function.accumulate(x, axis), rtol=1e-5)


@pytest.mark.parametrize(("spare", "target"), [(0, "interpreter"), (3, "cpu")])
@pytest.mark.parametrize("share", [0, 0.4, 1])
def test_true_positions(share, spare, target):
    mask = rng.random((7, 93)) < share
    got = run(ops.true_positions, mask, spare=spare, target=target)
    np.testing.assert_array_equal(got, np.flatnonzero(mask), strict=True)


@pytest.mark.parametrize(
    "function",
    [ops.sort, lambda x: ops.top_k(x, 5), lambda x: ops.cumulative("add", x, 0), lambda x: ops.search_sorted(x, x)],
)
def test_code_does_not_grow_with_length(function):
    def operations(length):
        b = ir.Builder()
        function(ops.wrap(b, b.input(ir.Type(ir.FLOAT32, (length,)))))
        return len(list(b.main.walk()))

    assert operations(10**5) == operations(10**8)


def test_argmax_takes_the_first_tie_or_nan():
    x = np.float32([[1, 5, 5], [9, np.nan, np.nan], [-np.inf] * 3])
    assert run(lambda x: ops.argmax(x, 1), x).tolist() == [1, 1, 0]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_halves_are_rounded_once(dtype):
    x = np.ones((1, 4097), dtype)
    assert run(ops.linear, x, x, np.array([-4096], dtype)).tolist() == [[1]]


def test_integer_formulas():
    x, y = np.array([7, -7, 7, -7, -1, 3]), np.array([2, 2, -2, -2, -3, 39])

    def of(formula):
        return run(lambda x, y: ops.elementwise(formula, x, y), x, y).tolist()

    assert of(formulas.truncated_divide) == [3, -3, -3, 3, 0, 0]
    assert of(formulas.truncated_remainder) == [1, -1, 1, -1, -1, 3]
    assert of(formulas.power) == [49, 49, 0, 0, -1, 3**39]


def test_faults():
    with pytest.raises(ops.ShapeError, match="differ in size"):
        run(ops.search_sorted, X[0], W)
    with pytest.raises(IndexError):
        run(ops.take, X, np.array([3]), spare=2)
    with pytest.raises(CapacityError):
        run(lambda x: ops.concat([ops.reserve(x, 0, 5), x], 0), X)
    with pytest.raises(ops.ShapeError, match="do not broadcast"):
        run(lambda x, y: x + y, X, W)
    with pytest.raises(RuntimeError, match="do not broadcast"):
        run(lambda x, y: x + y, X, W, spare=2)


def test_a_run_time_size_of_one_broadcasts():
    np.testing.assert_array_equal(run(lambda x, y: x + y, X[:1, :, :1], X, spare=2), X[:1, :, :1] + X)
