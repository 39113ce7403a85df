"""Packed sequences, and lists of steps."""

import collections

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pack_sequence, pad_packed_sequence, pad_sequence

from tests.frontend.torch.support import SIGNS, agrees, randn, regions

torch.manual_seed(0)
LSTM, GRU, CELL = nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True), nn.GRU(3, 4), nn.GRUCell(3, 3)
BATCHES = [
    (randn(3, 6, 3, seed=n), torch.tensor(lengths)) for n, lengths in enumerate([(2, 6, 3), (1, 1, 1), (4, 2, 4)])
]


def in_any_order(x, lengths):
    outputs, states = LSTM(pack_padded_sequence(x, lengths.cpu(), batch_first=True, enforce_sorted=False))
    return pad_packed_sequence(outputs, batch_first=True), states


def longest_first(x, lengths):
    lengths, order = lengths.sort(descending=True)
    outputs, state = GRU(pack_padded_sequence(x[order].transpose(0, 1), lengths.tolist()))
    return outputs, state, pad_packed_sequence(outputs, total_length=7, padding_value=-1)


def from_separate_tensors(x, lengths):
    parts = [x[i, : lengths[i]] for i in range(3)]
    return pad_sequence(parts, padding_side="left"), GRU(pack_sequence(parts, enforce_sorted=False))[1]


@pytest.mark.parametrize("model", [in_any_order, longest_first, from_separate_tensors])
def test_packed(model):
    agrees(model, *BATCHES)


@pytest.mark.parametrize("target", ["interpreter", "cpu"])
def test_packed_with_a_dynamic_batch_and_length(target):
    smaller = (randn(2, 4, 3), torch.tensor([3, 4]))
    agrees(in_any_order, *BATCHES, smaller, dynamic={"x": {0: 4, 1: 40}, "lengths": {0: 4}}, target=target)


def test_lengths_that_cannot_be_packed():
    calls = [(randn(4, 2, 3), torch.tensor(lengths)) for lengths in ([3, 2], [2, 3], [2, 0])]
    agrees(pack_padded_sequence, *calls)


def by_index(xs):
    steps, h, outputs = xs.unbind(0), xs[0], []
    for t in range(len(steps)):
        h = CELL(steps[t], h)
        outputs += [h]
    return torch.stack(outputs)


def by_item(xs):
    h = xs[0]
    for t, (x, y) in enumerate(zip(xs.split(1), reversed(xs.unbind()), strict=True)):
        h = CELL(x.squeeze(0), h) + y * t
    return h


def over_separate_tensors(xs):
    h = xs[0]
    for x in [*(x * 2 for x in xs.unbind())]:
        h = CELL(x, h)
    return h


@pytest.mark.parametrize("model", [by_index, by_item, over_separate_tensors])
def test_a_loop_over_many_tensors_stays_a_loop(model):
    assert regions(agrees(model, randn(40, 2, 3))) == (1, 0, 0)


def views_are_written(xs):
    steps = xs.unbind()
    for t in range(1, len(steps)):
        steps[t].add_(steps[t - 1])
    return xs.sum()


def separate_tensors_are_written(xs):
    steps = [*(x * 2 for x in xs.unbind())]
    for x in steps:
        x += 1
    return steps


def the_last_trip_appends(xs):
    steps, total = list(xs.unbind()), 0
    for t, x in enumerate(steps):
        total = total + x
        if t == len(xs) - 1:
            steps.append(x * 2)
    return total


def items_change_shape(xs):
    steps = (xs * 1).unbind()
    for x in steps:
        x.unsqueeze_(0)
    return steps[3] + 0


@pytest.mark.parametrize(
    "model", [views_are_written, separate_tensors_are_written, the_last_trip_appends, items_change_shape]
)
def test_a_loop_that_changes_its_list(model):
    agrees(model, randn(34, 2))


Step = collections.namedtuple("Step", "time state")


def pairs_are_unzipped(x):
    h, steps = x[0], [(x[0], 0.0)]
    while h.sum() < 20:
        h = h.abs() * 2
        steps.append((h, h.sum().item()))
    states, totals = zip(*steps, strict=True)
    return torch.stack(states), list(totals), len(steps), steps[-1][1]


def nested_records_on_some_trips(x):
    steps = []
    for t in range(len(x)):
        if x[t, 0] > 0:
            steps.append(Step(t, (x[t] * 2, x[t].sum())))
    if not steps:
        return None
    best = max(steps, key=lambda step: step.state[1])
    return best, [step.time for step in reversed(steps)], torch.stack([h for _, (h, _) in steps[-2:]])


def a_stack_of_pairs(x):
    pending, total = [(0, x[0])], 0
    while pending:
        node, h = pending.pop()
        total = total + h
        for child in (2 * node + 1, 2 * node + 2):
            if child < len(x) and x[child, 1] > -0.5:
                pending.append((child, h * x[child]))
    return total


@pytest.mark.parametrize("model", [pairs_are_unzipped, nested_records_on_some_trips, a_stack_of_pairs])
def test_a_list_of_tuples_whose_length_depends_on_data(model):
    agrees(model, *SIGNS)


def test_a_list_of_tuples_of_known_length_is_returned():
    def model(xs):
        states = [(xs[0], xs[1])]
        for x in xs:
            h, c = states[-1]
            states.append((CELL(x, h), c + h))
        return states[1:], states[0][0] + 0

    assert regions(agrees(model, randn(20, 2, 3)))[0] == 1
    agrees(lambda xs: [(x * 2, t) for t, x in enumerate(xs)], randn(40, 2))


def test_a_cache_of_pairs_that_the_first_trip_fills():
    def model(xs):
        cache = []
        for x in xs:
            for layer in range(2):
                if len(cache) <= layer:
                    cache.append((x, x))
                cache[layer] = (cache[layer][0] + x, cache[layer][1] * x)
        return cache

    assert regions(agrees(model, randn(20, 3))) == (1, 0, 0)
