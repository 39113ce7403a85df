import pytest

from spritz.targets import gpu
from tests.gpus import ARCHS, check_on_gpu
from tests.random_graphs import random_graph


def check_seed(seed, monkeypatch):
    # Small tasks are made to split, so that barriers and shared buffers are exercised.
    monkeypatch.setattr(gpu, "_BARRIER_CYCLES", [0, 8, 40, 1000][seed % 4])
    graph, arrays = random_graph(seed)
    level = ["auto", "worker", "device", "kernels", "device", "worker", "host"][seed % 7]
    stack = ["shared", "global", "native"][seed % 3]
    check_on_gpu(graph, *arrays, arch=ARCHS[seed // 4 % 2], blocks=2 + seed % 5, level=level, stack=stack)


@pytest.mark.parametrize("seed", range(28))
def test_random_graph_matches_the_interpreter(seed, monkeypatch):
    check_seed(seed, monkeypatch)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(28, 1000))
def test_many_random_graphs(seed, monkeypatch):
    check_seed(seed, monkeypatch)
