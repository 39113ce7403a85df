"""Generated kernels against the interpreter, for every instruction set that this machine runs."""

import numpy as np
import pytest

from spritz import ir, ops, targets
from spritz.hardware import runnable_cpus
from spritz.ir.scalar import OPERATORS
from spritz.ir.value import DTYPES, is_float
from tests.graphs import check_native, graph_of, normal, settings_for, weights

pytestmark = pytest.mark.parametrize("arch", runnable_cpus())


def test_products_at_ragged_sizes(arch):
    sizes = [(1, 1, 1), (1, 70, 1), (1, 300, 203), (7, 33, 10), (31, 64, 129), (64, 100, 48)]
    arrays = [array for m, k, n in sizes for array in (normal(m, k), normal(n, k, seed=2))]

    def products(builder, *tensors):
        for x, y in zip(tensors[::2], tensors[1::2], strict=True):
            n, k = y.shape
            yield ops.apply("tanh", ops.matmul(x, weights(builder, k, n)) + weights(builder, n))
            yield ops.matmul(x, ops.transpose(y))

    check_native(graph_of(products, *arrays), *arrays, arch=arch)


def test_convolutions_and_pools(arch):
    image = normal(2, 6, 13, 19)

    def network(builder, x):
        same, strided = [ops.Window(3, 1, 1, 1)] * 2, [ops.Window(5, 2, 2, 1), ops.Window(3, 2, 2, 2, dilation=2)]
        wide = ops.apply("max", ops.conv(x, weights(builder, 40, 6, 3, 3), weights(builder, 40), same), 0.0)
        yield ops.conv(wide, weights(builder, 9, 40, 5, 3), None, strided)
        yield ops.conv(wide, weights(builder, 40, 1, 3, 3), None, same, groups=40)
        yield ops.conv(wide, weights(builder, 32, 20, 1, 1), None, [ops.Window(1)] * 2, groups=2)
        yield ops.max_pool(wide, [ops.Window(3, 2, 1, 1)] * 2)
        yield ops.mean(wide, [2, 3])

    check_native(graph_of(network, image), image, arch=arch)


def test_an_infinite_weight_meets_the_padding(arch):
    kernel = normal(16, 8, 3, 3)
    kernel[0, 0, 0, 0] = np.inf
    image = normal(1, 8, 6, 6)
    windows = [ops.Window(3, 1, 1, 1)] * 2
    graph = graph_of(lambda b, x: [ops.conv(x, ops.constant(b, kernel), None, windows)], image)
    (result,) = check_native(graph, image, arch=arch).run([image])
    assert np.isnan(result[0, 0, 0]).all()


def test_reductions_along_each_axis(arch):
    values = normal(5, 37, 21)
    values[1, 2, 3] = np.nan
    arrays = [values, np.nan_to_num(values * 100).astype(np.int32), values > 1]

    def reductions(builder, x, counts, flags):
        for axis in range(3):
            yield from (ops.reduce(name, x, [axis]) for name in ("add", "max"))
            yield from (ops.argmax(x, axis), ops.reduce("min", counts, [axis]), ops.reduce("or", flags, [axis]))
            # None of these has zero for its identity, so lanes beyond the edge would show.
            yield from (ops.reduce(name, ops.apply("exp", x * 0.1), [axis]) for name in ("min", "mul", "add"))
            yield ops.reduce("min", ops.apply("abs", counts) + 1, [axis])
        yield ops.reduce("add", counts)

    check_native(graph_of(reductions, *arrays), *arrays, arch=arch)


def awkward(dtype):
    if dtype == ir.BOOL:
        return np.array([False, True] * 10)
    if is_float(dtype):
        sizes = [0, 1e-40, 1e-20, 1e-4, 0.3, 0.5, 0.99, 1, 1.5, 2.5, 9, 20, 70000, 88.5, 100, 1e30, np.inf, np.nan]
        with np.errstate(over="ignore"):
            return np.array([*sizes, *(-size for size in sizes)]).astype(dtype)
    info = np.iinfo(dtype)
    return np.array([value for value in (*range(-7, 9), 31, 32, 64, info.min, info.max) if value >= info.min], dtype)


