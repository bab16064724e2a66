"""Tells which tasks have a bug in common, whatever their ids and origins say."""

import itertools
from collections.abc import Hashable, Iterator, Sequence

from tfrl.tasks import patch_text
from tfrl.tasks.task import Task


def bugs_of(task: Task) -> frozenset[Hashable]:
    """A mark for each change between the right code and the start. Without any, one for the task's content."""
    found: set[Hashable] = {*(_changes(task.start_patch, "-") or _changes(task.reference_patch, "+"))}
    for path, text in (task.reference or {}).items():
        if task.files.get(path) not in (None, "", text):
            found.add((path, task.files[path], text))
    texts = (frozenset(task.files.items()), frozenset(task.hidden_tests.items()), task.prompt, task.test_patch)
    return frozenset(found or [(*texts, task.environment, task.test_command, task.fail_to_pass)])


def apart(train: Sequence[Task], heldout: Sequence[Task]) -> list[Task]:
    """The training tasks that have no bug of a held-out one."""
    held = {bug for task in heldout for bug in bugs_of(task)}
    return [task for task in train if not held or held.isdisjoint(bugs_of(task))]


def _changes(patch: str, right: str) -> list[Hashable]:
    """`right` is the sign of the right code's lines. Nearby bugs share a hunk, so hunks are taken apart."""
    try:
        parts = patch_text.parse(patch) if patch else []
    except patch_text.PatchError:  # The task is set aside when it is first used.
        return []
    return [(part.old or part.new, *run) for part in parts for hunk in part.hunks for run in _runs(hunk.lines, right)]


def _runs(lines: Sequence[str], right: str) -> Iterator[tuple[str, str, str]]:
    """The right line before a change, which no other bug or line number alters, and the change's two sides."""
    above = ""
    for unchanged, group in itertools.groupby(lines, lambda line: line[0] == " "):
        run = list(group)
        if unchanged:
            above = run[-1][1:].strip()
            continue
        good, bad = ([line[1:].strip() for line in run if (line[0] == right) == side] for side in (True, False))
        if len(good) == len(bad):
            yield from (each for each in zip([above, *good], good, bad, strict=False) if each[1] != each[2])
        if len(good) != len(bad) or good == bad:
            yield above, "\n".join(good), "\n".join(bad)
