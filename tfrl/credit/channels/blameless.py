"""Trains the steps of other agents' traces that no feedback faults."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from tfrl.credit.loss import LossName
from tfrl.credit.trajectory import Target, Trajectory


@dataclass(frozen=True)
class Blameless:
    name: ClassVar[str] = "blameless"
    loss: ClassVar[LossName] = "cross_entropy"

    weight: float

    def targets(self, trajectory: Trajectory) -> Iterator[Target]:
        for turn in trajectory.turns:
            if trajectory.episode.imported and turn.unblamed:
                yield Target(turn, self.weight)
