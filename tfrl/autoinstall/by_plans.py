"""Sets up a project in another language than Python: tries its language's plans, and verifies the best."""

import asyncio
import dataclasses
import itertools
import os
import re
from collections.abc import Generator, Mapping
from dataclasses import dataclass
from pathlib import Path

from tfrl.autoinstall import record as records
from tfrl.autoinstall.activity import doing
from tfrl.autoinstall.config import InstallConfig
from tfrl.autoinstall.examine import Runs, examine, output_of
from tfrl.autoinstall.goal import Goal
from tfrl.autoinstall.products import remove_products
from tfrl.autoinstall.record import Record, discarded
from tfrl.autoinstall.suite import Suite
from tfrl.autoinstall.trial import weight
from tfrl.autoinstall.workshop import workshop
from tfrl.grading.languages import known
from tfrl.grading.languages.protocol import Language, Outcome, Plan
from tfrl.sandbox import project, sealed
from tfrl.sandbox.local import LocalSandbox
from tfrl.sandbox.protocol import VENV, Backend, Environment, PathError, SandboxError, closing
from tfrl.tasks import layout

_TEST = re.compile(r"\b(?:it|test)\s*\(")


def language_of(files: Mapping[str, str], goal: Goal, command: str) -> Language | None:
    """None for Python, whose `goal` is given. A project may have both, and its tests and packaging then decide."""
    if command:
        return known.of_command(command)
    others = (each for each in known.LANGUAGES if each.project_name(files) is not None)
    return next(
        (each for each in others if not goal.suite.defined or (not goal.packaged and each.test_commands(files))), None
    )


@dataclass(frozen=True)
class Setup:
    backend: Backend
    language: Language
    config: InstallConfig
    name: str
    files: Mapping[str, str]
    work: Path  # It has the source, and gets the environment.

    async def run(self, script: str = "", earlier: Record | None = None) -> Record:
        """By the language's rules, by the user's `script`, or as an `earlier` environment was made."""
        given = earlier.goal.suite.command if earlier and earlier.goal else self.config.test_command
        commands = [given] if given else self.language.test_commands(self.files)
        if not commands:
            tests = any(map(self.language.is_test, self.files))
            reason = "no runner that tfrl knows runs its tests" if tests else "the project has no tests"
            return discarded(self._record(Plan((), "")), reason)
        if earlier:
            plans = _only([Plan(earlier.steps, given, earlier.pinned)])
        elif script:
            plans = _only([Plan((script,), command) for command in commands])
        else:
            plans = self.language.plans(self.files, commands)
        record, folder = await self._best(plans)
        if folder is None:
            return record
        for part in (records.PROJECT, records.VENV):
            os.rename(folder / part, self.work / part)
        await remove_products(self.backend, self.language, record, self.work, self.config)
        return (await examine(self.backend, record.environment(self.work), record, self.files, self.config))[0]

    async def _best(self, plans: Generator[Plan, Outcome, None]) -> tuple[Record, Path | None]:
        """With the folder of its environment, unless no install succeeded."""
        tried: list[tuple[Outcome, Record, Path | None]] = []
        plan, installed, pinned, numbers = next(plans), None, dict[str, str](), itertools.count()
        while True:
            record = self._record(plan)
            if installed != (plan.steps, plan.files):
                folder = self.work / f"attempt-{next(numbers)}"
                failure, pinned = await self._install(plan, folder)
                installed = None if failure else (plan.steps, plan.files)
            if installed:
                record = dataclasses.replace(record, pinned=pinned, packages=self.language.packages(pinned))
                tried.append((await self._try(record, folder), record, folder))
            else:
                reason = f"the install fails: {self.language.cause(failure)}"
                tried.append((Outcome(False, failure), discarded(record, reason), None))
            try:
                plan = plans.send(tried[-1][0])
            except StopIteration:
                return max(tried, key=lambda each: (each[0].installed, each[0].passed, -each[0].failed))[1:]

    def _record(self, plan: Plan) -> Record:
        defined = {path: len(_TEST.findall(text)) for path, text in self.files.items() if self.language.is_test(path)}
        name = self.language.project_name(self.files) or self.name
        goal = Goal(name, Suite(plan.command, (), defined), {}, False, (), (), (), (), (), "")
        toolchain = self.language.toolchain(bool(self.config.wheels)).version if plan.steps else ""
        return Record(status="discarded", goal=goal, language=self.language.name, toolchain=toolchain, steps=plan.steps)

    async def _try(self, record: Record, folder: Path) -> Outcome:
        assert record.goal
        doing("trying the tests")
        run, _ = await Runs(self.backend, record.environment(folder), record, self.config).next()
        cases = [each.case for each in run.records]
        failed = sum(weight(record.goal, case.id) for case in cases if case.outcome == "failed")
        passed = 0 if run.fault else sum(case.outcome == "passed" for case in cases)
        return Outcome(True, output_of(run), passed, failed)

    async def _install(self, plan: Plan, folder: Path) -> tuple[str, dict[str, str]]:
        """The output of a step that failed, or "" and the files that pin the versions."""
        toolchain = await asyncio.to_thread(self.language.toolchain, bool(self.config.wheels))
        shop, source = workshop(self.config.python, self.config.wheels), str(self.work / records.SOURCE)
        environment = Environment("", source, "", shop.python, toolchain.activate, toolchain.readable)
        changes = {path: None if text is None else layout.encode(text) for path, text in plan.files.items()}
        async with closing(await self.backend.open(changes, self.config.limits, environment)) as sandbox:
            assert isinstance(sandbox, LocalSandbox)
            for step in (*plan.steps, self.language.store):
                doing("storing the packages" if step == self.language.store else " ".join(step.split()))
                argv, text, before = ["bash", "-c", 'eval "$(cat)"'], layout.encode(step), len(toolchain.failures)
                access = toolchain.access
                result = await (sandbox.run_online(access, argv, text) if access else sandbox.run(argv, text))
                if result.exit_status and (failures := toolchain.failures[before:]):
                    raise SandboxError(f"The package registry cannot be reached: {failures[-1]}")
                if result.exit_status:
                    stopped = f"Error: stopped at the {result.limit} limit" if result.limit else ""
                    return stopped or result.output.decode(errors="replace") or "it printed nothing", {}
            left = layout.to_text(await sandbox.files())
            try:
                await self._restore(sandbox, left)
            except PathError as error:
                return f"Error: it replaced a file of the project: {error}", {}
            folder.mkdir()
            await sandbox.move_out(str(folder / "built"))
        await asyncio.to_thread(_store, folder, shop.python, shop.markers["python_full_version"])
        return "", {path: left[path] for path in self.language.pins if path in left}

    async def _restore(self, sandbox: LocalSandbox, left: Mapping[str, str]) -> None:
        """No step can change the project's own files, nor add to its tests."""
        for path, text in self.files.items():
            if left.get(path) != text:
                await sandbox.write(path, layout.encode(text))
        for path in left.keys() - self.files.keys():
            if path in self.language.pins or (self.language.steers_tests(path) and not project.PRODUCT.search(path)):
                await sandbox.remove(path)


def _only(plans: list[Plan]) -> Generator[Plan, Outcome, None]:
    for plan in plans:
        if (outcome := (yield plan)).clean or not outcome.installed:
            return


def _store(folder: Path, python: str, version: str) -> None:
    built = folder / "built"
    sealed.make(str(built / VENV), str(folder / records.VENV), python, version, ())
    (folder / records.PROJECT).mkdir()
    project.export(str(built), "", str(folder / records.PROJECT), False, str(built / VENV).__eq__)
