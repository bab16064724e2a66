"""Trains an accepted retry once more, on a branch with the hint that it was sampled with."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from tfrl.credit.loss import LossName
from tfrl.credit.trajectory import Target, Trajectory
from tfrl.episode import Message, Step


@dataclass(frozen=True)
class Follow:
    name: ClassVar[str] = "follow"
    loss: ClassVar[LossName] = "cross_entropy"

    weight: float
    mastered: float  # An action that was more probable than this is left out.

    def targets(self, trajectory: Trajectory) -> Iterator[Target]:
        for turn in trajectory.turns:
            if not turn.step.attempt or turn.faults:
                continue
            if turn.probability > self.mastered:
                trajectory.counts["skipped_mastered"] += 1
                continue
            context = trajectory.chat.insert(turn.context, _hint(turn.step, trajectory))
            yield Target(turn, self.weight, (context, turn.span.ids))


def _hint(retry: Step, trajectory: Trajectory) -> tuple[Message, ...]:
    """That of the latest faulty edit among the earlier attempts, or else of the first attempt."""
    episode = trajectory.episode
    earlier = (each for each in (*episode.steps, *episode.rejected) if each.index == retry.index and each != retry)
    for step in sorted(earlier, key=lambda each: -each.attempt):
        faults = [note for note in trajectory.feedback if note.fault and note.is_about(step)]
        if faults and (step.changes or not step.attempt):
            return trajectory.hints.messages(faults, step.action)
    return ()
