"""JAX has no recursion, so this loops over the nodes, which are numbered children first."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from baselines.ports.jax.layers import Weights, linear


def build(weights: Weights) -> Callable[..., Array]:
    encoder = linear(weights, "encoder")

    def model(left: Array, right: Array, is_leaf: Array, words: Array, root: Array) -> Array:
        # Listing the inner nodes first is faster than a branch at every node.
        inner = jnp.flatnonzero(~is_leaf, size=len(is_leaf))

        def encode(index: Array, vectors: Array) -> Array:
            node = inner[index]
            pair = jnp.concatenate([vectors[left[node]], vectors[right[node]]])
            return vectors.at[node].set(jnp.tanh(encoder(pair)))

        return lax.fori_loop(0, (~is_leaf).sum(), encode, words)[root]

    return model
