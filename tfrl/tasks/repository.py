"""A task's start, as changes to its environment's copy of a project."""

import asyncio
import dataclasses
import re
import weakref
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass

from tfrl.errors import InputError
from tfrl.sandbox.protocol import Backend, Environment, Limits, Sandbox
from tfrl.tasks import layout, patches
from tfrl.tasks.task import Task

Changes = Mapping[str, str | None]  # None removes a file.

_KEPT_CHARACTERS = 2**28  # Of the projects that one backend remembers.
_HARNESS_IMAGE = re.compile(r"(?:swebench/|jyangballin/)?((?:sweb\.eval|swesmith)\.[^/]+)")
_projects: weakref.WeakKeyDictionary[Backend, OrderedDict[tuple[Environment, int], dict[str, str]]]
_projects = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class Start:
    """A task whose `files`, `hidden_tests` and `reference` are whole."""

    task: Task
    changes: Changes  # What turns the environment's copy into `task.files`.
    removed_tests: tuple[str, ...] = ()  # What the hidden tests delete, ...
    removed_by_reference: tuple[str, ...] = ()  # ... and the reference.

    async def open(self, backend: Backend, limits: Limits, changes: Changes | None = None) -> Sandbox:
        """Removals come first, so that a folder can take a file's name."""
        ordered = sorted({**self.changes, **(changes or {})}.items(), key=lambda change: change[1] is not None)
        files = {path: None if text is None else layout.encode(text) for path, text in ordered}
        return await backend.open(files, limits, self.task.environment)

    def after(self, changes: Changes) -> dict[str, str]:
        return {path: text for path, text in {**self.task.files, **changes}.items() if text is not None}

    def reference(self) -> Changes | None:
        if self.task.reference is None:
            return None
        written = {path: text for path, text in self.task.reference.items() if self.task.files.get(path) != text}
        return {**dict.fromkeys(self.removed_by_reference), **written}


def changes_between(before: Mapping[str, str], after: Mapping[str, str]) -> dict[str, str | None]:
    written = {path: text for path, text in after.items() if before.get(path) != text}
    return {**dict.fromkeys(sorted(before.keys() - after.keys())), **written}


async def prepare(backend: Backend, task: Task, limits: Limits) -> Start:
    """Raises `InputError` for a missing environment, or a patch that does not fit."""
    environment = task.environment and await locate(backend, task.environment)
    project = await _project(backend, environment, limits) if environment and environment.folder else {}
    task = dataclasses.replace(task, environment=environment)
    if task.start_patch or task.test_patch or task.reference_patch or task.held_back or project:
        return await asyncio.to_thread(_patched, task, project)
    return Start(task, task.files)


async def locate(backend: Backend, environment: Environment) -> Environment:
    """An image of SWE-bench or SWE-smith has one name where their harness built it, and another in their registry."""
    try:
        await backend.require(environment)
    except InputError:
        known = _HARNESS_IMAGE.fullmatch(environment.image)
        built = known[1].replace("_1776_", "__").lower() if known else ""
        pulled = built.replace("__", "_1776_")
        for image in (built, f"swebench/{pulled}", f"jyangballin/{pulled}")[: 3 if "swesmith" in built else 2]:
            if (
                known
                and image != environment.image
                and await _has(backend, dataclasses.replace(environment, image=image))
            ):
                return dataclasses.replace(environment, image=image)
        raise
    return environment


async def _has(backend: Backend, environment: Environment) -> bool:
    try:
        await backend.require(environment)
    except InputError:
        return False
    return True


async def _project(backend: Backend, environment: Environment, limits: Limits) -> dict[str, str]:
    """The files that an agent's workspace would show. Larger ones stay in the copy, untouched."""
    known, key = _projects.setdefault(backend, OrderedDict()), (environment, limits.file_bytes)
    files = known.pop(key, None)
    if files is None:
        sandbox = await backend.open({}, limits, environment)
        try:
            files = await asyncio.to_thread(layout.to_text, await sandbox.files())
        finally:
            await sandbox.close()
    known[key] = files
    while len(known) > 1 and sum(sum(map(len, each.values())) for each in known.values()) > _KEPT_CHARACTERS:
        known.popitem(last=False)
    return files


def _patched(task: Task, project: dict[str, str]) -> Start:
    def apply(files: dict[str, str], field: str) -> dict[str, str]:
        try:
            return patches.apply(files, getattr(task, field))
        except patches.PatchError as error:
            raise InputError(
                f"task {task.id!r}: {field} does not apply: {error}. Check the environment's commit, and that no "
                "patched file is larger than limits.file_bytes."
            ) from error

    def changes(field: str) -> tuple[dict[str, str], tuple[str, ...]]:
        found = changes_between(whole, apply(whole, field))
        written = {path: text for path, text in found.items() if text is not None}
        return written, tuple(path for path in found if path not in written)

    if project:
        whole = {**apply(project, "start_patch"), **task.files}
    else:  # The task's own files are then all that a patch can change.
        whole = apply(task.files, "start_patch")
    (tests, removed_tests), (fix, removed) = changes("test_patch"), changes("reference_patch")
    held = {path: whole.pop(path) for path in task.held_back if path in whole}
    staged = dataclasses.replace(
        task,
        files=whole,
        hidden_tests={**held, **tests, **task.hidden_tests},
        reference=fix if task.reference_patch.strip() else task.reference,
        start_patch="",
        test_patch="",
        reference_patch="",
        held_back=(),
    )
    return Start(staged, changes_between(project, whole), removed_tests, removed)
