import os
import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from spritz import ir, ops, targets
from spritz.onednn import library
from spritz.ops.windows import Window
from spritz.targets import cpu
from tests.graphs import assert_same, check_native, graph_of, normal, settings_for, weights
from tests.random_graphs import SCALE, random_graph

pytestmark = pytest.mark.skipif(library.find() is None, reason="oneDNN is not installed: run env/onednn.sh")

SAME = Window(3, 1, 1, 1)


def primitives(executable):
    return re.findall(r"oneDNN ([a-z ]+) \(", executable.explain())


def run_on_onednn(function, *arrays, **settings):
    return primitives(check_native(graph_of(function, *arrays), *arrays, onednn=True, **settings))


def random_window(random):
    size, dilation = int(random.integers(1, 4)), int(random.integers(1, 3))
    before, after = map(int, random.integers(0, size, 2))
    return Window(size, int(random.integers(1, 4)), before, after, dilation)


@pytest.mark.parametrize(
    ("image", "kernel", "windows", "groups"),
    [
        ((2, 32, 12, 12), (32, 32, 3, 3), [SAME, SAME], 1),  # Otherwise Winograd's.
        ((1, 3, 17, 19), (10, 3, 5, 3), [Window(5, 2, 2, 1), Window(3, 1, 0, 2, 2)], 1),
        ((2, 16, 8, 8), (24, 16, 1, 1), [Window(1, 2), Window(1, 2)], 1),
        ((1, 12, 9, 9), (8, 3, 3, 3), [SAME, SAME], 4),
        ((3, 20, 9, 9), (20, 1, 3, 3), [SAME, SAME], 20),
        ((1, 1, 40), (6, 1, 8), [Window(8, 4)], 1),
        ((1, 4, 5, 6, 7), (1, 4, 3, 3, 3), [SAME] * 3, 1),
    ],
)
def test_convolutions(image, kernel, windows, groups):
    def layer(b, x):
        return [ops.apply("tanh", ops.conv(x, weights(b, *kernel), weights(b, kernel[0]), windows, groups))]

    assert run_on_onednn(layer, normal(*image)) == ["convolution"]


def test_a_convolution_whose_weights_are_an_input():
    def layer(b, x, w):
        return [ops.conv(x, w, None, [SAME, SAME])]

    assert run_on_onednn(layer, normal(2, 5, 7, 7), normal(6, 5, 3, 3)) == ["convolution"]


