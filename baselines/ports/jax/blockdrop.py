from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax
from jax.nn import relu

from baselines.ports.jax.layers import Weights, channels_last, children, conv_norm, linear


def build(weights: Weights) -> Callable[..., Array]:
    stem, classifier = conv_norm(weights, "stem"), linear(weights, "classifier")
    blocks = [_block(weights, name) for name in children(weights, "blocks")]

    def model(image: Array, probabilities: Array) -> Array:
        keep = probabilities >= 0.5
        x = relu(stem(channels_last(image)))
        for index, block in enumerate(blocks):
            x = block(x, keep[:, index])
        return classifier(x.mean(axis=(1, 2)))

    return model


def _block(weights: Weights, name: str) -> Callable[[Array, Array], Array]:
    outputs, inputs, _, _ = weights[f"{name}.first.0.weight"].shape
    first = conv_norm(weights, f"{name}.first", stride=2 if outputs > inputs else 1)
    second = conv_norm(weights, f"{name}.second")

    def block(x: Array, keep: Array) -> Array:
        shortcut = x
        if outputs > inputs:
            pooled = lax.reduce_window(x, 0.0, lax.add, (1, 2, 2, 1), (1, 2, 2, 1), "VALID") / 4
            shortcut = jnp.pad(pooled, [(0, 0), (0, 0), (0, 0), (0, outputs - inputs)])

        def run() -> Array:
            return jnp.where(keep[:, None, None, None], relu(shortcut + second(relu(first(x)))), shortcut)

        return lax.cond(keep.any(), run, lambda: shortcut)

    return block
