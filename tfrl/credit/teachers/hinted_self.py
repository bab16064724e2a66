"""The teacher of self-distillation."""

from dataclasses import dataclass

from tfrl.credit.loss import Array
from tfrl.credit.trajectory import Trajectory, Turn
from tfrl.episode import Ids


@dataclass(frozen=True)
class HintedSelf:
    """A moving average of the student, which reads a faulty action's hint just before it."""

    rate: float = 0.0  # 0 keeps it frozen.

    def context(self, turn: Turn, trajectory: Trajectory) -> Ids:
        if not turn.faults:
            return turn.context
        context, begun = trajectory.chat.at_prompt(turn.context)
        return trajectory.chat.insert(context, trajectory.hints.messages(turn.faults, turn.step.action)) + begun

    def update(self, teacher: Array, student: Array, training_step: Array) -> Array:
        return self.rate * student + (1.0 - self.rate) * teacher if self.rate else teacher
