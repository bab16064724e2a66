"""Moves the policy toward the teacher, on an episode's first faulty actions, or on all of them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from tfrl.credit.loss import LossName
from tfrl.credit.trajectory import Target, Trajectory


@dataclass(frozen=True)
class Distill:
    name: ClassVar[str] = "distill"
    loss: ClassVar[LossName] = "distill"

    weight: float
    steps: int
    every_action: bool = False

    def targets(self, trajectory: Trajectory) -> Iterator[Target]:
        left = self.steps
        for turn in trajectory.turns:
            if self.every_action:
                yield Target(turn, self.weight)
            elif turn.faults and left:
                yield Target(turn, self.weight)
                left -= bool(trajectory.teacher_context(turn))
