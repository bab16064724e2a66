"""Draws candidate tasks from one environment, and keeps those that the real grader confirms."""

import asyncio
import dataclasses
import hashlib
import itertools
import random
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tfrl.autoinstall import record as records
from tfrl.autoinstall.record import Record
from tfrl.episode import CaseResult
from tfrl.errors import InputError
from tfrl.grading.languages import known
from tfrl.grading.languages.known import function_of
from tfrl.grading.stage import stage
from tfrl.sandbox.protocol import Backend, Limits
from tfrl.synth.code import Code
from tfrl.synth.faults import KINDS, SLIPS, Fault, Kind
from tfrl.synth.functions import Function, rewritten
from tfrl.synth.python_code import PythonCode
from tfrl.synth.reach import measure
from tfrl.synth.tree_code import TreeCode
from tfrl.tasks import commands, layout, patches
from tfrl.tasks.repository import prepare
from tfrl.tasks.task import Task, Verdict

_NEIGHBOURS = 4  # Functions of one origin. Faults are combined only within one, so that none spans a held-out split.
_TRIES_AT_SEVERAL = 200
_ORDERS = 3  # Kinds that take the functions in the same order share the runs of their references.
_CHANCE = re.compile(
    r"random|hypothesis|[Ff]aker"
)  # Such a test passes steadily, but may notice a fault only at times.
_FAILURES_BEYOND_CHANCE = 6
# An operator that its operands do not have, as where strings are subtracted, is no person's mistake.
_ABSURD = re.compile(r"unsupported operand type|can only concatenate|can't multiply sequence|not supported between")
_REFERENCE_SECONDS, _AGENT_SECONDS = 20.0, 60.0  # Of CPU, for one run of the tests.
_QUICK_SECONDS = 5.0  # Where the tests take less, an edit that makes them hang is stopped sooner.
_MOST_LISTED = 400  # Of the tests of either kind. The whole suite has the rest.
_MEMORY_MB, _PROCESSES = 4096, 256


@dataclass(frozen=True)
class Candidate:
    kind: Kind
    faults: tuple[Fault, ...]
    task: Task  # Every test is still in `pass_to_pass`.


