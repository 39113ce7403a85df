import itertools
import math

import pytest
import torch
from torch import nn

import spritz
from spritz.ir import Loop
from tests.frontend.torch.support import COUNTS, SIGNS, X, agrees, assert_same, count, randn, regions


def early_returns(x):
    if x.sum() > 5:
        return x * 2
    if x.sum() < -5:
        return x * 3
    y = x + 1
    if y[0, 0] > 2:
        y = y * y
        if y[1, 0] > 0:
            return -y
    return y


def break_and_continue(x):
    total = torch.zeros(3)
    for row in x:
        if row[0] < -1:
            break
        if row[1] < 0:
            continue
        total = total + row
    return total


def loop_else(x):
    for index in range(4):
        if x[index, 0] < 0:
            break
    else:
        index = -1
    return index


def while_else(x):
    steps = 0
    while x.abs().sum() < 100:
        x = x * 2
        steps += 1
        if x.min() < -8:
            break
    else:
        x = -x
    return x, steps


def return_from_nested_loops(x):
    for i in range(4):
        for j in range(3):
            if x[i, j] < -0.5:
                return i, j, x[i]
    return -1, -1, x[0] * 0


def guarded_index(x):
    i = 0
    while i < 4 and x[i, 0] > -0.5:
        i += 1
    return i, i == 4 or bool(x[i, 1] > 0)


def operands_of_and_or(x):
    return (x[0, 0] > 0 and x[1, 1]) or x[2, 2].item(), not x[0, 0] > 0


def conditional_expression(x):
    return (x if x.mean() > 0 else -x), 1 if -3 < x.sum().item() < 3 else 2


def iteration_helpers(x):
    total = x[0] * 0
    for i, (a, b) in enumerate(zip(x, reversed(x), strict=True), 1):
        total = total * 0.5 + i * a * b
    for i in reversed(range(1, 4)):
        total = total * 0.5 - x[i]
    return total


def closures(x):
    hits = 0

    def visit(row):
        nonlocal hits
        if row.sum() > 0:
            hits += 1
            return row
        return -row

    rows = [visit(row) for row in x]
    return torch.stack(rows), hits


def endless_with_break(x):
    while True:
        x = x * 1.5
        if x.abs().max() > 20:
            break
    return x


def counted_forever(x):
    for step in itertools.count(3):
        if x.abs().sum() * step > 100:
            return step


def walrus(x):
    while (size := x.abs().sum()) < 50 and (x := x * 2) is not None:
        pass
    return x, size


def optional_result(x):
    best = None
    for row in x:
        if row.sum() > 0 and (best is None or row.sum() > best.sum()):
            best = row
    return best


def changing_type(x):
    total = 0
    for row in x:
        total += row.sum().item()
    scale = 1 if total > 0 else 0.5
    return total * scale, scale


def chosen_function(x):
    activation, name = (torch.relu, "relu") if x.sum() > 0 else (torch.tanh, "tanh")
    return activation(x), name, name == "relu", name.upper()


def any_and_all(x):
    return any(row.sum() > 1 for row in x), all(v > 0 for v in x[:, 0]), max(x[0, 0].item(), x[1, 0].item())


def with_and_try(x):
    seen = 0
    for row in x:
        with torch.no_grad():
            try:
                if row[0] < 0:
                    continue
                seen += 10
            finally:
                seen += 1
    return seen


def early_exit_from_unrolled_loop(x):
    for depth, width in enumerate([5, 2, 6]):
        x = torch.cat([x, x], 1)[:, :width] * 2
        if x.sum() > 20:
            return x.sum(), depth
    return x.mean(), 3


def assigned_on_one_path(x):
    if x.sum() > 0:
        y = x + 1
    if x[0, 0] > 0:
        return y * 2
    return x


def matched(x):
    match x.dim():
        case 2 if x.shape[0] == 4:
            if x.sum() > 0:
                return x
        case _:
            return None
    return -x


def explicit_stack(x):
    stack, visited = [0], 0
    while stack:
        node = stack.pop()
        visited += 1
        if node < 2 and x[node, 0] > 0:
            stack.append(2 * node + 1)
            stack.append(2 * node + 2)
    return visited


@pytest.mark.parametrize(
    "model",
    [
        early_returns,
        break_and_continue,
        loop_else,
        while_else,
        return_from_nested_loops,
        guarded_index,
        operands_of_and_or,
        conditional_expression,
        iteration_helpers,
        closures,
        endless_with_break,
        counted_forever,
        walrus,
        optional_result,
        changing_type,
        chosen_function,
        any_and_all,
        with_and_try,
        early_exit_from_unrolled_loop,
        assigned_on_one_path,
        matched,
        explicit_stack,
    ],
)
def test_one_compilation_serves_every_path(model):
    agrees(model, *SIGNS)


def test_cond_and_while_loop():
    def model(x):
        y = torch.cond(x.sum() > 0, lambda v: v + 1, lambda v: v - 1, (x,))
        return torch.while_loop(lambda i, v: i < 3, lambda i, v: (i + 1, v * 2), (torch.tensor(0), y))

    program = spritz.compile(model, target="interpreter")
    for x, shift in zip(SIGNS, (1, -1), strict=False):
        assert_same(program(x), (torch.tensor(3), (x + shift) * 8))


