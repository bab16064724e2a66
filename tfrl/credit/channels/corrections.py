"""Trains the action that feedback suggests, in place of the faulty one."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from tfrl.credit.loss import LossName
from tfrl.credit.trajectory import Target, Trajectory
from tfrl.episode import suggestion_of


@dataclass(frozen=True)
class Corrections:
    name: ClassVar[str] = "corrections"
    loss: ClassVar[LossName] = "cross_entropy"

    weight: float

    def targets(self, trajectory: Trajectory) -> Iterator[Target]:
        chat = trajectory.chat
        for turn in trajectory.turns:
            if suggestion := suggestion_of(turn.faults):
                ids, start = chat.aside(chat.at_prompt(turn.context)[0], chat.written(suggestion))
                yield Target(turn, self.weight, (ids[:start], ids[start:]))
