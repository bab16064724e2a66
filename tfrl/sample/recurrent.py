"""The sampler's linear attention. A run takes its state from one slot of a pool, and leaves it in another."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from tfrl.model.architecture import DeltaNet
from tfrl.model.delta_rule import CHUNK, Inputs, State, Taps, advance
from tfrl.sample.states import SPARE, Move

States = Float[Array, "slots heads group key_dim value_dim"]
Tails = Float[Array, "slots heads earlier_taps channels"]  # The last inputs of the convolution.


class Pieces(NamedTuple):
    """Runs cut to the length of a chunk."""

    start: Int[np.ndarray, " pieces"]
    length: Int[np.ndarray, " pieces"]  # 0 for padding, which comes last.
    source: Int[np.ndarray, " pieces"]
    target: Int[np.ndarray, " pieces"]


def shapes(net: DeltaNet, slots: int) -> list[tuple[int, ...]]:
    """Of one layer's `States` and `Tails`."""
    each = (net.group, net.key_dim, net.value_dim), (net.taps - 1, net.channels)
    return [(slots, net.key_heads, *shape) for shape in each]


def plan(counts: Sequence[int], moves: Sequence[Move], size: int) -> Pieces:
    """For a pass of `size` tokens. The pieces of one run hand its state on through the spare slot."""
    columns, offset, number = np.zeros((4, size), np.int32), 0, 0
    columns[3] = SPARE
    for count, (source, target) in zip(counts, moves, strict=True):
        for done in range(0, count, CHUNK):
            slots = SPARE if done else source, SPARE if done + CHUNK < count else target
            columns[:, number] = offset + done, min(count - done, CHUNK), *slots
            number += 1
        offset += count
    return Pieces(*columns)


@jax.jit  # Traced once for all layers.
def decode(inputs: Inputs, taps: Taps, states: States, tails: Tails, pieces: Pieces) -> tuple[Array, States, Tails]:
    """Every run is one token."""
    state, tail = jax.lax.optimization_barrier((states[pieces.source], tails[pieces.source]))
    alone = jax.tree.map(lambda x: x[:, None], inputs)
    out, state, tail = jax.vmap(_step, (0, None, 0, 0, None))(alone, taps, state, tail, 1)
    return out[:, 0], states.at[pieces.target].set(state), tails.at[pieces.target].set(tail)


@jax.jit
def prefill(inputs: Inputs, taps: Taps, states: States, tails: Tails, pieces: Pieces) -> tuple[Array, States, Tails]:
    """A piece may reach into the next, which then overwrites those outputs."""
    padded = jax.tree.map(lambda x: jnp.pad(x, ((0, CHUNK), (0, 0), (0, 0))), inputs)

    def add(number: Array, carry: tuple[Array, States, Tails]) -> tuple[Array, States, Tails]:
        (out, states, tails), (start, length, source, target) = carry, (column[number] for column in pieces)
        own = jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, start, CHUNK), padded)
        # Unless the slot is read first, XLA copies the whole pool.
        state, tail = jax.lax.optimization_barrier((states[source], tails[source]))
        new, state, tail = _step(own, taps, state, tail, length)
        out = jax.lax.dynamic_update_slice_in_dim(out, new, start, 0)
        return out, states.at[target].set(state), tails.at[target].set(tail)

    start = jnp.zeros((*padded.beta.shape, states.shape[-1]), jnp.float32), states, tails
    out, states, tails = jax.lax.fori_loop(0, (pieces.length > 0).sum(), add, start)
    return out[:-CHUNK], states, tails


def _step(inputs: Inputs, taps: Taps, state: State, tail: Array, length: Array | int) -> tuple[Array, State, Array]:
    """Over the first `length` of these tokens."""
    size, real = len(inputs.x), jnp.arange(len(inputs.x))[:, None, None] < length
    x, log_decay, beta = (jnp.where(real, each.astype(jnp.float32), 0) for each in inputs)
    x = jnp.concatenate([tail.swapaxes(0, 1), x])
    convolved = jnp.stack([x[tap : tap + size] * taps[..., tap] for tap in range(taps.shape[-1])]).sum(axis=0)
    state, out = advance(state, Inputs(convolved, log_decay, beta))
    return out, state, jax.lax.dynamic_slice_in_dim(x, length, tail.shape[1]).swapaxes(0, 1)
