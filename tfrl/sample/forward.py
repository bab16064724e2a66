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
from tfrl.model.delta_rule import Inputs
from tfrl.model.experts import mark
from tfrl.model.layers import Outputs
from tfrl.model.products import BITS, storage
from tfrl.model.transformer import Model, Weights
from tfrl.sample import paged, recurrent, states, windows
from tfrl.sample.config import SamplerConfig

Blocks = Float[Array, "kv_heads blocks head_dim"]
Pool = list[tuple[Array, Array]]
"""Each layer's keys and values, or with linear attention its states and tails."""


class Run(NamedTuple):
    """The last `tokens` of a sequence, whose blocks from its very first token on are `path`."""

    path: Sequence[int]
    tokens: Sequence[int]
    move: states.Move = (states.EMPTY, states.SPARE)


class Plan(NamedTuple):
    """The inputs of a pass."""

    tokens: Int[np.ndarray, " tokens"]
    position: Int[np.ndarray, " tokens"]
    write: Int[np.ndarray, " tokens"]  # The block for a token's key and value; beyond the pool for none.
    reads: tuple[windows.Windows, ...] | paged.Pages
    near: tuple[windows.Windows, ...] | None  # What sliding layers read, where a context can be longer than the window.
    pieces: recurrent.Pieces | None


def page_count(config: SamplerConfig) -> int:
    return -(-config.cache_tokens // device.choices().page_tokens)


def block_count(config: SamplerConfig) -> int:
    return page_count(config) * device.choices().page_tokens


def pool_shapes(model: Model, config: SamplerConfig) -> list[tuple[jax.ShapeDtypeStruct, ...]]:
    a = model.architecture

    def placed(shape: tuple[int, ...], dtype: Any, *axes: str | None) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(shape, dtype, sharding=model.mesh and sharding.named(model.mesh, shape, axes))

    blocks = placed((a.kv_heads, block_count(config), a.head_dim), storage(jnp.dtype(model.operands)), "heads")
    shapes = recurrent.shapes(a.delta_net, states.RESERVED + config.state_count) if a.delta_net else []
    slots = tuple(placed(shape, jnp.float32, None, "heads") for shape in shapes)
    return [slots if layer.recurrent else (blocks, blocks) for layer in a.stack]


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
    a, paths, counts = model.architecture, [run.path for run in runs], [len(run.tokens) for run in runs]
    context, shapes = (
        min(config.context, a.max_positions),
        choices.decode_windows if decoding else choices.prefill_windows,
    )
    in_windows = functools.partial(windows.plan, paths, counts, size, shapes, blocks, context)
    in_pages = decoding and config.paged_kernel and paged.can_decode(a.head_dim, size, context)
    return Plan(
        tokens,
        position,
        write,
        reads=paged.plan(paths, size, context) if in_pages else in_windows(),
        near=in_windows(a.window) if 0 < a.window < context else None,
        pieces=recurrent.plan(counts, [run.move for run in runs], size) if a.delta_net else None,
    )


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

    layers = zip(model.architecture.stack, pool, strict=True)
    return [held if layer.recurrent else jax.tree.map(copy, held) for layer, held in layers]


@functools.partial(jax.jit, static_argnames="model", donate_argnames="pool")
def prefill(model: Model, weights: Weights, pool: Pool, plan: Plan) -> Pool:
    """Writes the tokens' keys and values."""
    return _forward(model, weights, pool, plan, recurrent.prefill)[0]


@functools.partial(jax.jit, static_argnames="model", donate_argnames="pool")
def decode(
    model: Model, weights: Weights, pool: Pool, plan: Plan
) -> tuple[Pool, Float[Array, "tokens vocab"], Int[Array, " tokens"] | None]:
    """Writes the tokens' keys and values, and predicts what follows each. With experts, it marks their routes."""
    pool, (hidden, routes) = _forward(model, weights, pool, plan, recurrent.decode)
    marks = None if routes is None else mark(routes, plan.position[None])[0]
    return pool, model.constrain(model.logits(weights, hidden[0])), marks


def _forward(model: Model, weights: Weights, pool: Pool, plan: Plan, advance: Any) -> tuple[Pool, Outputs]:
    pool, by_head = list(pool), (None, "heads")

    def attend(layer: int, q: Array, k: Array, v: Array) -> Array:
        axes = [*[by_head] * 3, ("heads",), ("heads",), ()]
        own = plan._replace(reads=plan.near) if plan.near and model.architecture.stack[layer].sliding else plan
        on_each_device = sharding.per_shard(model.mesh, _write_and_attend, axes, [0, 3, 4])
        out, keys, values = on_each_device(q[0], k[0], v[0], *pool[layer], own)
        pool[layer] = keys, values
        return out[None]

    def recur(layer: int, inputs: Inputs, taps: Array) -> Array:
        axes = [*[by_head] * 3, ("heads",), by_head, by_head, ()]
        on_each_device = sharding.per_shard(model.mesh, lambda *x: advance(Inputs(*x[:3]), *x[3:]), axes, [0, 4, 5])
        out, held, tails = on_each_device(*(each[0] for each in inputs), taps, *pool[layer], plan.pieces)
        pool[layer] = held, tails
        return out[None]

    tokens, position = jnp.asarray(plan.tokens)[None], jnp.asarray(plan.position)[None]
    outputs = model.apply(weights, tokens, position, attend, recur=recur)
    return pool, outputs


def _write_and_attend(
    q: Array, k: Array, v: Array, keys: Blocks, values: Blocks, plan: Plan
) -> tuple[Array, Blocks, Blocks]:
    """Writing comes first, since the tokens of a pass attend to each other too."""
    keys, values = _write(keys, plan.write, k), _write(values, plan.write, v)
    if isinstance(plan.reads, paged.Pages):
        return paged.attention(device.choices().paged_kernel, q, keys, values, plan.reads), keys, values
    return windows.attention(q, keys, values, plan.reads, plan.position), keys, values


def _write(blocks: Blocks, index: Int[Any, " tokens"], new: Float[Array, "tokens kv_heads head_dim"]) -> Blocks:
    # With the head as an index, and not a slice, XLA scatters in place instead of transposing the whole pool.
    heads = jnp.arange(blocks.shape[0])
    new = new.astype(jnp.bfloat16).view(BITS) if blocks.dtype == BITS else new.astype(blocks.dtype)
    return blocks.at[heads[None, :], index[:, None]].set(new, mode="drop")
