"""The gated delta rule (Yang et al., 2024) on one chunk of tokens, in float32.

A head's state is a matrix. Each token decays it, and adds its key times a `delta`: a share `beta` of the gap between
its value and what the state holds under that key. Within a chunk, the deltas solve one triangular system.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

CHUNK = 64

State = Float[Array, "heads group key_dim value_dim"]
Values = Float[Array, "heads group chunk value_dim"]
Keys = Float[Array, "heads chunk key_dim"]
Taps = Float[Array, "heads channels taps"]  # Of the convolution, whose last is a token's own.


class Inputs(NamedTuple):
    """Of a layer, by key head."""

    x: Float[Array, "*tokens heads channels"]  # The query, the key and the values.
    log_decay: Float[Array, "*tokens heads group"]
    beta: Float[Array, "*tokens heads group"]


Recur = Callable[[int, Inputs, Taps], Float[Array, "rows tokens heads group value_dim"]]
"""Takes a layer's index, and its inputs before the convolution."""


class Chunk(NamedTuple):
    q: Keys
    k: Keys
    v: Values
    beta: Float[Array, "heads group chunk"]
    log_decay: Float[Array, "heads group chunk"]  # From where a token's path enters the chunk, up to and with it.


def chunk_of(convolved: Inputs, sees: Bool[Array, "chunk chunk"], key_dim: int) -> Chunk:
    """A token `sees` itself and its ancestors."""
    x, log_decay, beta = (each.astype(jnp.float32) for each in convolved)
    q, k, v = jnp.split(jax.nn.silu(x).swapaxes(0, 1), [key_dim, 2 * key_dim], axis=-1)
    q, k = (each * jax.lax.rsqrt((each * each).sum(axis=-1, keepdims=True) + 1e-6) for each in (q, k))
    v = v.reshape(*v.shape[:2], beta.shape[-1], -1).swapaxes(1, 2)
    total = jnp.einsum("ts,shg->hgt", sees.astype(jnp.float32), log_decay, precision="highest")
    return Chunk(q * key_dim**-0.5, k, v, beta.transpose(1, 2, 0), total)


def read(x: Keys, state: State) -> Values:
    return jnp.einsum("htd,hgdv->hgtv", x, state)


def decays(until: Array, since: Array, sees: Bool[Array, "chunk chunk"]) -> Float[Array, "heads group chunk chunk"]:
    return jnp.exp(jnp.where(sees, until[..., :, None] - since[..., None, :], -jnp.inf))


def written(k: Keys, weight: Float[Array, "heads group chunk"], delta: Values) -> State:
    return jnp.einsum("hsd,hgsv->hgdv", k, weight[..., None] * delta)


def solve(chunk: Chunk, sees: Bool[Array, "chunk chunk"], by_query: Values, by_key: Values) -> tuple[Values, Values]:
    """The outputs and the deltas, given what each token reads from the state with which its path enters the chunk."""
    q, k, v, beta, log_decay = chunk
    between, kept = decays(log_decay, log_decay, sees), jnp.exp(log_decay)[..., None]
    delta = beta[..., None] * (v - kept * by_key)
    if len(sees) > 1:
        system = beta[..., None] * between * (k @ k.mT)[:, None]
        delta = jax.lax.linalg.triangular_solve(system, delta, left_side=True, lower=True, unit_diagonal=True)
    return kept * by_query + (between * (q @ k.mT)[:, None]) @ delta, delta


def advance(state: State, convolved: Inputs) -> tuple[State, Float[Array, "chunk heads group value_dim"]]:
    """Over tokens that follow each other. Those whose `log_decay` and `beta` are 0 leave the state as it is."""
    sees = jnp.tri(len(convolved.x), dtype=bool)
    chunk = chunk_of(convolved, sees, state.shape[2])
    out, delta = solve(chunk, sees, read(chunk.q, state), read(chunk.k, state))
    last = chunk.log_decay[..., -1:]
    state = jnp.exp(last)[..., None] * state + written(chunk.k, jnp.exp(last - chunk.log_decay), delta)
    return state, out.transpose(2, 0, 1, 3)
