from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from baselines.ports.jax.layers import State, Weights, children, lstm_cell


def build(weights: Weights) -> Callable[..., Array]:
    cells = [lstm_cell(weights, name) for name in children(weights, "cells")]

    def step(states: list[State], x: Array) -> tuple[list[State], None]:
        updated = []
        for cell, state in zip(cells, states, strict=True):
            updated.append(cell(x, state))
            x = updated[-1][0]
        return updated, None

    def model(inputs: Array) -> Array:
        zero = jnp.zeros_like(inputs[0])
        states, _ = lax.scan(step, [(zero, zero)] * len(cells), inputs)
        return states[-1][0]

    return model
