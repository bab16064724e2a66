"""From the results of tests to a verdict, and a memory of verdicts. Every grader shares both."""

import asyncio
import hashlib
import json
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence

from tfrl.episode import CaseResult
from tfrl.grading.languages.known import function_of
from tfrl.tasks.task import Task, Verdict

CHEAT = "the solution "  # How the reason starts where a guard saw one.


def judge(
    cases: Sequence[CaseResult], expected: Sequence[str] = (), *, excused: Collection[str] = (), cheat: str = ""
) -> Verdict:
    """Passes if each `expected` id has a result, and only results that passed. By default, every case is expected.

    An id also stands for the cases within it: those of a file, of a class, or of a function's parameters.
    `excused` are the cases that the tests themselves skip or expect to fail, which count neither way.
    `cheat` says what a guard saw, and makes the score zero.
    """
    cases = tuple(cases)
    if cheat:
        return Verdict(False, cases, CHEAT + cheat)
    within: dict[str, list[CaseResult]] = {}
    for case in cases:
        for name in _enclosing(case.id):
            within.setdefault(name, []).append(case)
    faults: dict[str, str] = {}  # By each test that counts, and empty if it passed.
    for name in expected or [case.id for case in cases]:
        for case in within.get(name, ()):
            if case.id not in excused and not faults.get(case.id):
                faults[case.id] = "" if case.outcome == "passed" else f"{case.id} {case.outcome}"
        if name not in within:  # Its file may have failed to import.
            outer = [case for each in _enclosing(name) for case in within.get(each, ()) if case.id == each]
            failed = next((case for case in outer if case.outcome != "passed"), None)
            faults[name] = f"{failed.id} {failed.outcome}" if failed else f"{name} did not run"
    if not faults:
        return Verdict(False, cases, "every test is skipped or expected to fail" if cases else "no test was collected")
    reasons = list(filter(None, faults.values()))
    return Verdict(not reasons, cases, reasons[0] if reasons else "", fraction=1 - len(reasons) / len(faults))


def shared_skips(task: Task, reference: Iterable[CaseResult]) -> tuple[str, ...]:
    """The tests that the reference skips, but for those that the task names as the sign of a solution."""
    return tuple(case.id for case in reference if case.outcome == "skipped" and case.id not in task.fail_to_pass)


def _enclosing(name: str) -> list[str]:
    """`a.py::T::test[1]` lies within itself, `a.py::T::test`, `a.py::T` and `a.py`."""
    parts = function_of(name).split("::")
    return list(dict.fromkeys([name, *("::".join(parts[:end]) for end in range(len(parts), 0, -1))]))


class VerdictCache:
    """Runs equal requests once, also when they arrive together. A run that raises is not remembered."""

    def __init__(self) -> None:
        self._verdicts: dict[bytes, Verdict] = {}
        self._locks: dict[bytes, asyncio.Lock] = {}

    async def get(self, request: object, run: Callable[[], Awaitable[Verdict]]) -> Verdict:
        """`request` is all that the verdict depends on, in types that JSON has."""
        key = hashlib.sha256(json.dumps(request, sort_keys=True).encode()).digest()
        async with self._locks.setdefault(key, asyncio.Lock()):
            if key not in self._verdicts:
                self._verdicts[key] = await run()
        return self._verdicts[key]
