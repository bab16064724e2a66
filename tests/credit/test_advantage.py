from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfrl.credit.advantage import assign
from tfrl.credit.config import CreditConfig
from tfrl.episode import Episode, Step

quick = settings(derandomize=True, deadline=None, max_examples=200, database=None)
reward = st.integers(0, 10).map(lambda tenths: tenths / 10)
members = st.lists(st.tuples(reward, st.booleans()), min_size=1, max_size=8)


def advantages(rewards, helped, failed_reward=0.0, scale=False, estimator=None):
    episodes = [Episode("t", "", (), reward=each, helped=help) for each, help in zip(rewards, helped, strict=True)]
    config = CreditConfig(failed_reward=failed_reward, scale_advantage=scale, advantage=estimator)
    return np.array([each.outcome for each in assign(episodes, [{}] * len(episodes), config)])


@pytest.mark.parametrize(
    ("rewards", "helped", "expected"),
    [
        ([1, 0, 0, 0], [0, 0, 0, 0], [0.75, -0.25, -0.25, -0.25]),
        ([1, 0, 0, 0], [0, 1, 1, 1], [0.75, -0.25, -0.25, -0.25]),
        ([1, 1, 0, 0], [0, 1, 0, 0], [0.5, -0.25, -0.25, -0.25]),
        ([1, 0, 1, 1], [1, 0, 1, 1], [0, 0, 0, 0]),
        ([], [], []),
    ],
)
def test_by_hand(rewards, helped, expected):
    assert advantages(rewards, helped).tolist() == expected


def test_scaling_divides_by_the_deviation():
    assert advantages([3, 1], [False, False], scale=True).tolist() == [1, -1]
    assert advantages([0.5, 0], [False, False], scale=True).tolist() == [1, -1]


def test_a_helped_episode_counts_as_the_failed_reward():
    assert advantages([1, -1], [True, False], failed_reward=-1).tolist() == [0, 0]


def test_with_costs_a_helped_episode_counts_as_the_groups_worst():
    assert advantages([0.75, -0.25, -0.5], [True, False, False]) == pytest.approx([-1 / 12, 0, -0.5 + 5 / 12])


@quick
@given(st.lists(st.tuples(st.floats(-2, 2), st.booleans()), min_size=1, max_size=8), st.booleans())
def test_whatever_the_rewards_a_helped_episode_is_never_reinforced_nor_ahead(group, scale):
    rewards, helped = zip(*group, strict=True)
    found = advantages(rewards, helped, scale=scale)
    assert (found[list(helped)] <= min(found.min(), 0)).all()


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize(
    "rewards", [[0.1] * 3, [0.7], [0.1 + 0.2, 0.3], [1e9 + 0.1] * 7, [float(np.float32(0.1)), 0.1]]
)
def test_equal_rewards_give_exactly_zero(rewards, scale):
    assert not advantages(rewards, [False] * len(rewards), scale=scale).any()


@quick
@given(members, reward, reward, st.booleans())
def test_help_never_raises_the_episodes_own_advantage(others, alone, with_help, scale):
    rewards, helped = zip(*others, strict=True)
    before = advantages([alone, *rewards], [False, *helped], scale=scale)[0]
    after = advantages([with_help, *rewards], [True, *helped], scale=scale)[0]
    assert after <= min(before, 0) + 1e-9


@quick
@given(members, reward, reward)
def test_help_never_reinforces_another_episode_through_the_mean(others, alone, gain):
    rewards, helped = zip(*others, strict=True)
    before = advantages([alone, *rewards], [False, *helped])
    after = advantages([alone + gain, *rewards], [True, *helped])
    assert (after <= np.maximum(before, 0) + 1e-9).all()


@quick
@given(members, st.booleans())
def test_no_episode_is_reinforced_more_than_its_group_without_help(group, scale):
    rewards, helped = zip(*group, strict=True)
    plain = advantages(rewards, [False] * len(rewards), scale=scale)
    assert (advantages(rewards, helped, scale=scale) <= np.maximum(plain, 0)).all()


def test_after_interleaved_feedback_recovering_is_better_than_not():
    steps = (Step(0, "a", None, ""), Step(1, "b", None, "", advice="No."), Step(2, "c", None, ""))
    plain = tuple(replace(step, advice="") for step in steps)
    episodes = [Episode("t", "", steps, reward=reward, helped=True) for reward in (1.0, 0.0)]
    recovered, failed, alone = assign([*episodes, Episode("t", "", plain, reward=1.0)], [{}] * 3, CreditConfig())
    assert (recovered.steps.tolist(), failed.steps.tolist()) == ([0, 0, 0.5], [0, 0, -0.5])
    assert recovered.outcome == failed.outcome < 0 < alone.outcome and not alone.steps.any()
