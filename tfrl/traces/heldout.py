"""Tells whether a trace or an episode is of a held-out task."""

from collections.abc import Sequence

from tfrl.tasks.task import Task
from tfrl.traces.masking import mask


class Heldout:
    """By its id, or by its prompt, which a harness may have wrapped in other text."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self._ids = {task.id for task in tasks}
        self._prompts = {_plain(text) for task in tasks for text in (task.prompt, mask(task.prompt)) if text.strip()}

    def has(self, name: str, prompt: str) -> bool:
        prompt = _plain(prompt)
        return name in self._ids or any(own in prompt for own in self._prompts)


def _plain(text: str) -> str:
    return " ".join(text.split())
