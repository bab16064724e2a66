"""Checks tasks and the sandbox before any work. It needs no JAX."""

from collections.abc import Sequence

from tfrl.errors import InputError, RunError
from tfrl.run.config import RunConfig
from tfrl.run.stop import Stop
from tfrl.sandbox.choose import SandboxConfig, choose_backend
from tfrl.sandbox.protocol import Backend, Limits
from tfrl.tasks import layout, stage
from tfrl.tasks.files import TaskFile, check_task
from tfrl.tasks.grading import check_runner
from tfrl.tasks.task import Split, Task


def load_tasks(config: RunConfig) -> Split:
    """The run's tasks, checked."""
    if config.tasks is None:
        return Split((), ())
    source = TaskFile(config.tasks) if isinstance(config.tasks, str) else config.tasks
    try:
        split = source.load(config.seed)
    except (InputError, RunError):
        raise
    except Exception as error:
        raise InputError(f"tasks: {type(source).__name__} could not load: {type(error).__name__}: {error}") from error
    check_tasks([*split.train, *split.heldout], config.sandbox.limits, from_file=type(source) is TaskFile)
    return split


def check_tasks(tasks: Sequence[Task], limits: Limits, from_file: bool = False) -> None:
    """Reading a file has checked its tasks, but not against `limits`."""
    for task in tasks:
        if not from_file:
            check_task(task)
        for path, text in task.files.items():
            if (size := len(layout.encode(text))) > task.limits.get("file_bytes", limits.file_bytes):
                raise InputError(
                    f"task {task.id!r}: {path} has {size} bytes. Raise sandbox.limits.file_bytes to hold it"
                )


def working_backend(config: SandboxConfig, tasks: Sequence[Task] = ()) -> Backend:
    """A backend that can run tests, and has the environments of `tasks`."""
    backend = choose_backend(config)
    Stop().run(stage.require(backend, tasks))
    Stop().run(check_runner(backend, config.limits))
    return backend
