"""The thread team and the cache, under the conditions of real processes."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from spritz import ir, ops, targets
from spritz.errors import ToolchainError
from spritz.ir import INT64, Type, load
from tests.graphs import assert_same, graph_of, normal, settings_for, weights

ROOT = Path(__file__).parents[2]
X = normal(1, 256)


def recurrence(threads=2, level="auto"):
    """Runs as many steps as it is told, and refuses the seventh if that is the last."""

    def program(b, x, count):
        def step(t, h):
            b.check(load(t).ne(6) | load(count.value).ne(7), "ValueError", 'not "seven" */ \n')
            return [ops.apply("tanh", ops.matmul(ops.wrap(b, h), w)).value]

        w = weights(b, 256, 256)
        return b.repeat(count.value, [x.value], step)

    graph = graph_of(program, X, np.int64(0))
    return graph, targets.build(graph, settings_for(threads=threads, level=level))


def countdown(level):
    b, function = ir.Builder(), ir.Function("down")

    def body(n):
        def deeper():
            (below,) = b.call(function, [b.scalar(load(n) - 1)], [Type(INT64)])
            return [b.scalar(load(below) + load(n))]

        return b.branch(b.scalar(load(n).eq(0)), lambda: [n], deeper)

    function.body = b.region_of([ir.Value(Type(INT64))], body)
    graph = b.finish(b.call(function, [b.input(Type(INT64))], [Type(INT64)]))
    return targets.build(graph, settings_for(level=level))


def start_python(code, **environment):
    header = "from tests.runtime.test_team import *\ngraph, program = recurrence()\n"
    command = [sys.executable, "-c", header + code]
    return subprocess.Popen(command, cwd=ROOT, env=os.environ | environment, stdout=subprocess.PIPE, text=True)


def output_of(process):
    try:
        return process.communicate(timeout=120)[0].strip()
    finally:
        process.kill()


@pytest.mark.parametrize("level", ["auto", "host"])
def test_a_fault_raises_and_leaves_the_program_usable(level):
    graph, program = recurrence(level=level)
    with pytest.raises(ValueError, match='not "seven"'):
        program.run([X, np.int64(7)])
    assert_same(program.run([X, np.int64(5)]), ir.interpret(graph, [X, np.int64(5)]))


@pytest.mark.parametrize(("threads", "level"), [(1, "auto"), (2, "auto"), (5, "auto"), (2, "host")])
def test_calls_from_many_threads(threads, level):
    graph, program = recurrence(threads, level)
    inputs = [[normal(1, 256, seed=n), np.int64(n % 6)] for n in range(64)]
    with ThreadPoolExecutor(8) as pool:
        for arrays, got in zip(inputs, pool.map(program.run, inputs), strict=True):
            assert_same(got, ir.interpret(graph, arrays))


@pytest.mark.parametrize("level", ["auto", "host"])
def test_deep_recursion_works_on_a_small_stack_and_endless_recursion_raises(level):
    program, usual = countdown(level), threading.stack_size(256 << 10)
    try:
        with ThreadPoolExecutor(1) as pool:
            with pytest.raises(RecursionError):
                pool.submit(program.run, [np.int64(-1)]).result()
            assert pool.submit(program.run, [np.int64(10_000)]).result() == [50_005_000]
    finally:
        threading.stack_size(usual)


def test_a_forked_child_gets_a_team_of_its_own():
    code = """
want = program.run([X, np.int64(5)])
if not (child := os.fork()):
    os._exit(int((program.run([X, np.int64(5)])[0] != want[0]).any()))
print(os.waitpid(child, 0)[1])
"""
    assert output_of(start_python(code)) == "0"


def test_ctrl_c_stops_an_endless_loop():
    code = """
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
try:
    program.run([X, np.int64(2**60)])
except KeyboardInterrupt:
    print(program.run([X, np.int64(0)])[0].tolist() == X.tolist())
"""
    assert output_of(start_python(code)) == "True"


def test_the_team_works_on_one_core_then_sleeps_and_memory_stays_flat():
    code = """
import resource, time
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
def peak(calls):
    for _ in range(calls):
        program.run([X, np.int64(1)])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
grown = -peak(100) + peak(100_000)
time.sleep(0.5)
states = {(task / "stat").read_text().rpartition(")")[2].split()[0] for task in Path("/proc/self/task").iterdir()
          if task.name != str(os.getpid())}
print(grown < 1024, states)
"""
    assert output_of(start_python(code)) == "True {'S'}"


def test_processes_share_a_cache_and_one_killed_while_building_does_no_harm(tmp_path):
    dying = tmp_path / "dying-cc"
    dying.write_text(
        '#!/bin/sh\n[ -z "$DIE" -o "$1" = --version ] && exec cc "$@"\nfor last; do :; done\n'
        'echo half > "$last"\nkill -9 $PPID\n'
    )
    dying.chmod(0o755)
    environment = {"SPRITZ_CACHE": str(tmp_path / "a cache"), "CC": str(dying)}
    code = "print(program.run([X, np.int64(3)])[0].sum())"
    victim = start_python(code, **environment, DIE="1")
    assert output_of(victim) == "" and victim.returncode == -signal.SIGKILL
    answers = {output_of(process) for process in [start_python(code, **environment) for _ in range(3)]}
    assert len(answers) == 1 and answers != {""}
    assert len(list((tmp_path / "a cache").glob("*.so"))) == 2  # The team and the program, alike in every process.


def test_a_missing_compiler_is_named(monkeypatch):
    monkeypatch.setenv("CC", "no-such-cc")
    with pytest.raises(ToolchainError, match="'no-such-cc' was not found"):
        recurrence()


@pytest.mark.parametrize("threads", [0, -1, 1.5, 10**6])
def test_a_bad_thread_count_is_refused(threads):
    with pytest.raises(ValueError, match="threads is a whole number"):
        recurrence(threads)


def test_a_call_gives_the_same_bits_with_the_team_and_alone():
    """Enough calls for the runtime to try both."""
    _, program = recurrence()
    results = {program.run([X, np.int64(3)])[0].tobytes() for _ in range(200)}
    assert results == {recurrence(level="device")[1].run([X, np.int64(3)])[0].tobytes()}
