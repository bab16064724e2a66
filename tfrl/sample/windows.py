"""The sampler's attention in plain JAX: for a CPU, for prefill, and as the reference of the kernels in `paged`.

The tokens of a pass are cut into windows. Each window has a table of the blocks that its tokens attend to, so a shared
prefix is read once for all of them. The tables are read tile by tile, for as long as the longest is, so that one
compiled shape serves every length of context.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from tfrl.model.attention import HIDDEN
from tfrl.model.device import Window
from tfrl.model.products import BITS, rounded

_READING = 4  # To read a block takes as long as to score it for this many tokens.


class Windows(NamedTuple):
    """Of window `w`, tokens `first[w, j]` up to `end[w, j]` attend to block `table[w, j]`."""

    table: Int[np.ndarray, "windows tiles tile"]
    first: Int[np.ndarray, "windows tiles tile"]
    end: Int[np.ndarray, "windows tiles tile"]
    used_tiles: Int[np.ndarray, ""]
    # In a sliding layer, a token's position must also be below this.
    reach: Int[np.ndarray, "windows tiles tile"] | None = None


def plan(
    paths: Sequence[Sequence[int]],
    counts: Sequence[int],
    size: int,
    shapes: Sequence[Window],
    blocks: int,
    context: int,
    sliding: int = 0,
) -> tuple[Windows, ...]:
    """For a pass of `size` tokens, which are the last `counts` of each path.

    The paths must be sorted, and those tokens must not overlap. Only then are the tokens that see a block neighbours.
    No path is longer than `context`, which bounds a window's table. The result has windows of each of the `shapes`, so
    that one program serves every pass, and only the cheapest are used. With `sliding`, a token sees so many blocks.
    """
    first, end = np.full(blocks, size, np.int32), np.zeros(blocks, np.int32)
    reach, offset = np.zeros(blocks, np.int32), 0
    for whole, count in zip(paths, counts, strict=True):
        path = np.asarray(whole[1 - count - sliding :] if sliding else whole)
        if sliding:
            reach[path] = np.arange(len(whole) - len(path), len(whole)) + sliding
        first[path] = np.minimum(first[path], offset + np.maximum(np.arange(len(path)) - (len(path) - count), 0))
        end[path] = offset = offset + count
    seen = np.flatnonzero(end)
    since, until = first[seen], end[seen]

    def cut(window: int, tile: int) -> Windows:
        columns = np.zeros(
            (3 + bool(sliding), size // window, -(-min(blocks, window * context) // tile) * tile), np.int32
        )
        columns[0] = seen[0]  # Even with a share of 0, a stale block could bring in NaN.
        longest = 0
        for number, start in enumerate(range(0, offset, window)):
            own = seen[(since < start + window) & (start < until)]
            columns[:, number, : len(own)] = (own, first[own], end[own], reach[own])[: len(columns)]
            longest = max(longest, len(own))
        table, firsts, ends, *reaches = columns.reshape(len(columns), size // window, -1, tile)
        return Windows(table, firsts, ends, np.asarray(-(-longest // tile), np.int32), *reaches)

    def cost(one: Windows) -> int:
        windows, _, tile = one.table.shape
        return int(one.used_tiles) * tile * (windows * _READING + size)

    plans = [cut(math.gcd(size, shape.tokens), shape.tile) for shape in shapes]
    best = min(plans, key=cost)
    return tuple(one if one is best else one._replace(used_tiles=np.zeros((), np.int32)) for one in plans)


_Running = tuple[Array, Array, Array]  # The peak of the scores, the sum of the shares, and that of the values.


@jax.jit  # Traced once for all layers.
def attention(
    q: Float[Array, "tokens heads head_dim"],
    keys: Array,
    values: Array,
    plans: tuple[Windows, ...],
    position: Any = None,
) -> Float[Array, "tokens heads head_dim"]:
    """Softmax attention with a running maximum and sum (Milakov and Gimelshein, 2018), in float32."""
    tokens, _, head_dim = q.shape
    kv_heads = len(keys)
    # To [kv_heads, tokens * group, head_dim]: heads that share keys are more queries of them.
    queries = q.reshape(tokens, kv_heads, -1, head_dim).swapaxes(0, 1).reshape(kv_heads, -1, head_dim)
    queries = rounded(queries, jnp.bfloat16 if keys.dtype == BITS else keys.dtype)
    zeros = jnp.zeros((*queries.shape[:2], 1), jnp.float32)
    running = zeros + HIDDEN, zeros, jnp.zeros(queries.shape, jnp.float32)
    for plan in plans:
        running = _attend(queries, keys, values, plan, tokens, position, running)
    _, mass, total = running
    return (total / mass).reshape(kv_heads, tokens, -1).swapaxes(0, 1).reshape(q.shape).astype(q.dtype)


def _attend(
    queries: Array, keys: Array, values: Array, plan: Windows, tokens: int, position: Any, running: _Running
) -> _Running:
    (kv_heads, rows, head_dim), windows, dtype = queries.shape, len(plan.table), queries.dtype
    queries, start = jax.tree.map(lambda x: x.reshape(kv_heads, windows, rows // windows, -1), (queries, running))
    token = (jnp.arange(rows) // (rows // tokens)).reshape(windows, -1, 1)
    head = jnp.arange(kv_heads)[:, None, None]

    def add_tile(tile: Array, carry: _Running) -> _Running:
        peak, mass, total = carry
        table, first, end = (column[:, tile] for column in (plan.table, plan.first, plan.end))
        k, v = (blocks.at[head, table].get(mode="promise_in_bounds").view(dtype) for blocks in (keys, values))
        scores = jnp.einsum("hwqd,hwkd->hwqk", queries, k, preferred_element_type=jnp.float32) * head_dim**-0.5
        visible = (first[:, None] <= token) & (token < end[:, None])
        if plan.reach is not None:
            visible &= position[token] < plan.reach[:, tile][:, None]
        scores = jnp.where(visible, scores, HIDDEN)
        new_peak = jnp.maximum(peak, scores.max(-1, keepdims=True))
        shares, decay = jnp.exp(scores - new_peak), jnp.exp(peak - new_peak)
        mixed = jnp.einsum("hwqk,hwkd->hwqd", rounded(shares, dtype), v, preferred_element_type=jnp.float32)
        return new_peak, mass * decay + shares.sum(-1, keepdims=True), total * decay + mixed

    return jax.tree.map(lambda x: x.reshape(kv_heads, rows, -1), jax.lax.fori_loop(0, plan.used_tiles, add_tile, start))
