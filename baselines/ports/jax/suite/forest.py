from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from baselines.ports.jax.layers import State, Weights


def build(weights: Weights) -> Callable[..., Array]:
    feature, value = jnp.asarray(weights["feature"]), jnp.asarray(weights["value"])
    margin = weights["margin"].item()

    def unclear(carried: State) -> Array:
        tree, score = carried
        return (tree < len(feature)) & (jnp.abs(score) < margin)

    def score_row(row: Array) -> Array:
        def add_tree(carried: State) -> State:
            tree, score = carried

            def descend(node: Array) -> Array:
                return 2 * node + jnp.where(row[feature[tree, node]] < value[tree, node], 1, 2)

            leaf = lax.while_loop(lambda node: feature[tree, node] >= 0, descend, jnp.int32(0))
            return tree + 1, score + value[tree, leaf]

        return lax.while_loop(unclear, add_tree, (jnp.int32(0), jnp.float32(0)))[1]

    return lambda rows: lax.map(score_row, rows)
