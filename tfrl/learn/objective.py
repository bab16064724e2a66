"""Gives each channel's loss its inputs, and adds up what comes back."""

import dataclasses
from collections.abc import Mapping
from typing import Any, get_args

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from tfrl.credit.config import BatchShape, CreditConfig
from tfrl.credit.loss import Loss, LossInputs, Need, needs_of
from tfrl.credit.pack import Entries, pack
from tfrl.errors import InputError
from tfrl.learn import routing
from tfrl.learn.config import LearnConfig
from tfrl.learn.logprob import logprob
from tfrl.learn.losses import heads
from tfrl.learn.losses.clipped import Clipped
from tfrl.learn.losses.cross_entropy import cross_entropy
from tfrl.learn.losses.kl import Kl
from tfrl.learn.score import take
from tfrl.model.architecture import Architecture

Metrics = dict[str, Array]
Vocab = Float[Array, "vocab rows entries"]
Scores = dict[str, Float[Array, "rows entries"]]
"""Log-probabilities of the targets: "student", "tempered" at the sampler's temperature, "teacher" and "reference"."""

_COUNT = "count of "  # A sum with a count is logged as their quotient.


class Objective:
    def __init__(self, learn: LearnConfig, credit: CreditConfig) -> None:
        built_in: dict[str, Loss] = {
            "policy": Clipped(learn.clip_low, learn.clip_high),
            "cross_entropy": cross_entropy,
            "distill": Kl("teacher", learn.kl),
            "reference_kl": Kl("reference", "reverse"),
            "value": heads.value,
            "chance": heads.chance,
        }
        self._losses = {name: built_in[loss] if isinstance(loss, str) else loss for name, loss in credit.losses.items()}
        self._own = [name for name, loss in credit.losses.items() if not isinstance(loss, str)]
        self._heads, self._whole = credit.heads, credit.needing("actions")

    def of_chunk(
        self, logits: Vocab, others: Mapping[str, Vocab], said: Mapping[str, Array], chunk: Entries, step: Array
    ) -> tuple[Metrics, Scores]:
        """The sums of the losses that go by token. `said` is what the heads say."""
        vocab = {"student": jax.nn.log_softmax(logits, axis=0), **others}
        scores = score_chunk(logits, others, chunk)
        gap = jnp.abs(_log_ratio(scores, chunk)).sum()
        sums = {"loss": jnp.zeros(()), "logprob_gap": gap, _COUNT + "logprob_gap": chunk.sampled.sum(dtype=float)}
        for name, loss in self._losses.items():
            if name not in self._whole:
                seen = {f"{each}_vocab": vocab[each] for each in ("student", *needs_of(loss))}
                self._add(sums, name, chunk, scores, step, head=said.get(name), **seen)
        return sums, scores

    def of_rows(self, scores: Scores, entries: Entries, step: Array) -> Metrics:
        """The sums of the losses that go by action."""

        def by_action(values: Array) -> Array:
            def in_row(row: Array, action: Any) -> Array:
                return jax.ops.segment_sum(row, action, len(row) + 1)[action]

            return jax.vmap(in_row)(jnp.where(entries.real, values, 0), entries.action)

        sums = {"loss": jnp.zeros(())}
        for name in self._whole:
            self._add(sums, name, entries, scores, step, by_action=by_action)
        return sums

    def zeros(self, architecture: Architecture) -> Metrics:
        """Where the sums start."""
        names = jax.eval_shape(lambda: self._of_padding(architecture.vocab_size))
        return {name: jnp.zeros((), jnp.float32) for name in names} | routing.zeros(architecture)

    def check(self, vocab_size: int) -> None:
        """Raises `InputError` for a loss of the user's that fails, or that would train padding."""
        sums = jax.jit(lambda: self._of_padding(vocab_size))() if self._own else {}
        for name in self._own:
            if (found := float(sums[f"loss/{name}"])) != 0:
                raise InputError(f"the loss of {name} is {found:g} where every weight is 0. Multiply it by `weight`")

    def _of_padding(self, vocab_size: int) -> Metrics:
        entries = take(pack([], list(self._losses), BatchShape(4, rows=2))[0].entries, jnp.zeros((), int))
        logits, step = jnp.zeros((vocab_size, *entries.real.shape)), jnp.ones((), int)
        others, said = dict.fromkeys(("teacher", "reference"), logits - 1), dict.fromkeys(self._heads, logits[0])
        by_token, scores = self.of_chunk(logits, others, said, entries, step)
        return by_token | self.of_rows(scores, entries, step)

    def _add(self, sums: Metrics, name: str, entries: Entries, scores: Scores, step: Array, **more: Any) -> None:
        loss, weight = self._losses[name], entries.weights[name]
        more |= {each: scores[each] for each in needs_of(loss) if each in scores}
        x = LossInputs(
            weight=jnp.asarray(weight),
            target=entries.target,
            student=scores["student"],
            sampler=entries.logprob,
            sampled=entries.sampled,
            log_ratio=_log_ratio(scores, entries),
            training_step=step,
            label=entries.label,
            **more,
        )
        try:
            result = loss(x)
        except Exception as error:
            raise InputError(f"the loss of {name} raised {type(error).__name__}: {error}. {_advice(x)}") from error
        values, logged = result if isinstance(result, tuple) else (result, {})
        if jnp.shape(values) != weight.shape:
            raise InputError(f"the loss of {name} must give a number for each entry, in the shape of its `weight`")
        sums[f"loss/{name}"] = values.sum()
        sums["loss"] += sums[f"loss/{name}"]
        for key, value in logged.items():
            key = key if (name, key) == ("policy", "clip_fraction") else f"{name}/{key}"
            sums[key] = jnp.where(weight != 0, value, 0.0).sum()
            sums[_COUNT + key] = (weight != 0).sum(dtype=float)


def score_chunk(logits: Vocab, others: Mapping[str, Vocab], chunk: Any) -> Scores:
    scores = {"tempered": logprob(logits, chunk.target, chunk.temperature), "student": logprob(logits, chunk.target)}
    return scores | {name: _pick(logprobs, chunk.target) for name, logprobs in others.items()}


def add(sums: Metrics, more: Metrics) -> Metrics:
    return sums | {name: sums[name] + value for name, value in more.items()}


def summarize(sums: Metrics) -> Metrics:
    return {
        name: value / jnp.maximum(sums.get(_COUNT + name, 1), 1)
        for name, value in routing.summarize(sums).items()
        if not name.startswith(_COUNT)
    }


def _pick(logprobs: Vocab, target: Int[Array, "rows entries"]) -> Array:
    return jnp.take_along_axis(logprobs, target[None], axis=0)[0]


def _log_ratio(scores: Scores, entries: Entries) -> Array:
    return scores["tempered"] - jnp.where(entries.sampled, entries.logprob, jax.lax.stop_gradient(scores["tempered"]))


def _advice(x: LossInputs) -> str:
    absent = [field.name for field in dataclasses.fields(x) if getattr(x, field.name) is None]
    return f"Its `needs`, among {get_args(Need)}, leave these inputs None: {', '.join(absent)}"
