"""From groups of episodes to weighted tokens: estimates the advantages, and asks each channel what to train."""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from tfrl.chat.template import Chat
from tfrl.credit.advantage import assign
from tfrl.credit.config import BatchShape, CreditConfig
from tfrl.credit.estimators.protocol import Advantage
from tfrl.credit.pack import Batch, longest_action, pack, width_for
from tfrl.credit.questions import Scores
from tfrl.credit.rows import Continuation
from tfrl.credit.teachers.hinted_self import HintedSelf
from tfrl.credit.trajectory import Trajectory, Turn, turns_of
from tfrl.episode import Episode, Group, Ids
from tfrl.errors import RunError

Role = Literal["user", "tool"]
_Estimated = tuple[Group, int, Advantage]  # Of the group's member with that index.
_COUNTS = ("action_tokens", "skipped_too_long", "skipped_hints", "skipped_mastered")


@dataclass(frozen=True)
class Weighed:
    """A batch that is not packed yet, since hosts must first agree on the width of its rows."""

    items: Sequence[Continuation]
    credit: CreditConfig
    width: int  # For `BatchShape.widened`.
    stats: dict[str, float]

    def packed(self, shape: BatchShape) -> tuple[Batch, dict[str, float]]:
        batch, _, sizes = pack(self.items, self.credit.active, shape, bool(self.credit.needing("teacher")))
        return batch, {name: float(value) for name, value in (sizes | self.stats).items()}


def make_batch(
    groups: Sequence[Group],
    chat: Chat,
    credit: CreditConfig,
    shape: BatchShape,
    observation_role: Role = "user",
    scores: Sequence[Sequence[Scores]] | None = None,
    training_step: int = 1,
) -> tuple[Batch, dict[str, float]]:
    """Turns groups into a batch for the train step, and counts what went in and what was left out."""
    weighed = weigh(groups, chat, credit, shape, observation_role, scores, training_step)
    return weighed.packed(shape.widened(weighed.width))


def weigh(
    groups: Sequence[Group],
    chat: Chat,
    credit: CreditConfig,
    shape: BatchShape,
    observation_role: Role = "user",
    scores: Sequence[Sequence[Scores]] | None = None,
    training_step: int = 1,
    context: int = 0,
) -> Weighed:
    """Gives each action its weights. Rows widen to hold any that was played, and any branch within `context`.

    Every weight is divided by the batch's action tokens: those of sampled actions and accepted retries.
    Broken episodes count for nothing. `scores` are those of `credit.heads`, for each episode of each group.
    """
    most = max(shape.row_tokens, context, longest_action(groups))
    widest, teacher = shape.widened(most), credit.teacher or HintedSelf()
    counts = Counter(dict.fromkeys(_COUNTS, 0))
    estimated, stats = _estimate(groups, scores, credit, training_step)

    def trajectory_of(group: Group, member: int, advantage: Advantage) -> Trajectory:
        @functools.cache
        def teacher_context(turn: Turn) -> Ids:
            ids = tuple(teacher.context(turn, trajectory))
            return ids if replace(_action(turn), hinted=ids).fits(widest) else ()

        episode, feedback = group.episodes[member], group.feedback[member]
        every = list(turns_of(episode, feedback, advantage.outcome))
        # As `traces.cut` allows.
        turns = [turn for turn in every if not episode.imported or len(_action(turn).path) <= shape.row_tokens]
        counts["skipped_too_long"] += len(every) - len(turns)
        counts["action_tokens"] += sum(len(turn.span.ids) for turn in turns)
        trajectory = Trajectory(
            episode=episode,
            feedback=feedback,
            turns=turns,
            advantage=advantage,
            group=group,
            training_step=training_step,
            chat=chat,
            hints=credit.hints,
            observation_role=observation_role,
            teacher_context=teacher_context,
            counts=counts,
        )
        return trajectory

    items = [item for each in estimated for item in _continuations(trajectory_of(*each), credit, widest)]
    tokens = max(counts["action_tokens"], 1)
    items = [replace(item, weights={name: weight / tokens for name, weight in item.weights.items()}) for item in items]
    entries = {f"entries_{name}": sum(len(i.targets) for i in items if name in i.weights) for name in credit.active}
    return Weighed(items, credit, width_for(items, shape, most), {**entries, **counts, **stats})


