"""Runs an environment's tests as a task's grader will: offline, under the recorder, and each time in a new sandbox."""

import dataclasses
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Mapping
from pathlib import Path

from tfrl.autoinstall import audit
from tfrl.autoinstall import pace as pacing
from tfrl.autoinstall import record as records
from tfrl.autoinstall.activity import doing
from tfrl.autoinstall.config import InstallConfig
from tfrl.autoinstall.excuses import NO_CONFTEST, could_be_the_install, guesses, is_excused, needs_more_than_packages
from tfrl.autoinstall.goal import Goal
from tfrl.autoinstall.pace import Pace
from tfrl.autoinstall.record import Record, discarded
from tfrl.autoinstall.tally import tally
from tfrl.autoinstall.trial import RUNNER, SUSPECT, Notes, collect_probe, plant_probe, report_of, weight
from tfrl.episode import CaseResult
from tfrl.errors import InputError
from tfrl.grading.check import REPEATS
from tfrl.grading.command.inside.recording import RIGGED
from tfrl.grading.command.run import Run, run_command
from tfrl.grading.languages import known
from tfrl.grading.languages.known import function_of
from tfrl.sandbox.masking import mask
from tfrl.sandbox.protocol import Backend, Environment, Limits, closing

IsNowhere = Callable[[str], Awaitable[bool]]

_log = logging.getLogger(__name__)

_ENOUGH_FOR_A_GUESS = 10  # Tests that pass. With fewer, the install itself is in doubt.
_DELAY_SHARE = 0.4  # Of a run's time. Every task pays for it again, and gains few tests.
_FEW_REPEATS = 3
_PATIENCE_SECONDS = {2: 60.0, _FEW_REPEATS: 15.0}  # So many runs are enough once they have taken so long.


class Runs:
    """The runs of one environment's tests."""

    def __init__(self, backend: Backend, environment: Environment, record: Record, config: InstallConfig) -> None:
        assert record.goal
        self._backend, self._environment, self._goal, self._config = backend, environment, record.goal, config
        self._language, self.pace = known.named(record.language), Pace(stuck=record.slow)
        self._trusting = False  # As a grader is where the project's own values look rigged, such as its matchers.

    async def next(self, seconds: float = pacing.UNHURRIED, command: str = "") -> tuple[Run, Notes]:
        """No test is begun after `seconds`. Outside Python, another `command` may run some of the tests."""
        limits = dataclasses.replace(self._config.limits, file_bytes=2**26)
        allowance = pacing.Allowance(self._config.test_seconds, seconds, _DELAY_SHARE * seconds)
        sides = {"solution": [], "tests": list(self._goal.suite.defined), "hidden": [], "known": []}
        while True:
            async with closing(await self._backend.open({}, limits, self._environment)) as sandbox:
                if self._language:  # Its runners have time-outs of their own.
                    return await run_command(sandbox, command or self._goal.suite.command, "", sides), Notes()
                await pacing.plant(sandbox, self.pace.left_out, allowance, limits)
                probed = await plant_probe(sandbox, pacing.without_files(self._goal.suite, self.pace.stuck).command)
                run = await run_command(sandbox, probed, "", sides, self._trusting)
                notes, self.pace = await collect_probe(sandbox), self.pace.then(await pacing.collect(sandbox))
            if RIGGED in run.alarms and not self._trusting:
                self._trusting = True
            elif not self.pace.gave_up:
                return run, notes


async def examine(
    backend: Backend,
    environment: Environment,
    record: Record,
    source: Mapping[str, str],
    config: InstallConfig,
    is_nowhere: IsNowhere | None = None,
) -> tuple[Record, Notes]:
    """Fills in the tests and the status. The notes are of the first run. `is_nowhere` asks the index for a package."""
    goal, began, runs = record.goal, time.monotonic(), Runs(backend, environment, record, config)
    assert goal
    doing("running all the tests")
    first, notes = await runs.next(config.suite_seconds)
    record = dataclasses.replace(record, test_seconds=round(time.monotonic() - began, 2))
    cases = [_cases(first)]
    language = known.named(record.language)

    def cause_of(notes: Notes) -> str:
        problems = [language.cause(output_of(first))] if language else report_of(goal, notes, first.output).problems
        return next((f": {problem}" for problem in problems if problem and not problem.startswith("Skipped")), "")

    if first.fault:
        cause = cause_of(notes)
        if not (language or config.test_command or first.limit) and (bare := _without_conftest(goal, first, cause)):
            second = await examine(
                backend, environment, dataclasses.replace(record, goal=bare), source, config, is_nowhere
            )
            if second[0].status == "ready":
                _log.warning("the tests of %s run without conftest.py, which fails%s", goal.name, cause)
                return second
        return discarded(record, first.fault + ("" if first.limit else cause)), notes
    if copy := audit.imported_copy(goal, source, notes.files):
        return discarded(record, copy), notes
    while (passing := len(tally(record, cases[:1]).passed)) and not _are_enough(len(cases), began, config):
        doing(f"{passing} tests pass in {record.test_seconds:.0f} s, and run {len(cases) + 1} looks for flaky ones")
        run, _ = await runs.next()
        cases.append(_cases(run))
        if run.fault:
            return discarded(record, f"in run {len(cases)} of the tests, {run.fault}"), notes
    record = dataclasses.replace(
        tally(record, cases, pacing.recorded_names(runs.pace)),
        goal=dataclasses.replace(goal, suite=pacing.without_files(goal.suite, runs.pace.stuck)),
        slow=runs.pace.left_out,
    )
    passed = len(record.passed)
    excused = await _excused(goal, cases[0], notes, is_nowhere) if passed and _fails(record, (), config) else set()
    if not passed and not record.failed:
        why = "flaky" if record.flaky else "skipped or too slow" if record.slow else "skipped"
        return discarded(record, f"every test is {why}"), notes
    if failed := _fails(record, excused, config):
        cause = cause_of(dataclasses.replace(notes, errors=[e for e in notes.errors if mask(e[0]) not in excused]))
        return discarded(record, f"only {passed} of {passed + failed} tests pass{cause}"), notes
    return dataclasses.replace(record, status="ready", reason=""), notes


