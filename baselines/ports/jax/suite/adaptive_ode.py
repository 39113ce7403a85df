from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from baselines.ports.jax.layers import Weights

Carried = tuple[Array, Array, Array]


def build(weights: Weights) -> Callable[..., Array]:
    inner, outer = jnp.asarray(weights["inner"]), jnp.asarray(weights["outer"])
    duration = weights["duration"].item()

    def slope(y: Array) -> Array:
        return jnp.tanh(y @ inner) @ outer - 0.5 * y

    def attempt(carried: Carried) -> Carried:
        time, step, y = carried
        first = slope(y)
        second = slope(y + step * first)
        error = step * jnp.abs(second - first).max()
        taken = jnp.where(error < 0.004, step, 0)
        growth = jnp.where(error < 0.001, 2, jnp.where(error < 0.004, 1, 0.5))
        return time + taken, growth * step, y + 0.5 * taken * (first + second)

    def model(y: Array) -> Array:
        initial = (jnp.float32(0), jnp.float32(0.25), y)
        return lax.while_loop(lambda carried: carried[0] < duration, attempt, initial)[2]

    return model
