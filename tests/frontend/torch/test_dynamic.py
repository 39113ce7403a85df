import pytest
import torch
from torch import nn

import spritz
from tests.frontend.torch.support import agrees, assert_same, randn


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.conv = nn.GRUCell(3, 4), nn.Conv1d(4, 2, 3, padding=1)

    def forward(self, x, mask):
        steps, batch, _ = x.shape
        h, outputs = x.new_zeros(batch, 4), []
        for t in range(steps):
            h = torch.where(mask[t, :, None], self.cell(x[t], h), h)
            outputs.append(h)
        scores = self.conv(torch.stack(outputs).permute(1, 2, 0))
        return scores.softmax(-1), scores.mean() if steps > 2 else None, steps * batch


def sequences(*sizes):
    return [(randn(steps, batch, 3), randn(steps, batch) > -0.5) for steps, batch in sizes]


def test_one_compilation_serves_every_length_and_batch():
    calls = sequences((5, 2), (1, 1), (9, 3), (2, 7), (16, 8))
    agrees(Tagger(), *calls, dynamic={"x": {0: 16, 1: 8}, "mask": {0: 16, 1: 8}})


def test_a_size_beyond_the_capacity_compiles_again():
    agrees(lambda x: x.mean(0), randn(3, 2), randn(64, 2), randn(65, 2), randn(128, 2), dynamic={0: 0}, compilations=2)


def test_an_empty_input_gets_code_of_its_own():
    agrees(lambda x: x.sum(0), randn(3, 2), randn(0, 2), dynamic={0: 0}, compilations=2)


def test_dimensions_that_were_equal_by_chance():
    agrees(lambda x: x @ x.T, randn(3, 3), randn(2, 5), randn(4, 4), randn(6, 1), dynamic={0: [0, 1]}, compilations=2)


def test_a_dimension_that_keeps_changing_becomes_dynamic():
    program = agrees(lambda x: x.softmax(0) * len(x), *[randn(n, 2) for n in range(1, 201)], compilations=None)
    assert len(program.specialisations) <= 6


def test_a_short_input_gets_the_tightest_program_that_fits(monkeypatch):
    capacities, make_call = [], spritz.program.make_call

    def recording(specialisation, *rest):
        def recorded(args, kwargs):
            capacities.append(specialisation.graph.main.params[0].shape[0])
            return call(args, kwargs)

        call = make_call(specialisation, *rest)
        return recorded

    monkeypatch.setattr(spritz.program, "make_call", recording)
    program = agrees(lambda x: x.sum(0), *[randn(n, 2) for n in (3, 65, 200, 257)], dynamic={0: 0}, compilations=3)
    for length, capacity in [(5, 64), (100, 256), (300, 512)]:
        program(randn(length, 2))
        assert capacities[-1] == capacity


def test_a_number_that_keeps_deciding_a_size_becomes_dynamic():
    program = agrees(lambda n: torch.arange(n).sum(), *range(60), compilations=None)
    assert len(program.specialisations) <= 4


def test_a_model_that_needs_static_shapes_still_gets_them():
    def model(x):
        return [row * 2 for row in x.unbind()]

    agrees(model, *[randn(n, 2) for n in range(1, 7)], compilations=6)
    with pytest.raises(spritz.UnsupportedError, match="dynamic dimension"):
        spritz.compile(model, (randn(3, 2),), dynamic={"x": 0}, target="interpreter")


def test_writes_to_a_dynamic_input():
    agrees(lambda x: x[-1].add_(x.sum()), randn(3, 2), randn(5, 2), dynamic={0: 0})


def test_a_saved_dynamic_program(tmp_path):
    model, calls = Tagger(), sequences((5, 2), (9, 3))
    spritz.export(model, calls[0], tmp_path / "tagger.spritz", dynamic={0: [0, 1], 1: [0, 1]})
    assert_same(spritz.load(tmp_path / "tagger.spritz", target="interpreter")(*calls[1]), model(*calls[1]))


@pytest.mark.parametrize("dynamic", [{"y": 0}, {0: 2}, {0: ["a"]}, [0]], ids=str)
def test_bad_dynamic(dynamic):
    with pytest.raises((TypeError, ValueError), match="dynamic"):
        spritz.compile(lambda x: x, (randn(3, 2),), dynamic=dynamic, target="interpreter")
