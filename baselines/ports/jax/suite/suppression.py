from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from baselines.ports.jax.layers import Weights

Carried = tuple[Array, Array, Array]


def build(weights: Weights) -> Callable[..., Array]:
    def model(boxes: Array, scores: Array) -> Array:
        areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)

        def keep_best(carried: Carried) -> Carried:
            found, scores, kept = carried
            best = scores.argmax()
            sides = jnp.minimum(boxes[:, 2:], boxes[best, 2:]) - jnp.maximum(boxes[:, :2], boxes[best, :2])
            shared = sides.clip(min=0).prod(axis=1)
            overlapping = shared / (areas + areas[best] - shared) > 0.3
            return found + 1, jnp.where(overlapping, 0, scores), kept.at[found].set(best)

        initial = (jnp.int32(0), scores, jnp.full(100, -1, jnp.int32))
        return lax.while_loop(lambda carried: (carried[0] < 100) & (carried[1].max() > 0.3), keep_best, initial)[2]

    return model
