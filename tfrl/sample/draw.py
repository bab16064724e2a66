"""From logits to tokens and their log-probabilities."""

import functools
import hashlib
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt32

from tfrl.episode import Key, Sampling

_COLDEST = 1e-20  # A lower temperature could round to 0 in float32.


def draw(
    logits: Float[Array, "rows vocab"], choices: Sequence[tuple[int, Key, int, Sampling]]
) -> list[tuple[int, float]]:
    """A token and its log-probability for each (row, key, index of the token in its action, limits).

    The log-probability is not finite where the row holds NaN or +inf.
    """
    size = logits.shape[0]
    drawn: list[tuple[int, float]] = []
    for start in range(0, len(choices), size):
        part = choices[start : start + size]
        rows, seeds = np.zeros(size, np.int32), np.zeros((size, 2), np.uint32)
        temperature, top_p = np.zeros(size, np.float32), np.ones(size, np.float32)
        for i, (row, key, index, limits) in enumerate(part):
            rows[i], seeds[i] = row, _seed(key, index)
            if limits.temperature:
                temperature[i], top_p[i] = max(limits.temperature, _COLDEST), limits.top_p
        tokens, logprobs = jax.device_get(_draw(logits, rows, seeds, temperature, top_p, bool((top_p < 1).any())))
        drawn += zip(tokens[: len(part)].tolist(), logprobs[: len(part)].tolist(), strict=True)
    return drawn


def _seed(key: Key, index: int) -> UInt32[np.ndarray, "2"]:
    digest = hashlib.blake2b(np.array([*key, index], "<u4").tobytes(), digest_size=8).digest()
    return np.frombuffer(digest, "<u4")


@functools.partial(jax.jit, static_argnames="cut")
def _draw(
    logits: Float[Array, "rows vocab"],
    rows: Int[Array, " rows"],
    seeds: UInt32[Array, "rows 2"],
    temperature: Float[Array, " rows"],
    top_p: Float[Array, " rows"],
    cut: bool,
) -> tuple[Int[Array, " rows"], Float[Array, " rows"]]:
    """Draws a section of the vocabulary, then a token in it: 2 sqrt(vocab) random numbers instead of vocab."""
    vocab = logits.shape[1]
    side = math.isqrt(vocab - 1) + 1

    def one(logits: Array, seed: Array, temperature: Array, top_p: Array) -> tuple[Array, Array]:
        sections = jnp.pad(logits, (0, side * side - vocab), constant_values=-jnp.inf).reshape(side, side)
        peaks, random = sections.max(axis=-1), temperature > 0
        peak, heat = peaks.max(), jnp.where(random, temperature, 1)
        odds = jnp.exp((sections - peak) / heat)
        kept = _nucleus(odds, top_p) if cut else odds
        noise = jax.random.gumbel(jax.random.wrap_key_data(seed, impl="threefry2x32"), (2, side))
        section = jnp.argmax(jnp.where(random, jnp.log(kept.sum(axis=-1)) + noise[0], peaks))
        place = jnp.argmax(jnp.where(random, jnp.log(kept[section]) + noise[1], sections[section]))
        return section * side + place, (sections[section, place] - peak) / heat - jnp.log(odds.sum(axis=-1).sum())

    return jax.vmap(one)(logits[rows], seeds, temperature, top_p)


def _nucleus(odds: Float[Array, "*vocab"], top_p: Float[Array, ""]) -> Float[Array, "*vocab"]:
    """Keeps the fewest likeliest tokens that hold `top_p` of the mass, and any that tie with the last of them.

    Positive floats are ordered as their bits are, so the threshold is found bit by bit, which is cheaper than a sort.
    """
    bits = jax.lax.bitcast_convert_type(odds, jnp.int32)
    wanted = top_p * odds.sum()

    def refine(i: Array, threshold: Array) -> Array:
        higher = threshold | (1 << (29 - i))  # Odds are at most 1, whose two highest bits are clear.
        mass = jnp.where(bits >= higher, odds, 0).sum()
        return jnp.where((mass >= wanted) & (mass > 0), higher, threshold)

    threshold = jax.lax.fori_loop(0, 30, refine, jnp.int32(0))
    return jnp.where((bits >= threshold) | (top_p >= 1), odds, 0)