class Maker:
    def __init__(
        self, backend: Backend, folder: Path, record: Record, code: Code, files: dict[str, str], seed: int
    ) -> None:
        assert record.goal
        self._backend, self._goal, self._code, self._files = backend, record.goal, code, files
        self.name, self._environment, self._seed = folder.name, record.environment(folder), seed
        self._rng = random.Random(f"{seed}/{record.goal.name}")
        self._origins = {each: f"{record.goal.package}/{n // _NEIGHBOURS}" for n, each in enumerate(code.functions)}
        self._functions, self._flaky = code.functions, _unreliable(record)
        self._faults: dict[Function, list[Fault]] = {}
        self._queues: dict[Kind, Iterator[Fault]] = {}
        self._seen: set[str] = set()
        self._confirmed: list[Fault] = []
        self._references: dict[tuple[str, tuple[str, ...]], asyncio.Task[float | None]] = {}

    @classmethod
    async def of(cls, backend: Backend, folder: Path, record: Record, limits: Limits, seed: int) -> "Maker":
        assert record.goal
        environment = record.environment(folder)
        files = (await prepare(backend, Task("", "", environment=environment), Limits())).task.files
        if language := known.named(record.language):
            trees = await asyncio.to_thread(TreeCode, language, record, files, folder)
            await trees.try_narrowing(backend, record, folder)
            return cls(backend, folder, record, trees, files, seed)
        reach, venv = (
            await measure(backend, environment, record, limits),
            None if record.image else folder / records.VENV,
        )
        code = await asyncio.to_thread(PythonCode, record.goal.suite, reach, files, venv)
        return cls(backend, folder, record, code, files, seed)

    def draw(self, kind: Kind) -> Candidate | None:
        """None where there is none left, or for `several`, none yet."""
        combinations = self._several() if kind == "several" else ((fault,) for fault in self._queue(kind))
        return next(filter(None, (self._candidate(kind, faults) for faults in combinations)), None)

    async def verify(self, candidate: Candidate) -> Task | None:
        task = candidate.task
        if (key := (task.test_command, task.pass_to_pass)) not in self._references:  # It is the project itself.
            self._references[key] = asyncio.create_task(self._reference_seconds(task))
        if (seconds := await self._references[key]) is None:
            return None
        failing, passing = task.pass_to_pass, task.pass_to_pass
        for runs in itertools.count(1):
            # A fault that makes the tests hang is given up on early. An agent's attempts get more room.
            verdict = await self._grade(task, min(2 * seconds + 3, _REFERENCE_SECONDS), solved=False)
            cases = sorted(verdict.cases, key=lambda case: case.outcome != "passed")  # A function has its worst.
            outcomes = {name: case.outcome for case in cases for name in (function_of(case.id), case.id)}
            failing = tuple(test for test in failing if outcomes.get(test) == "failed")
            passing = tuple(test for test in passing if outcomes.get(test) == "passed")
            if verdict.reason.startswith("the solution") or not failing or not outcomes.keys() >= {*task.pass_to_pass}:
                return None
            named = set(failing)
            failures = [case for case in cases if case.id in named or function_of(case.id) in named]
            if not _is_true_to_kind(candidate, failures, self._code.slips):
                return None
            by_chance = all(_CHANCE.search(self._files.get(path, "")) for path in commands.files_of(failing))
            if not by_chance or runs * len(failing) >= _FAILURES_BEYOND_CHANCE:
                break
        return dataclasses.replace(
            task,
            prompt=self._prompt(candidate, failing),
            fail_to_pass=failing[:_MOST_LISTED],
            pass_to_pass=passing[:_MOST_LISTED],
            limits=_limits(_AGENT_SECONDS if seconds > _QUICK_SECONDS else 3 * _QUICK_SECONDS),
            suite_command=self._code.suite_command,
            flaky_tests=self._flaky,
        )

    def confirm(self, candidate: Candidate) -> None:
        """Only faults that fail tests on their own are combined, so that each has to be found."""
        if candidate.kind not in ("several", "deleted", *SLIPS):
            self._confirmed += candidate.faults

    def _queue(self, kind: Kind) -> Iterator[Fault]:
        def rounds() -> Iterator[Fault]:
            """Every function gets one before any gets a second."""
            order = random.Random(f"{self._seed}/{self._goal.name}/{KINDS.index(kind) % _ORDERS}")
            functions = order.sample(self._functions, len(self._functions))
            for turn in itertools.count():
                left = []
                for function in functions:
                    if len(faults := [each for each in self._faults_of(function) if each.kind == kind]) > turn:
                        left.append(function)
                        yield faults[turn]
                if not (functions := left):
                    return

        return self._queues.setdefault(kind, rounds())

    def _several(self) -> Iterator[tuple[Fault, ...]]:
        groups: dict[str, dict[Function, list[Fault]]] = {}
        for fault in self._confirmed:
            groups.setdefault(self._origins[fault.function], {}).setdefault(fault.function, []).append(fault)
        able = [group for group in groups.values() if len(group) > 1]
        for _ in range(_TRIES_AT_SEVERAL if able else 0):
            group = self._rng.choice(able)
            functions = self._rng.sample(list(group), max(self._rng.randint(2, len(group) + 1) - 1, 2))
            yield tuple(self._rng.choice(group[function]) for function in functions)

    def _faults_of(self, function: Function) -> list[Fault]:
        if function not in self._faults:
            rng = random.Random(f"{self._seed}/{function.path}/{function.name}")
            faults = self._code.faults(function, rng)
            self._faults[function] = rng.sample(faults, len(faults))
        return self._faults[function]

    def _candidate(self, kind: Kind, faults: Sequence[Fault]) -> Candidate | None:
        before = {fault.function.path: self._files[fault.function.path] for fault in faults}
        after = {
            path: rewritten(text, ((each.site, each.source()) for each in faults if each.function.path == path))
            for path, text in before.items()
        }
        if after == before or not all(itertools.starmap(self._code.is_valid, after.items())):
            return None
        patch = patches.diff(before, after)
        if (key := hashlib.sha256(layout.encode(patch)).hexdigest()[:10]) in self._seen:
            return None
        self._seen.add(key)
        tests = self._code.tests([fault.function for fault in faults], random.Random(key))
        task = Task(
            id=f"{self.name}-{key}",
            prompt="",
            tags={"kind": kind, "project": self._goal.name, "made_by": "synth"},
            origin=self._origins[faults[0].function],
            pass_to_pass=tests.cases,
            test_command=tests.command,
            visible_command=tests.visible_command,
            environment=self._environment,
            start_patch=patch,
            reference_patch=patches.diff(after, before),
        )
        return Candidate(kind, tuple(faults), task)

    async def _reference_seconds(self, task: Task) -> float | None:
        began = time.monotonic()
        verdict = await self._grade(task, _REFERENCE_SECONDS, solved=True)
        return time.monotonic() - began if verdict.passed else None

    async def _grade(self, task: Task, seconds: float, solved: bool) -> Verdict:
        try:
            staged = await stage(self._backend, dataclasses.replace(task, limits=_limits(seconds)), Limits())
            return await staged.grader().hidden((staged.solution() if solved else None) or staged.task.files)
        except InputError as error:  # As where these tests cannot be run apart from the others.
            return Verdict(False, (), str(error))

    def _prompt(self, candidate: Candidate, failing: Sequence[str]) -> str:
        """It names a test, without its parameters or message, which could hold the right value."""
        tests = list(dict.fromkeys(map(function_of, failing)))
        more = f", and {len(tests) - 1} more" if len(tests) > 1 else ""
        symptom = f"Failing: {tests[0]}{more}."
        function, project = candidate.faults[0].function, self._goal.name
        if candidate.kind == "deleted":
            work = f"Write the body of {function.name} in {function.path}, which {project} lacks."
        elif candidate.kind == "several":
            work = f"Find and fix the {len(candidate.faults)} bugs in {project}."
        else:
            work = f"Find and fix the bug in {project}."
        return f"{work} Leave the tests as they are. {symptom}"


def _unreliable(record: Record) -> tuple[str, ...]:
    """A function is named whole if it is slow, or if its ids could trade outcomes."""
    mixed = set(record.renamed).intersection(map(function_of, (*record.failed, *record.skipped)))
    return (*record.flaky, *sorted({*map(function_of, record.slow), *mixed}))


def _is_true_to_kind(candidate: Candidate, failures: Sequence[CaseResult], slips: Mapping[str, str]) -> bool:
    if candidate.kind in ("arithmetic", "comparison"):
        return not any(case.error == "TypeError" and _ABSURD.search(case.message) for case in failures)
    function = candidate.faults[0].function
    return candidate.kind not in slips or any(
        (case.error, case.path) == (slips[candidate.kind], function.path)
        and function.first < case.line <= function.last
        for case in failures
    )


def _limits(seconds: float) -> dict[str, float]:
    return {"cpu_seconds": seconds, "wall_seconds": 2 * seconds, "memory_mb": _MEMORY_MB, "processes": _PROCESSES}
