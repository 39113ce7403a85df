"""The emulator must catch what it is there to catch."""

import re

import numpy as np
import pytest

from spritz import ir, ops, targets
from spritz.errors import ToolchainError
from spritz.hardware import GPUS
from spritz.options import Options
from spritz.runtime.gpu import emulator
from spritz.targets import gpu
from tests.gpus import ARCHS
from tests.graphs import assert_same, graph_of, normal, weights

pytestmark = pytest.mark.parametrize("arch", ARCHS)

X = normal(32, 96)


def layers(builder, x):
    matrix = weights(builder, 96, 96)

    def step(index, h):
        return [ops.apply("tanh", ops.matmul(ops.flip(ops.wrap(builder, h), 0), matrix)).value]

    return builder.repeat(3, [ops.apply("sin", x).value], step)


GRAPH = graph_of(layers, X)


@pytest.fixture
def run_changed(arch, monkeypatch):
    """Runs GRAPH in four orders after `change` has had its source, and returns the results."""

    def run(change):
        render = gpu.render_program
        monkeypatch.setattr(gpu, "render_program", lambda *args: change(render(*args)))
        executable = targets.build(GRAPH, targets.Settings(GPUS[arch].target, None, arch, True, Options(blocks=4)))
        monkeypatch.undo()
        emulator.set_order(0)
        return [executable.run([X]) for _ in range(4)]

    return run


def replacing_last(old, new, before=None):
    def change(source):
        place = list(re.finditer(old, source[: before and source.index(before)]))[-1]
        return source[: place.start()] + place.expand(new) + source[place.end() :]

    return change


def assert_some_run_is_wrong(results):
    with pytest.raises(AssertionError):
        for result in results:
            assert_same(result, ir.interpret(GRAPH, [X]))


def test_the_order_of_threads_does_not_change_a_correct_program(run_changed):
    first, *others = run_changed(lambda source: source)
    assert_same(first, ir.interpret(GRAPH, [X]))
    assert all(np.array_equal(first, other) for other in others)


def test_a_missing_grid_barrier_is_caught(run_changed):
    assert_some_run_is_wrong(
        run_changed(lambda source: re.sub(r"grid_barrier<\w+>\(team\);", "__syncthreads();", source, count=1))
    )


def test_a_missing_wait_within_a_block_is_caught(run_changed):
    assert_some_run_is_wrong(run_changed(replacing_last(r"__syncthreads\(\);", "", before="void routine0")))


@pytest.mark.parametrize("condition", ["blockIdx.x != 1", "threadIdx.x != 200"])
def test_a_barrier_that_some_never_reach_is_a_deadlock(run_changed, condition):
    with pytest.raises(ToolchainError, match="deadlock"):
        run_changed(replacing_last(r"grid_barrier<\w+>\(team\);", rf"if ({condition}) \g<0>"))


def test_a_misaligned_vector_is_caught(run_changed):
    with pytest.raises(ToolchainError, match="misaligned"):
        run_changed(replacing_last(r"load_vector<4>\(", r"\g<0>1 + "))
