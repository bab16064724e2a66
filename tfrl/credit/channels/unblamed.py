"""An anchor where nothing can verify a step: trains the policy's own actions that no feedback faults."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from tfrl.credit.loss import LossName
from tfrl.credit.trajectory import Target, Trajectory


@dataclass(frozen=True)
class Unblamed:
    name: ClassVar[str] = "unblamed"
    loss: ClassVar[LossName] = "cross_entropy"

    weight: float

    def targets(self, trajectory: Trajectory) -> Iterator[Target]:
        for turn in trajectory.turns:
            if turn.on_policy and turn.unblamed:
                yield Target(turn, self.weight)
