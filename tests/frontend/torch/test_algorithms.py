"""Whole programs, written the way they are found."""

import enum
import functools

import pytest
import torch
import torch.nn.functional as F

from tests.frontend.torch.support import SIGNS, agrees


def bubble_sort(x):
    values = x[:, 0].clone()
    for done in range(4):
        for j in range(3 - done):
            if values[j] > values[j + 1]:
                values[j], values[j + 1] = values[j + 1].clone(), values[j].clone()
    return values


def binary_search(x):
    values = x.flatten().sort().values
    low, high = 0, len(values)
    while low < high:
        middle = (low + high) // 2
        if values[middle] < 0.3:
            low = middle + 1
        else:
            high = middle
    return low


def non_maximum_suppression(x):
    order, keep = x[:, 0].argsort(descending=True), []
    while order.numel() > 0:
        best, rest = order[0], order[1:]
        keep.append(best)
        order = rest[(x[rest, 1] - x[best, 1]).abs() > 0.4]
    return torch.stack(keep)


def newton(x):
    target, error, steps = x.abs() + 1, float("inf"), 0
    root = target.clone()
    while error > 1e-3:
        better = (root + target / root) / 2
        error, root, steps = (better - root).abs().max().item(), better, steps + 1
    return root, steps


def viterbi(x):
    scores, pointers = x[0], []
    for t in range(1, int(x[0].argmax()) + 2):
        scores, previous = (scores[:, None] + x[:3]).max(0)
        scores = scores + x[t]
        pointers.append(previous)
    path = [scores.argmax().item()]
    for previous in reversed(pointers):
        path.append(previous[path[-1]].item())
    return path[::-1], max(path)


def common_subsequence(x):
    table = [[0] * 3 for _ in range(4)]
    for i in range(1, 4):
        for j in range(1, 3):
            table[i][j] = table[i - 1][j - 1] + 1 if x[i, j] > 0 else max(table[i - 1][j], table[i][j - 1])
    return table[-1][-1]


def counter_in_a_tensor(x):
    i, total = torch.tensor(0), torch.zeros(3)
    while i < 4 and total.sum() < 2:
        total += x[i]
        i += 1
    return total, i


def causal_attention(x):
    return torch.stack([(x[t] @ x[: t + 1].T).softmax(0) @ x[: t + 1] for t in range(int(x[0].argmax()) + 2)])


def window_that_runs_off_the_end(x):
    total = x[0] * 0
    for i in range(int(x[0].argmax()) + 2):
        total = total + x[i : i + 2].sum(0)
    return total


def delay_line(x):
    history = [torch.zeros(3)] * 5
    for i in range(12):
        history = [*history[1:], x[i % 4] + history[0]]
    return history


def pyramid(x):
    image = x.repeat(4, 4)[None]
    for _ in range(2):
        image = F.avg_pool2d(image, 2)
    return image


def best_row(x):
    return max(x, key=lambda row: row.sum()), functools.reduce(lambda a, b: a if a[0] < b[0] else b, x)


class Mode(enum.Enum):
    KEEP = 1
    NEGATE = 2


def enumeration(x):
    mode = Mode.KEEP if x.sum() > 0 else Mode.NEGATE
    return (x if mode is Mode.KEEP else -x), mode.value, mode


class Buffer:
    def __init__(self):
        self.items = []

    @property
    def last(self):
        return self.items[-1] if self.items else None

    def __len__(self):
        return len(self.items)


def own_container(x):
    buffer = Buffer()
    for row in x:
        if row[0] > 0:
            buffer.items.append(row * 2)
    return len(buffer), buffer.last, 1 if buffer else 2


def flags_from_data(x):
    positive = bool(x.sum() > 0)
    return positive + positive, positive * x, x[int(positive)], positive is True, x.sum(0, keepdim=positive)


def contexts(x):
    with torch.inference_mode():
        y = x.clone()
        torch.mul(x[1], 2, out=y[0])
    with torch.autocast("cpu", dtype=torch.bfloat16):
        return F.linear(y, x) if y.sum() > 0 else y @ x.T


@pytest.mark.parametrize(
    "model",
    [
        bubble_sort,
        binary_search,
        non_maximum_suppression,
        newton,
        viterbi,
        common_subsequence,
        counter_in_a_tensor,
        causal_attention,
        window_that_runs_off_the_end,
        delay_line,
        pyramid,
        best_row,
        enumeration,
        own_container,
        flags_from_data,
        contexts,
    ],
)
def test_algorithm(model):
    agrees(model, *SIGNS)
