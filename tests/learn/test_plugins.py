"""The plug-ins of the method, written outside the package: those of docs/examples, and others here."""

from dataclasses import dataclass, replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import tfrl
from tests.credit.scripted import HINTS, Turn, group, play, read_back
from tests.credit.test_advantage import advantages
from tests.learn.small import LEARN, PATH, assert_close, gradient_of, padded, path_logits, perturbed, slow_logprobs
from tfrl import user_code
from tfrl.credit.advantage import assign
from tfrl.credit.batch import make_batch
from tfrl.learn.losses.cross_entropy import cross_entropy
from tfrl.learn.objective import Objective, summarize
from tfrl.learn.state import init_state
from tfrl.model.architecture import Architecture

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


def example(name):
    return user_code.find(f"{EXAMPLES}/{name}")


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.name)
def test_an_idea_is_a_short_file_that_the_tutorial_shows(path):
    assert len(path.read_text().splitlines()) < 40
    assert path.read_text().partition("\n\n\n")[2] in (EXAMPLES.parent / "extending.md").read_text()


def test_leave_one_out_by_hand_and_help_does_not_pay_under_it():
    estimator = example("leave_one_out.py:leave_one_out")
    assert advantages([1, 0, 0.5], [False] * 3, estimator=estimator).tolist() == [0.75, -0.75, 0]
    assert advantages([1, 1, 0], [False, True, False], estimator=estimator).tolist() == [0.5, -0.5, -0.5]
    assert advantages([1], [False], estimator=estimator).tolist() == [0]


@pytest.mark.parametrize("field", ["reward", "solved", "rewards"])
def test_help_does_not_pay_wherever_an_estimator_looks(field):
    def estimator(rewards):
        found = np.array([getattr(each, field) for each in rewards.episodes])
        found = np.array([each["a"] for each in found] if field == "rewards" else found, float)
        return found - found.mean()

    episodes = [tfrl.Episode("t", "", (), reward=n, solved=bool(n), helped=bool(n), rewards={"a": n}) for n in (1, 0)]
    assert assign(episodes, [{}, {}], tfrl.CreditConfig(advantage=estimator))[0].outcome == 0


def test_advantages_by_step_end_at_the_first_accepted_retry(setting):
    def estimator(rewards):
        return [tfrl.Advantage(0, np.full(3, each - rewards.final.mean())) for each in rewards.final]

    turns = [Turn("a"), Turn("b", notes=("fault",), retry="c"), Turn("d")]
    episodes = [play(setting.chat, each, 1)[0] for each in (turns, [Turn("a")] * 3)]
    assert assign(episodes, [{}, {}], tfrl.CreditConfig(advantage=estimator))[0].steps.tolist() == [-0.5, -0.5, 0]
    with pytest.raises(tfrl.RunError, match="`returns`"):
        assign(episodes[1:], [{}], tfrl.CreditConfig(advantage=estimator, value=1.0))


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        (lambda turn: tfrl.Target(replace(turn, context=(1,)), 1.0), "not the trajectory's"),
        (lambda turn: tfrl.Target(turn, 1.0, (turn.context, "text")), "token ids"),
        (lambda turn: tfrl.Target(turn, np.nan), "must be finite"),
    ],
)
def test_a_wrong_target_is_named(setting, target, cause):
    class Wrong:
        name, loss = "wrong", cross_entropy

        def targets(self, trajectory):
            return map(target, trajectory.turns)

    credit = tfrl.CreditConfig(channels=(Wrong(),))
    assert credit.losses["wrong"] is cross_entropy
    with pytest.raises(tfrl.RunError, match=cause):
        setting.batch([group(play(setting.chat, [Turn("a")]))], credit)


def test_what_a_loss_logs_replaces_no_other_figure():
    credit = tfrl.CreditConfig(policy_loss=lambda x: (x.weight, {"loss": x.student, "reward": x.student}))
    logged = summarize(Objective(LEARN, credit).zeros(Architecture("llama", 16, 2, 2, 1, 1, 1, 2, 8)))
    assert set(logged) == {"loss", "loss/policy", "logprob_gap", "policy/loss", "policy/reward"}


@pytest.mark.parametrize(
    ("estimator", "cause"),
    [
        (lambda rewards: [0.0], "1 advantages for a group of 2"),
        (lambda rewards: [np.nan, 0], "must be finite"),
        (lambda rewards: [tfrl.Advantage(0, np.ones(3))] * 2, "3 advantages for 0 steps"),
    ],
)
def test_a_wrong_estimate_is_named(estimator, cause):
    with pytest.raises(tfrl.RunError, match=cause):
        advantages([1, 0], [False, False], estimator=estimator)


@pytest.mark.parametrize(("step", "weight"), [(1, 0.1), (26, 0.05), (99, 0)])
def test_a_new_channel_trains_the_observations_and_fades(setting, step, weight):
    episode, _ = played = play(setting.chat, [Turn("read", "def a"), Turn("test", "failed")])
    credit = tfrl.CreditConfig(outcome=0.0, channels=(example("observations.py:Observations")(),))
    batch, stats = make_batch([group(played)], setting.chat, credit, tfrl.BatchShape(112), training_step=step)
    path = episode.context(4) + episode.spans[4].ids
    places = [len(episode.context(span)) + n for span in (2, 4) for n in range(len(episode.spans[span].ids))]
    found = read_back(batch, "observations")
    assert [entry[:2] for entry in found] == [(path[:place], path[place]) for place in places if weight]
    assert [entry[2] * stats["action_tokens"] for entry in found] == pytest.approx([weight] * len(found))


