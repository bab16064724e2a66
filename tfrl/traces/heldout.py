"""Tells whether a trace or an episode is of a held-out task."""

import re
from collections.abc import Sequence

from tfrl.tasks.task import Task
from tfrl.traces.masking import mask

_TELLING_CHARS = 20  # A shorter prompt, such as "Go on.", is a part of many.
_ENDINGS = re.compile(r"(?:\.(?:traj|jsonl?|gz))+(?:#\d+)?$")


class Heldout:
    """By its id, or by its prompt. A harness may have wrapped either prompt in other text."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self._ids = {task.id for task in tasks}
        self._prompts = {_plain(text) for task in tasks for text in (task.prompt, mask(task.prompt)) if text.strip()}

    def has(self, name: str, prompt: str) -> bool:
        """`name` may be the path of a file that is named after the task."""
        prompt, stem = _plain(prompt), _ENDINGS.sub("", name.rpartition("/")[2])
        telling = len(prompt) >= _TELLING_CHARS
        named = name in self._ids or stem in self._ids
        return named or any(own in prompt or (telling and prompt in own) for own in self._prompts)


def _plain(text: str) -> str:
    return " ".join(text.split())
