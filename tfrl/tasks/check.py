"""Finds tasks that would teach the wrong thing: the reference fails, the start passes, or the tests are flaky."""

import time
from collections.abc import Mapping

from tfrl.sandbox.protocol import Backend, Limits
from tfrl.tasks.stage import Stage, stage
from tfrl.tasks.task import Task, Verdict

REPEATS = 12  # A test that passes on the toss of a coin gets through one time in 4,096.

_FEW_REPEATS = 3
_PATIENCE_SECONDS = 20.0


async def find_fault(backend: Backend, task: Task, limits: Limits, repeats: int | None = None) -> str:
    """Why the task is invalid, or "" if it is valid. Raises as `stage` does.

    The reference runs `repeats` times. By default that is `REPEATS`, or as few as three for slow tests.
    """
    staged = await stage(backend, task, limits)
    solution = staged.solution()
    if solution is not None:
        reference = await _first_and_other(staged, solution, repeats, by_test=False)
        if len(reference) > 1:
            return _flaky("the reference", *reference)
        if not reference[0].passed:
            return f"the reference fails: {_explained(reference[0])}"
        repeats = min(repeats or REPEATS, _FEW_REPEATS)
    # With no reference, a start that fails anyway can show flakiness only in single tests.
    start = await _first_and_other(staged, staged.task.files, repeats, by_test=solution is None)
    if len(start) > 1:
        return _flaky("the start", *start)
    return "the start already passes" if start[0].passed else ""


async def _first_and_other(
    staged: Stage, files: Mapping[str, str], repeats: int | None, by_test: bool
) -> list[Verdict]:
    """The first verdict on `files`, and with it the first that disagrees, if one does."""
    began = time.monotonic()
    first = last = await staged.grader().hidden(files)
    for done in range(1, repeats or REPEATS):
        slow = repeats is None and done >= _FEW_REPEATS and time.monotonic() - began > _PATIENCE_SECONDS
        if last.limit or slow:
            break
        last = await staged.grader().hidden(files)  # A new grader, since each remembers its verdicts.
        if last.passed != first.passed or (by_test and not last.limit and last.passing != first.passing):
            return [first, last]
    return [first]


def _explained(verdict: Verdict) -> str:
    """With the error of the test that the reason names, such as a module that is missing."""
    case = next((case for case in verdict.cases if case.error and verdict.reason == f"{case.id} failed"), None)
    error = case and f"{case.error}: {' '.join(case.message.split())}".removesuffix(": ")
    return f"{verdict.reason} ({error:.300})" if error else verdict.reason


def _flaky(subject: str, one: Verdict, other: Verdict) -> str:
    if one.passed == other.passed:
        return f"the tests are flaky: on {subject}, {min(one.passing ^ other.passing)} passed in only some runs"
    return f"the tests are flaky: {subject} passed in one run, and in another {one.reason or other.reason}"
