from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from baselines.ports.jax.layers import Weights


def build(weights: Weights) -> Callable[..., Array]:
    def model(source: Array, target: Array) -> Array:
        def next_row(row: Array, letter: Array) -> tuple[Array, None]:
            def cell(left: Array, column: tuple[Array, Array, Array]) -> tuple[Array, Array]:
                diagonal, above, other = column
                left = jnp.where(letter == other, diagonal, 1 + jnp.minimum(diagonal, jnp.minimum(above, left)))
                return left, left

            _, cells = lax.scan(cell, row[0] + 1, (row[:-1], row[1:], target))
            return jnp.concatenate([row[:1] + 1, cells]), None

        return lax.scan(next_row, jnp.arange(len(target) + 1), source)[0]

    return model
