"""Runs a project's whole suite on a solution that passes a task's few tests, and finds the tests that it breaks."""

import asyncio
import dataclasses
import json
import re
import shlex
import time
import weakref
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tfrl.episode import CaseResult
from tfrl.errors import InputError
from tfrl.grading.command.run import Run
from tfrl.grading.languages.known import function_of
from tfrl.sandbox.protocol import Limits
from tfrl.tasks import commands, layout
from tfrl.tasks.repository import Changes, Start
from tfrl.tasks.task import Task, Verdict

_ROOM = {"cpu_seconds": 1800.0, "wall_seconds": 1800.0, "memory_mb": 8192, "processes": 1024, "disk_mb": 8192}
_SLOWER = 10  # How many times the reference's time a solution may take.
_BY_CHANCE = 20  # So many tests may fail together by bad luck.
_KEPT = 64
_PLAIN = " --assert=plain "  # In a command of `synth`, between the runner and the tests.
_TEST_FOLDER = re.compile(r"(?:.*?/)??(?:tests?|testing|unit_?tests?|testsuite)(?=/)")
_ASIDE = re.compile(r"(^|/)(\.|(docs?|examples?|bench(es|marks?)?|build|node_modules|_?vendor)/)")


@dataclass
class _Baseline:
    """The suite's runs on a reference. The tasks made from one project share them."""

    runs: list[Run] = field(default_factory=list)
    seconds: float = 0.0
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


_baselines: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, dict[Hashable, _Baseline]]
_baselines = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class WholeSuite:
    start: Start
    reference: Changes  # Empty without one: the start is then what a solution is held to.
    limits: Limits
    run: Callable[[str, Changes, Limits], Awaitable[Run]]
    trusting: bool = False  # Whether `run` has the guard against rigged values off.

    async def checked(self, verdict: Verdict, changes: Changes) -> Verdict:
        """`verdict` is what the task's own tests said of `changes`."""
        if not verdict.passed or not changes or changes == self.reference:
            return verdict
        command, flaky = suite_of(self.start.task)
        if not command:
            return verdict
        baseline = await self._baseline(command, 1)
        limits = self._limits(_SLOWER * baseline.seconds)
        ran = await self.run(command, changes, limits)
        broken = _lost(baseline.runs, ran, flaky)
        if broken and not ran.fault:  # Neither the reference's pass nor the solution's failure may be luck.
            baseline = await self._baseline(command, 2)
            broken = _lost(baseline.runs, ran, flaky)
            if 0 < len(broken) <= _BY_CHANCE:
                again = _lost(baseline.runs, await self.run(command, changes, limits), flaky)
                broken = {test: case for test, case in broken.items() if test in again}
        if cheat := next((each for each in ran.alarms if all(each not in run.alarms for run in baseline.runs)), ""):
            return Verdict(False, verdict.cases, f"the solution {cheat}", broken=tuple(broken))
        if not broken:
            return verdict
        more = f", and {len(broken) - 1} more" if len(broken) > 1 else ""
        reason = ran.fault or f"{next(iter(broken))} no longer passes{more}"
        cases = [case for case in verdict.cases if case.id not in broken] + list(broken.values())
        return Verdict(False, tuple(cases), f"in the project's whole suite, {reason}", ran.limit, broken=tuple(broken))

    async def _baseline(self, command: str, runs: int) -> _Baseline:
        task, known = self.start.task, _baselines.setdefault(asyncio.get_running_loop(), {})
        files = {**self.start.after(self.reference), **task.hidden_tests}
        key = (task.environment, command, task.flaky_tests, self.trusting, frozenset(files.items()))
        baseline = known[key] = known.pop(key, _Baseline())
        if len(known) > _KEPT:
            del known[next(iter(known))]
        async with baseline.lock:
            while len(baseline.runs) < runs:
                began = time.monotonic()
                ran = await self.run(command, self.reference, self._limits(_ROOM["cpu_seconds"]))
                if ran.fault:
                    raise InputError(
                        f"task {task.id!r}: in the project's whole suite, {ran.fault}, with no solution to blame. "
                        f"Check the environment and suite_command. Its last output:\n{ran.output}"
                    )
                baseline.runs.append(ran)
                baseline.seconds = max(baseline.seconds, time.monotonic() - began)
        return baseline

    def _limits(self, seconds: float) -> Limits:
        room = {**_ROOM, "cpu_seconds": seconds, "wall_seconds": 2 * seconds}
        wider: dict[str, Any] = {name: max(getattr(self.limits, name), least) for name, least in room.items()}
        return dataclasses.replace(self.limits, **wider)


def suite_of(task: Task) -> tuple[str, frozenset[str]]:
    """The command, or "", and the tests that do not count. A task of `synth` has a suite even if it names none."""
    runner, plain, _ = task.test_command.partition(_PLAIN)
    if task.suite_command or task.tags.get("made_by") != "synth" or not plain or not task.environment:
        return task.suite_command, frozenset(task.flaky_tests)
    targets, flaky = _test_folders(task), task.flaky_tests
    record = Path(task.environment.folder).parent / "environment.json"
    if not task.environment.image and record.is_file():
        try:
            stored = json.loads(record.read_bytes())
            targets, flaky = stored["goal"]["suite"]["targets"], stored["flaky"]
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise InputError(f"task {task.id!r}: {record} does not name the project's tests: {error!r}") from None
    return f"{runner}{_PLAIN}{shlex.join(targets)}", frozenset(flaky)


def _test_folders(task: Task) -> list[str]:
    """The project's folders of tests, and the test files that lie loose beside the task's own."""
    own = commands.files_of(task.fail_to_pass + task.pass_to_pass)
    tests = {*own, *(path for path in task.files if layout.is_test_file(path) and not _ASIDE.search(path))}
    folders = {path: _TEST_FOLDER.match(path) for path in tests}
    loose = not all(folders[path] for path in own)
    return sorted({found[0] if found else path for path, found in folders.items() if found or loose})


def _lost(references: list[Run], ran: Run, flaky: frozenset[str]) -> dict[str, CaseResult]:
    """The tests that pass in each run of the reference, and not in `ran`."""
    first, *others = ({each.case.id for each in run.records if each.case.outcome == "passed"} for run in references)
    steady = first.intersection(*others) - flaky
    cases = {each.case.id: each.case for each in ran.records}
    # Parameters such as today's date change a test's id. It is then enough that as many of its cases pass.
    before = Counter(function_of(test) for test in first)
    after = Counter(function_of(test) for test, case in cases.items() if case.outcome == "passed")
    lost = {}
    for test in (each.case.id for each in references[0].records if each.case.id in steady):
        function = function_of(test)
        if test in cases and cases[test].outcome != "passed":
            lost[test] = cases[test]
        elif test not in cases and after[function] < before[function]:
            lost[test] = CaseResult(test, "failed", message="the test did not run")
    return lost
