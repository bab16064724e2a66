"""Takes out of a view what an annotator has not asked for, so that its privilege follows from what it saw."""

import dataclasses
from collections.abc import Collection, Mapping

from tfrl.feedback.annotator import View
from tfrl.tasks.task import Grader, Task, Verdict

SECRETS = frozenset({"reference", "hidden_tests"})

# Any other field is withheld: patches, tags and facts can all give the answer away.
_OPEN = ("id", "prompt", "files", "limits", "completion", "environment", "visible_command")
_OF_HIDDEN_TESTS = ("hidden_tests", "fail_to_pass", "pass_to_pass", "asserts_on", "test_command", "junit_report")


def shown(view: View, needs: Collection[str]) -> View:
    if "reference" in needs:
        return view
    if "hidden_tests" in needs:
        return dataclasses.replace(view, task=view.task and _part(view.task, _OPEN + _OF_HIDDEN_TESTS), prober=None)
    return dataclasses.replace(
        view,
        task=view.task and _part(view.task, _OPEN),
        grader=view.grader and _VisibleOnly(view.grader),
        feedback=tuple(piece for piece in view.feedback if not piece.privileged),
        public=True,
        prober=None,
    )


def _part(task: Task, names: Collection[str]) -> Task:
    """A subclass keeps its type, and with it its own fields, only if it sets `is_public`."""
    kept = {"test_command": task.test_command and "(withheld)"} | {name: getattr(task, name) for name in names}
    part = Task(**kept)  # type: ignore[arg-type]
    return dataclasses.replace(task, **vars(part)) if getattr(task, "is_public", False) else part


class _VisibleOnly:
    def __init__(self, grader: Grader) -> None:
        self._grader = grader

    async def hidden(self, files: Mapping[str, str]) -> Verdict:
        raise PermissionError('An annotator that runs the hidden tests must have "hidden_tests" in its `needs`.')

    async def visible(self, files: Mapping[str, str]) -> Verdict:
        return await self._grader.visible(files)

    async def as_is(self, files: Mapping[str, str]) -> Verdict:
        return await self._grader.as_is(files)
