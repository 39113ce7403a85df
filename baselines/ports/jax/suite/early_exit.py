from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax
from jax.nn import gelu, softmax

from baselines.ports.jax.layers import Weights, layer_norm, linear

Carried = tuple[Array, Array, Array]


def build(weights: Weights) -> Callable[..., Array]:
    norm, across, classifier = (layer_norm(weights, "norm"), linear(weights, "across"), linear(weights, "classifier"))
    expand, contract = linear(weights, "expand"), linear(weights, "contract")

    def refine(carried: Carried) -> Carried:
        step, x, logits = carried
        x = x + across(norm(x).T).T
        x = x + contract(gelu(expand(norm(x)), approximate=False))
        return step + 1, x, logits + classifier(x.mean(axis=0))

    def model(x: Array, threshold: Array) -> Array:
        def unsure(carried: Carried) -> Array:
            step, _, logits = carried
            return (step == 0) | (step < 12) & (softmax(logits).max() <= threshold)

        return lax.while_loop(unsure, refine, (jnp.int32(0), x, classifier(x.mean(axis=0))))[2]

    return model
