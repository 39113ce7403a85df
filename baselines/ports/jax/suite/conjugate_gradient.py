from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from baselines.ports.jax.layers import Weights

Carried = tuple[Array, Array, Array, Array]


def build(weights: Weights) -> Callable[..., Array]:
    def model(matrix: Array, target: Array) -> Array:
        def descend(carried: Carried) -> Carried:
            x, residual, direction, energy = carried
            image = matrix @ direction
            step = energy / (direction @ image)
            residual = residual - step * image
            next_energy = residual @ residual
            return x + step * direction, residual, residual + next_energy / energy * direction, next_energy

        start = target @ target
        initial = (jnp.zeros_like(target), target, target, start)
        return lax.while_loop(lambda carried: carried[3] > 1e-12 * start, descend, initial)[0]

    return model
