"""Gets a task ready to be played and graded, whatever its kind."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from tfrl.sandbox.protocol import Backend, Limits, Sandbox
from tfrl.tasks import layout
from tfrl.tasks.grading import SandboxGrader
from tfrl.tasks.task import Grader, Task


@dataclass(frozen=True)
class Stage:
    task: Task  # With its patches applied: `files`, `hidden_tests` and `reference` are whole.
    backend: Backend
    limits: Limits  # With the task's own.

    async def open(self) -> Sandbox:
        """A workspace as the task starts."""
        return await self.backend.open(layout.to_bytes(self.task.files), self.limits)

    def grader(self) -> Grader:
        """A new one, which remembers no verdict. It takes whole workspaces."""
        return SandboxGrader(self.backend, self.task, self.limits)

    def solution(self) -> dict[str, str] | None:
        """The whole workspace as the reference leaves it."""
        return None if self.task.reference is None else {**self.task.files, **self.task.reference}


async def stage(backend: Backend, task: Task, limits: Limits) -> Stage:
    """Raises `InputError` for a task that cannot be set up, and `SandboxError` where the machine failed."""
    return Stage(task, backend, dataclasses.replace(limits, **task.limits))  # type: ignore[arg-type]


async def require(backend: Backend, tasks: Sequence[Task]) -> None:
    """Refuses, before any work, tasks whose environments are missing."""
    for environment in dict.fromkeys(task.environment for task in tasks if task.environment):
        await backend.require(environment)
