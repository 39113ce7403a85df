"""Everyday Python as PyTorch's exporter spells it, against eager PyTorch."""

import io

import numpy as np
import onnx
import pytest

import spritz

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore")


def unbound(x):
    steps, state = x.unbind(0), x[0]
    for t in range(len(steps)):
        state = torch.tanh(state + steps[t])
    return state


def in_chunks(x):
    parts = []
    for part in x.split(2):
        parts.append(part.cumsum(0))
    return torch.cat(parts)


def positives(x):
    parts = []
    for row in x:
        parts.append(row[row > 0])
    return torch.cat(parts)


def repeated(x):
    return torch.repeat_interleave(x[:, 0], (x[:, 0] > 0).long() + 1, dim=0)


def skipping(x):
    total = x[0]
    for t in range(x.size(0)):
        if x[t].sum() > 0:
            continue
        total = total + x[t]
        if total.abs().max() > 3:
            break
    return total


def from_none(x):
    state: torch.Tensor | None = None
    for t in range(x.size(0)):
        state = x[t] if state is None else state * x[t]
    assert state is not None
    return state


def from_a_scalar(x):
    total = torch.tensor(1.0)
    for t in range(x.size(0)):
        total = 0.5 * total + t * x[t]
    return total


class Wrapper(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = torch.jit.script(function)

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize("dynamic", [None, {"x": {0: 8, 1: 4}}], ids=["static", "dynamic"])
@pytest.mark.parametrize("function", [unbound, in_chunks, positives, repeated, skipping, from_none, from_a_scalar])
def test_export_matches_eager(function, dynamic):
    first, second = torch.randn(2, 7, 3, generator=torch.Generator().manual_seed(0))
    file, scripted = io.BytesIO(), torch.jit.script(Wrapper(function))
    torch.onnx.export(
        scripted, (first,), file, input_names=["x"], dynamic_axes={"x": [0, 1]}, opset_version=17, dynamo=False
    )
    program = spritz.compile(onnx.load_from_string(file.getvalue()), dynamic=dynamic, threads=1)
    for x in (first, second, -first.abs(), *([first[:1], second[:4, :1]] if dynamic else [])):
        np.testing.assert_allclose(program(x.numpy())[0], function(x).numpy(), rtol=1e-5, atol=1e-6, strict=True)
    assert len(program.specialisations) == 1
