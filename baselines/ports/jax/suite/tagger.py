from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax
from jax.nn import sigmoid

from baselines.ports.jax.layers import Weights, affine, layer_norm, linear

Carried = tuple[Array, Array, Array, Array]


def build(weights: Weights) -> Callable[..., Array]:
    rightward, leftward = _gru_cell(weights, "rightward"), _gru_cell(weights, "leftward")
    norm, tags = layer_norm(weights, "norm"), linear(weights, "tags")

    def model(words: Array, length: Array) -> Array:
        def step(t: Array, carried: Carried) -> Carried:
            left, right, before, after = carried
            left, right = norm(rightward(words[t], left)), norm(leftward(words[length - 1 - t], right))
            return left, right, before.at[t].set(left), after.at[length - 1 - t].set(right)

        zeros = jnp.zeros((*words.shape[:2], len(weights["norm.weight"])))
        _, _, before, after = lax.fori_loop(0, length, step, (zeros[0], zeros[0], zeros, zeros))
        return tags(jnp.concatenate([before, after], axis=2))

    return model


def _gru_cell(weights: Weights, name: str) -> Callable[[Array, Array], Array]:
    from_input = affine(weights[f"{name}.weight_ih"], weights[f"{name}.bias_ih"])
    from_state = affine(weights[f"{name}.weight_hh"], weights[f"{name}.bias_hh"])

    def cell(x: Array, h: Array) -> Array:
        xr, xz, xn = jnp.split(from_input(x), 3, axis=1)
        hr, hz, hn = jnp.split(from_state(h), 3, axis=1)
        keep = sigmoid(xz + hz)
        return keep * h + (1 - keep) * jnp.tanh(xn + sigmoid(xr + hr) * hn)

    return cell
