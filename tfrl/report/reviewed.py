"""An episode with all that was said about it, and the words that every view uses for its actions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from tfrl.episode import Dropped, Episode, Feedback, Group, Step
from tfrl.feedback.accounts import MEANINGS
from tfrl.report.text import label

Fate = Literal["plain", "progress", "fault", "rejected", "failed", "accepted", "revised"]


@dataclass(frozen=True)
class Tried:
    """One action, whether the episode went on from it, and what was said about it."""

    step: Step
    taken: bool
    feedback: Sequence[Feedback] = ()
    dropped: Sequence[Dropped] = ()
    late: bool = False  # A retry after the episode's end.

    @property
    def fate(self) -> Fate:
        if not self.taken:
            return "failed" if self.step.attempt else "rejected"
        if self.step.attempt:
            return "revised" if self.late else "accepted"
        if self.feedback:
            return "fault" if any(piece.fault for piece in self.feedback) else "progress"
        return "plain"

    @property
    def notes(self) -> list[str]:
        step = self.step
        notes = ["summary"] if step.summary else []
        if step.status != "ok":
            notes.append(step.status.replace("_", " "))
        if step.exit_status:
            notes.append(f"exit status {step.exit_status}")
        if step.cut_off:
            notes.append("cut off at the token limit")
        if step.tests:
            notes.append(f"{sum(case.outcome == 'passed' for case in step.tests)} of {len(step.tests)} tests pass")
        return notes


@dataclass(frozen=True)
class Reviewed:
    episode: Episode
    feedback: Sequence[Feedback] = ()
    dropped: Sequence[Dropped] = ()

    @property
    def interest(self) -> tuple[bool, ...]:
        episode = self.episode
        corrected = any(step.attempt for step in (*episode.steps, *episode.revised))
        return episode.ending != "broken", corrected, any(piece.fault for piece in self.feedback), episode.solved

    @property
    def outcome(self) -> str:
        episode = self.episode
        parts = ", ".join(f"{label(name)} {value:.3g}" for name, value in episode.rewards.items())
        reward = f"reward {episode.reward:.3g}" + (f" ({label(parts, 300)})" if parts else "")
        ending = "" if episode.ending == "submitted" else episode.ending.replace("_", " ")
        return " · ".join(filter(None, (reward, ending, label(episode.reason, 200))))

    def turns(self) -> dict[int, list[Tried]]:
        """By index, in order, each with its attempts in order."""
        episode = self.episode
        actions = [(step, True) for step in (*episode.steps, *episode.revised)]
        actions += [(step, False) for step in episode.rejected]
        turns: dict[int, list[Tried]] = {}
        for step, taken in sorted(actions, key=lambda pair: (pair[0].index, pair[0].attempt)):
            feedback = [piece for piece in self.feedback if piece.is_about(step)]
            dropped = [each for each in self.dropped if each.feedback.is_about(step)]
            turns.setdefault(step.index, []).append(Tried(step, taken, feedback, dropped, step in episode.revised))
        return turns

    def strays(self) -> list[Dropped]:
        """Dropped pieces about an action that the episode does not have."""
        actions = (*self.episode.steps, *self.episode.revised, *self.episode.rejected)
        return [each for each in self.dropped if not any(each.feedback.is_about(step) for step in actions)]


def members(group: Group) -> list[Reviewed]:
    return [Reviewed(*each) for each in zip(group.episodes, group.feedback, group.dropped, strict=True)]


def most_telling(groups: Sequence[Group], count: int) -> list[Reviewed]:
    """Those with corrections first, and at most one from a group, for variety."""
    best = [max(members(group), key=lambda each: each.interest) for group in groups if group.episodes]
    return sorted(best, key=lambda each: each.interest, reverse=True)[:count]


def why(dropped: Dropped) -> str:
    return f"{dropped.reason}: {MEANINGS[dropped.reason]}" if dropped.reason in MEANINGS else dropped.reason
