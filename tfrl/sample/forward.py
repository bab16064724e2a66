"""One pass of the model over new tokens, which attend to the pool of keys and values.

A pass takes a flat list of tokens from any number of sequences, so one compiled shape serves every batch.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from tfrl.model import device, sharding
from tfrl.model.products import BITS, storage
from tfrl.model.transformer import Model, Weights
from tfrl.sample import paged, windows
from tfrl.sample.config import SamplerConfig

Blocks = Float[Array, "kv_heads blocks head_dim"]
Pool = list[tuple[Blocks, Blocks]]
"""Each layer's keys and values."""


class Run(NamedTuple):
    """The last `tokens` of a sequence, whose blocks from its very first token on are `path`."""

    path: Sequence[int]
    tokens: Sequence[int]


class Plan(NamedTuple):
    """The inputs of a pass."""

    tokens: Int[np.ndarray, " tokens"]
    position: Int[np.ndarray, " tokens"]
    write: Int[np.ndarray, " tokens"]  # The block for a token's key and value; beyond the pool for none.
    reads: tuple[windows.Windows, ...] | paged.Pages


def page_count(config: SamplerConfig) -> int:
    return -(-config.cache_tokens // device.choices().page_tokens)


def pool_shapes(model: Model, config: SamplerConfig) -> list[tuple[jax.ShapeDtypeStruct, jax.ShapeDtypeStruct]]:
    blocks = page_count(config) * device.choices().page_tokens
    shape = (model.architecture.kv_heads, blocks, model.architecture.head_dim)
    where = sharding.named(model.mesh, shape, ("heads",)) if model.mesh else None
    one = jax.ShapeDtypeStruct(shape, storage(jnp.dtype(model.operands)), sharding=where)
    return [(one, one)] * model.architecture.layers


def empty_pool(model: Model, config: SamplerConfig) -> Pool:
    return jax.tree.map(lambda one: jnp.zeros(one.shape, one.dtype, device=one.sharding), pool_shapes(model, config))


def plan(
    model: Model, config: SamplerConfig, runs: Sequence[Run], filled: Bool[np.ndarray, " blocks"], decoding: bool
) -> Plan:
    """Lays out a pass over runs that are sorted by path. It writes those of their blocks that are not `filled`."""
    size, blocks, choices = config.slots if decoding else config.prefill_tokens, len(filled), device.choices()
    tokens, position, write = np.zeros(size, np.int32), np.zeros(size, np.int32), np.full(size, blocks, np.int32)
    offset = 0
    for run in runs:
        history = len(run.path) - len(run.tokens)
        here, own = slice(offset, offset + len(run.tokens)), np.asarray(run.path[history:])
        tokens[here] = run.tokens
        position[here] = np.arange(history, len(run.path))
        write[here] = np.where(filled[own], blocks, own)
        offset = here.stop
    paths, context = [run.path for run in runs], min(config.context, model.architecture.max_positions)
    if decoding and config.paged_kernel and paged.can_decode(model.architecture.head_dim, size, context):
        return Plan(tokens, position, write, paged.plan(paths, size, context))
    counts, shapes = [len(run.tokens) for run in runs], choices.decode_windows if decoding else choices.prefill_windows
    return Plan(tokens, position, write, windows.plan(paths, counts, size, shapes, blocks, context))


@functools.partial(jax.jit, static_argnames=("model", "page_tokens"), donate_argnames="pool")
def copy_page(model: Model, pool: Pool, page_tokens: int, source: int, target: int, tokens: int) -> Pool:
    """Copies the first `tokens` of a page to another."""
    wanted = jnp.arange(page_tokens)[:, None] < tokens

    def copy(blocks: Blocks) -> Blocks:
        new, old = (
            jax.lax.dynamic_slice_in_dim(blocks, page * page_tokens, page_tokens, 1) for page in (source, target)
        )
        # Unless the page is read first, XLA copies the whole pool.
        page = jax.lax.optimization_barrier(jnp.where(wanted, new, old))
        return model.constrain(jax.lax.dynamic_update_slice_in_dim(blocks, page, target * page_tokens, 1), "heads")

    return jax.tree.map(copy, pool)


@functools.partial(jax.jit, static_argnames="model", donate_argnames="pool")
def prefill(model: Model, weights: Weights, pool: Pool, plan: Plan) -> Pool:
    """Writes the tokens' keys and values."""
    return _forward(model, weights, pool, plan)[0]


@functools.partial(jax.jit, static_argnames="model", donate_argnames="pool")
def decode(model: Model, weights: Weights, pool: Pool, plan: Plan) -> tuple[Pool, Float[Array, "tokens vocab"]]:
    """Writes the tokens' keys and values, and predicts what follows each."""
    pool, hidden = _forward(model, weights, pool, plan)
    return pool, model.constrain(model.logits(weights, hidden))


def _forward(model: Model, weights: Weights, pool: Pool, plan: Plan) -> tuple[Pool, Float[Array, "tokens hidden"]]:
    pool, axes = list(pool), [*[(None, "heads")] * 3, ("heads",), ("heads",), ()]
    on_each_device = sharding.per_shard(model.mesh, _write_and_attend, axes, [0, 3, 4])

    def attend(layer: int, q: Array, k: Array, v: Array) -> Array:
        out, keys, values = on_each_device(q[0], k[0], v[0], *pool[layer], plan)
        pool[layer] = keys, values
        return out[None]

    hidden = model.hidden(weights, jnp.asarray(plan.tokens)[None], jnp.asarray(plan.position)[None], attend)
    return pool, hidden[0]


def _write_and_attend(
    q: Array, k: Array, v: Array, keys: Blocks, values: Blocks, plan: Plan
) -> tuple[Array, Blocks, Blocks]:
    """Writing comes first, since the tokens of a pass attend to each other too."""
    keys, values = _write(keys, plan.write, k), _write(values, plan.write, v)
    if isinstance(plan.reads, paged.Pages):
        return paged.attention(device.choices().paged_kernel, q, keys, values, plan.reads), keys, values
    return windows.attention(q, keys, values, plan.reads), keys, values


def _write(blocks: Blocks, index: Int[Any, " tokens"], new: Float[Array, "tokens kv_heads head_dim"]) -> Blocks:
    # With the head as an index, and not a slice, XLA scatters in place instead of transposing the whole pool.
    heads = jnp.arange(blocks.shape[0])
    new = new.astype(jnp.bfloat16).view(BITS) if blocks.dtype == BITS else new.astype(blocks.dtype)
    return blocks.at[heads[None, :], index[:, None]].set(new, mode="drop")
