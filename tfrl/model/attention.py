"""Attention over a forest of tokens laid out depth first.

The square of queries and keys is cut into tiles. Each block of queries visits the blocks in which it sees some key,
with the running softmax of FlashAttention (Dao et al., 2022), and the backward pass forms each tile's scores again. So
memory is linear in a row's length, and the compiled program does not grow with it.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from tfrl.model.products import rounded, transposed

Queries = Float[Array, "rows tokens heads head_dim"]
Keys = Float[Array, "rows tokens kv_heads head_dim"]
Attend = Callable[[int, Queries, Keys, Keys], Queries]
"""Takes a layer's index, queries, keys and values. Queries and keys come after RoPE, and are not yet scaled."""

HIDDEN = -1e30  # Finite, so that a tile which a query cannot see gives no NaN.


class _Tiles(NamedTuple):
    subtree_end: Int[Array, "blocks rows block"]
    keys: Int[Array, "blocks blocks"]  # For each block of queries, the blocks of keys: first those that it sees, ...
    seen: Int[Array, " blocks"]  # ... which are this many.
    position: Int[Array, "blocks rows block"] | None  # Only with a window.
    window: int


def tree_attention(
    subtree_end: Int[Array, "rows tokens"],
    block: int = 128,
    operands: Any = None,
    window: int = 0,
    position: Int[Array, "rows tokens"] | None = None,
) -> Attend:
    """Token `i` attends to token `j` exactly when `j <= i < subtree_end[j]`. `block` is the side of a tile.

    With a `window`, their positions must also differ by less than that. The products round their operands to
    `operands`, by default the dtype of the keys.
    """
    block = min(block, subtree_end.shape[1])
    end = ends_by_block(subtree_end, block).swapaxes(0, 1)
    index, depth = jnp.arange(len(end)), None
    seen = (index <= index[:, None]) & (block * index[:, None] < end.max(axis=(1, 2)))
    if window:
        assert position is not None
        depth = jnp.pad(position, ((0, 0), (0, -position.shape[1] % block)))
        depth = depth.reshape(len(depth), -1, block).swapaxes(0, 1)
        seen &= (depth.min(axis=2)[:, None] - depth.max(axis=2) < window).any(axis=2)
    tiles = _Tiles(end, jnp.argsort(~seen, axis=1, stable=True), seen.sum(axis=1), depth, window)
    return lambda layer, q, k, v: _attend(q, k, v, tiles, jnp.dtype(operands or k.dtype))


def ends_by_block(subtree_end: Int[Array, "rows tokens"], block: int) -> Int[Array, "rows blocks block"]:
    """The tokens that fill the last block attend to themselves."""
    end = jnp.pad(subtree_end, ((0, 0), (0, -subtree_end.shape[1] % block)))
    return jnp.maximum(end, jnp.arange(end.shape[1]) + 1).reshape(len(end), -1, block)


@functools.partial(jax.jit, static_argnames="operands")  # Traced once for all layers.
def _attend(q: Queries, k: Keys, v: Keys, tiles: _Tiles, operands: Any) -> Queries:
    rows, tokens, heads, head_dim = q.shape
    blocks, _, block = tiles.subtree_end.shape
    kv_heads = k.shape[2]

    def cut(x: Array) -> Array:
        """To [blocks, rows, kv_heads, block * group, head_dim]: heads that share keys are more queries of them."""
        x = jnp.pad(x, ((0, 0), (0, blocks * block - tokens), (0, 0), (0, 0)))
        x = x.reshape(rows, blocks, block, kv_heads, -1, head_dim).transpose(1, 0, 3, 2, 4, 5)
        return x.reshape(blocks, rows, kv_heads, -1, head_dim)

    out = _tiled(cut(q), cut(k), cut(v), tiles, operands)
    out = out.reshape(blocks, rows, kv_heads, block, -1, head_dim).transpose(1, 0, 3, 2, 4, 5)
    return out.reshape(rows, -1, heads, head_dim)[:, :tokens]


def _product(equation: str, a: Array, b: Array) -> Array:
    return jnp.einsum(equation, a, b, preferred_element_type=jnp.float32)


