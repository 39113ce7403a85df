"""Recurrent cells, and the loop that runs one over a sequence."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from spritz import ir
from spritz.ir import INT64, Expr, Value
from spritz.ops import formulas
from spritz.ops.pointwise import cast, check_each, empty, where, widen
from spritz.ops.products import linear
from spritz.ops.size import extent, static
from spritz.ops.tensor import Tensor, compute, elementwise, scalar, update, wrap
from spritz.ops.views import narrow, split, unsqueeze, with_room

Activation = Callable[[Expr], Expr]


@dataclass(frozen=True)
class CellWeights:
    """Matrices are ``[gates * hidden, inputs]``, and biases ``[gates * hidden]``."""

    input: Tensor
    state: Tensor
    input_bias: Tensor | None = None
    state_bias: Tensor | None = None

    def from_input(self, x: Tensor) -> Tensor:
        return linear(widen(x), widen(self.input), self.input_bias)

    def from_state(self, h: Tensor) -> Tensor:
        return linear(widen(h), widen(self.state), self.state_bias)


def _gates(total: Tensor, order: str) -> dict[str, Tensor]:
    hidden = static(total.shape[-1], "the width of a recurrent cell") // len(order)
    return dict(zip(order, split(total, -1, [hidden] * len(order)), strict=True))


def rnn_cell(x: Tensor, h: Tensor, weights: CellWeights, activation: Activation = formulas.tanh) -> Tensor:
    return elementwise(activation, weights.from_input(x) + weights.from_state(h), dtype=h.dtype)


def lstm_cell(
    x: Tensor,
    h: Tensor,
    c: Tensor,
    weights: CellWeights,
    order: str = "ifgo",
    activations: Sequence[Activation] = (formulas.sigmoid, formulas.tanh, formulas.tanh),
    peepholes: Sequence[Tensor] = (),
    coupled: bool = False,
) -> tuple[Tensor, Tensor]:
    """The next h and c.

    `order` is that of the input, forget, candidate (g) and output gates in the weights. `activations` are for
    the gates, the candidate and the output; `peepholes` for the input, output and forget gates. A `coupled`
    cell forgets as much as it takes in.
    """
    gate, candidate, output = activations
    sums = _gates(weights.from_input(x) + weights.from_state(h), order)
    peeps = dict(zip("iof", peepholes, strict=False))

    def opening(name: str, cell: Tensor) -> Tensor:
        return elementwise(gate, sums[name] + widen(peeps[name]) * cell if peeps else sums[name])

    old = widen(c)
    taken = opening("i", old)
    new = (1 - taken if coupled else opening("f", old)) * old + taken * elementwise(candidate, sums["g"])
    return cast(opening("o", new) * elementwise(output, new), h.dtype), cast(new, c.dtype)


def gru_cell(
    x: Tensor,
    h: Tensor,
    weights: CellWeights,
    order: str = "rzn",
    activations: Sequence[Activation] = (formulas.sigmoid, formulas.tanh),
    reset_first: bool = False,
) -> Tensor:
    """`order` is that of the reset, update (z) and new gates, which comes last. With `reset_first` the reset
    gate scales the state before its product, not after."""
    gate, candidate = activations
    fresh, old = _gates(weights.from_input(x), order), widen(h)
    hidden = static(fresh["n"].shape[-1], "the width of a recurrent cell")

    def from_state(state: Tensor, start: int, length: int) -> Tensor:
        bias = None if weights.state_bias is None else narrow(weights.state_bias, 0, start, length)
        return linear(state, widen(narrow(weights.state, 0, start, length)), bias)

    names = order[:2] if reset_first else order
    recalled = _gates(from_state(old, 0, len(names) * hidden), names)
    reset, keep = (elementwise(gate, fresh[name] + recalled[name]) for name in "rz")
    memory = from_state(reset * old, 2 * hidden, hidden) if reset_first else reset * recalled["n"]
    new = elementwise(candidate, fresh["n"] + memory)
    return cast((1 - keep) * new + keep * old, h.dtype)


def recur(
    step: Callable[..., Sequence[Tensor]],
    x: Tensor,
    states: Sequence[Tensor],
    reverse: bool = False,
    lengths: Tensor | None = None,
) -> tuple[Tensor, list[Tensor]]:
    """Run ``states = step(x[t], *states)`` over `x`, which is ``[time, batch, features]``.

    Returns the first state at every step, and the last states. Beyond its entry in `lengths`, a row keeps its
    states and puts out zeros.
    """
    builder, steps = x.builder, extent(x.shape[0])
    record = empty(builder, [x.shape[0], *states[0].shape], states[0].dtype)
    if lengths is not None:
        lengths = unsqueeze(cast(lengths, INT64), 1)
        check_each(lengths, lambda n: (n >= 0) & (n <= steps), "ValueError", "a sequence length is out of range")

    def body(counter: Value, outputs: Value, *carried: Value) -> list[Value]:
        time = steps - 1 - ir.load(counter) if reverse else ir.load(counter)
        old = [wrap(builder, value, state.shape) for value, state in zip(carried, states, strict=True)]
        new = step(compute(builder, x.shape[1:], lambda *index: x.at(time, *index)), *old)
        output = new[0]
        if lengths is not None:
            active = scalar(builder, time) < lengths
            output = where(active, output, 0)
            new = [where(active, after, before) for after, before in zip(new, old, strict=True)]
        written = update(wrap(builder, outputs), output.value.shape, lambda *index: ((time, *index), output.at(*index)))
        kept = (with_room(after, state.shape) for after, state in zip(new, states, strict=True))
        return [written.value, *(state.value for state in kept)]

    inits = [record.value, *(state.value for state in states)]
    if x.shape[0] == 1:
        outputs, *finals = body(ir.constant(0, INT64), *inits)
    else:
        outputs, *finals = builder.repeat(builder.scalar(steps), inits, body)
    last = [wrap(builder, value, state.shape) for value, state in zip(finals, states, strict=True)]
    return wrap(builder, outputs, record.shape), last