@dataclass(frozen=True)
class Mixed:
    """Nothing sensible, but every log-probability counts, by token and by action."""

    needs = ("actions", "teacher", "reference")

    def __call__(self, x):
        lead = jnp.tanh(x.by_action(x.teacher - x.student) / x.length)
        return x.weight * x.training_step * (lead * x.student + (x.reference - x.sampler) * x.log_ratio)


@dataclass(frozen=True)
class Everywhere:
    loss: tfrl.Loss
    name = "mixed"

    def targets(self, trajectory):
        return [tfrl.Target(turn, 0.5) for turn in trajectory.turns]


def test_losses_by_action_equal_a_dense_reference_off_policy_with_actions_longer_than_a_chunk(setting):
    model, chat, rng = setting.model, setting.chat, np.random.default_rng(0)
    stale, state = perturbed(setting.weights, 3), setting.spread_state()

    def turn(length, **options):
        return Turn((*rng.integers(10, 200, length).tolist(), min(chat.stop_ids)), **options)

    def sampler(context, ids, temperature):
        return slow_logprobs(model, stale, context, ids, temperature)

    rewards = [1.0, 0.0, 0.25, 0.0, 0.75]
    played = [
        play(chat, [turn(9 + 2 * n, temperature=0.7), turn(17 - n, notes=("fault",))], reward, logprobs=sampler)
        for n, reward in enumerate(rewards)
    ]
    gspo, learn = example("gspo.py:Gspo")(0.05, 0.05), replace(LEARN, logit_chunk=8)
    estimator = example("leave_one_out.py:leave_one_out")
    credit = tfrl.CreditConfig(advantage=estimator, policy_loss=gspo, channels=(Everywhere(Mixed()),))
    batch, stats = make_batch([group(*played)], chat, credit, tfrl.BatchShape(PATH, rows=2))
    assert batch.micro_batches > 1

    def logprobs(weights, path, temperature=1.0):
        every = jax.nn.log_softmax(path_logits(model, weights, path) / temperature)
        return jnp.take_along_axis(every, jnp.roll(path, -1)[:, None], 1)[:, 0]

    @jax.jit
    def dense(path, mask, old, teacher, temperature, advantage):
        def losses(weights):
            student, log_ratio = logprobs(weights, path), logprobs(weights, path, temperature) - old
            ratio = jnp.exp(log_ratio.mean(where=mask))
            lead = jnp.tanh((teacher - student).mean(where=mask))
            mixed = lead * student + (logprobs(state.reference, path) - old) * log_ratio
            policy = -jnp.minimum(ratio * advantage, jnp.clip(ratio, 0.95, 1.05) * advantage)
            both = jnp.stack([policy, 0.5 * mixed.sum(where=mask)]) / stats["action_tokens"]
            return both, both

        return jax.jacrev(losses, has_aux=True)(setting.weights)

    parts = []
    for (episode, feedback), reward in zip(played, rewards, strict=True):
        for step in episode.steps:
            context, span = episode.context(step.span), episode.spans[step.span]
            hinted = chat.insert(context, HINTS.messages(feedback)) if step.index else context
            arrays = np.zeros((3, PATH), np.float32)
            taught = slow_logprobs(model, state.teacher, hinted, span.ids)
            arrays[:, len(context) - 1 :][:, : len(span.ids)] = np.ones(len(span.ids)), span.logprobs, taught
            advantage = reward - (sum(rewards) - reward) / 4
            parts.append(dense(padded(context + span.ids), arrays[0] > 0, *arrays[1:], span.temperature, advantage))
    gradients, losses = jax.tree.map(lambda *each: np.sum(each, axis=0), *parts)

    for index, name in enumerate(("policy", "mixed")):
        weights = {other: weight * (other == name) for other, weight in batch.entries.weights.items()}
        alone = batch._replace(entries=batch.entries._replace(weights=weights))
        metrics, gradient = gradient_of(model, learn, credit, state, alone)
        assert metrics["loss"] == metrics[f"loss/{name}"] == pytest.approx(losses[index], rel=1e-3)
        assert_close(gradient["model"], jax.tree.map(lambda leaf, index=index: leaf[index], gradients))
        assert name != "policy" or 0 < metrics["clip_fraction"] < 1


@pytest.mark.parametrize(
    ("loss", "cause"),
    [
        (lambda x: x.weight * (x.teacher - x.student), "TypeError.*`needs`.*None: teacher"),
        (lambda x: (x.weight * x.student).sum(), "a number for each entry"),
        (lambda x: -x.student, "Multiply it by `weight`"),
        (lambda x: x.weight * x.student / x.weight, "is nan where every weight is 0"),
    ],
)
def test_a_wrong_loss_is_named_before_any_work(loss, cause):
    with pytest.raises(tfrl.InputError, match=cause):
        Objective(LEARN, tfrl.CreditConfig(policy_loss=loss)).check(16)


@dataclass(frozen=True)
class Factored(tfrl.Optax):
    def transformation(self, rate):
        return optax.chain(optax.trace(0.9), optax.adafactor(rate, min_dim_size_to_factor=2))


def test_an_optimizers_state_is_whatever_it_makes(setting):
    state = init_state(setting.model, setting.weights, tfrl.LearnConfig(optimizer=Factored()), tfrl.CreditConfig())
    assert jax.tree.structure(state.opt_state[0].trace) == jax.tree.structure(state.params)
    with pytest.raises(tfrl.InputError, match="lion"):
        tfrl.Optax("lian")
    with pytest.raises(tfrl.InputError, match="value"):
        tfrl.Optax("lbfgs")
    params = {"a": jnp.ones(2)}
    assert all(leaf is not params["a"] for leaf in jax.tree.leaves(tfrl.Optax("contrib.prodigy").init(params)))
