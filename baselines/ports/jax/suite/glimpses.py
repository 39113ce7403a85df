from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax
from jax.nn import relu

from baselines.ports.jax.layers import State, Weights, channels_last, conv_norm

Carried = tuple[Array, Array, Array, Array, Array]


def build(weights: Weights) -> Callable[..., State]:
    first, second, third = conv_norm(weights, "first"), conv_norm(weights, "second", 2), conv_norm(weights, "third")
    observe, remember, locate, classify = (
        jnp.asarray(weights[name]) for name in ("observe", "remember", "locate", "classify")
    )
    patch, grid = weights["patch"].item(), weights["grid"].item()

    def model(image: Array, threshold: Array) -> State:
        down, across = ((side - patch) // (grid - 1) for side in image.shape[2:])

        def look(carried: Carried) -> Carried:
            step, place, state, evidence, seen = carried
            x = lax.dynamic_slice(image, (0, 0, place // grid * down, place % grid * across), (1, 3, patch, patch))
            x = relu(third(relu(second(relu(first(channels_last(x)))))))
            state = jnp.tanh(x.max(axis=(0, 1, 2)) @ observe + state @ remember)
            seen = seen.at[place].set(1)
            return step + 1, (state @ locate - 100 * seen).argmax(), state, evidence + state @ classify, seen

        def unsure(carried: Carried) -> Array:
            step, _, _, evidence, _ = carried
            return (step == 0) | (step < 12) & (evidence.max() <= threshold)

        state, evidence, seen = (jnp.zeros(matrix.shape[1]) for matrix in (remember, classify, locate))
        return lax.while_loop(unsure, look, (jnp.int32(0), jnp.int32(grid * grid // 2), state, evidence, seen))[3:]

    return model
