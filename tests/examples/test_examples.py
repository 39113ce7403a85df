import pytest
import torch

import spritz
from examples import compare
from spritz.ir import Compute, Loop
from spritz.targets import Settings, optimise
from tests.frontend.torch.support import agrees, assert_same, randn

SMALL = {"beam_search": {"vocabulary": 50, "width": 16}, "experts": {"width": 8}, "early_exit": {"width": 16}}


@pytest.mark.parametrize("name", compare.NETWORKS)
def test_networks(name):
    model, inputs = compare.load(name, **SMALL[name])
    agrees(model, *inputs)


@pytest.mark.slow
@pytest.mark.parametrize("name", compare.NETWORKS)
def test_networks_at_full_size_in_native_code(name):
    model, inputs = compare.load(name)
    agrees(model, *inputs, target="cpu")


def test_the_inputs_take_different_paths():
    model, inputs = compare.load("early_exit")
    assert len({model(*args)[1] for args in inputs}) > 2
    model, inputs = compare.load("beam_search")
    assert len({model(*args)[0].shape for args in inputs}) > 2


def small_decoder(kind, static):
    """The same classes as the pretrained models, with random weights."""
    transformers = pytest.importorskip("transformers")
    from examples.decoders import Greedy

    torch.manual_seed(0)
    ids = [(torch.tensor([row]),) for row in ([3, 4, 5], [9, 2, 7])]
    if kind == "gpt2":
        config = transformers.GPT2Config(vocab_size=20, n_embd=16, n_layer=2, n_head=2, initializer_range=0.5)
        return Greedy(transformers.GPT2LMHeadModel(config), 5, 7, static).eval(), ids
    if kind == "t5":
        config = transformers.T5Config(vocab_size=20, d_model=16, d_kv=8, d_ff=16, num_layers=2, num_heads=2)
        return Greedy(transformers.T5ForConditionalGeneration(config), 5, 7, static, [0]).eval(), ids
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    halves = {f"{half}_{name}": size for half in ("encoder", "decoder") for name, size in sizes.items()}
    config = transformers.WhisperConfig(
        vocab_size=20, d_model=16, num_mel_bins=4, max_source_positions=5, pad_token_id=0, init_std=0.5, **halves
    )
    model = Greedy(transformers.WhisperForConditionalGeneration(config), 5, 7, static, [1, 2])
    return model.eval(), [(randn(1, 4, 10, seed=seed),) for seed in (0, 1)]


@pytest.mark.parametrize("static", [False, True], ids=["growing", "static"])
@pytest.mark.parametrize("kind", ["gpt2", "t5", "whisper"])
def test_decoders_write_their_caches_in_place(kind, static):
    model, inputs = small_decoder(kind, static)
    graph = optimise(agrees(model, *inputs).graph, Settings())
    (loop,) = [op for op in graph.main.walk() if isinstance(op, Loop) and "decoders.py" in op.origin]
    bases = {r: b for op in loop.body.ops if isinstance(op, Compute) for r, b in zip(op.results, op.bases, strict=True)}
    caches = [(old, new) for old, new in zip(loop.carried, loop.yields, strict=True) if len(old.shape) == 4]
    assert caches and all(bases[new] is old for old, new in caches)


def test_a_decoder_takes_prompts_of_any_length():
    model, _ = small_decoder("gpt2", static=False)
    agrees(model, *[torch.arange(1, n)[None] for n in (4, 2, 9)], dynamic={0: {1: 8}})


@pytest.mark.slow
@pytest.mark.parametrize("static", [False, True], ids=["growing", "static"])
@pytest.mark.parametrize("name", compare.DECODERS)
def test_pretrained_decoders(name, static):
    pytest.importorskip("transformers")
    model, inputs = compare.load(name, static)
    program = spritz.compile(model, inputs[0])
    assert_same([program(*args) for args in inputs], [model(*args) for args in inputs])
