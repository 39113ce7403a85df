from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax
from jax.nn import relu

from baselines.ports.jax.layers import State, Weights, linear

Carried = tuple[Array, Array, Array, Array]


def build(weights: Weights) -> Callable[..., State]:
    embedding = jnp.asarray(weights["embedding.weight"])
    features, action, compose = linear(weights, "features"), linear(weights, "action"), linear(weights, "compose")

    def model(words: Array, length: Array) -> State:
        vectors = embedding[words]

        def act(step: Array, carried: Carried) -> Carried:
            depth, position, stack, merges = carried
            pair = lax.dynamic_slice_in_dim(stack, depth, 2).ravel()
            ahead = vectors[jnp.minimum(position, length - 1)]
            scores = action(relu(features(jnp.concatenate([pair, ahead]))))
            shift = (position < length) & ((depth < 2) | (scores[0] > scores[1]))
            top = jnp.where(shift, ahead, jnp.tanh(compose(pair)))
            depth += jnp.where(shift, 1, -1)
            return depth, position + shift, stack.at[depth + 1].set(top), merges.at[step].set(~shift * depth)

        stack, merges = jnp.zeros((len(words) + 2, vectors.shape[1])), jnp.zeros(2 * len(words), jnp.int32)
        _, _, stack, merges = lax.fori_loop(0, 2 * length - 1, act, (jnp.int32(0), jnp.int32(0), stack, merges))
        return stack[2], merges

    return model
