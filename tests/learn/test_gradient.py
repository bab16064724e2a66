import functools
import subprocess
import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.credit.scripted import HINTS
from tests.devices import simulated
from tests.learn.small import ALL, LEARN, PATH, assert_close, gradient_of, padded, path_logits, perturbed
from tfrl.chat.hint import HintFormat
from tfrl.credit.batch import make_batch
from tfrl.credit.config import BatchShape
from tfrl.credit.pack import pack
from tfrl.episode import Message
from tfrl.learn.state import init_state
from tfrl.learn.step import make_train_step
from tfrl.model.config import Lora
from tfrl.model.hub import load

# Of `rich_groups`, by hand. The first group's rewards are 1, 0 and a helped 1, and the second's are a helped 1, 0.5
# and a helped 0.
ADVANTAGES = [[1 / 3, -1 / 3, -1 / 3, None], [-1 / 6, 0, -1 / 6], [0]]


@functools.partial(jax.jit, static_argnums=0)
@functools.partial(jax.value_and_grad, argnums=1)
def path_loss(model, weights, ids, mask, kind, weight, old, temperature, other):
    logits = path_logits(model, weights, ids)
    logprobs, chosen = jax.nn.log_softmax(logits), jax.nn.one_hot(jnp.roll(ids, -1), logits.shape[-1])
    ratio = jnp.exp(mask * ((chosen * jax.nn.log_softmax(logits / temperature)).sum(-1) - old))
    other = jax.nn.log_softmax(other)
    kinds = [
        -weight * (chosen * logprobs).sum(-1),
        -jnp.minimum(ratio * weight, jnp.clip(ratio, 0.8, 1.3) * weight),
        weight * (jnp.exp(other) * (other - logprobs)).sum(-1),
        weight * (jnp.exp(logprobs) * (logprobs - other)).sum(-1),
    ]
    return (jnp.stack(kinds)[kind] * mask).sum()


def path_by_path(model, chat, groups, weights, teacher, reference, direction):
    """Each term's loss and gradient, from one plain causal pass for each action and term."""
    found, action_tokens = defaultdict(list), 0

    def add(term, kind, weight, context, ids, old=0.0, temperature=1.0, scorer=None, scorer_context=None):
        at = slice(len(context) - 1, len(context) - 1 + len(ids))
        mask, olds = np.zeros((2, PATH), np.float32)
        mask[at], olds[at] = 1, old
        other = np.zeros((PATH, model.architecture.vocab_size), np.float32)
        if scorer is not None:
            logits = np.asarray(path_logits(model, scorer, padded(scorer_context + ids)))
            other[at] = logits[len(scorer_context) - 1 :][: len(ids)]
        kind = ["cross-entropy", "ratio", "forward", "reverse"].index(kind)
        path = padded(context + ids)
        found[term].append(path_loss(model, weights, path, mask, kind, float(weight), olds, temperature, other))

    for group, advantages in zip(groups, ADVANTAGES, strict=True):
        for episode, feedback, advantage in zip(group.episodes, group.feedback, advantages, strict=True):
            if episode.ending == "broken":
                continue
            for step in [*episode.steps, *(step for step in episode.rejected if step.attempt == 0)]:
                context, span = episode.context(step.span), episode.spans[step.span]
                notes = [note for note in feedback if note.step == step.index and note.attempt == step.attempt]
                faults = [note for note in notes if note.fault]
                action_tokens += len(span.ids)
                if span.origin == "sampled":
                    after_help = any(earlier.attempt or earlier.advice for earlier in episode.steps[: step.index])
                    weight = (0 if after_help else 1.5 * advantage) + (-0.2 if faults else 0.4 if notes else 0)
                    add("policy", "ratio", weight, context, span.ids, span.logprobs, span.temperature)
                    add("reference_kl", "reverse", 0.1, context, span.ids, scorer=reference, scorer_context=context)
                    if notes and not faults:
                        add("verified", "cross-entropy", 0.7, context, span.ids)
                elif not faults:
                    add("retry", "cross-entropy", 0.6, context, span.ids)
                    hint = [note for note in feedback if note.fault and (note.step, note.attempt) == (step.index, 0)]
                    add("follow", "cross-entropy", 0.8, chat.insert(context, HINTS.messages(hint)), span.ids)
                if faults:
                    hinted = chat.insert(context, HINTS.messages(faults))
                    add("distill", direction, 0.5, context, span.ids, scorer=teacher, scorer_context=hinted)
                for fault in faults:
                    after = chat.extend(context, span.ids, [Message("user", step.observation)])
                    ids, start = chat.aside(after, HINTS.aside([fault]))
                    add("interleave", "cross-entropy", 0.3, ids[:start], ids[start:])
    return {term: jax.tree.map(lambda *x: np.sum(x, axis=0) / action_tokens, *parts) for term, parts in found.items()}


def only(term, batch):
    weights = {name: weight * (name == term) for name, weight in batch.entries.weights.items()}
    return batch._replace(entries=batch.entries._replace(weights=weights))


@pytest.fixture(scope="module")
def expected(setting):
    state = setting.spread_state()
    arguments = setting.weights, state.teacher, state.reference, "forward"
    return path_by_path(setting.model, setting.chat, setting.stale_groups, *arguments)


