from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from baselines.ports.jax.layers import Weights

Carried = tuple[Array, Array, Array, Array, Array]


def build(weights: Weights) -> Callable[..., Array]:
    def model(noisy: Array, strength: Array) -> Array:
        def smooth(carried: Carried) -> Carried:
            step, _, image, down, right = carried
            slope_down = jnp.pad(jnp.diff(image, axis=0), ((0, 1), (0, 0)))
            slope_right = jnp.pad(jnp.diff(image, axis=1), ((0, 0), (0, 1)))
            damping = 1 + 0.125 / strength * jnp.sqrt(slope_down**2 + slope_right**2)
            down, right = (down + 0.125 * slope_down) / damping, (right + 0.125 * slope_right) / damping
            above, before = jnp.pad(down[:-1], ((1, 0), (0, 0))), jnp.pad(right[:, :-1], ((0, 0), (1, 0)))
            smoothed = noisy + down - above + right - before
            return step + 1, jnp.abs(smoothed - image).mean(), smoothed, down, right

        initial = (jnp.int32(0), jnp.float32(jnp.inf), noisy, jnp.zeros_like(noisy), jnp.zeros_like(noisy))
        return lax.while_loop(lambda carried: (carried[0] < 100) & (carried[1] >= 3e-4), smooth, initial)[2]

    return model
