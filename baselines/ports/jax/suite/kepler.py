from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from baselines.ports.jax.layers import Weights

Carried = tuple[Array, Array, Array]


def build(weights: Weights) -> Callable[..., Array]:
    def model(mean_anomaly: Array, eccentricity: Array) -> Array:
        def improve(carried: Carried) -> Carried:
            step, _, anomaly = carried
            residual = anomaly - eccentricity * jnp.sin(anomaly) - mean_anomaly
            return (step + 1, jnp.abs(residual).max(), anomaly - residual / (1 - eccentricity * jnp.cos(anomaly)))

        initial = (jnp.int32(0), jnp.float32(jnp.inf), jnp.full_like(mean_anomaly, jnp.pi))
        return lax.while_loop(lambda carried: (carried[0] < 50) & (carried[1] >= 1e-4), improve, initial)[2]

    return model
