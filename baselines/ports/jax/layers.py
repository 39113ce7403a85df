"""PyTorch's layers as JAX functions, with weights laid out as XLA likes them. Images are NHWC."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.nn import sigmoid, standardize

Weights = dict[str, np.ndarray]
Layer = Callable[[Array], Array]
State = tuple[Array, Array]
NORM_EPSILON = 1e-5


def children(weights: Weights, name: str) -> list[str]:
    """The names of the modules in the list `name`."""
    indices = {key.removeprefix(f"{name}.").split(".")[0] for key in weights if key.startswith(f"{name}.")}
    return [f"{name}.{index}" for index in range(len(indices))]


def affine(weight: np.ndarray, bias: np.ndarray | None) -> Layer:
    matrix = jnp.asarray(weight.T)
    return lambda x: x @ matrix if bias is None else x @ matrix + bias


def linear(weights: Weights, name: str) -> Layer:
    return affine(weights[f"{name}.weight"], weights.get(f"{name}.bias"))


def lstm_cell(weights: Weights, name: str) -> Callable[[Array, State], State]:
    """One product serves the input and the state."""
    gates = affine(
        np.concatenate([weights[f"{name}.weight_ih"], weights[f"{name}.weight_hh"]], axis=1),
        weights[f"{name}.bias_ih"] + weights[f"{name}.bias_hh"],
    )

    def cell(x: Array, state: State) -> State:
        h, c = state
        i, f, g, o = jnp.split(gates(jnp.concatenate([x, h], axis=-1)), 4, axis=-1)
        c = sigmoid(f) * c + sigmoid(i) * jnp.tanh(g)
        return sigmoid(o) * jnp.tanh(c), c

    return cell


def conv_norm(weights: Weights, name: str, stride: int = 1) -> Layer:
    """A convolution with its batch norm folded in."""
    scale = weights[f"{name}.1.weight"] / np.sqrt(weights[f"{name}.1.running_var"] + NORM_EPSILON)
    bias = weights[f"{name}.1.bias"] - scale * weights[f"{name}.1.running_mean"]
    kernel = jnp.asarray(weights[f"{name}.0.weight"].transpose(2, 3, 1, 0) * scale)
    padding = [(kernel.shape[0] // 2,) * 2] * 2

    def layer(x: Array) -> Array:
        layouts = ("NHWC", "HWIO", "NHWC")
        return lax.conv_general_dilated(x, kernel, (stride, stride), padding, dimension_numbers=layouts) + bias

    return layer


def channels_last(image: Array) -> Array:
    return image.transpose(0, 2, 3, 1)


def layer_norm(weights: Weights, name: str) -> Layer:
    def layer(x: Array) -> Array:
        return standardize(x, epsilon=NORM_EPSILON) * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    return layer
