"""A project in another language than Python as `Code`. Names say which files of tests could notice a fault."""

import posixpath
import random
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tfrl.autoinstall import record as records
from tfrl.autoinstall import tree
from tfrl.autoinstall.config import InstallConfig
from tfrl.autoinstall.examine import Runs
from tfrl.autoinstall.record import Record
from tfrl.grading.languages.protocol import Language
from tfrl.sandbox.protocol import Backend
from tfrl.synth.code import Tests
from tfrl.synth.faults import Fault
from tfrl.synth.functions import Function, unique_among
from tfrl.synth.trees import Trees

_MOST_FILES = 3
_QUICK_SECONDS = 1.5  # All the files of so quick a suite are run.
_MOST_CASES = 400  # But not if it has more tests.


class TreeCode:
    def __init__(self, language: Language, record: Record, files: Mapping[str, str], folder: Path) -> None:
        assert record.goal
        self._language, self._files, self._trees = language, files, Trees(language.grammar)
        self.slips, self.suite_command = language.grammar.slips, record.goal.suite.command
        own = (path for path in sorted(files) if language.is_code(path) and (folder / records.SOURCE / path).is_file())
        every = [each for path in own for each in self._trees.functions_of(path, files[path])]
        installed = language.installed(folder / records.VENV, record.goal.name)  # A tool may depend on the project.
        self.functions = unique_among(every, [*files.values(), *_texts(installed)])
        self._cases: dict[str, list[str]] = {}
        for case in record.passed:
            if case.partition("::")[0] in files:
                self._cases.setdefault(case.partition("::")[0], []).append(case)
        self._every = {case.partition("::")[0] for case in (*record.passed, *record.failed, *record.skipped)}
        self._unsteady = {case.partition("::")[0] for case in (*record.failed, *record.flaky)}
        self._few = record.test_seconds > _QUICK_SECONDS or len(record.passed) > _MOST_CASES
        self._narrows = True

    async def try_narrowing(self, backend: Backend, record: Record, folder: Path) -> None:
        """Where a file of tests does not run by itself, every task runs the whole command."""
        for path in sorted(self._cases, key=lambda path: len(self._cases[path]))[:1]:
            runs = Runs(backend, record.environment(folder), record, InstallConfig())
            run, _ = await runs.next(command=self._command([path]))
            passed = {each.case.id for each in run.records if each.case.outcome == "passed"}
            self._narrows = not run.fault and passed.issuperset(self._cases[path])

    def faults(self, function: Function, rng: random.Random) -> list[Fault]:
        return self._trees.faults_of(function, self._files[function.path], rng) if self._cases else []

    def is_valid(self, path: str, text: str) -> bool:
        return self._trees.parse(path, text) is not None

    def tests(self, functions: Sequence[Function], rng: random.Random) -> Tests:
        chosen = sorted({path for function in functions for path in self._likeliest(function)})
        command = self._command(chosen) if self._few else self.suite_command
        return Tests(tuple(case for path in chosen for case in self._cases[path]), command, command)

    def _command(self, chosen: Sequence[str]) -> str:
        return self._language.narrowed(self.suite_command, chosen, self._every) if self._narrows else self.suite_command

    def _likeliest(self, function: Function) -> list[str]:
        """Those named like its file, then those that name it or its file, and then the largest."""
        stem = _stem(function.path)
        name, file = (re.compile(rf"\b{re.escape(word)}\b") for word in (function.name.rpartition(".")[2], stem))

        def rank(path: str) -> tuple[bool, bool, int, bool, int]:
            text = self._files[path]
            mentions = len(name.findall(text))
            return (
                _stem(path) == stem,
                path not in self._unsteady,
                mentions,
                bool(file.search(text)),
                len(self._cases[path]),
            )

        ranked = sorted(self._cases, key=rank, reverse=True)
        return ranked[: _MOST_FILES if self._few else None]


def _stem(path: str) -> str:
    folder, name = posixpath.split(path)
    stem = re.sub(r"^test[_-]|[_-](test|spec)$", "", name.partition(".")[0])
    return posixpath.basename(folder) or stem if stem == "index" else stem


def _texts(folder: Path) -> Iterator[str]:
    return (tree.text(folder / path) for path in tree.hashes(folder))
