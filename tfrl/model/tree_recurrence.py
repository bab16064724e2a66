"""Linear attention over a forest of tokens laid out depth first. A state flows down each branch, and never across.

The tokens are cut into chunks. A token's `entry` is its last ancestor before its chunk, and each chunk stores one
state: that at the entry of its last token. A token that has descendants in later chunks is an ancestor of that last
one, so its state is the stored one plus the deltas of its ancestors in the chunk. A chunk therefore visits only the
chunks that hold its entries, which are fewer than two on average, and time and memory are linear in a row's length.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from tfrl.model import delta_rule
from tfrl.model.delta_rule import Chunk, Inputs, State, Taps, Values


class _Forest(NamedTuple):
    sees: Bool[Array, "chunks chunk chunk"]
    entry: Int[Array, "chunks chunk"]  # -1 for none.


class _Source(NamedTuple):
    """What later chunks read of a chunk."""

    k: delta_rule.Keys
    log_decay: Array
    delta: Values
    state: State


_Entering = tuple[Values, Values, State]  # What a chunk's queries and keys read at their entries, and its own state.


@functools.partial(jax.jit, static_argnames=("key_dim", "size"))  # Traced once for all layers.
def tree_recurrence(
    inputs: Inputs,
    taps: Taps,
    position: Int[Array, "rows tokens"],
    subtree_end: Int[Array, "rows tokens"],
    key_dim: int,
    size: int = delta_rule.CHUNK,
) -> Array:
    """The rows are taken as one forest. `size` is that of a chunk."""
    rows, tokens = position.shape

    def flat(x: Array) -> Array:
        return jnp.pad(x.reshape(-1, *x.shape[2:]), [(0, -rows * tokens % size)] + [(0, 0)] * (x.ndim - 2))

    parent, inputs = _parents(flat(position)), jax.tree.map(flat, inputs)
    index = jnp.arange(len(parent)).reshape(-1, size)
    end = jnp.maximum(flat(subtree_end + tokens * jnp.arange(rows)[:, None]).reshape(-1, size), index + 1)
    sees = (index[:, None, :] <= index[..., None]) & (index[..., None] < end[:, None, :])
    forest = _Forest(sees, parent[index[:, :1] + sees.argmax(axis=-1)])

    @jax.checkpoint  # Or the backward pass would keep a copy of the inputs for each tap.
    def chunks(inputs: Inputs, taps: Taps) -> Chunk:
        convolved = inputs._replace(x=_convolve(inputs.x, taps, parent))
        cut = jax.tree.map(lambda x: x.reshape(-1, size, *x.shape[1:]), convolved)
        return jax.vmap(functools.partial(delta_rule.chunk_of, key_dim=key_dim))(cut, sees)

    out = _recur(chunks(inputs, taps), forest).transpose(0, 3, 1, 2, 4)
    return out.reshape(-1, *out.shape[2:])[: rows * tokens].reshape(rows, tokens, *out.shape[2:])


def _parents(position: Int[Array, " tokens"]) -> Int[Array, " tokens"]:
    """A token's parent is the latest one of the depth above. So each also stands in line at that depth, to find it."""
    order = jnp.argsort(jnp.stack([position - 1, position], axis=1).ravel(), stable=True)
    latest = jax.lax.cummax(jnp.where(order % 2, jnp.arange(len(order)), -1))
    found = jnp.where(latest < 0, -1, order[latest] // 2)
    return jnp.zeros_like(order).at[order].set(found, unique_indices=True)[::2]


def _convolve(x: Array, taps: Taps, parent: Int[Array, " tokens"]) -> Array:
    x, earlier = x.astype(jnp.float32), jnp.arange(len(x))
    total = x * taps[..., -1]
    for lag in range(1, taps.shape[-1]):
        earlier = jnp.where(earlier < 0, -1, parent[earlier])
        total += jnp.where(earlier[:, None, None] < 0, 0, x[earlier]) * taps[..., -1 - lag]
    return total


def _enter(forest: _Forest, own: Array, other: Array, q: Array, k: Array, source: _Source) -> _Entering:
    """The part of the tokens of chunk `own` whose entries lie in chunk `other`."""
    chunk, place = jnp.divmod(forest.entry[own], forest.entry.shape[1])
    log_decay = source.log_decay[..., place]
    kept = jnp.where(chunk == other, jnp.exp(log_decay), 0)[..., None]
    between = delta_rule.decays(log_decay, source.log_decay, forest.sees[other][place] & (chunk == other)[:, None])

    def read(x: Array) -> Values:
        return kept * delta_rule.read(x, source.state) + (between * (x @ source.k.mT)[:, None]) @ source.delta

    state = kept[..., -1:, :] * source.state + delta_rule.written(source.k, between[..., -1, :], source.delta)
    return read(q), read(k), state


def _over_sources(forest: _Forest, own: Array, visit: Callable[[Array, Any], Any], start: Any) -> Any:
    chunks = forest.entry[own] // forest.entry.shape[1]

    def step(carry: tuple[Array, Any]) -> tuple[Array, Any]:
        return jnp.where(chunks < carry[0], chunks, -1).max(), visit(*carry)

    return jax.lax.while_loop(lambda carry: carry[0] >= 0, step, (chunks.max(), start))[1]


def _at(tree: Any, index: Array) -> Any:
    return jax.tree.map(lambda x: x[index], tree)


def _add(tree: Any, more: Any) -> Any:
    return jax.tree.map(jnp.add, tree, more)


def _put(tree: Any, index: Array, value: Any) -> Any:
    return jax.tree.map(lambda x, new: jax.lax.dynamic_update_index_in_dim(x, new, index, 0), tree, value)


def _entering(forest: _Forest, own: Array, chunk: Chunk, sources: _Source) -> _Entering:
    def visit(other: Array, total: _Entering) -> _Entering:
        return _add(total, _enter(forest, own, other, chunk.q, chunk.k, _at(sources, other)))

    return _over_sources(forest, own, visit, (*[jnp.zeros_like(chunk.v)] * 2, jnp.zeros_like(sources.state[0])))


_Saved = tuple[Chunk, _Forest, _Source]


def _forward(chunks: Chunk, forest: _Forest) -> tuple[Array, _Saved]:
    def step(done: tuple[Array, Array], own: Array) -> tuple[tuple[Array, Array], Values]:
        chunk = _at(chunks, own)
        by_query, by_key, state = _entering(forest, own, chunk, _Source(chunks.k, chunks.log_decay, *done))
        out, delta = delta_rule.solve(chunk, forest.sees[own], by_query, by_key)
        return _put(done, own, (delta, state)), out

    states = jnp.zeros((*chunks.v.shape[:3], chunks.k.shape[-1], chunks.v.shape[-1]), jnp.float32)
    done, out = jax.lax.scan(step, (jnp.zeros_like(chunks.v), states), jnp.arange(len(states)))
    return out, (chunks, forest, _Source(chunks.k, chunks.log_decay, *done))


def _backward(saved: _Saved, d_out: Array) -> tuple[Chunk, None]:
    """From the last chunk to the first. Each is computed again, and adds to the gradients of those that it read."""
    chunks, forest, sources = saved

    def step(d_sources: _Source, own: Array) -> tuple[_Source, Chunk]:
        chunk, d_own = _at((chunks, d_sources), own)
        by_query, by_key, _ = _entering(forest, own, chunk, sources)
        _, back = jax.vjp(lambda c, *reads: delta_rule.solve(c, forest.sees[own], *reads), chunk, by_query, by_key)
        d_chunk, *d_reads = back((d_out[own], d_own.delta))

        def visit(other: Array, carry: tuple[Any, _Source]) -> tuple[Any, _Source]:
            _, back = jax.vjp(functools.partial(_enter, forest, own, other), chunk.q, chunk.k, _at(sources, other))
            d_q, d_k, d_source = back((*d_reads, d_own.state))
            return _add(carry[0], (d_q, d_k)), _put(carry[1], other, _add(_at(carry[1], other), d_source))

        (d_q, d_k), d_sources = _over_sources(forest, own, visit, ((d_chunk.q, d_chunk.k + d_own.k), d_sources))
        return d_sources, d_chunk._replace(q=d_q, k=d_k, log_decay=d_chunk.log_decay + d_own.log_decay)

    start = jax.tree.map(jnp.zeros_like, sources)
    return jax.lax.scan(step, start, jnp.arange(len(d_out)), reverse=True)[1], None


@jax.custom_vjp
def _recur(chunks: Chunk, forest: _Forest) -> Array:
    return _forward(chunks, forest)[0]


_recur.defvjp(_forward, _backward)
