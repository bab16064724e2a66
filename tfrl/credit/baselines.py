"""Credit without text: shaped and learned rewards, a value function, and the labels that train the heads.

Each head is one linear output on the model's final state. The loop scores the `questions` of a batch, and `Scores`
brings the answers back.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tfrl.credit.advantage import advantages, discounted, generalized
from tfrl.credit.config import CreditConfig
from tfrl.credit.rows import Continuation
from tfrl.credit.shaping import step_rewards
from tfrl.episode import Episode, Feedback, Step

_ROUNDING = 1e-6  # Rewards that differ by less are equal.

Scores = Mapping[str, np.ndarray]
"""By head, its output at each step of one episode. NaN where it was not asked, or the step does not fit a row."""


@dataclass(frozen=True)
class Credit:
    """Of one episode."""

    outcome: float  # The advantage that all its steps share.
    steps: np.ndarray  # What each step gets besides.
    returns: np.ndarray | None = None  # The value head's targets.


def questions(episode: Episode, heads: Sequence[str]) -> dict[tuple[str, int], Continuation]:
    """By head and step, where the head reads: the value before an action, and a reward model at its stop token.

    The policy never acts on that token's state, so a reward model's loss disturbs it less there. Targets are unused.
    """
    found = {}
    for step in episode.steps:
        if step.span is not None and (ids := episode.spans[step.span].ids):
            context = episode.context(step.span)
            for head in heads:
                if head != "outcome_model" or step is episode.steps[-1]:
                    found[head, step.index] = Continuation(context if head == "value" else context + ids, ids[:1])
    return found


def label(head: str, episode: Episode, step: Step, feedback: Sequence[Feedback], credit: Credit) -> float | None:
    """What a head should have said. The process model learns from the steps that an annotator judged."""
    if head == "value":
        return None if credit.returns is None else float(credit.returns[step.index])
    if head == "outcome_model":
        return float(episode.solved)
    notes = [note for note in feedback if (note.step, note.attempt) == (step.index, step.attempt)]
    return float(not any(note.fault for note in notes)) if notes else None


def assign(episodes: Sequence[Episode], scores: Sequence[Scores], config: CreditConfig) -> list[Credit]:
    """For the whole episodes of one group. Help never pays: a helped episode earns no reward at its steps."""
    helped = [episode.helped or any(step.attempt for step in episode.steps) for episode in episodes]
    finals, rewards = [], []
    for episode, score in zip(episodes, scores, strict=True):
        ends = score.get("outcome_model", np.zeros(0))
        finals.append(episode.reward + (config.outcome_model * _chance(ends[-1]) if len(ends) else 0.0))
        reward = config.shaping * step_rewards(episode.steps) if config.shaping else np.zeros(len(episode.steps))
        if config.process_model:
            reward += config.process_model * _chance(score["process_model"])
        rewards.append(reward)
    if config.value:
        return [_by_value(*each, config) for each in zip(episodes, finals, rewards, scores, strict=True)]
    shared = advantages(finals, helped, config.failed_reward, config.scale_advantage)
    own = np.concatenate([np.zeros(0), *(reward for reward, help in zip(rewards, helped, strict=True) if not help)])
    mean, varied = own.mean() if own.size else 0.0, bool(own.size and np.ptp(own) > _ROUNDING)
    scale = 1 / own.std() if varied and config.scale_advantage else float(varied)
    return [
        Credit(float(outcome), discounted((reward - mean) * scale * (not help), config.discount))
        for outcome, reward, help in zip(shared, rewards, helped, strict=True)
    ]


def _by_value(episode: Episode, final: float, rewards: np.ndarray, scores: Scores, config: CreditConfig) -> Credit:
    if not episode.is_own or not episode.steps:
        return Credit(0.0, 0 * rewards)
    own = [step.index for step in episode.steps if step.span is not None or not step.summary]  # No frozen summary.
    rewards[own[-1]] += config.outcome * final
    values, found = np.nan_to_num(scores["value"]), 0 * rewards
    found[own] = generalized(rewards[own], values[own], config.discount, config.gae_lambda)
    return Credit(0.0, found, returns=found + values)


def _chance(logit: np.ndarray) -> np.ndarray:
    """Even odds for a step that was not scored."""
    return (1 + np.tanh(np.nan_to_num(logit) / 2)) / 2