@pytest.mark.parametrize("name", ["float32", "float64", "int32", "int64", "int8", "uint64", "bool"])
def test_every_operator_on_awkward_values(arch, name):
    values = awkward(DTYPES[name])
    arrays = [np.repeat(values, len(values)), np.tile(values, len(values))]
    operators = [key for key, operator in OPERATORS.items() if values.dtype.kind in operator.kinds and key != "watch"]

    def everything(builder, *tensors):
        return [ops.apply(key, *tensors[: OPERATORS[key].arity]) for key in operators]

    graph = graph_of(everything, *arrays)
    got = targets.build(graph, settings_for(arch=arch)).run(arrays)
    for key, ours, theirs in zip(operators, got, ir.interpret(graph, arrays), strict=True):
        if is_float(ours.dtype):
            np.testing.assert_allclose(ours, theirs, rtol=5e-7, atol=1e-38, err_msg=key)
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=key)


@pytest.mark.parametrize("half", [DTYPES["float16"], DTYPES["bfloat16"]], ids=str)
def test_half_precision_converts_exactly(arch, half):
    patterns = np.arange(2**16, dtype=np.uint16).view(half)
    with np.errstate(all="ignore"):
        exact = patterns.astype(np.float32)
        between = np.concatenate([exact[:-1] / 2 + exact[1:] / 2, exact * np.float32(1.0001), awkward(ir.FLOAT32)])
        want = [exact, between.astype(half).astype(np.float32)]
    graph = graph_of(lambda b, x, y: [ops.cast(x, ir.FLOAT32), ops.cast(y, half)], patterns, between)
    for ours, theirs in zip(targets.build(graph, settings_for(arch=arch)).run([patterns, between]), want, strict=True):
        np.testing.assert_array_equal(ours.astype(np.float32), theirs)


def test_vector_maths_is_within_a_few_units_of_the_last_place(arch):
    x = np.concatenate([np.linspace(-12, 12, 20001), np.geomspace(1e-30, 80, 5000), np.pi * np.arange(25)]).astype(
        np.float32
    )
    names = ["exp", "tanh", "sigmoid", "erf", "log", "log1p", "expm1", "sin", "cos", "tan", "sinh", "atan", "asinh"]
    graph = graph_of(lambda b, x: [ops.apply(name, x) for name in names], x)
    for name, ours in zip(names, targets.build(graph, settings_for(arch=arch)).run([x]), strict=True):
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(ours, OPERATORS[name].evaluate(x.astype(np.float64)), rtol=4e-7, err_msg=name)


def test_row_sums_in_a_small_array_on_the_stack(arch):
    def program(b, x):
        return [ops.reduce("add", ops.matmul(x, weights(b, 1024, 1024)), [1])]

    check_native(graph_of(program, normal(16, 1024)), normal(16, 1024), arch=arch)


@pytest.mark.parametrize("length", [64, 80, 37])
def test_exchanges_and_gathers(arch, length):
    def program(b, x, distances, places):
        def exchanged(row, i):
            return x.at(row, i ^ ir.load(ir.constant([0, 5, 15, 16, 63, 127]), [distances.at(row)]))

        def gathered(row, i):
            return x.at(ir.cast(places.at(row, i), ir.INT64) % 7, ir.cast(places.at(5 - row, i), ir.INT64))

        return [ops.compute(b, x.shape, element) for element in (exchanged, gathered)]

    places = np.random.default_rng(0).choice(np.int32([-(2**31), 2**31 - 1, *range(-3, length + 3)]), (6, length))
    arrays = normal(6, length), np.arange(6), places
    check_native(graph_of(program, *arrays), *arrays, arch=arch)
