"""Trains what interleaved feedback led to, in a context that never had the feedback."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from tfrl.credit.loss import LossName
from tfrl.credit.trajectory import Target, Trajectory
from tfrl.episode import Ids, Message


@dataclass(frozen=True)
class Fade:
    name: ClassVar[str] = "fade"
    loss: ClassVar[LossName] = "cross_entropy"

    weight: float

    def targets(self, trajectory: Trajectory) -> Iterator[Target]:
        """Each action after feedback that drew none itself."""
        advised = [step for step in trajectory.episode.steps if step.advice]
        asides = [(step.index, trajectory.chat.turn(Message("user", step.advice))) for step in advised]
        for turn in trajectory.turns:
            seen = [aside for index, aside in asides if turn.step.sees_from <= index < turn.step.index]
            if seen and turn.on_policy and turn.unblamed:
                yield Target(turn, self.weight, (_without(turn.context, seen), turn.span.ids))


def _without(context: Ids, parts: list[Ids]) -> Ids:
    """They are looked for from the end, since a worked example may read the same."""
    end = len(context)
    for part in reversed(parts):
        starts = (at for at in range(end - len(part), -1, -1) if context[at] == part[0])
        if (found := next((at for at in starts if context[at : at + len(part)] == part), None)) is not None:
            context, end = context[:found] + context[found + len(part) :], found
    return context
