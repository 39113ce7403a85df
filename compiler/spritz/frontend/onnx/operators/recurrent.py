"""RNN, GRU and LSTM, as loops."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence

import onnx

from spritz import ops
from spritz.errors import UnsupportedError
from spritz.frontend.onnx.node import Node, handles
from spritz.frontend.onnx.operators.pointwise import FORMULAS, PARAMETRIC
from spritz.ir import Expr
from spritz.ops import ShapeError, Tensor, formulas
from spritz.ops.recurrent import Activation

_DEFAULTS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_PLAIN = {name.lower(): FORMULAS[name] for name in ("Relu", "Tanh", "Sigmoid", "Softsign", "Softplus")}
_ONLY_HERE: dict[str, Callable[..., Expr]] = {
    "affine": lambda x, alpha, beta: x * alpha + beta,
    "scaledtanh": lambda x, alpha, beta: formulas.tanh(x * beta) * alpha,
}


def _activation(name: str, parameters: dict[str, Iterator[float]]) -> Activation:
    """Each function takes from `parameters` only those that it has."""
    if name.lower() in _PLAIN:
        return _PLAIN[name.lower()]
    if name.lower() in _ONLY_HERE:
        function, defaults = _ONLY_HERE[name.lower()], {"alpha": 1.0, "beta": float(name.lower() != "affine")}
    elif known := [op for op in ("LeakyRelu", "ThresholdedRelu", "HardSigmoid", "Elu") if op.lower() == name.lower()]:
        function = PARAMETRIC[known[0]]
        defaults = {key: a.default_value.f for key, a in onnx.defs.get_schema(known[0]).attributes.items()}
    else:
        raise UnsupportedError(f"the activation {name!r}")
    return functools.partial(function, **{key: next(parameters[key], value) for key, value in defaults.items()})


def _activations(node: Node, directions: int) -> list[list[Activation]]:
    count = len(_DEFAULTS[node.op])
    names = node.get("activations", _DEFAULTS[node.op] * directions)
    if len(names) < count * directions:
        raise ShapeError(f"it needs {count * directions} activations, not {len(names)}")
    parameters = {key: iter(node.get(f"activation_{key}", ())) for key in ("alpha", "beta")}
    functions = [_activation(name, parameters) for name in names]

    def clipped(function: Activation, place: int) -> Activation:
        limit = node.get("clip")
        # The third function of an LSTM acts on the cell's state, which is not clipped.
        return function if limit is None or place == 2 else lambda x: function(ops.clamp(x, -limit, limit))

    return [[clipped(functions[d * count + k], k) for k in range(count)] for d in range(directions)]


def _cell(
    node: Node, weights: ops.CellWeights, functions: list[Activation], peepholes: Sequence[Tensor]
) -> Callable[..., Sequence[Tensor]]:
    if node.op == "RNN":
        return lambda x, h: [ops.rnn_cell(x, h, weights, functions[0])]
    if node.op == "GRU":
        return lambda x, h: [ops.gru_cell(x, h, weights, "zrn", functions, not node["linear_before_reset"])]
    return lambda x, h, c: ops.lstm_cell(x, h, c, weights, "iofg", functions, peepholes, bool(node["input_forget"]))


@handles("RNN", "GRU", "LSTM")
def recurrent(node: Node, x: Tensor, w: Tensor, r: Tensor, *optional: Tensor | None) -> list[Tensor]:
    bias, lengths, first_h, first_c, peepholes = [*optional, *[None] * 5][:5]
    reversals = node.choice("direction", {"forward": [False], "reverse": [True], "bidirectional": [False, True]})
    hidden = ops.static(r.shape[-1], "the hidden size")
    width, batch_first = _GATES[node.op] * hidden, node.get("layout")
    if x.rank != 3:
        raise ShapeError(f"the input {x} must have three axes")
    w, r = (_conforming(weight, [len(reversals), width, depth]) for weight, depth in ((w, x.shape[2]), (r, hidden)))

    def swapped(tensor: Tensor) -> Tensor:
        return ops.transpose(tensor, 0, 1) if batch_first else tensor

    x = swapped(x)
    shape = [len(reversals), x.shape[1], hidden]
    firsts = [
        ops.full(node.builder, shape, 0, x.dtype) if given is None else _conforming(swapped(given), shape)
        for given in ([first_h, first_c] if node.op == "LSTM" else [first_h])
    ]
    outputs, finals = [], []
    for d, (reverse, functions) in enumerate(zip(reversals, _activations(node, len(reversals)), strict=True)):
        biases = [] if bias is None else ops.split(ops.pick(bias, 0, d), 0, [width, width])
        peeps = [] if peepholes is None else ops.split(ops.pick(peepholes, 0, d), 0, [hidden] * 3)
        cell = _cell(node, ops.CellWeights(ops.pick(w, 0, d), ops.pick(r, 0, d), *biases), functions, peeps)
        output, states = ops.recur(cell, x, [ops.pick(first, 0, d) for first in firsts], reverse, lengths)
        outputs.append(output)
        finals.append(states)
    every_step = ops.stack(outputs, 1)
    last = [swapped(ops.stack(states)) for states in zip(*finals, strict=True)]
    return [ops.move_axis(every_step, 2, 0) if batch_first else every_step, *last]


def _conforming(x: Tensor, shape: Sequence[ops.Dim]) -> Tensor:
    if x.rank != len(shape):
        raise ShapeError(f"{x} is not of shape {list(shape)}")
    for pair in zip(x.shape, shape, strict=True):
        ops.same(x.builder, pair, f"{x} and its expected shape {list(shape)}")
    return ops.with_room(x, shape)
