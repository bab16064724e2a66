"""Which tests reach which lines, and so which few are worth running for a change to one function."""

import dataclasses
import itertools
import random
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

import coverage
import msgspec

from tfrl.autoinstall import pace
from tfrl.autoinstall.record import Record
from tfrl.errors import RunError
from tfrl.grading.languages.known import function_of
from tfrl.sandbox.protocol import Backend, Environment, Limits, PathError

_FOLDER, _MEASURED = pace.FOLDER, ".tfrl-coverage.json"
_MOST_TESTS, _MOST_CASES, _MOST_FILES = 24, 100, 2
_MOST_NEIGHBOURS = 40  # In cases.
_SLOWEST_SECONDS = 3.0  # Under coverage. A test that takes longer would hold up every episode.


@dataclass(frozen=True)
class _Measured:
    seconds: dict[str, float]
    lines: dict[str, dict[int, str]]  # For each, a bit for each test, in hexadecimal.


@dataclass(frozen=True)
class Reach:
    tests: tuple[str, ...]  # Test functions, without their parameters.
    cases: dict[str, list[str]]  # The cases of each that pass. Only steady, quick ones that never fail are here.
    lines: dict[str, dict[int, int]]

    def tests_at(self, path: str, line: int) -> list[str]:
        bits = self.lines.get(path, {}).get(line, 0)
        return [test for test, bit in zip(self.tests, f"{bits:b}"[::-1], strict=False) if bit == "1"]

    def choose(self, path: str, lines: Iterable[int], rng: random.Random) -> tuple[str, ...]:
        """A few tests of a few files. They take turns by line, so that each line gets some."""
        by_line = [tests for line in lines if (tests := self.tests_at(path, line))]
        shares = Counter[str]()
        for tests in by_line:
            for file, count in Counter(test.partition("::")[0] for test in tests).items():
                shares[file] += 1000 + min(count, 999)
        files = tuple(f"{file}::" for file, _ in shares.most_common(_MOST_FILES))
        waiting = [[test for test in tests if test.startswith(files)] for tests in by_line]
        waiting = sorted((rng.sample(tests, min(len(tests), _MOST_TESTS)) for tests in waiting), key=len)
        chosen: dict[str, int] = {}
        for test in (tests[turn] for turn in range(_MOST_TESTS) for tests in waiting if turn < len(tests)):
            if len(chosen) < _MOST_TESTS and (
                not chosen or sum(chosen.values()) + len(self.cases[test]) <= _MOST_CASES
            ):
                chosen[test] = len(self.cases[test])
        return self.in_order(chosen)

    def with_neighbours(self, tests: Sequence[str], rng: random.Random) -> tuple[str, ...]:
        """With some more tests of the same files. Those that pass clear the lines that they run."""
        files = tuple({f"{test.partition('::')[0]}::" for test in tests})
        others = [test for test in self.tests if test in self.cases and test.startswith(files) and test not in tests]
        others = [test for test in rng.sample(others, len(others)) if len(self.cases[test]) <= _MOST_NEIGHBOURS // 4]
        sizes = itertools.accumulate(len(self.cases[test]) for test in others)
        return self.in_order([*tests, *others[: sum(size <= _MOST_NEIGHBOURS for size in sizes)]])

    def in_order(self, tests: Iterable[str]) -> tuple[str, ...]:
        """As the whole suite runs them, which a test may rely on."""
        return tuple(filter(set(tests).__contains__, self.tests))


async def measure(backend: Backend, environment: Environment, record: Record, limits: Limits) -> Reach:
    """coverage.py travels with the plug-in, so that the environment needs none and stays as it is."""
    assert record.goal
    library = Path(coverage.__file__).parent
    files = {f"{_FOLDER}/coverage/{file.name}": file.read_bytes() for file in library.iterdir() if file.is_file()}
    if any(package.lower().startswith("coverage==") for package in record.packages):
        files = {}  # Its own suits its Python.
    files[f"{_FOLDER}/tfrl_covering.py"] = resources.files(__package__).joinpath("inside/covering.py").read_bytes()
    variables = (
        f'PYTHONPATH="$PWD/{_FOLDER}"${{PYTHONPATH:+:$PYTHONPATH}} PYTEST_ADDOPTS="-p tfrl_covering -p {pace.PLUG_IN}"'
    )
    command = f"export {variables} COVERAGE_CORE=ctrace\n{record.goal.suite.command}"
    sandbox = await backend.open(files, dataclasses.replace(limits, file_bytes=2**28), environment)
    try:
        await pace.plant(sandbox, record.slow, pace.Allowance(), limits)
        result = await sandbox.run(["bash", "-c", command])
        measured = msgspec.json.decode(await sandbox.read(_MEASURED), type=_Measured)
    except (FileNotFoundError, PathError, msgspec.DecodeError):
        cause = f"the {result.limit} limit" if result.limit else result.output[-300:].decode(errors="replace").strip()
        raise Unmeasurable(f"its tests do not run under coverage: {cause}") from None
    finally:
        await sandbox.close()
    spoilt = set(map(function_of, (*record.failed, *record.flaky, *record.slow)))
    spoilt |= set(record.renamed).intersection(map(function_of, record.skipped))
    cases: dict[str, list[str]] = {}
    for case in record.passed:
        test = function_of(case)
        if test not in spoilt and measured.seconds.get(test, float("inf")) <= _SLOWEST_SECONDS:
            cases.setdefault(test, []).append(test if test in record.renamed else case)  # It stands for its cases.
    usable = sum(1 << n for n, test in enumerate(measured.seconds) if test in cases)
    lines = {
        path: {line: int(bits, 16) & usable for line, bits in found.items()} for path, found in measured.lines.items()
    }
    return Reach(tuple(measured.seconds), cases, lines)


class Unmeasurable(RunError):
    """The tests of one environment cannot be traced."""
