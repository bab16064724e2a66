"""Reads what `tfrl annotate` wrote."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from tfrl import storage
from tfrl.episode import Episode, Feedback, Step
from tfrl.errors import InputError
from tfrl.traces.export import FORMAT_VERSION


class Note(msgspec.Struct):
    """An annotated trace."""

    trace: str
    prompt: str
    steps: tuple[Step, ...]
    feedback: tuple[Feedback, ...]
    solved: bool | None = None
    asked: str = ""
    messages: list[dict[str, object]] = []
    places: list[int] = []  # Of each step, among the messages.

    @property
    def episode(self) -> Episode:
        solved = bool(self.solved)
        reason = "its outcome is not known" if self.solved is None else ""
        return Episode(
            self.trace, self.prompt, self.steps, reward=float(solved), solved=solved, reason=reason, imported=True
        )


def read_notes(path: str | Path) -> Iterator[tuple[Note, bytes]]:
    """Each with its line."""
    for row, line, where in storage.rows(path, FORMAT_VERSION, "tfrl annotate"):
        try:
            note = msgspec.convert(row, Note)
        except msgspec.ValidationError as error:
            raise InputError(
                f"{where} is no annotated trace: {error}. Give a file that `tfrl annotate` wrote"
            ) from None
        if [step.index for step in note.steps] != list(range(len(note.steps))):
            raise InputError(f"{where} must number its steps from 0, in order")
        if stray := [piece.step for piece in note.feedback if not 0 <= piece.step < len(note.steps)]:
            raise InputError(f"{where} has feedback on step {stray[0]}, and {len(note.steps)} steps")
        yield note, line
