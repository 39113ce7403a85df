import pytest

from spritz.hardware import runnable_cpus
from spritz.targets import cpu
from tests.graphs import check_native
from tests.random_graphs import SCALE, random_graph


def check_seed(seed, monkeypatch):
    # Small tasks are made to split, so that barriers and shared buffers are exercised.
    monkeypatch.setattr(cpu, "_BARRIER_CYCLES", [0, 8, 40, 1000][seed % 4])
    graph, arrays = random_graph(seed)
    level = ["auto", "worker", "device", "worker", "host"][seed % 5]
    threads, arch = 2 + (seed % 7 == 0), (runnable_cpus() * 3)[seed % 3]
    check_native(graph, *arrays, least_scale=SCALE, level=level, threads=threads, arch=arch)


@pytest.mark.parametrize("seed", [*range(60), 596])
def test_random_graph_matches_the_interpreter(seed, monkeypatch):
    check_seed(seed, monkeypatch)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(60, 3000))
def test_many_random_graphs(seed, monkeypatch):
    check_seed(seed, monkeypatch)
