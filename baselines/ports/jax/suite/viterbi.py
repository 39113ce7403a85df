from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from baselines.ports.jax.layers import Weights


def build(weights: Weights) -> Callable[..., tuple[Array, Array]]:
    transitions = jnp.asarray(weights["transitions"])

    def advance(scores: Array, emission: Array) -> tuple[Array, Array]:
        candidates = scores[:, None] + transitions
        return candidates.max(axis=0) + emission, candidates.argmax(axis=0)

    def model(emissions: Array) -> tuple[Array, Array]:
        scores, pointers = lax.scan(advance, emissions[0], emissions[1:])
        first, rest = lax.scan(lambda state, row: (row[state], state), scores.argmax(), pointers, reverse=True)
        return jnp.concatenate([first[None], rest]), scores

    return model
