import pytest
import torch

import spritz
from tests.frontend.torch.support import SIGNS, agrees, randn, regions

VALUES = randn(7, 3)
LEFT, RIGHT = torch.tensor([1, 3, 5, -1, -1, -1, -1]), torch.tensor([2, 4, 6, -1, -1, -1, -1])
CHAIN = torch.tensor([1, 2, 3, -1, -1, -1, -1])
TREES = [
    (LEFT, RIGHT, VALUES, 0),
    (LEFT, RIGHT, VALUES, 4),
    (CHAIN, torch.tensor([6, 5, 4, -1, -1, -1, -1]), VALUES, 0),
]


def several_results(left, right, values, node):
    if left[node] < 0:
        return values[node], 1
    a, m = several_results(left, right, values, int(left[node]))
    b, n = several_results(left, right, values, int(right[node]))
    return torch.tanh(a - b), m + n + 1


def recursive_arm_first(left, right, values, node):
    def depth(i):
        return 1 + max(depth(left[i].item()), depth(right[i].item())) if i >= 0 else 0

    return depth(node)


def writes_outside(left, right, values, node):
    states, visits = torch.zeros_like(values), 0

    def visit(i):
        nonlocal visits
        if i < 0:
            return
        visit(int(left[i]))
        visit(int(right[i]))
        visits += 1
        states[i] = values[i] * visits + states[left[i]]

    visit(node)
    return states, visits


def collects(left, right, values, node):
    def visit(i, order):
        if left[i] >= 0:
            visit(int(left[i]), order)
            visit(int(right[i]), order)
        order.append(i)

    order = []
    visit(node, order)
    return order


def loop_inside(left, right, values, node):
    total = values[node]
    for child in torch.stack([left[node], right[node]]):
        if child >= 0:
            total = total * 0.5 + loop_inside(left, right, values, child.item())
    return total


def inside_a_loop(left, right, values, node):
    total = values[0]
    for start in range(node, 5):
        total = total + several_results(left, right, values, start)[0]
    return total


@pytest.mark.parametrize(
    "model", [several_results, recursive_arm_first, writes_outside, collects, loop_inside, inside_a_loop]
)
def test_trees(model):
    assert regions(agrees(model, *TREES))[2]


def test_mutual_recursion():
    def even(x, n):
        return x if n == 0 else odd(x + 1, n - 1)

    def odd(x, n):
        return -x if n == 0 else even(x * 2, n - 1)

    agrees(even, *[(VALUES, n) for n in (4, 0, 1, 7)])


def test_recursion_whose_depth_python_needs_is_inlined():
    steps = [torch.sin, torch.cos, torch.tanh]

    def model(x, names=("a", "bb", "ccc")):
        if not names or x.sum() < 0:
            return x
        return model(steps[len(names[0]) - 1](x), names[1:])

    agrees(model, *SIGNS)


def test_a_cycle_raises_and_leaves_the_program_usable():
    def length(following, node):
        return 0 if node < 0 else 1 + length(following, following[node].item())

    program = spritz.compile(length, target="interpreter")
    with pytest.raises(RecursionError):
        program(torch.tensor([1, 0]), 0)
    assert program(torch.tensor([1, -1]), 0) == 2
