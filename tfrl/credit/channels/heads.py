"""Baselines: trains a value or reward model, which is one linear output on the policy's final state."""

from collections.abc import Iterator
from dataclasses import dataclass

from tfrl.credit.loss import LossName
from tfrl.credit.questions import questions
from tfrl.credit.trajectory import Target, Trajectory
from tfrl.episode import Step


@dataclass(frozen=True)
class Head:
    name: str  # "value", "outcome_model" or "process_model".
    weight: float = 1.0

    @property
    def loss(self) -> LossName:
        return "value" if self.name == "value" else "chance"

    def targets(self, trajectory: Trajectory) -> Iterator[Target]:
        """An entry weighs as much as the action tokens that it speaks for."""
        episode = trajectory.episode
        sizes = [0 if step.span is None else len(episode.spans[step.span].ids) for step in episode.steps]
        for (_, index), branch in questions(episode, [self.name]).items():
            if (label := self._label(trajectory, episode.steps[index])) is not None:
                tokens = sum(sizes) if self.name == "outcome_model" else sizes[index]
                yield Target(None, tokens * self.weight, branch, label)

    def _label(self, trajectory: Trajectory, step: Step) -> float | None:
        """The process model learns from the steps that an annotator judged."""
        if self.name == "value":
            returns = trajectory.advantage.returns
            return None if returns is None else float(returns[step.index])
        if self.name == "outcome_model":
            return float(trajectory.episode.solved)
        notes = [note for note in trajectory.feedback if note.is_about(step)]
        return float(not any(note.fault for note in notes)) if notes else None
