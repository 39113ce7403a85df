from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from baselines.ports.jax.layers import Weights


def build(weights: Weights) -> Callable[..., Array]:
    input_weight, state_weight = jnp.asarray(weights["input_weight"]), jnp.asarray(weights["state_weight"])

    def step(state: Array, x: Array) -> tuple[Array, None]:
        return 0.7 * state + 0.3 * jnp.tanh(x @ input_weight + state @ state_weight), None

    return lambda inputs: lax.scan(step, jnp.zeros_like(inputs[0]), inputs)[0]
