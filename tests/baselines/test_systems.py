"""Every peer gives eager PyTorch's outputs in every set-up that it offers."""

import importlib
import subprocess
import sys

import pytest
import torch

import models
from baselines.interface import Job, Unsupported, as_arrays
from baselines.profiling import covered
from harness import ROOT, config
from harness.check import Mismatch, check
from harness.steps import subject

CONFIG = config.load()
SUITE = [model["source"] for model in CONFIG["models"].values() if "suite" in model["groups"]]
SCRIPTABLE = [name for name in models.NAMES if name != "rae"]

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def set_up(tmp_path):
    """Yields each runner of a system, with the tiny model that it should match."""
    threads = torch.get_num_threads()

    def runners(name, model, traced=False):
        system = CONFIG["systems"][name]
        spec = {"source": model, "batch": 3 if model in models.BATCHED else 1, "tiny": True, "options": {}}
        workload = subject.build(spec, count=4)

        def module():
            return subject.build(spec, family=None if name == "jax" else system.get("ports")).module

        exported = tmp_path / f"model.{system.get('format')}"
        if "format" in system:
            file_format = importlib.import_module(f"baselines.formats.{system['format']}_file")
            file_format.export(module(), workload.inputs[0], traced, exported)
        job = Job(model, as_arrays(workload.inputs[0]), module, exported, traced=traced)
        for runner in importlib.import_module(f"baselines.systems.{system['adapter']}").prepare(job):
            yield runner, workload

    yield runners
    torch.set_num_threads(threads)


def check_input(runner, workload, index):
    args = workload.inputs[index]
    check(runner.fetch(runner.call(*runner.place(as_arrays(args)))), as_arrays(workload.module(*args)))


@pytest.mark.parametrize(
    ("system", "model"),
    [
        *(("jax", model) for model in models.NAMES),
        *(pytest.param("jax", model, marks=pytest.mark.slow) for model in SUITE),
        *(("onnxruntime", model) for model in (*SCRIPTABLE, "suite.tagger")),
        *((system, model) for system in ("torchscript", "openvino") for model in ("lstm", "skipnet")),
        ("eager", "blockdrop"),
        ("fused_lstm", "lstm"),
        ("fused_lstm_onnx", "lstm"),
        pytest.param("torch_compile", "seq2seq", marks=pytest.mark.slow),
    ],
)
def test_matches_eager(set_up, system, model):
    checked = 0
    for runner, workload in set_up(system, model):
        for index in range(len(workload.inputs)):
            check_input(runner, workload, index)
        checked += 1
    assert checked


@pytest.mark.parametrize("system", ["eager", "torchscript", "jax", "onnxruntime"])
def test_a_traced_program_holds_one_path_and_can_be_profiled(set_up, system):
    for runner, workload in set_up(system, "seq2seq", traced=True):
        check_input(runner, workload, 0)
        with pytest.raises(Mismatch):
            for index in range(1, len(workload.inputs)):
                check_input(runner, workload, index)
        assert 0 < runner.kernel_share(runner.place(as_arrays(workload.inputs[0]))) <= 1


def test_jax_traces_through_scan(set_up):
    runner, workload = next(set_up("jax", "suite.viterbi", traced=True))
    check_input(runner, workload, 1)


def test_recursion_is_refused_with_the_reason(set_up):
    with pytest.raises(Unsupported, match="Recursive calls are not supported"):
        next(set_up("onnxruntime", "rae"))


def test_systems_that_load_a_file_do_without_pytorch():
    """Or its memory would count as theirs."""
    modules = ["harness.steps.trial", *(f"baselines.systems.{name}" for name in ("spritz_program", "onnx_runtime"))]
    code = f"import sys, {', '.join(modules)}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


def test_nested_and_parallel_events_count_once():
    assert covered([(5, 7), (0, 3), (1, 2), (2, 4)]) == 6
