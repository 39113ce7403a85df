import collections
import copy
import dataclasses

import numpy as np
import pytest
import torch
from torch import nn

import spritz
from spritz.ir import Compute, Loop
from tests.frontend.torch.support import COUNTS, SIGNS, X, agrees, assert_same, randn

Pair = collections.namedtuple("Pair", "value count")


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    value: torch.Tensor
    count: int


class Accumulator:
    def __init__(self, start):
        self.total, self.count = start, 0

    def add(self, x):
        if x.sum() > 0:
            self.total = self.total + x
            self.count += 1


def containers(x, n):
    pair, frozen, table, plain = Pair(x, 0), Frozen(x, 0), {"a": x, "b": [x, 2.0]}, Accumulator(x[0])
    for i in range(n):
        pair = Pair(pair.value + 1, pair.count + 2)
        frozen = dataclasses.replace(frozen, value=frozen.value * 2, count=frozen.count + i)
        table["b"][0] = table["b"][0] - table["a"]
        plain.add(x[i])
    return pair, frozen, table, plain


def appended_and_stacked(x, n):
    rows = [x[0]]
    for i in range(n):
        rows.append(rows[-1] * x[i])
    return torch.stack(rows, 1), torch.cat(rows), len(rows), sum(rows), rows


def appended_on_some_trips(x, n):
    kept, where = [], []
    for i in range(n):
        if x[i, 0] > -0.7:
            kept.append(x[i])
            where.append(i)
    return (torch.stack(kept) if kept else None), where, torch.tensor(where, dtype=torch.long), 1 in where


def grown_by_cat(x, n):
    y = x[:1]
    for _ in range(n):
        y = torch.cat([y, y.mean(0, keepdim=True) * 2 + y[-1:]])
    return y, y.shape[0], y.softmax(0)


def grown_from_nothing(x, n):
    y = torch.tensor([])
    for i in range(n):
        y = torch.cat([y, x[i : i + 1] * 2])
    return y


def prompt_then_tokens(x, n):
    pieces = [x]
    for i in range(n):
        pieces.append(x[:, :1] * i)
    return torch.cat(pieces, dim=1)


def sliced_by_data(x, n):
    return x[:n].sum(0), x[n:], x[n : n + 2], x[1:n, -n:], x[::2][:n].shape


def comprehension(x, n):
    return torch.cat([x[0]] + [x[i] * i for i in range(n) if x[i, 0] < 1]), sum(x[i].sum() for i in range(n))


def replaced_list(x, n):
    states = [x, x * 2]
    for _ in range(n):
        new = []
        for state in states:
            new.append(state + 1)
        states = new
    return states


def replaced_then_changed(x, n):
    first = second = [x]
    if n > 1:
        second = [x + 1]
    second[0] = second[0] * 2
    return first, second


def list_written_by_position(x, n):
    rows, table = [x[0], x[1], x[2]], [10, 20, 30]
    rows[n % 3] = rows[(n + 1) % 3] * table[n % 3]
    return rows, {0: "none", 1: "one"}.get(0), {0: 5, 1: 6, 2: 7}[n % 3]


@pytest.mark.parametrize(
    "model",
    [
        containers,
        appended_and_stacked,
        appended_on_some_trips,
        grown_by_cat,
        grown_from_nothing,
        prompt_then_tokens,
        sliced_by_data,
        comprehension,
        replaced_list,
        replaced_then_changed,
        list_written_by_position,
    ],
)
def test_state(model):
    agrees(model, *COUNTS)


def test_what_outgrows_its_room_is_compiled_again():
    program = agrees(grown_by_cat, (X / 100, 2), (X * 0, 200), (X, 3))
    assert len(program.specialisations) == 1


def test_a_growing_tensor_is_appended_to_in_place():
    def model(x):
        cache = x
        for _ in range(20):
            cache = torch.cat([cache, cache.sum(0, keepdim=True).tanh()])
        return cache

    (loop,) = [op for op in agrees(model, X).graph.main.walk() if isinstance(op, Loop)]
    (writer,) = [op for op in loop.body.ops if isinstance(op, Compute) and loop.yields[0] in op.results]
    assert writer.bases == [loop.carried[0]]


