from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from baselines.ports.jax.layers import Weights


def build(weights: Weights) -> Callable[..., Array]:
    def join(parent: Array, edge: Array) -> tuple[Array, None]:
        def find(start: Array) -> Array:
            return lax.while_loop(lambda vertex: parent[vertex] != vertex, lambda vertex: parent[vertex], start)

        first, second = find(edge[0]), find(edge[1])
        return parent.at[jnp.maximum(first, second)].set(jnp.minimum(first, second)), None

    return lambda edges: lax.scan(join, jnp.arange(weights["vertices"].item()), edges)[0]
