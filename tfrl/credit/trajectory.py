"""An episode as a channel sees it, and what a channel gives back."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from tfrl.chat.hint import HintFormat
from tfrl.credit.estimators.protocol import Advantage
from tfrl.episode import Episode, Feedback, Group, Ids, Span, Step

if TYPE_CHECKING:  # Every config imports this module, and not every command needs a tokenizer.
    from tfrl.chat.template import Chat


@dataclass(frozen=True, eq=False)
class Turn:
    """An action that may be trained."""

    step: Step
    context: Ids  # Without any hint, for a retry too.
    span: Span  # Its `ids` are the action's.
    feedback: Sequence[Feedback]  # On this very attempt.
    advantage: float  # Its share of the outcome's: all up to the first action that was replaced or drew feedback.

    @property
    def faults(self) -> list[Feedback]:
        return [note for note in self.feedback if note.fault]

    @property
    def unblamed(self) -> bool:
        """Whether no feedback faults it, and its tool did not fail by itself."""
        return not (self.faults or self.step.unreliable)

    @property
    def progress(self) -> bool:
        """Whether an annotator verified it, and none found fault."""
        return bool(self.feedback) and not self.faults

    @property
    def on_policy(self) -> bool:
        """Whether the policy sampled it in this context."""
        return self.span.origin == "sampled" and bool(self.span.logprobs)

    @property
    def probability(self) -> float:
        """With which it was sampled, after its hint if it is a retry. 0 where that is not known."""
        return math.exp(min(sum(self.span.logprobs), 0.0)) if self.span.logprobs else 0.0


@dataclass(frozen=True)
class Target:
    """Tokens to train, with the weight of each: a turn's own, or with a `branch` others that no action sees."""

    turn: Turn | None  # None only for a branch.
    weight: float
    branch: tuple[Ids, Ids] | None = None  # A context, and the ids to predict after it.
    label: float = 0.0  # What a head should say.


@dataclass(frozen=True)
class Trajectory:
    episode: Episode
    feedback: Sequence[Feedback]
    turns: Sequence[Turn]  # In order: the path, revisions, and what retries replaced.
    advantage: Advantage
    group: Group
    training_step: int  # From 1.
    chat: "Chat"
    hints: HintFormat
    observation_role: Literal["user", "tool"]
    teacher_context: Callable[[Turn], Ids]  # Empty where it does not fit a row.
    counts: Counter[str]  # What a channel adds here is logged as `batch/<name>`.


def turns_of(episode: Episode, feedback: Sequence[Feedback], outcome: float) -> Iterator[Turn]:
    unaided = episode.unaided_steps
    said: defaultdict[tuple[int, int], list[Feedback]] = defaultdict(list)
    for note in feedback:
        said[note.step, note.attempt].append(note)
    steps = [*episode.steps, *episode.revised, *(step for step in episode.rejected if not step.attempt)]
    for step in sorted(steps, key=lambda step: (step.index, step.attempt)):
        if step.span is not None and (span := episode.spans[step.span]).ids:
            share = outcome if step.index < unaided and not step.attempt else 0.0
            yield Turn(step, episode.context(step.span), span, said[step.index, step.attempt], share)
