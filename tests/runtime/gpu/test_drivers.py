import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from spritz import targets
from spritz.errors import ToolchainError
from spritz.runtime.gpu.drivers import open_device
from tests.gpus import DEVICE, need_compiler
from tests.graphs import graph_of, normal

X = normal(2, 8)
GRAPH = graph_of(lambda builder, x: [x + x], X)


@pytest.mark.skipif(bool(DEVICE), reason="the real driver is there")
@pytest.mark.parametrize("target", ["cuda", "rocm"])
def test_the_calls_satisfy_a_strict_stand_in(target):
    need_compiler(target)
    # The bindings keep the first library that they find, so the stand-in needs a process of its own.
    command = [sys.executable, "-m", "pytest", "-q", Path(__file__).with_name("against_stand_in.py")]
    done = subprocess.run(command, env=os.environ | {"SPRITZ_STAND_IN": target}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(("target", "arch"), [("cuda", "sm_90"), ("rocm", "gfx942")])
def test_without_a_device_a_program_builds_and_says_that_it_cannot_run(target, arch):
    need_compiler(target)
    try:
        open_device(target, 0)
    except ToolchainError:
        pass
    else:
        pytest.skip("there is a device")
    with pytest.raises(ToolchainError, match=rf"there is no {target} device.*`arch`.*emulate=True"):
        targets.build(GRAPH, targets.Settings(target))
    executable = targets.build(GRAPH, targets.Settings(target, arch=arch))
    assert "registers: " in executable.explain()
    with pytest.raises(ToolchainError, match=f"there is no {target} device"):
        executable.run([X])


def test_an_architecture_of_the_other_maker_is_refused():
    with pytest.raises(ValueError, match=r"arch for cuda is one of sm_75, .*, not 'gfx942'"):
        targets.build(GRAPH, targets.Settings("cuda", arch="gfx942", emulate=True))


@pytest.mark.parametrize("settings", [targets.Settings(), targets.Settings("cuda", emulate=True)])
def test_a_program_on_the_cpu_refuses_device_tensors(settings):
    with pytest.raises(TypeError, match="runs on the CPU"):
        targets.build(GRAPH, settings).on_device("cuda", 0)


def test_device_tensors_overlap_by_their_addresses():
    torch = pytest.importorskip("torch")
    from spritz.arrays import DeviceTensors

    whole, overlap = torch.zeros(4, 6), DeviceTensors(torch.device("cuda", 0)).overlap
    assert overlap(whole[:, :3], whole[1]) and not overlap(whole[:, :3], whole[:, 3:])
    assert not overlap(whole, whole.clone()) and not overlap(whole, whole[:0])


@pytest.mark.skipif(not DEVICE, reason="needs a GPU")
def test_torch_tensors_stay_on_the_device_and_in_their_stream():
    import torch

    import spritz

    def model(x, state):
        while x.abs().sum() > 1:
            x = x / 2
        state += x
        return x

    x, state = torch.arange(1025.0, device="cuda")[1:], torch.zeros(1024, device="cuda")
    program = spritz.compile(model, (x, state))
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10_000_000)
        x.mul_(3)
        got = program(x, state)
        assert got.device == x.device
        np.testing.assert_array_equal(got.cpu(), model(x, torch.zeros_like(x)).cpu())
        np.testing.assert_array_equal(state.cpu(), got.cpu())


@pytest.mark.skipif(not DEVICE, reason="needs a GPU")
def test_a_module_on_the_device_is_captured():
    import models
    import spritz

    module, ((x,),) = models.load("nasrnn", tiny=True, count=1)
    want = module(x)
    np.testing.assert_allclose(spritz.compile(module.cuda(), (x.cuda(),))(x.cuda()).cpu(), want, atol=1e-5)
