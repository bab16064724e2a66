"""Decides what each action is trained on, and with what weight."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from tfrl.chat.template import Chat
from tfrl.credit import baselines
from tfrl.credit.baselines import Credit, Scores
from tfrl.credit.config import BatchShape, CreditConfig
from tfrl.credit.pack import Batch, longest_action, pack, width_for
from tfrl.credit.rows import Continuation
from tfrl.episode import Episode, Feedback, Group, Message, Step

Role = Literal["user", "tool"]


@dataclass(frozen=True)
class Weighed:
    """A batch that is not packed yet, since hosts must first agree on the width of its rows."""

    items: Sequence[Continuation]
    terms: Sequence[str]
    width: int  # For `BatchShape.widened`.
    stats: dict[str, float]

    def packed(self, shape: BatchShape) -> tuple[Batch, dict[str, float]]:
        batch, _, sizes = pack(self.items, self.terms, shape)
        return batch, {name: float(value) for name, value in (sizes | self.stats).items()}


def make_batch(
    groups: Sequence[Group],
    chat: Chat,
    credit: CreditConfig,
    shape: BatchShape,
    observation_role: Role = "user",
    scores: Sequence[Sequence[Scores]] | None = None,
) -> tuple[Batch, dict[str, float]]:
    """Turns groups into a batch for the train step, and counts what went in and what was left out."""
    weighed = weigh(groups, chat, credit, shape, observation_role, scores)
    return weighed.packed(shape.widened(weighed.width))


def weigh(
    groups: Sequence[Group],
    chat: Chat,
    credit: CreditConfig,
    shape: BatchShape,
    observation_role: Role = "user",
    scores: Sequence[Sequence[Scores]] | None = None,
    context: int = 0,
) -> Weighed:
    """Gives each action its weights. Rows widen to hold any that was played, and any branch within `context`.

    Every term is divided by the batch's action tokens: those of sampled actions and accepted retries.
    Broken episodes count for nothing. `advantages` has the rule for helped episodes. The outcome's gradient reaches
    every sampled action up to and including the one that the first accepted retry replaced. `scores` are those of
    `credit.heads`, for each episode of each group.
    """
    most = max(shape.row_tokens, context, longest_action(groups))
    builder = _Builder(chat, credit, shape, most, observation_role)
    credited: list[tuple[Episode, Sequence[Feedback], Credit]] = []
    broken = without_signal = 0
    for number, group in enumerate(groups):
        whole = [member for member, episode in enumerate(group.episodes) if _is_whole(episode)]
        own = [scores[number][member] if scores else {} for member in whole]
        found = baselines.assign([group.episodes[member] for member in whole], own, credit)
        credited += [(group.episodes[i], group.feedback[i], each) for i, each in zip(whole, found, strict=True)]
        broken += len(group.episodes) - len(whole)
        without_signal += not any(each.outcome or each.steps.any() for each in found)
    every_advantage = [each.outcome for *_, each in credited]
    spread = 1.0
    if credit.value and credit.scale_advantage and any(each.steps.any() for *_, each in credited):
        spread = float(np.sqrt(np.mean(np.concatenate([each.steps for *_, each in credited]) ** 2)))
    for episode, feedback, each in credited:
        builder.add(episode, feedback, replace(each, steps=each.steps / spread))

    items = [
        replace(item, weights={term: weight / builder.action_tokens for term, weight in item.weights.items()})
        for item in builder.items
    ]
    episodes = max(len(every_advantage), 1)
    stats = {
        **{f"entries_{term}": sum(len(i.targets) for i in items if term in i.weights) for term in credit.active},
        "action_tokens": builder.action_tokens,
        "skipped_too_long": builder.skipped_too_long,
        "skipped_hints": builder.skipped_hints,
        "skipped_mastered": builder.skipped_mastered,
        "broken_episodes": broken,
        "groups_without_signal": without_signal,
        "advantage_mean": sum(every_advantage) / episodes,
        "advantage_abs_mean": sum(map(abs, every_advantage)) / episodes,
    }
    return Weighed(items, credit.active, width_for(items, shape, most), stats)


class _Builder:
    """Collects the continuations that have a weight, before the batch's denominator is known."""

    def __init__(self, chat: Chat, credit: CreditConfig, shape: BatchShape, most: int, observation_role: Role) -> None:
        self._chat, self._credit, self._role = chat, credit, observation_role
        self._usual, self._shape = shape, shape.widened(most)
        self.items: list[Continuation] = []
        self.action_tokens = self.skipped_too_long = self.skipped_hints = self.skipped_mastered = 0

    def add(self, episode: Episode, feedback: Sequence[Feedback], earned: Credit) -> None:
        first_retry, distilled = _first_retry(episode), 0
        unaided = episode.solved and not (episode.helped or episode.demonstration) and first_retry == math.inf
        self._train_heads(episode, feedback, earned)
        said: defaultdict[tuple[int, int], list[Feedback]] = defaultdict(list)
        for note in feedback:
            said[note.step, note.attempt].append(note)
        for step, action in _actions(episode):
            if episode.imported and len(action.path) > self._usual.row_tokens:  # As `traces.cut` allows.
                self.skipped_too_long += 1
                continue
            self.action_tokens += len(action.targets)
            notes = said[step.index, step.attempt]
            faults = [note for note in notes if note.fault]
            share = earned.outcome if step.index <= first_retry and not step.attempt else 0.0
            weights = self._weights(step, notes, share, on_policy=bool(action.logprobs))
            if "policy" in weights:
                weights["policy"] += float(earned.steps[step.index])
            weights["blameless"] = self._credit.blameless * (episode.imported and not (faults or step.unreliable))
            weights["imitate"] = self._credit.imitate * episode.demonstration
            weights["successes"] = self._credit.successes * unaided
            follow = bool(step.attempt and not faults and self._credit.follow)
            if (follow or weights.get("verified")) and _probability(episode, step) > self._credit.mastered:
                follow, weights["verified"] = False, 0.0
                self.skipped_mastered += 1
            weights |= {term.name: term.weight(episode, step, notes, share) for term in self._credit.terms}

            if faults and self._credit.distill and distilled < self._credit.distill_steps:
                context, begun = self._chat.at_prompt(action.context)
                hinted = replace(action, hinted=self._chat.insert(context, self._credit.hints.messages(faults)) + begun)
                if hinted.fits(self._shape):
                    action, weights["distill"] = hinted, self._credit.distill
                    distilled += 1
                else:
                    self.skipped_hints += 1
            if weights := {term: weight for term, weight in weights.items() if weight}:
                self.items.append(replace(action, weights=weights))
            if follow:
                self._follow_hint(action, said[step.index, 0])
            if self._credit.corrections:
                self._correct(action, faults)
            if faults and self._credit.interleave:
                self._predict_feedback(step, action, faults)

    def _train_heads(self, episode: Episode, feedback: Sequence[Feedback], earned: Credit) -> None:
        """A head's entry weighs as much as the action tokens that it speaks for."""
        if not self._credit.heads:
            return
        sizes = [0 if step.span is None else len(episode.spans[step.span].ids) for step in episode.steps]
        for (head, index), item in baselines.questions(episode, self._credit.heads).items():
            label = baselines.label(head, episode, episode.steps[index], feedback, earned)
            if label is not None and item.fits(self._shape):
                tokens = sum(sizes) if head == "outcome_model" else sizes[index]
                weight = tokens * (self._credit.value if head == "value" else 1.0)
                self.items.append(replace(item, weights={head: weight}, label=label))

    def _weights(self, step: Step, notes: Sequence[Feedback], advantage: float, on_policy: bool) -> dict[str, float]:
        credit = self._credit
        faulty = any(note.fault for note in notes)
        progress = bool(notes) and not faulty
        if step.attempt:
            return {"retry": 0.0 if faulty else credit.retry}
        weights = {"verified": credit.verified * progress}
        if on_policy:
            weights["policy"] = credit.outcome * advantage - credit.step_penalty * faulty + credit.step_bonus * progress
            weights["reference_kl"] = credit.reference_kl
        return weights

    def _follow_hint(self, action: Continuation, first: Sequence[Feedback]) -> None:
        """An accepted retry once more, on a branch with the hint that it was sampled with."""
        faults = [note for note in first if note.fault]
        context = self._chat.insert(action.context, self._credit.hints.messages(faults))
        self._add_branch(Continuation(context, action.targets, {"follow": self._credit.follow}))

    def _correct(self, action: Continuation, faults: Sequence[Feedback]) -> None:
        if suggestion := next((fault.suggestion for fault in faults if fault.suggestion), None):
            ids, start = self._chat.aside(self._chat.at_prompt(action.context)[0], self._chat.written(suggestion))
            self._add_branch(Continuation(ids[:start], ids[start:], {"corrections": self._credit.corrections}))

    def _predict_feedback(self, step: Step, action: Continuation, faults: Sequence[Feedback]) -> None:
        """Feedback that the episode saw merges with its path. Any other is a branch that no action sees."""
        observation = Message("user" if step.summary else self._role, step.observation)
        context, begun = self._chat.at_prompt(action.context)
        after = self._chat.extend(context, begun + action.targets, [observation])
        for privileged in (False, True):
            if chosen := [fault for fault in faults if fault.privileged == privileged]:
                ids, start = self._chat.aside(after, self._credit.hints.aside(chosen))
                self._add_branch(Continuation(ids[:start], ids[start:], {"interleave": self._credit.interleave}))

    def _add_branch(self, item: Continuation) -> None:
        if item.targets and item.fits(self._shape):
            self.items.append(item)
        else:
            self.skipped_hints += 1


def _actions(episode: Episode) -> Iterator[tuple[Step, Continuation]]:
    """The actions that may be trained, in order: the path, revised summaries, and what retries replaced."""
    steps = [*episode.steps, *episode.revised, *(step for step in episode.rejected if not step.attempt)]
    for step in sorted(steps, key=lambda step: (step.index, step.attempt)):
        if step.span is not None and (span := episode.spans[step.span]).ids:
            action = Continuation(episode.context(step.span), span.ids)
            if span.origin == "sampled":
                action = replace(action, logprobs=span.logprobs, temperature=span.temperature or 1.0)
            yield step, action


def _probability(episode: Episode, step: Step) -> float:
    """With which an action was sampled, after its hint if it is a retry. 0 where that is not known."""
    logprobs = () if step.span is None else episode.spans[step.span].logprobs
    return math.exp(min(sum(logprobs), 0.0)) if logprobs else 0.0


def _first_retry(episode: Episode) -> float:
    return next((step.index for step in episode.steps if step.attempt), math.inf)


def _is_whole(episode: Episode) -> bool:
    return episode.ending != "broken" and math.isfinite(episode.reward)
