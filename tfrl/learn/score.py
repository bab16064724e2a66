"""Log-probabilities of a batch's entries, and what the heads say there, with no gradient."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from tfrl.credit.config import BatchShape
from tfrl.credit.pack import Batch, Entries, pack
from tfrl.credit.rows import Continuation
from tfrl.credit.tree import Tokens
from tfrl.episode import Ids
from tfrl.errors import InputError
from tfrl.learn.heads import outputs
from tfrl.learn.logprob import logprob
from tfrl.model import device, sharding
from tfrl.model.attention import Attend, tree_attention
from tfrl.model.delta_rule import Inputs, Recur
from tfrl.model.layers import Hidden, Outputs
from tfrl.model.transformer import Model, Weights
from tfrl.model.tree_recurrence import tree_recurrence

_BY_HEAD = ("rows", None, "heads")


def action_logprobs(
    model: Model, weights: Weights, pairs: Sequence[tuple[Ids, Ids]], shape: BatchShape
) -> list[np.ndarray]:
    """For each (context, action), the log-probability of each of the action's tokens at a temperature of 1."""
    items = [Continuation(tuple(context), tuple(action)) for context, action in pairs]
    for index, item in enumerate(items):
        if not item.context:
            raise InputError(f"Pair {index} has an empty context. Give at least one token.")
        if not item.fits(shape):
            raise InputError(
                f"Pair {index} has {len(item.context)} tokens of context and {len(item.targets)} of action, which do "
                f"not fit a row of {shape.row_tokens} tokens and {shape.max_entries} entries. Use a larger shape."
            )
    batch, places, _ = pack(items, (), shape)
    scores = np.asarray(score(model, weights, batch))
    return [scores[place].copy() for place in places]


@functools.partial(jax.jit, static_argnames=("model", "logit_chunk"))
def score(model: Model, weights: Weights, batch: Batch, logit_chunk: int = 64) -> Float[Array, "micro rows entries"]:
    """The log-probability of each entry's target at the entry's temperature, and 0 for padding."""

    def score_micro_batch(index: Array, scores: Array) -> Array:
        tokens, entries = take((batch.student, batch.entries), index)
        hidden = forward(model, weights, tokens).hidden
        chunks, count = into_chunks(entries, logit_chunk)

        def score_chunk(number: Array, found: Array) -> Array:
            chunk = take(chunks, number)
            scores = logprob(logits_at(model, weights, hidden, chunk.source), chunk.target, chunk.temperature)
            return found.at[number].set(jnp.where(chunk.real, scores, 0.0))

        found = jax.lax.fori_loop(0, count, score_chunk, jnp.zeros(chunks.real.shape, jnp.float32))
        return scores.at[index].set(from_chunks(found)[:, : entries.real.shape[1]])

    start = jnp.zeros(batch.entries.real.shape, jnp.float32)
    return jax.lax.fori_loop(0, batch.micro_batches, score_micro_batch, start)


@functools.partial(jax.jit, static_argnames="model")
def head_outputs(
    model: Model, weights: Weights, heads: Weights, batch: Batch
) -> dict[str, Float[Array, "micro rows entries"]]:
    def add(index: Array, found: dict[str, Array]) -> dict[str, Array]:
        tokens, source = take((batch.student, batch.entries.source), index)
        said = outputs(heads, forward(model, weights, tokens).hidden, source)
        return {name: found[name].at[index].set(said[name]) for name in heads}

    start = {name: jnp.zeros(batch.entries.real.shape, jnp.float32) for name in heads}
    return jax.lax.fori_loop(0, batch.micro_batches, add, start)


def forward(model: Model, weights: Weights, tokens: Tokens, remat: bool = False) -> Outputs:
    """Of one micro-batch."""
    a, (ids, position, subtree_end) = model.architecture, map(jnp.asarray, tokens)
    by_window = {window: _attention(model, window, position, subtree_end) for window in {0, a.window}}

    def attend(layer: int, q: Array, k: Array, v: Array) -> Array:
        return by_window[a.window_of(a.stack[layer])](layer, q, k, v)

    return model.apply(weights, ids, position, attend, remat, _recurrence(model, position, subtree_end))


def _attention(model: Model, window: int, position: Array, subtree_end: Array) -> Attend:
    """A device attends for its own rows and heads, and visits only the tiles that those rows need."""
    choices = device.choices()

    def on_device(position: Array, ends: Array) -> Attend:
        if window or not choices.attention_kernel:
            return tree_attention(ends, choices.attention_block, model.operands, window, position)
        from tfrl.model.attention_kernel import kernel_attention  # Only a TPU pays for importing Pallas.

        return kernel_attention(ends, choices.attention_block)

    if model.mesh is None:
        return on_device(position, subtree_end)
    axes = [*[_BY_HEAD] * 3, ("rows",), ("rows",)]
    attend = jax.jit(sharding.per_shard(model.mesh, lambda q, k, v, *tree: (on_device(*tree)(0, q, k, v),), axes, [0]))
    return lambda layer, q, k, v: attend(q, k, v, position, subtree_end)[0]


def _recurrence(model: Model, position: Array, subtree_end: Array) -> Recur | None:
    if not (net := model.architecture.delta_net):
        return None

    def on_device(x: Array, log_decay: Array, beta: Array, *rest: Array) -> tuple[Array]:
        return (tree_recurrence(Inputs(x, log_decay, beta), *rest, key_dim=net.key_dim),)

    recur = jax.jit(sharding.per_shard(model.mesh, on_device, [*[_BY_HEAD] * 3, ("heads",), ("rows",), ("rows",)], [0]))
    return lambda layer, inputs, taps: recur(*inputs, taps, position, subtree_end)[0]


def logits_at(model: Model, weights: Weights, hidden: Hidden, source: Any) -> Float[Array, "vocab rows entries"]:
    chosen = model.constrain(jnp.take_along_axis(hidden, source[..., None], axis=1), "rows", None, "features")
    return model.logits_by_id(weights, model.constrain(chosen, "rows"))


def into_chunks(entries: Entries, size: int) -> tuple[Entries, Int[Array, ""]]:
    """A micro-batch's entries with the axes (chunk, row, entry), and how many chunks hold a real one."""
    rows, length = entries.real.shape
    size = min(size, length)

    def cut(array: Array, fill: Any = 0) -> Array:
        padded = jnp.pad(array, ((0, 0), (0, -length % size)), constant_values=fill)
        return padded.reshape(rows, -1, size).swapaxes(0, 1)

    chunks = jax.tree.map(cut, entries)._replace(temperature=cut(jnp.asarray(entries.temperature), 1.0))
    return chunks, chunks.real.any(axis=(1, 2)).sum()


def from_chunks(array: Any) -> Array:
    """Back to the axes (row, entry), with the last chunk's padding."""
    return array.swapaxes(0, 1).reshape(array.shape[1], -1)


def take(tree: Any, index: Int[Array, ""]) -> Any:
    """One slice along the leading axis of each array."""
    return jax.tree.map(lambda array: jnp.asarray(array)[index], tree)
