"""What a teacher is."""

from typing import Protocol

from tfrl.credit.loss import Array
from tfrl.credit.trajectory import Trajectory, Turn
from tfrl.episode import Ids


class Teacher(Protocol):
    """Unless it is a `SeparateTeacher`, it begins as a copy of the student, and each checkpoint keeps its weights."""

    def context(self, turn: Turn, trajectory: Trajectory) -> Ids:
        """On the host: what it reads in place of `turn.context`, before it scores the turn's tokens."""
        ...

    def update(self, teacher: Array, student: Array, training_step: Array) -> Array:
        """On the device, after a step that changed the student: the new value of one of its arrays."""
        ...
