"""Rotary position embeddings, and the ways of stretching them over a longer context."""

import math
from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

Tables = tuple[Float[Array, "rows tokens 1 pairs"], Float[Array, "rows tokens 1 pairs"]]


@dataclass(frozen=True)
class Rope:
    """Each pair of a head's features turns with the position, at a frequency of its own.

    "linear" slows every pair by `factor`. "llama3" and "yarn" slow the pairs that make fewer than `slow_turns` turns
    in the context of pretraining, keep those that make more than `fast_turns`, and blend those between.
    """

    kind: Literal["default", "linear", "llama3", "yarn"] = "default"
    theta: float = 10_000.0
    factor: float = 1.0
    original_positions: int = 0
    slow_turns: float = 1.0
    fast_turns: float = 32.0
    amplitude: float = 1.0  # Of queries and keys alike.
    whole_pairs: bool = True  # Whether yarn rounds the ends of its blend outwards.
    share: float = 1.0  # Of a head's features, from the first on. The others do not turn.

    def turned(self, head_dim: int) -> int:
        return int(head_dim * self.share)

    def frequencies(self, head_dim: int) -> Float[np.ndarray, " pairs"]:
        # Pretrained models saw frequencies that were rounded to float32 at these points.
        exponent = np.arange(0, head_dim, 2, dtype=np.float32) / np.float32(head_dim)
        plain = 1 / (self.theta ** exponent.astype(np.float64)).astype(np.float32)
        slowed = np.ones_like(plain)
        if self.kind == "llama3":
            turns = self.original_positions * plain / (2 * math.pi)
            slowed = _ramp(-turns, -self.fast_turns, -self.slow_turns)
        elif self.kind == "yarn":
            first, last = (
                head_dim / 2 * math.log(self.original_positions / (2 * math.pi * turns), self.theta)
                for turns in (self.fast_turns, self.slow_turns)
            )
            if self.whole_pairs:
                first, last = math.floor(first), math.ceil(last)
            slowed = _ramp(np.arange(head_dim // 2, dtype=np.float32), max(first, 0), min(last, head_dim - 1))
        return plain / self.factor * slowed + plain * (1 - slowed)

    def tables(self, position: Int[Array, "rows tokens"], head_dim: int) -> Tables:
        """The cosines and sines that every layer shares."""
        angle = position.astype(jnp.float32)[..., None, None] * self.frequencies(self.turned(head_dim))
        # The condition always holds. Without it, XLA computes the tables again for every head of every layer.
        return jax.lax.cond(
            position.min() >= 0,
            lambda: (self.amplitude * jnp.cos(angle), self.amplitude * jnp.sin(angle)),
            lambda: (angle, angle),
        )


@jax.jit
def rotate(x: Float[Array, "rows tokens heads dim"], tables: Tables) -> Float[Array, "rows tokens heads dim"]:
    """Of the features that turn, each of the first half does so with its partner in the second half."""
    cos, sin = tables
    first, second, rest = jnp.split(x, [cos.shape[-1], 2 * cos.shape[-1]], axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin, rest], axis=-1).astype(x.dtype)


def _ramp(x: np.ndarray, start: float, end: float) -> np.ndarray:
    return np.clip((x - start) / (end - start or 1e-3), 0, 1)
