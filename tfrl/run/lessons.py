"""Gathers lessons from traces, runs and evaluations, and puts them into prompts. It needs no JAX."""

import dataclasses
import functools
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from tfrl import outputs, storage
from tfrl.episode import Episode, Feedback
from tfrl.errors import InputError
from tfrl.feedback.lessons import Lesson, LessonIndex, lessons_of, read_lessons, with_lessons, write_lessons
from tfrl.tasks.task import Task
from tfrl.traces.heldout import Heldout
from tfrl.traces.masking import mask
from tfrl.traces.notes import read_notes
from tfrl.workdir import FORMAT_VERSION, Workdir

_log = logging.getLogger(__name__)

_LESSONS = outputs.rows("lessons", lambda row: row.keys() == {"format_version", *Lesson.__annotations__})


def gather(sources: Sequence[str | Path], out: str | Path) -> dict[str, Any]:
    """A source is a file of annotated traces, an evaluation's folder, or a workdir, whose held-out part is not read."""
    outputs.claim(out, _LESSONS)
    found = (lesson for source in sources for pair in _episodes(source) for lesson in lessons_of(*pair))
    lessons = list(dict.fromkeys(Lesson(*map(mask, dataclasses.astuple(lesson))) for lesson in found))
    write_lessons(out, lessons)
    return {"lessons": len(lessons), "by_kind": dict(Counter(lesson.kind for lesson in lessons).most_common())}


def recall(path: str | Path, prompt: str, count: int = 3) -> dict[str, Any]:
    """The lessons that fit a new task, and its prompt with them."""
    lessons = _index(path, [Task("", prompt)], count).recall(prompt, count)
    listed = [{name: value for name, value in vars(each).items() if name != "prompt"} for each in lessons]
    return {"prompt": with_lessons(prompt, lessons), "lessons": listed}


def taught(tasks: Sequence[Task], path: str | Path, count: int = 3) -> list[Task]:
    """The tasks, with lessons in their prompts."""
    index = _index(path, tasks, count)

    def with_own(task: Task) -> Task:
        paths = None if task.environment or not task.files else task.files  # An environment's files are not read yet.
        return dataclasses.replace(task, prompt=with_lessons(task.prompt, index.recall(task.prompt, count, paths)))

    return list(map(with_own, tasks))


def _index(path: str | Path, tasks: Sequence[Task], count: int) -> LessonIndex:
    """Without any lesson that was learnt on one of `tasks`."""
    if count < 1:
        raise InputError(f"the count of lessons is {count}; it must be at least 1")
    lessons, is_heldout = read_lessons(path), functools.cache(Heldout(tasks).has)
    kept = [lesson for lesson in lessons if not is_heldout(lesson.task, lesson.prompt)]
    if len(kept) < len(lessons):
        _log.warning(
            "%d of %d lessons are from these very tasks, and are left out", len(lessons) - len(kept), len(lessons)
        )
    return LessonIndex(kept)


def _episodes(source: str | Path) -> Iterator[tuple[Episode, Sequence[Feedback]]]:
    if not storage.is_folder(source):
        for note, _ in read_notes(source):
            yield dataclasses.replace(note.episode, prompt=note.asked or note.prompt), note.feedback
    elif (run := Workdir(source)).exists():
        for group in (group for step in run.episode_steps() for group in run.read_groups(step)):
            yield from zip(group.episodes, group.feedback, strict=True)
    elif {"episodes.jsonl", "summary.json"} <= set(storage.names(run.path)):
        for row, _, where in storage.rows(run.path / "episodes.jsonl", FORMAT_VERSION, "tfrl eval"):
            try:
                yield msgspec.convert(row, Episode), msgspec.convert(row.get("feedback") or [], list[Feedback])
            except msgspec.ValidationError as error:
                raise InputError(f"{where} is no episode: {error}") from None
    else:
        raise InputError(f"{source} is no workdir and no finished evaluation. For traces, run `tfrl annotate` first")