def test_masks():
    def model(x):
        y = x.clone()
        y[y < 0] = 0
        y[x[:, 0] > 0] += 1
        return y, x[x > 0], x[x[:, 1] > 0].sum(0), (x > 0).nonzero(), len(x[x > 0]), x[0].tolist()

    agrees(model, *SIGNS)


def test_keywords_and_static_arguments():
    def model(x, mode="a", *, scale=1.0, negate=False):
        y = x * scale if mode == "a" else x + scale
        return -y if negate else y

    program = spritz.compile(model, (X,), target="interpreter")
    for kwargs in ({}, {"scale": 2.0}, {"scale": 3.0}, {"mode": "b", "scale": 2.0}, {"negate": True}):
        assert_same(program(X, **kwargs), model(X, **kwargs))
        assert_same(program(x=X, **kwargs), model(X, **kwargs))
    assert len(program.specialisations) == 4


def test_changes_to_containers_that_were_passed_reach_the_caller():
    def model(x, log, accumulator):
        log.append(x * 2)
        accumulator.add(x[0])

    agrees(model, *[(x, [], Accumulator(X[0])) for x in SIGNS])


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("written", torch.zeros(3))
        self.register_buffer("replaced", torch.zeros(3))
        self.calls, self.last = 0, None

    def forward(self, x):
        self.calls += 1
        if x.sum() > 0:
            self.written += x[0]
        self.replaced = self.replaced * 0.5 + x[1]
        previous, self.last = self.last, x * 2
        return self.written + self.replaced * self.calls, previous


def test_a_module_keeps_its_state_between_calls():
    model, eager = Stateful(), Stateful()
    written = model.written
    program = spritz.compile(model, (X,), target="interpreter")
    assert (model.calls, model.last) == (0, None)
    assert_same(model.state_dict(), eager.state_dict())
    for x in SIGNS * 2:
        assert_same(program(x), eager(x))
        assert_same([model.state_dict(), model.calls, model.last], [eager.state_dict(), eager.calls, eager.last])
    assert model.written is written
    assert len(program.specialisations) == 2


def test_a_saved_program_has_state_of_its_own(tmp_path):
    model = Stateful()
    model(X)
    eager = copy.deepcopy(model)
    spritz.export(model, (X,), tmp_path / "model.spritz")
    program = spritz.load(tmp_path / "model.spritz", target="interpreter")
    for x in SIGNS:
        assert_same(program(x), eager(x))
    assert model.calls == 1


def test_a_failed_capture_leaves_the_users_objects_as_they_were():
    class Model(Stateful):
        def forward(self, x):
            super().forward(x)
            return np.sin(x.numpy())

    model = Model()
    with pytest.raises(spritz.UnsupportedError):
        spritz.compile(model, (X,), target="interpreter")
    assert_same([model.state_dict(), model.calls, model.last], [Stateful().state_dict(), 0, None])


def test_state_that_is_written_and_then_replaced():
    class Model(Stateful):
        def forward(self, x):
            self.written = self.written.mul_(0.5) + x[0]
            return self.written * 2

    model, eager = Model(), Model()
    program = spritz.compile(model, target="interpreter")
    assert_same([program(x) for x in SIGNS], [eager(x) for x in SIGNS])


class Scaled(nn.Module):
    shift = 1.0

    def __init__(self):
        super().__init__()
        self.layer, self.scale = nn.Linear(3, 3), 2.0
        self.more, self.factors, self.flags, self.log = nn.Sequential(), [], set(), []
        self.handle = self.more.register_forward_hook(lambda module, args, out: out * 3)

    def forward(self, x):
        x = self.more(self.layer(x) * self.scale) + self.shift
        return x * getattr(self, "gain", 1) + sum(self.factors) + len(self.flags)


