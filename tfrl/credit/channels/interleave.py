"""Trains the model to predict feedback, after the observation that showed the fault."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from tfrl.credit.loss import LossName
from tfrl.credit.trajectory import Target, Trajectory
from tfrl.episode import Message


@dataclass(frozen=True)
class Interleave:
    name: ClassVar[str] = "interleave"
    loss: ClassVar[LossName] = "cross_entropy"
    help: ClassVar[str] = "interleave"

    weight: float

    def targets(self, trajectory: Trajectory) -> Iterator[Target]:
        """Feedback that the episode saw merges with its path. Any other is a branch that no action sees."""
        chat = trajectory.chat
        for turn in trajectory.turns:
            faults = [piece for piece in trajectory.feedback if piece.fault and piece.is_said_after(turn.step)]
            if not faults:
                continue
            observation = Message("user" if turn.step.summary else trajectory.observation_role, turn.step.observation)
            context, begun = chat.at_prompt(turn.context)
            after = chat.extend(context, begun + turn.span.ids, [observation])
            for privileged in (False, True):
                if chosen := [fault for fault in faults if fault.privileged == privileged]:
                    ids, start = chat.aside(after, trajectory.hints.aside(chosen))
                    yield Target(turn, self.weight, (ids[:start], ids[start:]))
