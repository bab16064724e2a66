"""Numbers worked out by hand: first for the functions, then for each term from episodes to the loss."""

from dataclasses import dataclass, replace
from math import log
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.credit.scripted import Turn, action_ids, group, play
from tests.learn.small import gradient_of
from tfrl.chat.hint import HintFormat
from tfrl.credit.batch import make_batch
from tfrl.credit.config import BatchShape, CreditConfig
from tfrl.learn.config import LearnConfig
from tfrl.learn.losses.clipped import Clipped
from tfrl.learn.losses.kl import kl
from tfrl.learn.state import init_state
from tfrl.learn.step import learning_rate
from tfrl.model.architecture import Architecture
from tfrl.model.layers import Outputs

A, B, STOP = 0, 1, 2


def test_clipping_stops_the_gradient_only_where_the_advantage_pushes():
    log_ratio, advantage = jnp.log(jnp.array([1.1, 2, 0.5, 2, 0.5])), jnp.array([2.0, 1, 1, -1, -1])
    loss, backward, logged = jax.vjp(
        lambda x: Clipped(0.2, 0.3)(SimpleNamespace(log_ratio=x, weight=advantage)), log_ratio, has_aux=True
    )
    np.testing.assert_allclose(loss, [-2.2, -1.3, -0.5, 2, 0.8], rtol=1e-6)
    np.testing.assert_allclose(backward(jnp.ones(5))[0], [-2.2, 0, -0.5, 2, 0], rtol=1e-6)
    assert logged["clip_fraction"].tolist() == [False, True, False, False, True]


def test_kl_in_both_directions_ignores_masked_ids():
    p, q = jnp.array([log(0.5), log(0.5), -1e9]), jnp.array([log(0.25), log(0.75), -1e9])
    assert kl(p, q) == pytest.approx(0.143841, abs=1e-6)
    assert kl(q, p) == pytest.approx(0.130812, abs=1e-6)


def test_the_learning_rate_warms_up_and_decays():
    learn = LearnConfig(learning_rate=1.0, warmup_steps=2, decay_steps=4, final_fraction=0.2)
    rates = [learning_rate(learn, jnp.int32(step)) for step in (0, 1, 2, 4, 6, 99)]
    np.testing.assert_allclose(rates, [0.5, 1, 1, 0.6, 0.2, 0.2], rtol=1e-6)
    assert learning_rate(LearnConfig(learning_rate=0.5), jnp.int32(99)) == 0.5


@dataclass(frozen=True)
class Unigram:
    """A model whose weights are its logits, whatever the context."""

    vocab_size: int
    dtype: str = "float32"
    mesh = None
    operands = "float32"

    def constrain(self, x, *axes):
        return x

    @property
    def architecture(self):
        return Architecture("llama", self.vocab_size, 1, 1, 1, 1, 1, 2, 8)

    def apply(self, weights, tokens, *mixers):
        return Outputs(jnp.ones((*tokens.shape, 1)), None)

    def logits_by_id(self, weights, hidden):
        return jnp.moveaxis(hidden * weights["logits"], -1, 0)

    def split(self, weights):
        return weights, {}

    def merge(self, trained, frozen):
        return trained


@dataclass(frozen=True)
class Unlikelihood:
    """A user's own term."""

    name: str = "unlikelihood"

    def weight(self, episode, step, feedback, advantage):
        return 3.0 * any(note.fault for note in feedback)

    def loss(self, logprobs, target):
        return -jnp.log1p(-jnp.exp(jnp.take_along_axis(logprobs, target[..., None], -1)[..., 0]))


def test_each_term_by_hand(setting):
    chat = setting.chat
    model, word = Unigram(chat.vocab_size), action_ids(chat, "test")[0]

    def unigram(*chances):
        logits = np.full(chat.vocab_size, -1e9, np.float32)
        logits[[A, B, STOP, word]] = np.log(chances)
        return {"logits": jnp.asarray(logits)}

    # The first wins with A, at a ratio of (1/2) / (1/4), which is clipped. The second draws B at a temperature of 1/2,
    # where the model gives it 4/22 and the sampler gave it 2/22, and is retried. That makes 4 action tokens.
    won = play(chat, [Turn((A,), notes=("progress",))], 1, logprobs=lambda *_: [log(1 / 4)])
    turn = Turn((B,), notes=("fault",), retry=(A, STOP), temperature=0.5)
    episode, [fault] = play(chat, [turn], 0, logprobs=lambda _, ids, __: [log(2 / 22)] * len(ids))
    credit = CreditConfig(
        outcome=2.0,
        reference_kl=0.1,
        interleave=0.3,
        step_penalty=0.25,
        step_bonus=0.5,
        distill=0.5,
        retry=0.6,
        follow=0.8,
        verified=0.7,
        hints=HintFormat(interleaved="{text}"),
        terms=(Unlikelihood(),),
    )
    batch, _ = make_batch([group(won, (episode, (replace(fault, text="test"),)))], chat, credit, BatchShape(64))
    state = init_state(model, unigram(1 / 2, 1 / 4, 1 / 8, 1 / 8), LearnConfig(), credit)
    state = state._replace(teacher=unigram(1 / 8, 1 / 4, 1 / 2, 1 / 8), reference=unigram(1 / 4, 1 / 4, 1 / 4, 1 / 4))
    metrics, _ = gradient_of(model, LearnConfig(), credit, state, batch)

    expected = {
        "loss/policy": (-(2 * 0.5 + 0.5) * 1.2 + (2 * 0.5 + 0.25) * 2) / 4,
        "loss/reference_kl": 0.1 * 2 * (log(2) / 2 - 2 * log(2) / 8) / 4,
        "loss/interleave": 0.3 * (log(8) + log(8)) / 4,
        "loss/distill": 0.5 * (-log(4) / 8 + log(4) / 2) / 4,
        "loss/retry": 0.6 * (log(2) + log(8)) / 4,
        "loss/follow": 0.8 * (log(2) + log(8)) / 4,
        "loss/verified": 0.7 * log(2) / 4,
        "loss/unlikelihood": 3 * log(4 / 3) / 4,
    }
    expected |= {"loss": sum(expected.values()), "clip_fraction": 0.5, "logprob_gap": log(2)}
    assert {name: float(value) for name, value in metrics.items()} == pytest.approx(expected, abs=1e-6)
