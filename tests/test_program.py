import collections
import concurrent.futures
import gc
import json
import mmap
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import spritz
from spritz import saved
from spritz.signature import Signature
from tests.frontend.torch.support import SIGNS, X, assert_same, randn

Result = collections.namedtuple("Result", "value positive")


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 2)

    def forward(self, x, times=1):
        for _ in range(times):
            x = x * 1.5
        y = self.layer(x)
        return Result({"y": y, "name": "layer", "limit": float("inf")}, y[y > 0] if x.sum() > 0 else None)


def test_examples_are_built_at_once_and_other_shapes_when_they_come():
    model = Model()
    program = spritz.compile(model, (X,), target="interpreter")
    assert len(program.specialisations) == 1
    for x in (X, randn(2, 3), X, randn(2, 3)):
        assert_same(program(x), model(x))
    assert len(program.specialisations) == 2
    assert "float32[4,3]" in program.explain() and "float32[2,3]" in program.explain()
    assert program.source


def test_nothing_to_explain_before_the_first_call():
    with pytest.raises(spritz.SpritzError, match="call the program first"):
        spritz.compile(Model()).explain()


def test_numpy_in_numpy_out():
    program = spritz.compile(lambda x: x * 2, target="interpreter")
    for x in (X.numpy(), X, X.numpy()[::-1], X.numpy().astype(">f4")):
        result = program(x)
        assert type(result) is type(x)
        np.testing.assert_array_equal(result, x * 2)
    assert len(program.specialisations) == 1


@pytest.mark.parametrize("args", [(), (X, 1, 2)], ids=len)
def test_a_wrong_number_of_arguments(args):
    with pytest.raises(TypeError, match=r"Model.forward\(x, times\)"):
        spritz.compile(Model(), target="interpreter")(*args)


@pytest.mark.parametrize("x", [X.to_sparse(), X.to(torch.complex64), X.to("meta")], ids=["sparse", "complex", "meta"])
def test_a_tensor_that_is_not_supported(x):
    program = spritz.compile(lambda x: x + 1, (X,), target="interpreter")
    with pytest.raises(TypeError, match="not supported"):
        program(x)


@pytest.mark.parametrize("options", [{"threads": 0}, {"options": {}}, {"target": "tpu"}], ids=str)
def test_bad_keywords(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        spritz.compile(Model(), (X,), **options)


def test_a_missing_c_compiler(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(spritz.ToolchainError, match="no-such-compiler"):
        spritz.compile(lambda x: x + 1, (X,))


def test_calls_and_compilations_from_many_threads():
    model = Model()
    program = spritz.compile(model, target="interpreter")
    inputs = [randn(1 + n % 3, 3, seed=n) for n in range(60)]
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        assert_same(list(pool.map(program, inputs)), [model(x) for x in inputs])
    assert len(program.specialisations) == 3


def test_memory_stays_flat_over_100_000_calls():
    model, x = nn.Linear(3, 2), X.clone()
    program = spritz.compile(lambda x, n: {"rows": model(x)[: x.argmax()], "n": n + 1}, (x, 1), threads=1)

    def after(calls):
        for n in range(calls):
            program(x, n)
        gc.collect()
        return sys.getallocatedblocks(), int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    (blocks, resident), (later_blocks, later_resident) = after(1000), after(100_000)
    assert later_blocks - blocks < 1000 and later_resident - resident < 1 << 20


@pytest.fixture
def path(tmp_path):
    torch.manual_seed(0)
    program = spritz.compile(Model(), (X, 2), target="interpreter")
    program(randn(2, 3), 2)
    program.save(tmp_path / "model.spritz")
    return tmp_path / "model.spritz"


def test_a_loaded_program_has_every_specialisation(path):
    torch.manual_seed(0)
    model, program = Model(), spritz.load(path, target="interpreter")
    for x in (*SIGNS, randn(2, 3)):
        result = program(x, times=3)
        assert type(result).__name__ == "Result"
        assert_same(Result(result.value, result.positive), model(x, 3))


def test_specialisations_share_their_weights_in_the_file(tmp_path):
    program = spritz.compile(nn.Linear(256, 256), (randn(1, 256),), target="interpreter")
    program(randn(2, 256))
    program.save(tmp_path / "model.spritz")
    assert (tmp_path / "model.spritz").stat().st_size < 1.2 * 256 * 256 * 4


def test_a_loaded_program_refuses_other_arguments(path):
    program = spritz.load(path, target="interpreter")
    with pytest.raises(spritz.UnsupportedError, match=r"saved for.*float32\[4,3\].*dynamic="):
        program(randn(5, 3), 2)
    with pytest.raises(TypeError, match="saved for"):
        program(X)


def test_loading_imports_neither_torch_nor_onnx(path):
    script = (
        "import sys, numpy, spritz\n"
        "result = spritz.load(sys.argv[1], target='interpreter')(numpy.ones((4, 3), 'f4'), 2)\n"
        "assert type(result.value['y']) is numpy.ndarray and not {'torch', 'onnx'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, path], check=True)


def test_a_signature_that_does_not_fit_its_graph_is_damage(path):
    graph, description = saved.read(path)
    saved.write(path, graph, json.loads(json.dumps(description).replace("[4, 3]", "[40, 3]")))
    with pytest.raises(saved.FormatError, match="does not match"):
        spritz.load(path, target="interpreter")


@pytest.mark.parametrize("data", [None, {"Signature": []}, {"eval": ["1"]}, {"float": 1}], ids=str)
def test_what_is_not_a_signature(data):
    with pytest.raises(ValueError, match="not a signature"):
        Signature.from_json(data)


def test_a_function_argument_cannot_be_saved(tmp_path):
    with pytest.raises(spritz.UnsupportedError, match="cannot be saved"):
        spritz.export(lambda x, f: f(x), (X, torch.relu), tmp_path / "model.spritz")
    assert not list(tmp_path.iterdir())
