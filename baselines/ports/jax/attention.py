from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax
from jax.nn import softmax

from baselines.ports.jax.layers import Weights

Carried = tuple[Array, Array, Array]


def build(weights: Weights) -> Callable[..., Carried]:
    wq, wk, wv, wo = (jnp.asarray(weights[f"{name}_weight"]) for name in ("query", "key", "value", "output"))
    scale, start = weights["scale"].item(), weights["start"].item()

    def step(position: Array, carried: Carried) -> Carried:
        keys, values, x = carried
        keys = lax.dynamic_update_slice_in_dim(keys, project(x, wk), position, axis=2)
        values = lax.dynamic_update_slice_in_dim(values, project(x, wv), position, axis=2)
        scores = softmax(scale * jnp.einsum("bhqd,bhkd->bhqk", project(x, wq), keys))
        return keys, values, project(scores @ values, wo)

    def model(x: Array, keys: Array, values: Array) -> Carried:
        return lax.fori_loop(start, keys.shape[2], step, (keys, values, x))

    return model


def project(x: Array, weight: Array) -> Array:
    return jnp.einsum("bhqd,hde->bhqe", x, weight)
