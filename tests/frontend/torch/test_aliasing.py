import pytest
import torch

import spritz
from tests.frontend.torch.support import COUNTS, SIGNS, X, agrees, assert_same, randn


def view_sees_a_write_in_a_branch(x, n):
    y = x * 1
    column, flat = y[:, 1], y.view(-1)
    if n > 1:
        y.t()[1, n - 1] = 5
    flat[0] += 1
    return column + 0, y


def predicate_overwritten(x, n):
    flag = torch.tensor(n > 1)
    if flag:
        flag.logical_not_()
        x = x + 1
    return x, flag


def zero_trips_then_write(x, n):
    y = x
    for _ in range(n):
        y = y * 2
    y += 1
    return y


def rotation(x, n):
    a, b, c = x, x + 1, x + 2
    for _ in range(n):
        a, b, c = b, c, a + b
    return a, b, c


def double_buffer(x, n):
    first, second = x.clone(), torch.zeros_like(x)
    a, b = first, second
    for _ in range(n):
        b.copy_(a * 2 + 1)
        a, b = b, a
    return a, b, first, second


def written_then_replaced(x, n):
    previous = x
    for i in range(n):
        x += 1
        previous = x
        if i % 2:
            x = x * 2
    x -= 3
    return x, previous


def writes_to_inputs(x, n):
    for i in range(n):
        x[i] = x[i - 1] * 2
    x[:, ::2].mul_(2)
    return x


def appended_then_written(x, n):
    y, history = x * 1, []
    for _ in range(3):
        history.append(y)
        y += n
    return torch.stack(history)


def reshape_views_or_copies(x, n):
    y = x * 1
    y.reshape(-1)[n] = 7
    y.t().reshape(-1)[n] = 8
    y[:, 0].contiguous()[1] = 9
    y.contiguous()[2] += 1
    y.to(torch.float32)[3] *= 2
    y[torch.tensor(1)][0] = 3
    return y


def view_chosen_by_data(x, n):
    y = x * 1
    best = y[0]
    for i in range(n):
        if y[i].sum() > best.sum():
            best = y[i]
        y[i, 0] -= 1
    best *= 2
    return y, best + 0


def swap_of_rows(x, n):
    y = x * 1
    y[0], y[n - 1] = y[n - 1], y[0]
    return y


def shape_changed_in_place(x, n):
    y = x * n
    y.unsqueeze_(0)
    return y + y.dim()


def view_of_one_tensor_or_another(x, n):
    y = x * 1
    line = y[0] if n > 2 else x[1:, 2] if n > 0 else x[0] * 2
    line += 1
    y[:, 1] = 7
    x[2] *= 3
    return y, line + 0


def views_that_outlive_their_tensors(x, n):
    row, column = x[0], x[:, 0]
    for i in range(n):
        row[1] += 1
        y = x * column.sum()
        row, column = y[i], y[:, i % 2]
    column[n - 1] = 5
    return row + 0, column + 0


def window_that_shrinks(x, n):
    rest = x
    for _ in range(n):
        rest = rest[1:]
        rest += 1
    return rest.sum()


def scalar_or_an_element(x, n):
    total = x.sum()
    cell = total if n > 1 else x[1, 1]
    cell += 1
    return total


def expanded_on_one_path(x, n):
    y = x * 2 if n > 1 else (x[0] + 1).expand(4, 3)
    y[1] = 5
    return y + 0


def identity_through_nested_loops(x, n):
    a = x * 1
    for i in range(n):
        b = a
        for j in range(n):
            if j > 5:
                b = b * 2
        b += 1
        a = a + i
    return a


def result_of_a_recursion_on_one_path(x, n):
    def doubled(y, depth):
        return y * 2 if depth <= 0 else doubled(y + 1, depth - 1)

    y = doubled(x, n) if n > 1 else x
    y += 1
    return y


@pytest.mark.parametrize(
    "model",
    [
        view_sees_a_write_in_a_branch,
        predicate_overwritten,
        zero_trips_then_write,
        rotation,
        double_buffer,
        written_then_replaced,
        writes_to_inputs,
        appended_then_written,
        reshape_views_or_copies,
        view_chosen_by_data,
        swap_of_rows,
        shape_changed_in_place,
        view_of_one_tensor_or_another,
        views_that_outlive_their_tensors,
        window_that_shrinks,
        scalar_or_an_element,
        expanded_on_one_path,
        identity_through_nested_loops,
        result_of_a_recursion_on_one_path,
    ],
)
def test_aliasing(model):
    agrees(model, *COUNTS)


def test_the_same_tensor_twice():
    def model(a, b):
        a += 1
        return a * b, a is b

    agrees(model, (X, X.clone()), (X, X), (X, X + 1), compilations=2)


def test_arguments_that_overlap_are_refused_if_one_is_written():
    program, x = spritz.compile(lambda a, b: a.add_(1) * b, target="interpreter"), X.clone()
    with pytest.raises(spritz.UnsupportedError, match="shares memory"):
        program(x[:2], x[1:3])
    assert_same(x, X)
    assert_same(program(x[:2], x[2:]), (X[:2] + 1) * X[2:])


def test_strided_and_expanded_inputs():
    program = spritz.compile(lambda x: x.reshape(-1).cumsum(0), target="interpreter")
    for x in (X, randn(3, 4).t(), randn(3).expand(4, 3), randn(8, 3)[::2]):
        assert_same(program(x), x.reshape(-1).cumsum(0))
    assert len(program.specialisations) == 1


def test_a_write_to_a_strided_input_reaches_its_base():
    base = randn(3, 8)
    want = base.clone()
    spritz.compile(writes_to_inputs, target="interpreter")(base.t()[::2], 2)
    writes_to_inputs(want.t()[::2], 2)
    assert_same(base, want)


def test_whether_a_reshape_of_an_input_is_a_view_depends_on_its_strides():
    def model(x):
        x.reshape(-1)[0] = 7
        (x * 1).reshape(-1)[:1].zero_()
        return x.contiguous().add_(1)

    program = spritz.compile(model, target="interpreter")
    for view in (lambda x: x[:12].view(4, 3), lambda x: x[:12].view(3, 4).t(), lambda x: x[::2].view(4, 3)):
        ours, theirs = randn(24), randn(24)
        assert_same([program(view(ours)), ours], [model(view(theirs)), theirs])


def test_a_later_call_never_changes_an_earlier_result():
    program = spritz.compile(lambda x: (x * 2, torch.ones(3)), target="interpreter")
    results = [program(x) for x in SIGNS]
    results[0][1].zero_()
    assert_same([doubled for doubled, _ in results], [x * 2 for x in SIGNS])
    assert_same(program(X)[1], torch.ones(3))


def test_a_returned_argument_is_the_argument():
    assert spritz.compile(lambda x: x.float(), target="interpreter")(X) is X
