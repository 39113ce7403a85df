"""The refusals that few models meet. Each names the user's line, as the common ones do."""

import pytest
import torch
import torch.nn.functional as F

import spritz
from tests.frontend.torch.support import X, refuses

ONE_LINERS = {
    "narrow integers": lambda x: torch.einsum("ij,ij->i", x.int(), x.int()),  # refused
    "divides the input": lambda x: F.adaptive_max_pool1d(x, 2),  # refused
    "training mode": lambda x: F.scaled_dot_product_attention(x, x, x, dropout_p=0.5),  # refused
    "unique slices": lambda x: x.unique_consecutive(dim=0),  # refused
    "linspace": lambda x: torch.linspace(0, 5, 3, dtype=torch.int32),  # refused
    "circular padding": lambda x: F.pad(x, (-1, 1), "circular"),  # refused
    "another type": lambda x: x.view(torch.int32),  # refused
    "interpolation of integers": lambda x: F.interpolate(x[None].byte(), 5, mode="linear"),  # refused
    "64 bits": lambda x: x.argmax().item() + 2**70,  # refused
    "TorchScript": lambda x: SCRIPTED(x),  # refused
    "cannot be used like this": lambda x: (lambda: x.argmax().item()[0])(),  # refused
    "file or the terminal": lambda x: x.sum() > 0 and input(),  # refused
}
SCRIPTED = torch.jit.CompilationUnit("def double(x):\n    return x * 2\n").double


@pytest.mark.parametrize("message", ONE_LINERS)
def test_an_operation(message):
    refuses(ONE_LINERS[message], X, match=message)


def arguments_multiply(x, *others):
    if x.sum() > 100:
        return x
    return arguments_multiply(x * 2, x, *others)


def never_returns(x):
    return never_returns(x * 2) if x.sum() > 0 else never_returns(-x)


def result_nests(x):
    return x if x.sum() > 100 else (result_nests(x * 2),)


def refers_to_itself(x):
    items = [x]
    if x.sum() > 0:  # refused
        items = [x * 2]
        items[0] = items
    return len(items)


def value_escapes_through_a_generator(x):  # refused
    def doubled(y):
        for _ in range(3):
            y = y * 2
            yield y

    for y in doubled(x):
        if y.sum() > 0:
            break
    return y


CASES = {
    refers_to_itself: "refers to itself",
    value_escapes_through_a_generator: "cannot follow",
}


@pytest.mark.parametrize("model", CASES)
def test_a_structure(model):
    refuses(model, X, match=CASES[model])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (arguments_multiply, "number of arguments"),
        (never_returns, "no path that returns"),
        (result_nests, "every level"),
    ],
)
def test_a_recursion_is_blamed_where_it_is_called(model, message):
    def caller(x):
        return model(x)  # refused

    refuses(caller, X, match=message)


def test_an_argument_that_is_also_state():
    total = torch.zeros(4, 3)

    def model(x):  # refused
        return total.add_(1) * x

    refuses(model, total, match="both an argument")


def test_squeezing_a_size_that_turns_out_to_be_one():
    program = spritz.compile(lambda x: x[x > 0].squeeze(), target="interpreter")
    with pytest.raises(spritz.UnsupportedError, match=r"test_rare_refusals.py:\d+: whether squeeze"):
        program(torch.tensor([1.0, -1.0]))
