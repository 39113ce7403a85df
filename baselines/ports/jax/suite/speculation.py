from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax
from jax.nn import silu

from baselines.ports.jax.layers import State, Weights

Carried = tuple[Array, Array, Array]


def build(weights: Weights) -> Callable[..., State]:
    embedding, draft, expand, middle, contract, output = (
        jnp.asarray(weights[name]) for name in ("embedding.weight", "draft", "expand", "middle", "contract", "output")
    )
    length, drafted = weights["length"].item(), weights["drafted"].item()

    def guess(at: Array, tokens: Array) -> Array:
        context = embedding[lax.dynamic_slice_in_dim(tokens, at - 2, 2)].ravel()
        return tokens.at[at].set((jnp.tanh(context @ draft) @ output).argmax())

    def advance(carried: Carried) -> Carried:
        known, tokens, confidence = carried
        tokens = lax.fori_loop(0, drafted, lambda ahead, tokens: guess(known + ahead, tokens), tokens)
        window = lax.dynamic_slice_in_dim(tokens, known - 2, drafted + 2)
        contexts = jnp.concatenate([embedding[window[:-1]], embedding[window[1:]]], axis=1)
        correction = silu(silu(contexts @ expand) @ middle) @ contract
        logits = (jnp.tanh(contexts @ draft) + correction) @ output
        wanted = logits.argmax(axis=1)
        accepted = jnp.append(window[2:] == wanted[:-1], False).argmin()
        token = wanted[accepted]
        return known + accepted + 1, tokens.at[known + accepted].set(token), confidence + logits[accepted, token]

    def model(prompt: Array) -> State:
        initial = (jnp.int32(2), jnp.pad(prompt, (0, length + drafted - 1)), jnp.float32(0))
        _, tokens, confidence = lax.while_loop(lambda carried: carried[0] < length, advance, initial)
        return tokens[:length], confidence

    return model
