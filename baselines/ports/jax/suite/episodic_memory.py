from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax
from jax.nn import softmax

from baselines.ports.jax.layers import State, Weights, linear

Carried = tuple[Array, Array, Array, Array]


def build(weights: Weights) -> Callable[..., State]:
    controller, to_key, output = linear(weights, "controller"), linear(weights, "key"), linear(weights, "output")
    slots, key_width = weights["memory"].shape
    width = weights["key.weight"].shape[1]

    def step(carried: Carried, given: State) -> tuple[Carried, Array]:
        memory, last_used, state, read = carried
        time, x = given
        state = jnp.tanh(controller(jnp.concatenate([x, read, state])))
        key = _unit(to_key(state))
        similarity = memory @ key
        read = softmax(8 * similarity) @ memory
        slot, row = lax.cond(
            similarity.max() > 0.8,
            lambda: (similarity.argmax(), _unit(memory[similarity.argmax()] + 0.3 * key)),
            lambda: (last_used.argmin(), key),
        )
        return (memory.at[slot].set(row), last_used.at[slot].set(time), state, read), jnp.concatenate([state, read])

    def model(inputs: Array) -> State:
        initial = (jnp.asarray(weights["memory"]), jnp.zeros(slots, jnp.int32), jnp.zeros(width), jnp.zeros(key_width))
        (_, last_used, _, _), states = lax.scan(step, initial, (jnp.arange(len(inputs)) + 1, inputs))
        return output(states), last_used

    return model


def _unit(vector: Array) -> Array:
    return vector / jnp.maximum(jnp.linalg.norm(vector), 1e-12)
