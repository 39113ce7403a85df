"""Generated GPU kernels against the interpreter."""

import random

import numpy as np
import pytest

from spritz import ops, targets
from spritz.hardware import GPUS
from spritz.ir.scalar import OPERATORS
from spritz.ir.value import DTYPES, is_half
from spritz.kernels.gpu import tiling
from tests import graphs
from tests.gpus import ARCHS, DEVICE, build_for_gpu, check_on_gpu, keywords_for, need_compiler
from tests.graphs import graph_of, normal, weights
from tests.targets import test_cpu_kernels as cases


@pytest.fixture
def on_gpu(monkeypatch):
    for module in (graphs, cases):
        monkeypatch.setattr(module, "settings_for", lambda arch: targets.Settings(**keywords_for(arch)))


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize(
    "name",
    [
        "products_at_ragged_sizes",
        "convolutions_and_pools",
        "an_infinite_weight_meets_the_padding",
        "reductions_along_each_axis",
    ],
)
def test_the_cpu_s_cases(on_gpu, name, arch):
    getattr(cases, f"test_{name}")(arch)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64", "int8", "uint64", "bool"])
def test_every_operator_on_awkward_values(on_gpu, dtype):
    cases.test_every_operator_on_awkward_values("sm_90", dtype)


@pytest.mark.parametrize("half", [DTYPES["float16"], DTYPES["bfloat16"]], ids=str)
def test_half_precision_converts_exactly(on_gpu, half):
    cases.test_half_precision_converts_exactly("sm_90", half)


@pytest.mark.parametrize("arch", ARCHS)
def test_the_makers_compilers_take_every_operator_and_type(arch):
    need_compiler(GPUS[arch].target)
    arrays = [np.zeros(64, dtype) for dtype in DTYPES.values()]

    def everything(builder, *tensors):
        for x, array in zip(tensors, arrays, strict=True):
            yield ops.cast(ops.cast(x, DTYPES["float32"]) * np.inf, array.dtype)
            if not is_half(array.dtype):
                names = [name for name, operator in OPERATORS.items() if array.dtype.kind in operator.kinds]
                yield from (ops.apply(name, *[x, ops.flip(x, 0)][: OPERATORS[name].arity]) for name in names)
                yield ops.reduce("max" if "max" in names else "or", x)

    executable = targets.build(graph_of(everything, *arrays), targets.Settings(GPUS[arch].target, arch=arch))
    assert executable.usage["program"].registers


def check_any_tiling(seed, monkeypatch):
    """Whatever the cost model may come to choose must be right, so here it chooses at random."""
    chance = random.Random(seed)
    bonus = 0.001 if seed % 3 == 0 else 1  # Few candidates stage their operands.
    monkeypatch.setattr(
        tiling._Sum,
        "cycles",
        lambda self, layout, split: (
            1e12 * chance.random() * (bonus if split.staged else 1) / (layout.height * layout.width) ** chance.random()
        ),
    )
    m, k, n = (chance.choice([3, 8, 20, 33, 64, 100, 130]) for _ in range(3))
    channels = chance.choice([3, 4, 16])
    arrays = [normal(m, k), normal(k, n, seed=2), normal(2, channels, 9, 7)]

    def products(builder, x, y, image):
        gates = ops.split(ops.matmul(x, weights(builder, k, 2 * n)), 1, [n, n])
        yield ops.apply("tanh", gates[0]) * gates[1] + ops.matmul(x, y)
        yield ops.conv(image, weights(builder, n, channels, 3, 3), None, [ops.Window(3, 1, 1, 1)] * 2)
        yield ops.reduce("max", y, [seed % 2])

    check_on_gpu(graph_of(products, *arrays), *arrays, arch=ARCHS[seed % 2], level="kernels" if seed % 5 else "device")


@pytest.mark.parametrize("seed", range(10))
def test_any_tiling(seed, monkeypatch):
    check_any_tiling(seed, monkeypatch)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10, 300))
def test_many_tilings(seed, monkeypatch):
    check_any_tiling(seed, monkeypatch)


@pytest.mark.skipif(bool(DEVICE), reason="the figures are those of one device")
def test_a_product_at_batch_one_is_spread_over_the_device_and_its_weights_stay():
    x = normal(1, 512)

    def recurrence(builder, x):
        matrix = weights(builder, 512, 512)
        return builder.repeat(9, [x.value], lambda _, h: [ops.matmul(ops.wrap(builder, h), matrix).value])

    summary = build_for_gpu(graph_of(recurrence, x), blocks=None).summary
    assert summary.blocks > 0.9 * GPUS["sm_90"].multiprocessors
    assert summary.blocks * summary.resident_bytes == 512 * 512 * 4
    assert build_for_gpu(graph_of(recurrence, x), blocks=None, resident=False).summary.resident_bytes == 0
