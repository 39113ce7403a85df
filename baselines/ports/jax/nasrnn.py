from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax
from jax.nn import relu, sigmoid

from baselines.ports.jax.layers import State, Weights


def build(weights: Weights) -> Callable[..., Array]:
    input_weight, state_weight = jnp.asarray(weights["input_weight"]), jnp.asarray(weights["state_weight"])

    def step(state: State, x: Array) -> tuple[State, None]:
        c, m = state
        g = jnp.split(x @ input_weight + m @ state_weight, 8, axis=1)
        a = jnp.tanh(sigmoid(g[0]) * relu(g[1]))
        b = jnp.tanh(sigmoid(g[2]) + relu(g[3]))
        d = jnp.tanh(jnp.tanh(g[4]) * sigmoid(g[5]))
        e = sigmoid(jnp.tanh(g[6]) + sigmoid(g[7]))
        c = jnp.tanh(a + c) * b
        return (c, jnp.tanh(c * jnp.tanh(d + e))), None

    def model(inputs: Array) -> Array:
        zero = jnp.zeros_like(inputs[0])
        (c, m), _ = lax.scan(step, (zero, zero), inputs)
        return c + m

    return model
