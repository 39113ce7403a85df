from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax
from jax.nn import relu, sigmoid

from baselines.ports.jax.layers import Weights, channels_last, children, conv_norm, linear, lstm_cell


def build(weights: Weights) -> Callable[..., tuple[Array, Array, Array]]:
    names = children(weights, "blocks")
    stem, classifier = conv_norm(weights, "stem", stride=2), linear(weights, "classifier")
    blocks = [_bottleneck(weights, name, first=name == names[0]) for name in names]
    gate_inputs = [linear(weights, f"{name}.gate_input") for name in names]
    gate_cell, gate_output = lstm_cell(weights, "gate_cell"), linear(weights, "gate_output")

    def model(image: Array, offsets: Array) -> tuple[Array, Array, Array]:
        x = relu(stem(channels_last(image)))
        padding = [(0, 0), (1, 1), (1, 1), (0, 0)]
        x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding)
        h = c = jnp.zeros(weights["gate_output.weight"].shape)
        x = blocks[0](x, jnp.array(True))
        for index, block in enumerate(blocks[1:]):
            h, c = gate_cell(gate_inputs[index](x.mean(axis=(1, 2))), (h, c))
            x = block(x, sigmoid(gate_output(h)[0, 0] + offsets[index]) > 0.5)
        return classifier(x.mean(axis=(1, 2))), h, c

    return model


def _bottleneck(weights: Weights, name: str, first: bool) -> Callable[[Array, Array], Array]:
    widens = f"{name}.shortcut.0.weight" in weights
    stride = 2 if widens and not first else 1
    reduce, expand = conv_norm(weights, f"{name}.reduce"), conv_norm(weights, f"{name}.expand")
    spatial = conv_norm(weights, f"{name}.spatial", stride)
    shortcut = conv_norm(weights, f"{name}.shortcut", stride) if widens else jnp.asarray

    def block(x: Array, run: Array) -> Array:
        out = shortcut(x)
        return lax.cond(run, lambda: relu(out + expand(relu(spatial(relu(reduce(x)))))), lambda: out)

    return block