@pytest.mark.parametrize("seed", [*range(2), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 80))])
def test_random_windows_mean_the_same_whoever_runs_them(seed):
    random = np.random.default_rng(seed)

    def layers(b, x):
        for _ in range(3):
            windows = [random_window(random) for _ in x.shape[2:]]
            groups = int(random.choice([g for g in (1, 2, x.shape[1]) if x.shape[1] % g == 0]))
            kernel = (groups * int(random.integers(1, 4)), x.shape[1] // groups, *(w.size for w in windows))
            yield ops.conv(x, weights(b, *kernel), None, windows, groups)
            windows = [replace(window, ceil_mode=bool(random.integers(2))) for window in windows]
            yield ops.max_pool(x, windows)
            yield ops.average_pool(x, windows, bool(random.integers(2)))

    shape = (random.integers(1, 3), random.choice([1, 4, 18]), *random.integers(5, 10, random.integers(1, 4)))
    assert run_on_onednn(layers, normal(*map(int, shape)))


@pytest.mark.parametrize(
    ("equation", "left", "right"),
    [
        ("ik,kj->ij", (37, 70), (70, 129)),
        ("k,jk->j", (300,), (257, 300)),
        ("bhik,bhjk->bhij", (2, 3, 17, 9), (2, 3, 5, 9)),
        ("bki,jk->jbi", (3, 20, 7), (11, 20)),
        ("abk,cdk->cadb", (3, 4, 20), (5, 6, 20)),
    ],
)
def test_products_of_inputs_and_of_weights(equation, left, right):
    def products(b, x, y):
        return [ops.einsum(equation, x, y), ops.einsum(equation, x, weights(b, *right))]

    assert run_on_onednn(products, normal(*left), normal(*right)) == ["matmul", "matmul"]


def test_pooling_keeps_nan_and_infinity():
    def pools(b, x):
        return [ops.max_pool(x, [Window(3, 2, 1, 1)] * 2), ops.average_pool(x, [SAME, Window(2, 2)], False)]

    x = normal(2, 20, 9, 10)
    graph = graph_of(pools, x)
    executable = check_native(graph, x, onednn=True)
    assert sorted(primitives(executable)) == ["average pooling", "max pooling"]
    for unusual in (np.nan, -np.inf, np.inf):
        x[1, 3, 2:7, 2:7] = unusual
        assert_same(executable.run([x]), ir.interpret(graph, [x]))


def recurrence(b, xs, trips):
    """Each trip takes a row of the input, and one of two sets of weights."""
    table = ops.constant(b, normal(2, 256, 256, scale=1 / 16))

    def step(index, state):
        at = ir.load(index)
        row = ops.wrap(b, b.compute((8, 256), lambda i, j: ir.load(xs.value, [at, i, j])))
        chosen = ops.wrap(b, b.compute((256, 256), lambda i, j: ir.load(table.value, [at % 2, i, j])))
        return [ops.apply("tanh", ops.matmul(row, weights(b, 256, 256)) + ops.matmul(ops.wrap(b, state), chosen)).value]

    return b.repeat(trips.value, [ops.constant(b, normal(8, 256)).value], step)


@pytest.mark.parametrize(
    "settings",
    [{"threads": 1}, {"level": "device"}, {"level": "device", "threads": 3}, {"level": "worker"}, {"level": "host"}],
)
def test_primitives_inside_a_loop_at_each_level(settings):
    assert run_on_onednn(recurrence, normal(5, 8, 256), np.int64(7), **settings).count("matmul") >= 2


def test_what_onednn_cannot_do_exactly_stays_generated():
    def others(b, x, doubles):
        transposed = ops.conv_transpose(x, weights(b, 4, 3, 3, 3), None, [Window(3, 2)] * 2)
        return [transposed, ops.matmul(doubles, doubles), ops.softmax(x, 1)]

    assert run_on_onednn(others, normal(1, 4, 6, 6), normal(9, 9).astype(np.float64)) == []


def test_one_operator_can_be_chosen_by_name():
    x = normal(4, 64)
    graph = graph_of(
        lambda b, x: [ops.matmul(ops.apply("tanh", ops.matmul(x, weights(b, 64, 32))), weights(b, 32, 8))], x
    )
    executable = targets.build(graph, replace(settings_for(), offloaded=frozenset(["matmul, 64 to 32"])))
    assert primitives(executable) == ["matmul"]
    assert_same(executable.run([x]), ir.interpret(graph, [x]))


@pytest.mark.parametrize("threads", [1, 2])
def test_threads_may_call_at_once_and_onednn_starts_none(threads):
    inputs = [[normal(5, 8, 256, seed=seed), np.int64(7)] for seed in range(4)]
    graph = graph_of(recurrence, *inputs[0])
    executable = check_native(graph, *inputs[0], onednn=True, level="device", threads=threads)
    before = set(os.listdir("/proc/self/task"))
    wanted = [executable.run(arrays) for arrays in inputs]
    assert set(os.listdir("/proc/self/task")) <= before
    with ThreadPoolExecutor(4) as pool:
        for got, want in zip(pool.map(executable.run, inputs * 20), wanted * 20, strict=True):
            np.testing.assert_array_equal(got, want)


def test_ctrl_c_stops_the_team_inside_onednn_and_leaves_it_usable():
    xs = normal(5, 8, 256)
    executable = check_native(graph_of(recurrence, xs, np.int64(7)), xs, np.int64(7), onednn=True, level="device")
    want = executable.run([xs, np.int64(7)])
    for _ in range(5):
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.02, os.kill, (os.getpid(), signal.SIGINT)).start()
            executable.run([xs, np.int64(2**60)])
        np.testing.assert_array_equal(executable.run([xs, np.int64(7)]), want)


def test_the_environment_cannot_lower_the_precision():
    script = (
        "from tests.onednn.test_offload import *\n"
        "assert run_on_onednn(lambda b, x: [ops.matmul(x, weights(b, 256, 256))], normal(64, 256))"
    )
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"ONEDNN_DEFAULT_FPMATH_MODE": "BF16"}, check=True)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(400))
def test_random_graphs(seed, monkeypatch):
    monkeypatch.setattr(cpu, "_BARRIER_CYCLES", [0, 8, 1000][seed % 3])  # So that small primitives use the team too.
    graph, arrays = random_graph(seed)
    level = ["auto", "worker", "device", "host"][seed % 4]
    check_native(graph, *arrays, least_scale=SCALE, onednn=True, level=level, threads=2 + (seed % 7 == 0))
