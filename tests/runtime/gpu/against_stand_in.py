"""The driver calls, through the makers' bindings. test_drivers.py runs this file in a process for each target."""

import ctypes
import gc
import os
import signal
from types import SimpleNamespace

import numpy as np
import pytest

from spritz import ir, ops, targets
from spritz.errors import ToolchainError
from spritz.options import Options
from spritz.runtime.gpu import drivers
from tests.gpus import descent
from tests.graphs import assert_same, graph_of, normal, weights
from tests.runtime.gpu.stand_in import MULTIPROCESSORS, OUT_OF_MEMORY, StandIn

TARGET = os.environ["SPRITZ_STAND_IN"]
X, TRIPS = normal(1, 256), np.asarray(3)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    return StandIn(TARGET, tmp_path_factory.mktemp("driver"))


@pytest.fixture
def driver(installed):
    drivers.open_device.cache_clear()
    installed.is_cooperative, installed.blocks_per_multiprocessor = True, 1
    installed.launches.clear()
    installed.calls.clear()
    yield installed
    gc.collect()
    assert not installed.breaches, installed.breaches[0]
    assert installed.devices == ([] if TARGET == "cuda" else [0]), "the caller's device was not restored"


def recurrence(builder, x, trips):
    matrix = weights(builder, 256, 256)
    builder.check(ir.load(trips.value) >= 0, "ValueError", "negative trips")

    def step(index, h):
        return [ops.apply("tanh", ops.matmul(ops.wrap(builder, h), matrix)).value]

    return builder.repeat(trips.value, [x.value], step)


GRAPH = graph_of(recurrence, X, TRIPS)
WANT = ir.interpret(GRAPH, [X, TRIPS])


def build(graph=GRAPH, arch=None, **options):
    return targets.build(graph, targets.Settings(TARGET, arch=arch, options=Options(**options)))


@pytest.mark.parametrize("level", ["device", "kernels", "host"])
def test_host_tensors_go_there_and_back(driver, level):
    executable = build(level=level)
    assert_same(executable.run([X, TRIPS]), WANT)
    assert (len(driver.launches) == 1) == (level == "device")
    with pytest.raises(ValueError, match="negative trips"):
        executable.run([X, np.asarray(-1)])
    assert_same(executable.run([X, TRIPS]), WANT)
    del executable
    gc.collect()
    assert not driver.owned


@pytest.mark.parametrize("level", ["device", "kernels", "host"])
@pytest.mark.parametrize("misaligned", [0, 4])
def test_device_tensors_are_used_in_place_on_their_stream(driver, level, misaligned):
    device, stream = drivers.open_device(TARGET, 1), 0x70
    with device.current():
        memory = device.allocate(4096)
    addresses = [memory.address + misaligned, memory.address + 2000, memory.address + 2048]
    for address, array in zip(addresses, [X, TRIPS], strict=False):
        ctypes.memmove(address, array.ctypes.data, array.nbytes)
    executable = build(level=level)
    executable.on_device(TARGET, 1)(stream, addresses)
    with device.current():
        device.synchronize(stream)
    assert_same([np.frombuffer(ctypes.string_at(addresses[2], X.nbytes), X.dtype).reshape(X.shape)], WANT)
    assert {(launch["device"], launch["stream"]) for launch in driver.launches} == {(1, stream)}
    assert any(addresses[0] in launch["addresses"] for launch in driver.launches) == (not misaligned)


def test_torch_tensors_take_torch_s_current_stream(driver, monkeypatch):
    torch = pytest.importorskip("torch")
    from spritz.arrays import DeviceTensors

    monkeypatch.setattr(torch.version, "hip", "6.3" if TARGET == "rocm" else None)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda ordinal: SimpleNamespace(cuda_stream=0x50 + ordinal))
    device = drivers.open_device(TARGET, 1)
    with device.current():
        memory = device.allocate(4096)
    graph = graph_of(lambda builder, x: [x + x], X)
    launch = DeviceTensors(torch.device("cuda", 1)).launcher(executable := build(graph))
    launch(memory.address, memory.address + 2048)
    assert [(launch["device"], launch["stream"]) for launch in driver.launches] == [(1, 0x51)]
    assert driver.queues[1, 0x51], "a program that cannot fail should not wait for the device"
    del executable, launch


def test_every_return_code_is_checked(driver):
    build().run([X, TRIPS])
    gc.collect()
    released = ("Free", "Unload", "ProcAddress", "PopCurrent")
    for name in [name for name in dict.fromkeys(driver.calls) if not any(word in name for word in released)]:
        drivers.open_device.cache_clear()
        driver.failing[name] = OUT_OF_MEMORY if name in ("cuMemAlloc", "hipMalloc") else 1
        with pytest.raises((ToolchainError, MemoryError), match=name.removesuffix("R0600")):
            build().run([X, TRIPS])
        gc.collect()


def test_native_host_code_checks_its_launches(driver):
    executable = build(level="kernels")
    driver.failing["cuLaunchKernel" if TARGET == "cuda" else "hipModuleLaunchKernel"] = 701
    with pytest.raises(ToolchainError, match=r"(?i)out_?of_?resources"):
        executable.run([X, TRIPS])


def test_the_grid_is_no_larger_than_the_device_holds(driver, monkeypatch):
    assert_same(build(resident=False).run([X, TRIPS]), WANT)
    monkeypatch.setattr(drivers._Driver, "resident_blocks", lambda *args: MULTIPROCESSORS - 1)
    assert_same(build(resident=False).run([X, TRIPS]), WANT)
    assert [launch["blocks"] for launch in driver.launches] == [MULTIPROCESSORS, MULTIPROCESSORS - 1]
    monkeypatch.undo()
    driver.blocks_per_multiprocessor = 0
    with pytest.raises(ToolchainError, match="this device holds 0"):
        build().run([X, TRIPS])


def test_a_device_without_cooperative_launch_gets_separate_kernels(driver):
    driver.is_cooperative = False
    assert_same(build().run([X, TRIPS]), WANT)
    with pytest.raises(ToolchainError, match="no cooperative launch"):
        build(level="device").run([X, TRIPS])


def test_code_for_another_architecture_is_refused(driver):
    with pytest.raises(ToolchainError, match="was built for"):
        build(arch="sm_80" if TARGET == "cuda" else "gfx908").run([X, TRIPS])


def test_native_recursion_reserves_a_stack(driver):
    graph, arrays = graph_of(descent, X, TRIPS), [X, TRIPS]
    assert_same(build(graph, stack="native", batch_calls=False).run(arrays), ir.interpret(graph, arrays))
    assert driver.stack_bytes > 1024


@pytest.mark.parametrize("level", ["device", "kernels"])
def test_ctrl_c_ends_a_loop_that_would_not(driver, level):
    def countdown(builder, x, trips):
        def step(index, h):
            return [builder.scalar(ir.load(h, [0, 0]) < 2), ops.apply("sin", ops.wrap(builder, h)).value]

        return builder.loop(trips.value, ir.constant(True), [x.value], step)

    graph = graph_of(countdown, X / 9, TRIPS)
    executable = build(graph, level=level)
    executable.run([X / 9, TRIPS])
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    with pytest.raises(KeyboardInterrupt):
        executable.run([X / 9, np.asarray(2**60)])
    assert_same(executable.run([X / 9, TRIPS]), ir.interpret(graph, [X / 9, TRIPS]))
