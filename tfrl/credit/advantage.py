"""From a group's episodes to their advantages, under the rule that help never pays."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tfrl.credit.config import CreditConfig
from tfrl.credit.estimators.protocol import Advantage, Estimator, Rewards
from tfrl.credit.questions import Scores
from tfrl.credit.shaping import step_rewards
from tfrl.episode import Episode
from tfrl.errors import RunError


def assign(
    episodes: Sequence[Episode], scores: Sequence[Scores], config: CreditConfig, training_step: int = 1
) -> list[Advantage]:
    """For the whole episodes of one group.

    A helped episode counts as failed, whether a retry or interleaved feedback helped it. That lowers the mean, which
    would flatter the others, so a positive advantage is capped at what the rewards as they stand would give:

        counted = min(failed_reward, min(rewards)) if helped else reward
        advantage = min(estimate(counted), max(0, estimate(reward)))

    Costs can take a failure below `failed_reward`, hence the group's lowest reward. With the group's mean, a helped
    episode is never ahead of another, and its advantage is never positive. And for rewards of at least `failed_reward`:

    - helping an episode never raises its own advantage, whatever the help does to its reward;
    - nor does it raise the positive advantage of another, unless the help lowers the reward.

    The negative advantage of another can move toward zero, since one more of its group now counts as failed.
    With `scale_advantage`, the first promise and the cap hold, but not the second.

    All that is of the steps up to the first help. Those after interleaved feedback are compared among the episodes that
    got some, so that recovering is better than not recovering.
    """
    if not episodes:
        return []
    rewards = _rewards(episodes, scores, config, training_step)
    actual = _estimate(config.estimator, rewards)
    if config.value and any(each.returns is None for each, one in zip(actual, episodes, strict=True) if _acted(one)):
        raise RunError("credit.value needs targets: have credit.advantage give an Advantage with `returns`")
    if not any(rewards.helped):
        return actual
    counted = _estimate(config.estimator, _as_failed(rewards, config.failed_reward))
    capped = list(map(_capped, counted, actual, episodes, rewards.helped))
    advised = [member for member, each in enumerate(episodes) if _is_only_advised(each)]
    if len(advised) > 1:
        among = _rewards([episodes[at] for at in advised], [scores[at] for at in advised], config, training_step)
        recoveries = _estimate(config.estimator, replace(among, helped=[False] * len(advised)))
        for member, recovery in zip(advised, recoveries, strict=True):
            after = episodes[member].unaided_steps
            capped[member].steps[after:] = config.outcome * recovery.outcome + recovery.steps[after:]
    return capped


def _is_only_advised(episode: Episode) -> bool:
    return any(step.advice for step in episode.steps) and not any(step.attempt for step in episode.steps)


def _as_failed(rewards: Rewards, failed_reward: float) -> Rewards:
    """In whichever field an estimator looks, each helped episode has done no better than any other."""
    final, episodes = np.where(rewards.helped, min(failed_reward, rewards.final.min()), rewards.final), rewards.episodes

    def failed(episode: Episode, reward: float) -> Episode:
        least = {name: min(0.0, *(each.rewards.get(name, 0.0) for each in episodes)) for name in episode.rewards}
        return replace(episode, reward=reward, solved=False, rewards=least)

    every = zip(episodes, final.tolist(), rewards.helped, strict=True)
    return replace(rewards, final=final, episodes=[failed(each, at) if helped else each for each, at, helped in every])


def _capped(counted: Advantage, actual: Advantage, episode: Episode, helped: bool) -> Advantage:
    """A helped episode is not reinforced for what led to its first help, nor blamed for what follows that."""
    steps = np.minimum(counted.steps, 0.0 if helped else np.maximum(0.0, actual.steps))
    steps[episode.unaided_steps :] = 0.0
    return Advantage(min(counted.outcome, 0.0 if helped else max(0.0, actual.outcome)), steps, counted.returns)


def _rewards(episodes: Sequence[Episode], scores: Sequence[Scores], config: CreditConfig, step: int) -> Rewards:
    final, steps, values = [], [], []
    for episode, score in zip(episodes, scores, strict=True):
        ends, zeros = score.get("outcome_model", np.zeros(0)), np.zeros(len(episode.steps))
        final.append(episode.reward + (config.outcome_model * _chance(ends[-1]) if len(ends) else 0.0))
        shaped = config.shaping * step_rewards(episode.steps) if config.shaping else zeros
        steps.append(shaped + config.process_model * _chance(score.get("process_model", zeros)))
        values.append(np.nan_to_num(score.get("value", zeros)))
    helped = [episode.helped or any(step.attempt for step in episode.steps) for episode in episodes]
    return Rewards(np.array(final, np.float64), steps, values, helped, episodes, step)


def _estimate(estimator: Estimator, rewards: Rewards) -> list[Advantage]:
    given, count = list(estimator(replace(rewards, final=rewards.final.copy()))), len(rewards.final)
    if len(given) != count:
        raise RunError(f"credit.advantage gave {len(given)} advantages for a group of {count}")
    found = []
    for each, steps in zip(given, rewards.steps, strict=True):
        found.append(one := each if isinstance(each, Advantage) else Advantage(float(each), np.zeros(len(steps))))
        if np.shape(one.steps) != steps.shape:
            raise RunError(f"credit.advantage gave {np.size(one.steps)} advantages for {len(steps)} steps")
        if not (np.isfinite(one.outcome) and np.isfinite(one.steps).all()):
            raise RunError(f"credit.advantage gave {each} for the rewards {rewards.final.tolist()}. It must be finite")
    return found


def _acted(episode: Episode) -> bool:
    return episode.is_own and bool(episode.steps)


def _chance(logit: np.ndarray) -> np.ndarray:
    """Even odds for a step that was not scored."""
    return (1 + np.tanh(np.nan_to_num(logit) / 2)) / 2
