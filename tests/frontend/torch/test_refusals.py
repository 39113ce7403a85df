"""Whatever is not captured exactly names the user's line. One test for each row of docs/capture.md's table."""

import heapq
import random

import numpy as np
import pytest
import torch
from torch import nn

import spritz
from tests.frontend.torch.random_programs import define
from tests.frontend.torch.support import SIGNS, X, agrees, assert_same, refuses


def random_tensor(x):
    return x + torch.randn(3)  # refused


def random_number(x):
    return x * random.random()  # refused


def to_numpy(x):
    return np.sin(x.numpy())  # refused


def unknown_operator(x):
    return torch.fft.fftfreq(3) + torch.linalg.svdvals(x)  # refused


def unknown_type(x):
    return nn.functional.avg_pool1d(x.long(), 2)  # refused


def complex_numbers(x):
    return x * 1j  # refused


def gradients(x):
    x.sum().backward()  # refused


def raw_memory(x):
    return x.data_ptr()  # refused


def number_for_python(x):
    return "ab" * x.argmax().item()  # refused


def text_from_data(x):
    return f"layer{x.argmax().item()}"  # refused


def condition_in_a_heap(x):
    return heapq.nsmallest(2, x[0])  # refused


def condition_in_a_generator(x):
    def positive():
        for row in x:
            if row.sum() > 0:  # refused
                yield row

    return list(positive())


def caught_fault(x):
    try:
        return x[x.argmax()]  # refused
    except IndexError:
        return x[0]


def ambiguous_write(x):
    y = x * 1
    rows = [y[i] for i in range(x.argmax() % 4)]
    y += 1  # refused
    return rows


def write_to_a_listed_tensor(x):
    rows = [row * 2 for row in x[: x.argmax()]]
    rows[0] += 1  # refused
    return rows


def write_to_a_recursive_argument(x):
    if x.sum() > 100:
        return x
    x += 1  # refused
    return write_to_a_recursive_argument(x * 2)


def ambiguous_identity(x):
    y = x if x.sum() > 0 else x + 1
    return y is x  # refused


def key_on_one_path(x):
    table = {}
    if x.sum() > 0:  # refused
        table["positive"] = x
    return table


def unlike_items(x):
    names = []
    while x.sum() < 100:  # refused
        x = x.abs() * 2
        names.append("step")
    return names


def set_on_one_path(x):
    seen = set()
    if x.sum() > 0:  # refused
        seen.add(1)
    return len(seen)


def iterator_on_one_path(x):
    numbers = iter([1, 2])
    if x.sum() > 0:
        next(numbers)  # refused
    return next(numbers)


def rank_grows(x):
    while x.sum() < 100:  # refused
        x = x.abs()[None] * 2
    return x


def mistake_on_one_path(x):
    if x.sum() > 0:
        return int("many")  # refused
    return 0


def run_in_an_operator(x):
    class Batch:
        def __add__(self, other):  # refused
            return len(self.rows) + other

    batch = Batch()
    batch.rows = [row for row in x if row.sum() > 0]
    return batch + 1


def run_in_a_built_in(x):
    return list(map(len, [[row for row in x if row.sum() > 0]]))  # refused


def tensor_as_a_key(x):
    y = x if x.sum() > 0 else x + 1
    return y in {x: 1}  # refused


def worklist(x):
    queue, visited = [0, 1], 0
    for _, node in enumerate(queue):  # refused
        visited += 1
        if visited < 3 and x[node, 0] > 0:
            queue.append(2)
    return visited


def worklist_of_run_time_length(x):
    queue, visited = [0] + [1 for row in x if row[0] > 0], 0
    for node in queue:  # refused
        visited += 1
        if node == 0:
            queue.append(2)
    return visited


def returns_tuples(x):  # refused
    return [(row, 1) for row in x[: x.argmax()]]


LOG = []


def outliving_list(x):  # refused
    LOG.append(x)


def returns_a_closure(x):  # refused
    return lambda: x


CASES = {
    random_tensor: "random numbers",
    random_number: "fixed at compile time",
    to_numpy: "NumPy",
    unknown_operator: "not supported",
    unknown_type: "for these types",
    complex_numbers: "complex",
    gradients: "backward",
    raw_memory: "memory",
    number_for_python: "at compile time",
    text_from_data: "text",
    condition_in_a_heap: "not rewritten",
    condition_in_a_generator: "not rewritten",
    caught_fault: "would catch",
    ambiguous_write: "may or may not change",
    write_to_a_listed_tensor: "taken from a list",
    write_to_a_recursive_argument: "along a recursion",
    ambiguous_identity: "same tensor",
    key_on_one_path: "same structure",
    unlike_items: "unlike items",
    set_on_one_path: "a set is changed",
    iterator_on_one_path: "iterator",
    rank_grows: "on every trip",
    mistake_on_one_path: "raised ValueError",
    run_in_an_operator: "cannot be rewritten",
    run_in_a_built_in: "cannot take a list",
    tensor_as_a_key: "same tensor",
    worklist: "while a loop runs over it",
    worklist_of_run_time_length: "while a loop runs over it",
    returns_tuples: "a list for each field",
    outliving_list: "outlives the call",
    returns_a_closure: "cannot leave the model",
}


@pytest.mark.parametrize("model", CASES)
def test_refusal(model):
    refuses(model, X, match=CASES[model])
    assert not LOG


@pytest.mark.parametrize("layer", [nn.Dropout(), nn.BatchNorm1d(3), nn.GRU(3, 3, 2, dropout=0.5)], ids=str)
def test_training_mode(layer):
    def model(x):
        return layer(x)  # refused

    refuses(model, X, match=r"training mode; call model\.eval\(\)")


def test_a_refusal_cannot_be_swallowed():
    def model(x):
        try:
            return x.numpy()  # refused
        except BaseException:
            return x

    refuses(model, X, match="NumPy")


def test_a_mistake_in_the_model_raises_as_in_eager():
    with pytest.raises(RuntimeError, match="matmul"):
        spritz.compile(lambda x: x @ x, (X,), target="interpreter")
    agrees(lambda x: x @ x if x.sum() > 0 else x, *SIGNS)


SOURCE = "def model(x):\n    return x if x.sum() > 0 else -x\n"


def test_a_function_from_a_notebook():
    agrees(define(SOURCE, "<cell 1>")["model"], *SIGNS)


def test_a_function_without_source_compiles_unless_it_branches_on_data():
    namespace = {}
    exec(SOURCE + "def plain(x):\n    return x * 2 if x.dim() else x", namespace)
    agrees(namespace["plain"], X)
    with pytest.raises(spritz.UnsupportedError, match=r"<string>:2.*without source"):
        spritz.compile(namespace["model"], (X,), target="interpreter")


def test_source_that_was_edited_after_import_is_not_believed():
    model = define("def model(x):\n    return x * 2\n", "<edited>")["model"]
    define("def model(x):\n    return x * 3\n", "<edited>")
    assert_same(spritz.compile(model, target="interpreter")(X), X * 2)