def _scores(q: Array, k: Array, tiles: _Tiles, i: Array, j: Array) -> Float[Array, "rows kv_heads queries keys"]:
    block, head_dim = k.shape[-2:]
    group = q.shape[-2] // block
    query = (i * block + jnp.arange(block * group) // group)[:, None]
    visible = (j * block + jnp.arange(block) <= query) & (query < tiles.subtree_end[j][:, None, None, :])
    if tiles.position is not None:
        distance = jnp.repeat(tiles.position[i], group, axis=1)[:, None, :, None] - tiles.position[j][:, None, None, :]
        visible &= distance < tiles.window
    return jnp.where(visible, _product("rhqd,rhkd->rhqk", q, k) * head_dim**-0.5, HIDDEN)


_Three = tuple[Array, Array, Array]
_Saved = tuple[Array, Array, Array, _Tiles, Array, Array]


def _forward(q: Array, k: Array, v: Array, tiles: _Tiles, operands: Any) -> tuple[Array, _Saved]:
    dtype, (q, k, v) = q.dtype, (rounded(x, operands) for x in (q, k, v))

    def attend(block: tuple[Array, Array]) -> tuple[Array, Array]:
        i, q = block

        def visit(tile: Array, carry: _Three) -> _Three:
            out, peak, total = carry
            j = tiles.keys[i, tile]
            scores = _scores(q, k[j], tiles, i, j)
            new_peak = jnp.maximum(peak, scores.max(axis=-1, keepdims=True))
            weight, decay = jnp.exp(scores - new_peak), jnp.exp(peak - new_peak)
            out = decay * out + _product("rhqk,rhkd->rhqd", rounded(weight, operands), v[j])
            return out, new_peak, decay * total + weight.sum(axis=-1, keepdims=True)

        # The peak starts above the hidden scores, so they weigh exactly zero, and a tile that is visited only for the
        # sake of another row changes no bit of this one.
        zeros = jnp.zeros((*q.shape[:-1], 1), jnp.float32)
        start = jnp.zeros(q.shape, jnp.float32), zeros + HIDDEN / 2, zeros
        out, peak, total = jax.lax.fori_loop(0, tiles.seen[i], visit, start)
        return (out / total).astype(dtype), peak + jnp.log(total)

    out, log_total = jax.lax.map(attend, (jnp.arange(len(q)), q))
    return out, (q, k, v, tiles, out, log_total)


def _backward(operands: Any, saved: _Saved, d_out: Array) -> tuple[Array, Array, Array, None]:
    q, k, v, tiles, out, log_total = saved

    def add_block(d_kv: tuple[Array, Array], block: tuple[Array, ...]) -> tuple[tuple[Array, Array], Array]:
        i, q, baseline, log_total, d_out = block
        # The gradients of keys and values are summed with their axes swapped, so that no tile is transposed.
        q_swapped, d_out_swapped, d_out = transposed(q, operands), transposed(d_out, operands), rounded(d_out, operands)

        def visit(tile: Array, carry: _Three) -> _Three:
            d_q, d_k, d_v = carry
            j = tiles.keys[i, tile]
            keys = k[j]
            weight = jnp.exp(_scores(q, keys, tiles, i, j) - log_total)
            d_scores = weight * (_product("rhqd,rhkd->rhqk", d_out, v[j]) - baseline) * q.shape[-1] ** -0.5
            weight, d_scores = rounded(weight, operands), rounded(d_scores, operands)
            return (
                d_q + _product("rhqk,rhkd->rhqd", d_scores, keys),
                _put(d_k, j, d_k[j] + _product("rhdq,rhqk->rhdk", q_swapped, d_scores)),
                _put(d_v, j, d_v[j] + _product("rhdq,rhqk->rhdk", d_out_swapped, weight)),
            )

        d_q, d_k, d_v = jax.lax.fori_loop(0, tiles.seen[i], visit, (jnp.zeros(q.shape, jnp.float32), *d_kv))
        return (d_k, d_v), d_q.astype(out.dtype)

    # As a product: on a CPU, a sum that is fused with its terms is several times slower.
    baseline = jnp.matmul(out.astype(jnp.float32) * d_out, jnp.ones((out.shape[-1], 1)), precision="highest")
    start = (jnp.zeros(k.mT.shape, jnp.float32),) * 2
    (d_k, d_v), d_q = jax.lax.scan(add_block, start, (jnp.arange(len(q)), q, baseline, log_total, d_out))
    return d_q, d_k.mT.astype(out.dtype), d_v.mT.astype(out.dtype), None


def _put(blocks: Array, index: Array, value: Array) -> Array:
    return jax.lax.dynamic_update_index_in_dim(blocks, value, index, axis=0)


@functools.partial(jax.custom_vjp, nondiff_argnums=(4,))
def _tiled(q: Array, k: Array, v: Array, tiles: _Tiles, operands: Any) -> Array:
    return _forward(q, k, v, tiles, operands)[0]


_tiled.defvjp(_forward, _backward)
