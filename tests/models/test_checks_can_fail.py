"""A check is worth something only if a plausible miscompilation fails it."""

import copy

import pytest
import torch

import models
from baselines.pytorch import straight_line
from harness import config
from harness.check import Mismatch
from tests.models.matching import assert_matches_eager

HELD_OUT = [model["source"] for model in config.load()["models"].values() if "held_out" in model["groups"]]
both_sizes = pytest.mark.parametrize("tiny", [True, False], ids=["tiny", "full"])


def load(name, tiny, batch=1):
    return models.load(name, batch, tiny=tiny, count=None if tiny else 3)


def assert_caught(broken, workload):
    with pytest.raises(Mismatch):
        assert_matches_eager(broken, workload)


@pytest.mark.parametrize("name", models.NAMES)
def test_an_unbroken_copy_passes(name):
    workload = load(name, tiny=True)
    assert_matches_eager(copy.deepcopy(workload.module), workload)


@both_sizes
@pytest.mark.parametrize(
    ("name", "parameter", "factor"),
    [
        ("lstm", "cells.0.weight_ih", 1.01),
        ("lstm", "cells.0.weight_hh", 1.01),
        ("nasrnn", "state_weight", 1.01),
        ("attention", "key_weight", 1.01),
        ("attention", "query_weight", 1.01),
        ("seq2seq", "projection.weight", -1),
        ("blockdrop", "stem.1.running_mean", 0),
        ("skipnet", "gate_output.weight", -1),
        ("skipnet", "blocks.1.gate_input.weight", 0),
        ("rae", "encoder.bias", 0),
    ],
)
def test_wrong_weights(name, parameter, factor, tiny):
    workload = load(name, tiny)
    broken = copy.deepcopy(workload.module)
    broken.state_dict()[parameter].mul_(factor)
    assert_caught(broken, workload)


@pytest.mark.parametrize("name", ["seq2seq", "blockdrop", "skipnet", "rae", *HELD_OUT])
def test_the_examples_path_baked_in(name):
    workload = load(name, tiny=True)
    traced = straight_line(workload.module, workload.inputs[0])
    assert_matches_eager(traced, workload._replace(inputs=workload.inputs[:1]))
    assert_caught(traced, workload)


@pytest.mark.parametrize(
    ("name", "options"), [("lstm", {"tiny": True}), ("nasrnn", {"tiny": True}), ("nasrnn", {"steps": 7})]
)
def test_a_loop_that_misses_its_first_step(name, options):
    workload = models.load(name, **options)
    assert_caught(lambda inputs: workload.module(inputs[1:]), workload)


@both_sizes
def test_blockdrop_without_blending(tiny):
    workload = load("blockdrop", tiny, batch=3)
    assert_caught(lambda image, keep: workload.module(image, keep.amax(dim=0).expand_as(keep)), workload)


@both_sizes
def test_seq2seq_that_stops_with_its_first_row(tiny):
    workload = load("seq2seq", tiny, batch=3)

    def broken(offsets, h, c):
        offsets = offsets.clone()
        offsets[:, :, 0] = torch.maximum(offsets[:, :, 0], 2 * offsets[:, :1, 0])
        return workload.module(offsets, h, c)

    assert_caught(broken, workload)


@both_sizes
def test_rae_with_the_examples_root(tiny):
    workload = load("rae", tiny)
    assert_caught(lambda *args: workload.module(*args[:-1], workload.inputs[0][-1]), workload)


def test_attention_that_writes_to_its_inputs():
    workload = load("attention", tiny=True)

    def broken(x, keys, values):
        outputs = workload.module(x, keys, values)
        keys.copy_(outputs[0])
        return outputs

    assert_caught(broken, workload)


def test_a_list_instead_of_a_tuple():
    workload = load("attention", tiny=True)
    assert_caught(lambda *args: list(workload.module(*args)), workload)