@pytest.mark.parametrize(
    ("shape", "micro_batches"),
    [(BatchShape(512), 1), (BatchShape(96, entries=48, rows=3), 2), (BatchShape(112), 3)],
    ids=["one row", "rows of three with an empty one", "three rows"],
)
def test_each_term_equals_the_path_by_path_reference_however_the_batch_is_split(
    setting, expected, shape, micro_batches
):
    batch, stats = make_batch(setting.stale_groups, setting.chat, ALL, shape)
    assert batch.micro_batches == micro_batches and stats["skipped_hints"] == stats["skipped_too_long"] == 0
    state = setting.spread_state()
    together, _ = gradient_of(setting.model, LEARN, ALL, state, batch)
    assert 0 < together["clip_fraction"] < 1
    assert together["loss"] == pytest.approx(sum(loss for loss, _ in expected.values()), rel=1e-4)
    assert set(expected) == set(ALL.active)
    for term, (loss, gradient) in expected.items():
        assert together[f"loss/{term}"] == pytest.approx(loss, rel=1e-4), term
        assert_close(gradient_of(setting.model, LEARN, ALL, state, only(term, batch))[1]["model"], gradient)


def test_lora_with_reverse_kl_and_remat_equals_the_reference(setting):
    model, weights = load(setting.source, lora=Lora(2, 2.0, ("v_proj", "up_proj")), known_ids=setting.chat.vocab_size)
    learn = replace(LEARN, kl="reverse", remat=True)
    student, teacher = (weights | {"lora": perturbed(weights["lora"], seed)} for seed in (1, 2))
    state = init_state(model, weights, learn, ALL)
    assert set(state.teacher) == set(state.reference) == {"lora"}
    state = state._replace(params={"model": {"lora": student["lora"]}, "heads": {}}, teacher={"lora": teacher["lora"]})
    metrics, gradient = gradient_of(model, learn, ALL, state, setting.batch(setting.stale_groups))
    expected = path_by_path(model, setting.chat, setting.stale_groups, student, teacher, weights, "reverse")
    for term, (loss, _) in expected.items():
        assert metrics[f"loss/{term}"] == pytest.approx(loss, rel=1e-3, abs=2e-8), term  # A KL near 0 cancels.
    assert_close(gradient, jax.tree.map(lambda *x: sum(x), *(whole["lora"] for _, whole in expected.values())))


def test_empty_micro_batches_change_nothing(setting):
    batch, state = setting.batch(setting.stale_groups), setting.spread_state()
    longer = batch._replace(micro_batches=batch.micro_batches + 2)
    np.testing.assert_equal(
        *(jax.device_get(gradient_of(setting.model, LEARN, ALL, state, b)) for b in (batch, longer))
    )


def test_a_hint_moves_only_the_terms_that_read_it(setting):
    state = setting.spread_state()
    batches = [setting.batch(setting.stale_groups, replace(ALL, hints=HintFormat((f"{x} {{text}}",)))) for x in "xy"]
    first, second = (gradient_of(setting.model, LEARN, ALL, state, batch)[0] for batch in batches)
    assert {name for name in first if first[name] != second[name]} == {"loss", "loss/distill", "loss/follow"}


def test_logits_of_a_whole_row_never_exist(setting):
    tokens, vocab = 8192, 152_064
    model = replace(setting.model, architecture=replace(setting.model.architecture, vocab_size=vocab, layers=1))
    learn = replace(LEARN, logit_chunk=64)
    state = jax.eval_shape(lambda: init_state(model, model.init(jax.random.key(0)), learn, ALL))
    batch, _, _ = pack([], ALL.active, BatchShape(tokens), taught=True)
    memory = make_train_step(model, learn, ALL).lower(state, batch).compile().memory_analysis()
    assert memory.temp_size_in_bytes < tokens * vocab * 4 / 8
    assert memory.alias_size_in_bytes > 0.99 * memory.output_size_in_bytes


SHARDED = """
import sys
from pathlib import Path
import jax, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
from tests.learn.small import *

setting, mesh = Setting(Path(sys.argv[1])), Mesh(np.array(jax.devices()), ("data",))
batch = setting.batch(setting.stale_groups, shape=BatchShape(96, entries=32, rows=4))
assert batch.entries.real.any(axis=-1).sum() % 4
batch = jax.tree.map(lambda x: jax.device_put(x, NamedSharding(mesh, P(None, "data") if x.ndim else P())), batch)
assert len(batch.student.ids.sharding.device_set) == 4
state, metrics = setting.train_step(jax.device_put(setting.spread_state(), NamedSharding(mesh, P())), batch)
# Adam's first moment after one step is a tenth of the clipped gradient.
gradient = flat(state.opt_state.mu) * 10 * max(1, float(metrics["grad_norm"]))
np.savez(sys.argv[2], loss=metrics["loss"], gradient=gradient)
"""


def test_ragged_groups_on_four_devices(setting, expected, tmp_path):
    command = [sys.executable, "-c", SHARDED, setting.source.folder, tmp_path / "out.npz"]
    subprocess.run(command, env=simulated(4), cwd=Path(__file__).parents[2], check=True, timeout=600)
    loss, gradient = jax.tree.map(lambda *x: sum(x), *expected.values())
    with np.load(tmp_path / "out.npz") as found:
        assert found["loss"] == pytest.approx(loss, rel=1e-4)
        assert_close(found["gradient"], gradient)