def test_range_with_run_time_bounds_and_step():
    def model(x, start, stop, step):
        total = x[0] * 0
        for i in range(start, stop, step):
            total = total * 2 + x[i]
        return total

    bounds = [(0, 4, 1), (3, -1, -1), (1, 4, 2), (2, 2, 1), (3, 0, -2), (0, 4, 0), (0, 5, 1), (-4, 0, 3)]
    agrees(model, *[(X, *three) for three in bounds])
    agrees(model, *[(X, *map(torch.tensor, three)) for three in bounds])


def test_the_loop_variable_outlives_the_loop():
    def model(x, n):
        i = -7
        for i in range(n):  # noqa: B007
            x = x + 1
        return x, i

    agrees(model, *COUNTS)


def test_a_long_loop_is_one_region_whose_size_does_not_depend_on_its_trips():
    def size(trips):
        def model(x):
            outputs, step = [], 0
            while step < trips:
                x = torch.tanh(x) + step
                outputs.append(x)
                step += 1
            return torch.stack(outputs)

        program = agrees(model, X)
        (loop,) = [op for op in program.graph.main.walk() if isinstance(op, Loop)]
        assert loop.known_trips == trips
        return len(list(program.graph.main.walk()))

    assert size(5) == size(300)


def test_only_what_changes_is_carried():
    def model(x):
        scale, states = x.sum(), [x, x + 1, x + 2]
        for _ in range(10):
            temporary = states[0] * scale
            states[1] = torch.tanh(temporary + states[1])
        return states

    (loop,) = [op for op in agrees(model, X).graph.main.walk() if isinstance(op, Loop)]
    assert len(loop.inits) == 1


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(3, 3) for _ in range(3))


def test_a_loop_that_indexes_modules_is_unrolled():
    class Model(Layers):
        def forward(self, x):
            for i in range(len(self.layers)):
                x = self.layers[i](x)
            i = 0
            while i < 3:
                x = self.layers[i](x)
                i += 1
            return x

    assert regions(agrees(Model(), X)) == (0, 0, 0)


def test_a_module_list_indexed_by_data():
    class Model(Layers):
        def forward(self, x, chosen):
            rows = [self.layers[row.argmax()](row) for row in x]
            return self.layers[chosen](torch.stack(rows)) + self.layers[chosen].bias

    agrees(Model(), *[(x, torch.tensor(i)) for x, i in zip(SIGNS, (0, -1, 1, 3), strict=True)])


def test_control_flow_inside_stock_containers_and_under_hooks():
    class Gate(nn.Module):
        @torch.no_grad()
        def forward(self, x):
            return x * 2 if x.sum() > 0 else x - 1

    class Derived(Gate):
        __offset = 3

        def forward(self, x):
            if x.max() > 1:
                return super().forward(x) + self.__offset
            return x

    model = nn.Sequential(Gate(), nn.Linear(3, 3), nn.Sequential(Derived(), nn.ReLU()))
    model[1].register_forward_hook(lambda module, args, out: out if out.sum() > 0 else -out)
    agrees(model, *SIGNS)


class Custom(Exception):
    pass


def test_assert_and_raise():
    def model(x):
        assert x.sum() < 5, f"too large: {x.sum()}"
        if x.sum() < -5:
            raise Custom("too small", x.min(), x.argmin().item())
        return x * 2

    program = agrees(model, *SIGNS, X * 0)
    with pytest.raises(Custom, match="too small"):
        program(-X.abs())


def test_integers_are_pythons():
    def model(a, b):
        return a // b, a % b, a / b, -a, abs(b), a**2, divmod(a, 3), a << 2, a >> 1, a & b, min(a, b), round(a / 4)

    agrees(model, *itertools.product((7, -7, 0, 10), (2, -2, 0, 7)))


def test_floats_are_pythons():
    def model(a, b):
        return a // b, a % b, int(a), math.floor(a), math.sqrt(abs(a)), math.isnan(b), max(a, b), 2**b, a == 7

    agrees(model, *itertools.product((7.5, -7.5, 7.0, math.inf), (2.0, -0.3, 0.0, math.nan)))


def test_an_integer_that_leaves_64_bits_raises():
    program = spritz.compile(lambda a, b: a * b + b, target="interpreter")
    assert program(2**31, 2**31) == 2**62 + 2**31
    for args in ((2**32, 2**31), (1, 2**62)):
        with pytest.raises(OverflowError):
            program(*args)


def test_collatz():
    def model(n):
        steps = 0
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps += 1
        return steps

    agrees(model, 1, 6, 27)


def test_plain_python_stays_plain():
    def model(x):
        size, widths = 1, []
        while size < 5:
            size *= 2
        for i in range(3):
            widths.append(i + 1)
        return torch.zeros(size, *widths) + x.sum()

    assert regions(agrees(model, randn(2))) == (0, 0, 0)


def test_a_count_from_a_loop_can_size_a_tensor():
    def model(x):
        width = 1
        for _ in range(3):
            x, width = x + 1, width * 2
        return x.sum() * torch.ones(width), "ab" * width

    assert count(agrees(model, X), Loop) == 0