def _estimate(
    groups: Sequence[Group], scores: Sequence[Sequence[Scores]] | None, credit: CreditConfig, training_step: int
) -> tuple[list[_Estimated], dict[str, float]]:
    estimated: list[_Estimated] = []
    without_signal = 0
    for number, group in enumerate(groups):
        whole = [member for member, episode in enumerate(group.episodes) if _is_whole(episode)]
        own = [scores[number][member] if scores else {} for member in whole]
        found = assign([group.episodes[member] for member in whole], own, credit, training_step)
        estimated += [(group, member, each) for member, each in zip(whole, found, strict=True)]
        without_signal += not any(each.outcome or each.steps.any() for each in found)
    if credit.value and credit.scale_advantage and any(each.steps.any() for *_, each in estimated):
        spread = float(np.sqrt(np.mean(np.concatenate([each.steps for *_, each in estimated]) ** 2)))
        estimated = [(group, member, replace(each, steps=each.steps / spread)) for group, member, each in estimated]
    outcomes = [each.outcome for *_, each in estimated]
    return estimated, {
        "broken_episodes": sum(len(group.episodes) for group in groups) - len(estimated),
        "groups_without_signal": without_signal,
        "advantage_mean": sum(outcomes) / max(len(outcomes), 1),
        "advantage_abs_mean": sum(map(abs, outcomes)) / max(len(outcomes), 1),
    }


def _continuations(trajectory: Trajectory, credit: CreditConfig, shape: BatchShape) -> Iterator[Continuation]:
    """All channels' weights on a turn go into one continuation, which its branches follow."""
    weights: defaultdict[Turn | None, dict[str, float]] = defaultdict(dict)
    branches: defaultdict[Turn | None, list[Continuation]] = defaultdict(list)
    taught, known = credit.needing("teacher"), {None, *trajectory.turns}
    for channel in credit.active_channels:
        name = channel.name
        for target in (target for target in channel.targets(trajectory) if target.weight):
            if not math.isfinite(target.weight):
                raise RunError(f"the channel {name} gave the weight {target.weight}. It must be finite")
            if target.turn not in known or not (target.turn or target.branch):
                raise RunError(f"the channel {name} gave a turn that is not the trajectory's. Give it a `branch`")
            if target.branch:
                if any(isinstance(part, str) for part in target.branch):
                    raise RunError(f"the channel {name} gave a branch of text. Give token ids, from `trajectory.chat`")
                context, ids = map(tuple, target.branch)
                hinted = context if name in taught else ()
                item = Continuation(context, ids, {name: target.weight}, hinted=hinted, label=target.label)
                if context and ids and item.fits(shape):
                    branches[target.turn].append(item)
                elif name not in credit.heads:
                    trajectory.counts["skipped_hints"] += 1
            elif name in taught and target.turn and not trajectory.teacher_context(target.turn):
                trajectory.counts["skipped_hints"] += 1
            else:
                weights[target.turn][name] = weights[target.turn].get(name, 0.0) + target.weight
    yield from branches[None]
    for turn in trajectory.turns:
        if own := weights[turn]:
            hinted = trajectory.teacher_context(turn) if own.keys() & taught else ()
            yield replace(_action(turn), weights=own, hinted=hinted)
        yield from branches[turn]


def _action(turn: Turn) -> Continuation:
    if not turn.on_policy:
        return Continuation(turn.context, turn.span.ids)
    span = turn.span
    return Continuation(turn.context, span.ids, {}, span.logprobs, span.temperature or 1.0, routes=span.routes)


def _is_whole(episode: Episode) -> bool:
    return episode.ending != "broken" and math.isfinite(episode.reward)