def _fails(record: Record, excused: Collection[str], config: InstallConfig) -> int:
    """How many tests fail with no excuse, if that is too many, and otherwise 0."""
    assert record.goal
    passed, failed = len(record.passed), sum(weight(record.goal, test) for test in record.failed if test not in excused)
    return failed if passed < config.min_passing * (passed + failed) else 0


def _without_conftest(goal: Goal, run: Run, cause: str) -> Goal | None:
    """Where a `conftest.py` stops every test for want of data or an account, many may not need it."""
    if NO_CONFTEST in goal.suite.runner or "conftest.py" not in run.output:
        return None
    if could_be_the_install(cause) or ((suspect := SUSPECT.search(cause)) and suspect[1] not in RUNNER):
        return None
    return dataclasses.replace(goal, suite=dataclasses.replace(goal.suite, runner=f"{goal.suite.runner} {NO_CONFTEST}"))


async def _excused(goal: Goal, cases: list[CaseResult], notes: Notes, is_nowhere: IsNowhere | None) -> set[str]:
    errors = [(case.id, f"{case.error}: {case.message}") for case in cases if case.outcome == "failed"]
    errors += [(mask(test), text) for test, text, _ in notes.errors]
    guessed = sorted({name for _, error in errors for name in guesses(goal, error)})
    nowhere = [name for name in guessed if is_nowhere and await is_nowhere(name)]
    excused = {test for test, error in errors if is_excused(goal, error, nowhere)}
    if sum(case.outcome == "passed" for case in cases) < _ENOUGH_FOR_A_GUESS:
        return excused
    unprepared = set(notes.unprepared)
    return excused | {
        mask(test)
        for test, error, suspect in notes.errors
        if needs_more_than_packages(goal, error, test in unprepared and not suspect)
    }


async def recheck(backend: Backend, folder: Path, record: Record, limits: Limits, tests: bool = True) -> str:
    """Why a stored environment is no longer fit to use, or "" if it is."""
    if record.status != "ready" or record.goal is None:
        return f"it was discarded: {record.reason}"
    changed = not record.image and records.digest(folder) != record.digest
    if changed:
        return "its files have changed since it was verified"
    try:
        await backend.require(record.environment(folder))
    except InputError as error:
        return str(error)

    def name(test: str) -> str:
        return function_of(test) if function_of(test) in record.renamed else test

    lost = set(map(name, record.passed)) if tests else set()
    config = InstallConfig(limits=limits, test_seconds=pacing.UNHURRIED)
    for _ in range(_FEW_REPEATS):  # A test that is rarely flaky may have been missed, and is no damage.
        if lost:
            run, _ = await (runs := Runs(backend, record.environment(folder), record, config)).next()
            lost -= {name(mask(test)) for test in runs.pace.late}  # A busy machine is no damage either.
            lost -= {name(case.id) for case in _cases(run) if case.outcome == "passed"}
    return f"{len(lost)} tests no longer pass, such as {min(lost)}" if lost else ""


def output_of(run: Run) -> str:
    """Its errors, the commonest first, and then what it printed."""
    errors = Counter(f"{case.error or 'Error'}: {case.message}" for case in _cases(run) if case.outcome == "failed")
    printed = [run.output] if run.fault or not errors else []
    return "\n".join([*printed, *(error for error, _ in errors.most_common()), run.output])


def _cases(run: Run) -> list[CaseResult]:
    return [each.case for each in run.records]


def _are_enough(runs: int, began: float, config: InstallConfig) -> bool:
    if config.repeats:
        return runs >= config.repeats
    spent = time.monotonic() - began
    return runs >= REPEATS or any(runs >= few and spent > seconds for few, seconds in _PATIENCE_SECONDS.items())
