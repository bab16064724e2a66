"""The loss of a batch and its gradient.

Both loops, over micro-batches and over chunks of entries, run to a count that is known only at run time, and take the
gradient inside. So padding costs nothing, and a chunk's logits are never kept.

An action may span chunks. A loss by action therefore gets a pass that only scores, and its derivative by each score
then enters the chunks as a constant weight, which gives the exact gradient.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from tfrl.credit.config import CreditConfig
from tfrl.credit.pack import Batch, Entries
from tfrl.credit.tree import Tokens
from tfrl.learn import heads, routing
from tfrl.learn.config import LearnConfig
from tfrl.learn.objective import Metrics, Objective, Scores, Vocab, add, score_chunk
from tfrl.learn.score import forward, from_chunks, into_chunks, logits_at, take
from tfrl.learn.state import TrainState, params_shardings
from tfrl.model.layers import Hidden
from tfrl.model.transformer import UNKNOWN_LOGIT, Model, Weights

Params = dict[str, Weights]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Scorer:
    """A model that gets no gradient: a teacher, or the reference."""

    model: Model = field(metadata={"static": True})
    weights: Weights


def sums_and_gradient(
    model: Model,
    learn: LearnConfig,
    credit: CreditConfig,
    state: TrainState,
    batch: Batch,
    first: Any,
    end: Any,
    separate: Scorer | None = None,
) -> tuple[Metrics, Params]:
    """Of the micro-batches from `first` up to `end`. Both add up over the parts of a batch."""
    if set(batch.entries.weights) != set(credit.active):
        raise ValueError(f"The batch has the terms {sorted(batch.entries.weights)}, not {sorted(credit.active)}.")
    objective, step = Objective(learn, credit), state.step + 1

    def merged(trained: Weights | None) -> Weights:
        assert trained is not None, "The state was made for other terms."
        return model.merge(trained, state.frozen)

    def placed(gradient: Params) -> Params:
        return jax.lax.with_sharding_constraint(gradient, params_shardings(model, gradient)) if model.mesh else gradient

    def add_micro_batch(index: Array, carry: tuple[Metrics, Params]) -> tuple[Metrics, Params]:
        tokens, teacher_tokens, entries = take((batch.student, batch.teacher, batch.entries), index)
        # The rows that only score come first, so that their memory is free before the student's is held.
        scorers, vocab = {}, model.architecture.vocab_size
        if names := credit.needing("teacher"):
            teacher = separate or Scorer(model, merged(state.teacher))
            scorers["teacher"] = _logprobs(teacher, vocab, teacher_tokens, entries, names, "teacher_source")
        if names := credit.needing("reference"):
            reference = Scorer(model, merged(state.reference))
            scorers["reference"] = _logprobs(reference, vocab, tokens, entries, names, "source")
        hidden, backward, routes = jax.vjp(
            lambda p: forward(model, merged(p["model"]), tokens, learn.remat)[:], state.params, has_aux=True
        )
        chunks, count = into_chunks(entries, learn.logit_chunk)

        def others_of(chunk: Entries) -> dict[str, Vocab]:
            return {name: scorer(chunk) for name, scorer in scorers.items()}

        def score(chunk: Entries) -> Scores:
            logits = logits_at(model, merged(state.params["model"]), hidden, chunk.source)
            return score_chunk(logits, others_of(chunk), chunk)

        sums, slopes = routing.add(carry[0], routes, tokens, entries), Scores()
        if credit.needing("actions"):
            by_action, slopes = _by_action(objective, score, chunks, count, step)
            sums = add(sums, by_action)

        def add_chunk(number: Array, carry: tuple[Metrics, tuple[Params, Hidden]]) -> Any:
            chunk, slope = take((chunks, slopes), number)
            others = others_of(chunk)

            def chunk_loss(params: Params, hidden: Hidden) -> tuple[Array, Metrics]:
                logits = logits_at(model, merged(params["model"]), hidden, chunk.source)
                said = heads.outputs(params["heads"], hidden, chunk.source)
                sums, scores = objective.of_chunk(logits, others, said, chunk, step)
                return sum(((slope[name] * scores[name]).sum() for name in slope), sums["loss"]), sums

            gradients, sums = jax.grad(chunk_loss, (0, 1), has_aux=True)(state.params, hidden.astype(jnp.float32))
            gradient, d_hidden = optax.tree.add(carry[1], gradients)
            return add(carry[0], sums), (placed(gradient), model.constrain(d_hidden, "rows", None, "features"))

        start = sums, (carry[1], jnp.zeros(hidden.shape, jnp.float32))
        sums, (gradient, d_hidden) = jax.lax.fori_loop(0, count, add_chunk, start)
        return sums, placed(optax.tree.add(gradient, backward(d_hidden.astype(hidden.dtype))[0]))

    start = objective.zeros(model.architecture), placed(optax.tree.zeros_like(state.params))
    return jax.lax.fori_loop(first, end, add_micro_batch, start)


def _by_action(
    objective: Objective, score: Callable[[Entries], Scores], chunks: Entries, count: Array, step: Array
) -> tuple[Metrics, Scores]:
    """The sums of the losses by action, and their derivatives by the student's scores, in chunks."""

    def add_scores(number: Array, found: Scores) -> Scores:
        return {name: found[name].at[number].set(values) for name, values in score(take(chunks, number)).items()}

    def loss(scores: Scores) -> tuple[Array, Metrics]:
        scores, entries = jax.tree.map(from_chunks, (scores, chunks))
        sums = objective.of_rows(scores, entries, step)
        return sums["loss"], sums

    start = {name: jnp.zeros(chunks.real.shape) for name in jax.eval_shape(score, take(chunks, count * 0))}
    slopes, sums = jax.grad(loss, has_aux=True)(jax.lax.fori_loop(0, count, add_scores, start))
    return sums, {name: slopes[name] for name in ("student", "tempered")}


def _logprobs(
    scorer: Scorer, vocab: int, tokens: Tokens, entries: Entries, channels: Sequence[str], source: str
) -> Callable[[Entries], Vocab]:
    """On one micro-batch, over the student's `vocab`. It computes nothing where its channels have no weight."""
    model, weights = scorer.model, scorer.weights

    def is_wanted(part: Entries) -> Array:
        return jnp.any(jnp.stack([part.weights[name] for name in channels]))

    unused = jnp.zeros((*tokens.ids.shape, model.architecture.hidden_size), model.dtype)
    hidden = jax.lax.cond(is_wanted(entries), lambda: forward(model, weights, tokens).hidden, lambda: unused)

    def logprobs(chunk: Entries) -> Vocab:
        logits = jax.lax.cond(
            is_wanted(chunk),
            lambda: logits_at(model, weights, hidden, getattr(chunk, source)),
            lambda: jnp.zeros((model.architecture.vocab_size, *chunk.real.shape), jnp.float32),
        )
        if more := vocab - len(logits):  # Models of one tokenizer pad their vocabularies to different sizes.
            logits = jax.lax.pad(logits, jnp.float32(UNKNOWN_LOGIT), [(0, more, 0), (0, 0, 0), (0, 0, 0)])
        return jax.nn.log_softmax(logits, axis=0)  # Outside, so that it is not fused with the product.

    return logprobs
