from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from baselines.ports.jax.layers import Weights


def build(weights: Weights) -> Callable[..., Array]:
    rates = jnp.asarray(weights["rates"])

    def step(state: Array, item: tuple[Array, ...]) -> tuple[Array, Array]:
        x, interval, write, read = item
        state = jnp.exp(interval[:, None] * rates) * state + (interval * x)[:, None] * write
        return state, (state * read).sum(axis=1)

    return lambda *sequences: lax.scan(step, jnp.zeros_like(rates), sequences)[1]
