from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from baselines.ports.jax.layers import State, Weights, linear, lstm_cell

Carried = tuple[Array, Array, Array, State]


def build(weights: Weights) -> Callable[..., tuple[Array, Array]]:
    embedding = jnp.asarray(weights["embedding.weight"])
    cell, projection = lstm_cell(weights, "cell"), linear(weights, "projection")
    start, end = weights["start_token"].item(), weights["end_token"].item()

    def model(offsets: Array, h: Array, c: Array) -> tuple[Array, Array]:
        max_steps, batch, _ = offsets.shape

        def unfinished(carried: Carried) -> Array:
            step, token, _, _ = carried
            return (step < max_steps) & (token != end).any()

        def decode(carried: Carried) -> Carried:
            step, token, tokens, state = carried
            state = cell(embedding[token], state)
            token = (projection(state[0]) + offsets[step]).argmax(axis=1)
            return step + 1, token, tokens.at[step].set(token), state

        initial = (jnp.int32(0), jnp.full(batch, start, jnp.int32), jnp.zeros((max_steps, batch), jnp.int32))
        _, _, tokens, (h, _) = lax.while_loop(unfinished, decode, (*initial, (h, c)))
        return tokens, h

    return model
