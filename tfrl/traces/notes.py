"""Reads what `tfrl annotate` wrote."""

import contextlib
import functools
import hashlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from tfrl import outputs, storage
from tfrl.episode import Episode, Feedback, Step
from tfrl.errors import InputError
from tfrl.traces.export import FORMAT_VERSION

NOTES = outputs.rows("annotated traces", lambda row: row.keys() >= {"format_version", "trace", "steps", "feedback"})
_NOTES_START = b'{"format_version": %d, "trace": ' % FORMAT_VERSION
_CHATS_START = b'{"messages": [{"role": '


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
    excluded: list[int] = []  # The places of the messages that are never trained.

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


def are_notes(path: Path) -> bool:
    with contextlib.suppress(OSError):
        return storage.head(path, len(_NOTES_START)) == _NOTES_START
    return False


def chats_of(notes: Path) -> outputs.Kind:
    """Other trainers allow no mark in a chat, so ours are known by their copies in `notes`, or in notes beside them."""

    @functools.cache
    def noted(folder: Path) -> tuple[set[bytes], set[str]]:
        """The chats, and the names of the files that they came from. Such a file may be the same as its chats."""
        beside = () if storage.in_bucket(folder) else filter(Path.is_file, folder.iterdir())
        chats, sources = set[bytes](), set[str]()
        for file in filter(are_notes, {notes, *beside}):
            with contextlib.suppress(InputError):
                for row, _, _ in storage.rows(file, FORMAT_VERSION, "tfrl annotate"):
                    chats.add(_digest(row.get("messages")))
                    sources.add(re.sub(r"#\d+$", "", Path(str(row.get("trace"))).name))
        return chats, sources

    def recognizes(path: Path) -> bool:
        if storage.head(path, len(_CHATS_START)) != _CHATS_START:
            return False
        chats, sources = noted(path.parent)
        rows = outputs.rows("chats", lambda row: list(row) == ["messages"] and _digest(row["messages"]) in chats)
        return bool(chats) and path.name not in sources and rows.recognizes(path)

    return outputs.Kind("the chats of notes at --out or beside it", recognizes)


def _digest(messages: Any) -> bytes:
    return hashlib.sha256(json.dumps(messages).encode()).digest()