CHANGES = {
    "load_state_dict": lambda model: model.load_state_dict(Scaled().state_dict()),
    "in place": lambda model: model.layer.weight[0, 0].add_(1),
    "through data": lambda model: model.layer.weight.data.mul_(2),
    "data replaced": lambda model: setattr(model.layer.bias, "data", randn(3)),
    "data transposed": lambda model: setattr(model.layer.weight, "data", model.layer.weight.data.T),
    "data cut short": lambda model: setattr(model.layer.bias, "data", model.layer.bias.data[:1]),
    "parameter replaced": lambda model: setattr(model.layer, "bias", nn.Parameter(randn(3))),
    "module replaced": lambda model: setattr(model, "layer", nn.Linear(3, 3)),
    "attribute": lambda model: setattr(model, "scale", 3.0),
    "hook": lambda model: model.layer.register_forward_hook(lambda module, args, out: out + 1),
    "pre-hook": lambda model: model.register_forward_pre_hook(lambda module, args: args[0] * 2),
    "hook removed": lambda model: model.handle.remove(),
    "first submodule": lambda model: model.more.append(nn.ReLU()),
    "first item": lambda model: model.factors.append(2),
    "first member": lambda model: model.flags.add("a"),
    "attribute that was missing": lambda model: setattr(model, "gain", 2),
    "attribute that hides the class's": lambda model: setattr(model, "shift", 2.0),
    "forward of one module": lambda model: setattr(model.layer, "forward", torch.relu),
    "moved": lambda model: model.share_memory().layer.bias.data.zero_(),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_the_next_call_sees_a_change_to_the_model(change):
    model = Scaled()
    program = agrees(model, X)
    first = program.graph
    model.unrelated = 1
    model.log.append(1)
    assert_same(program(X), model(X))
    assert program.graph is first
    with torch.no_grad():
        change(model)
    assert_same(program(X), model(X))
    assert program.graph is not first


def test_a_method_replaced_in_the_class(monkeypatch):
    model = Scaled()
    program = agrees(model, X)
    monkeypatch.setattr(Scaled, "forward", lambda self, x: -x)
    assert_same(program(X), -X)


def test_a_hook_on_all_modules():
    model = Scaled()
    program = agrees(model, X)
    with nn.modules.module.register_module_forward_hook(lambda module, args, out: out + 1):
        assert_same(program(X), model(X))
    assert_same(program(X), model(X))


def test_the_default_dtype_and_autocast():
    def model(x):
        return torch.ones(2), x @ x.T

    program = agrees(model, X)
    with torch.autocast("cpu"):
        assert_same(program(X), model(X))
    assert_same(program(X), model(X))
    assert len(program.specialisations) == 2
    torch.set_default_dtype(torch.float64)
    try:
        assert_same(program(X), model(X))
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_program_compiled_under_autocast_can_be_saved_outside_it(tmp_path):
    model = nn.Linear(3, 3)
    with torch.autocast("cpu"):
        program, want = agrees(model, X), model(X)
    program.save(tmp_path / "model.spritz")
    assert_same(spritz.load(tmp_path / "model.spritz", target="interpreter")(X), want)


def test_a_weight_that_autocast_converts_on_two_paths():
    layer = nn.Linear(3, 3)

    def model(x):
        with torch.autocast("cpu"):
            return layer(layer(x) if x.sum() > 0 else x)

    agrees(model, *SIGNS)


def test_any_write_through_data_to_a_small_model():
    model = nn.Linear(3, 4)
    program = agrees(model, X)
    for weight in model.parameters():
        for position in range(weight.numel()):
            weight.data.view(-1)[position] += 1
            assert_same(program(X), model(X))


@pytest.mark.parametrize("gate", range(4))
def test_one_gate_filled_through_data(gate):
    model, x = nn.LSTMCell(64, 64), randn(2, 64)
    program = agrees(model, x)
    model.bias_ih.data[64 * gate : 64 * (gate + 1)].fill_(1)
    assert_same(program(x), model(x))


def test_refresh():
    model = nn.Linear(3, 4096)
    program = agrees(model, X)
    model.weight.data[1, 1] += 1
    program.refresh()
    assert_same(program(X), model(X))
