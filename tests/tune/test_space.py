import itertools
import json
from dataclasses import replace

import pytest

from spritz import ir, ops, targets
from spritz.hardware import detect_cpu
from spritz.ops.windows import Window
from spritz.targets import cpu
from spritz.tune import space
from spritz.tune.bench import benches
from spritz.tune.choices import Choices
from tests.graphs import assert_same, graph_of, normal, settings_for, weights

PROGRAMS = {
    "matmul": (lambda b, x: [ops.matmul(x, weights(b, 130, 77))], (53, 130)),
    "convolution": (
        lambda b, x: [ops.conv(x, weights(b, 21, 5, 3, 3), None, [Window(3, 1, 1, 1)] * 2)],
        (3, 5, 13, 11),
    ),
    "scores": (lambda b, x: [ops.softmax(ops.einsum("bik,bjk->bij", x, x), 2)], (3, 19, 45)),
}


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("count", [2, pytest.param(30, marks=pytest.mark.slow)])
def test_sampled_traces_change_the_code_and_not_the_result(name, count):
    function, shape = PROGRAMS[name]
    x, settings = normal(*shape), settings_for(level="device")
    graph = graph_of(function, x)
    found = benches(*cpu.bound_plan(targets.optimise(graph, settings), settings), detect_cpu(), 2)
    samples = {bench.key: list(space.sample_traces(bench.workload, bench.cpu, bench.threads)) for bench in found}
    sources = set()
    for number in range(count):
        traces = {key: json.loads(own[-number * 7 % len(own)]) for key, own in samples.items() if own}
        executable = targets.build(graph, replace(settings, traces=traces))
        assert_same(executable.run([x]), ir.interpret(graph, [x]))
        sources.add(executable.source)
    assert len(sources) > 1


def test_decisions_leave_alone_what_the_user_has_set():
    settings = settings_for(threads=4, level="device", winograd=False)
    tried = [choices.applied(settings) for choices in space.neighbours(Choices(), settings, ["matmul, 4 to 4"])]
    assert all(other.options.level == "device" and not other.options.winograd for other in tried)
    assert {other.threads for other in tried} == {1, 2, 4}
    assert any(not other.options.hoist for other in tried) and any(other.offloaded for other in tried)
    assert all(one != other for one, other in itertools.combinations([settings, *tried], 2))
