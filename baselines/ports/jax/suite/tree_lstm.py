from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax
from jax.nn import sigmoid

from baselines.ports.jax.layers import State, Weights, linear


def build(weights: Weights) -> Callable[..., Array]:
    leaf, gates = linear(weights, "leaf"), linear(weights, "gates")

    def model(left: Array, right: Array, is_leaf: Array, words: Array, root: Array) -> Array:
        inner = jnp.flatnonzero(~is_leaf, size=len(is_leaf))

        def encode(index: Array, state: State) -> State:
            h, c = state
            node = inner[index]
            i, left_f, right_f, o, update = jnp.split(gates(jnp.concatenate([h[left[node]], h[right[node]]])), 5)
            cell = sigmoid(i) * jnp.tanh(update) + sigmoid(left_f) * c[left[node]] + sigmoid(right_f) * c[right[node]]
            return h.at[node].set(sigmoid(o) * jnp.tanh(cell)), c.at[node].set(cell)

        leaves = leaf(words)
        return lax.fori_loop(0, (~is_leaf).sum(), encode, (jnp.tanh(leaves), leaves))[0][root]

    return model
