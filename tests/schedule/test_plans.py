"""What the scheduler promises: few barriers, no needless copies, shared scratch."""

import numpy as np

from spritz import ir, ops, targets
from spritz.ir import load
from spritz.schedule.barriers import count_barriers, insert_barriers
from spritz.schedule.plan import Repeat, Task, walk_steps
from spritz.schedule.scheduler import schedule
from tests.graphs import check_native, graph_of, normal, settings_for, weights


def plan_for(graph, workers=2):
    plan = schedule(targets.optimise(graph, settings_for(level="device")), workers, lambda op: bool(op.axes), 1 << 16)
    insert_barriers(plan)
    return plan


def loop_of(plan):
    return next(step for step in plan.steps() if isinstance(step, Repeat))


def copies(steps):
    return [step for step in walk_steps(steps) if isinstance(step, Task) and step.op.origin == "copy"]


def test_a_recurrent_step_has_one_barrier_and_its_state_alternates():
    def program(b, x):
        w = weights(b, 256, 256)
        return b.repeat(7, [x.value], lambda _, h: [ops.apply("tanh", ops.matmul(ops.wrap(b, h), w)).value])

    x = normal(1, 256)
    graph = graph_of(program, x)
    loop = loop_of(plan_for(graph))
    assert count_barriers(loop.body) == 1 and len(loop.swaps) == 1 and not copies(loop.body)
    check_native(graph, x)


def test_a_cache_is_updated_in_place_even_under_a_branch():
    def program(b, cache):
        def body(t, cache):
            def write():
                return [ops.put(ops.wrap(b, cache), 0, load(t), ops.mean(ops.wrap(b, cache), [0])).value]

            return b.branch(b.scalar((load(t) % 2).eq(0)), write, lambda: [cache])

        return b.repeat(8, [cache.value], body)

    cache = normal(8, 64)
    graph = graph_of(program, cache)
    plan = plan_for(graph)
    assert len(copies(plan.main.steps)) == 1 and not copies(loop_of(plan).body) and not loop_of(plan).swaps
    check_native(graph, cache)


def test_carried_values_rotate_without_a_copy():
    arrays = [normal(50, seed=seed) for seed in range(3)]
    graph = graph_of(lambda b, *xs: b.repeat(4, [x.value for x in xs], lambda _, p, q, r: [q, r, p]), *arrays)
    assert not copies(loop_of(plan_for(graph)).body)
    check_native(graph, *arrays)


def test_arms_share_their_scratch():
    def program(b, x, flag):
        def arm(seed):
            return lambda: [ops.matmul(ops.matmul(x, weights(b, 8, 512, seed=seed)), weights(b, 512, 8)).value]

        return b.branch(flag.value, arm(1), arm(2))

    assert plan_for(graph_of(program, normal(256, 8), np.True_)).main.frame["shared"] == 256 * 528 * 4


def test_independent_kernels_need_no_barrier():
    graph = graph_of(lambda b, x: [ops.matmul(x, weights(b, 64, n)) for n in (32, 48)], normal(8, 64))
    assert count_barriers(plan_for(graph).main.steps) == 0


def test_workers_that_keep_to_their_own_rows_need_no_barrier():
    x = normal(512, 256)
    rows, columns = (graph_of(lambda _, x: [ops.softmax(x, axis)], x) for axis in (1, 0))  # noqa: B023
    assert "workers: 2" in (explanation := check_native(rows, x, level="device").explain())
    assert "barriers: 0" in explanation
    assert "barriers: 0" not in check_native(columns, x, level="device").explain()


def test_a_small_program_leaves_the_team_asleep():
    x = normal(4, 4)
    assert "workers: 1" in check_native(graph_of(lambda _, x: [ops.matmul(x, x)], x), x).explain()


def test_code_does_not_grow_with_the_trip_count():
    def lines(trips):
        graph = graph_of(lambda b, x: b.repeat(trips, [x.value], lambda _, h: [b.scalar(load(h) + 1)]), np.int64(0))
        executable = targets.build(graph, settings_for())
        assert executable.run([np.int64(0)]) == [trips]
        return executable.source.count("\n")

    assert lines(20_000_000) == lines(200_000_000)


def test_a_wild_index_reads_zero_and_writes_nothing_even_without_a_check():
    def program(b, x, at):
        position = load(at.value)
        yield b.compute([40], lambda j: load(x.value, [position, j]))
        yield b.update(x.value, [40], lambda j: ((position, j), ir.cast(j, ir.FLOAT32)))

    x = normal(3, 40)
    for at in (-1, 3, 2**40, -(2**63), 2**63 - 1):
        row, same = check_native(graph_of(program, x, np.int64(at)), x, np.int64(at)).run([x, np.int64(at)])
        assert not row.any() and (same == x).all()
