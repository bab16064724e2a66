"""One run of a project's tests, and what it says is wrong, in words for an installer."""

import dataclasses
import re
from collections import Counter
from dataclasses import dataclass, field
from importlib import resources

import msgspec
from packaging.utils import canonicalize_name

from tfrl.autoinstall import pace as pacing
from tfrl.autoinstall.activity import doing
from tfrl.autoinstall.config import InstallConfig
from tfrl.autoinstall.goal import Goal
from tfrl.autoinstall.pace import Pace
from tfrl.sandbox.masking import mask
from tfrl.sandbox.protocol import PathError, Sandbox

INSTALLED_COPY = "An installed copy of the project hides the workspace."
SUSPECT = re.compile(r"\(([\w.-]+) (\S+) is installed\)$")  # A problem's end names the package that raised it.
RUNNER = frozenset({"pytest", "pluggy"})

_FOLDER, _NOTES = pacing.FOLDER, ".tfrl-probe.json"
_TRIAL_SECONDS, _TRIAL_SHARE = 30.0, 1 / 8  # Enough to show what the tests lack; and at most so much of a whole run.
_SHOWN = 8
_COUNTS = re.compile(r"(\d+) passed, (\d+) failed(?:, (\d+) skipped)?\.")
_LAST_ERROR = re.compile(r"^(?:E +|ERROR: |.*: error: )(\S.*)|^([\w.]*(?:Error|Exception|Warning)\b.*)", re.MULTILINE)
_NAMED = re.compile(r"(?:from|module|named) '(\w+)")


@dataclass(frozen=True)
class Notes:
    """What the probe saw."""

    outcomes: dict[str, str] = field(default_factory=dict)
    errors: list[tuple[str, str, str]] = field(default_factory=list)
    unprepared: list[str] = field(default_factory=list)  # Tests whose fixture raised, and files whose own code did.
    skips: list[str] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)  # Of each module, from the workspace.
    owners: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Report:
    passed: int
    failed: int
    skipped: int
    problems: tuple[str, ...]  # The most common first.

    @property
    def score(self) -> tuple[int, int]:
        """Where none passes, the count of failures is a guess, and may fall since pytest no longer starts."""
        return self.passed, -self.failed if self.passed else 0

    @property
    def clean(self) -> bool:
        return bool(self.passed) and not self.failed

    def __str__(self) -> str:
        skipped = f", {self.skipped} skipped" if self.skipped else ""
        return "\n".join([f"{self.passed} passed, {self.failed} failed{skipped}.", *self.problems])

    @classmethod
    def parse(cls, observation: str) -> "Report | None":
        first, *problems = observation.split("\n")
        found = _COUNTS.fullmatch(first)
        return cls(int(found[1]), int(found[2]), int(found[3] or 0), tuple(problems)) if found else None


async def plant_probe(sandbox: Sandbox, command: str) -> str:
    """Returns `command` with the probe in it, and with the plug-in that `pace.plant` writes."""
    await sandbox.write(
        f"{_FOLDER}/tfrl_probe.py", resources.files(__package__).joinpath("inside/probe.py").read_bytes()
    )
    path = f'${{PYTHONPATH:+$PYTHONPATH:}}"$PWD/{_FOLDER}"'
    return f'export PYTHONPATH={path} PYTEST_ADDOPTS="-p tfrl_probe -p {pacing.PLUG_IN}"\n{command}'


async def collect_probe(sandbox: Sandbox) -> Notes:
    try:
        notes = msgspec.json.decode(await sandbox.read(_NOTES), type=Notes)
        await sandbox.remove(_NOTES)
    except (FileNotFoundError, PathError, msgspec.DecodeError):
        notes = Notes()
    await sandbox.remove(f"{_FOLDER}/tfrl_probe.py")
    return notes


class Trials:
    """The runs of one install. A test that one had no time for is left out of the next, and counts if it last passed.

    So they compare, even where a step makes the tests slower by making more of them run.
    """

    def __init__(self, goal: Goal, config: InstallConfig) -> None:
        self._goal, self._config = goal, config
        self.pace = Pace()
        self._passed: set[str] = set()
        self.imported: set[str] = set()  # The files that any run loaded.

    async def run(self, sandbox: Sandbox) -> Report:
        seconds = min(_TRIAL_SECONDS, _TRIAL_SHARE * self._config.suite_seconds)
        while True:
            left_out = self.pace.left_out
            doing("trying the tests" + (f", but for {len(left_out)} slow ones" if left_out else ""))
            allowance = pacing.Allowance(self._config.test_seconds, seconds * (2 if self.pace.late else 1))
            await pacing.plant(sandbox, left_out, allowance, self._config.limits)
            command = await plant_probe(sandbox, pacing.without_files(self._goal.suite, left_out).command)
            result = await sandbox.run(["bash", "-c", f"unset PYTHONDONTWRITEBYTECODE\n{command}"])
            notes, self.pace = await collect_probe(sandbox), self.pace.then(await pacing.collect(sandbox))
            self.imported.update(notes.files.values())
            if not self.pace.gave_up:
                break
        output = (
            f"ERROR: stopped at the {result.limit} limit" if result.limit else result.output.decode(errors="replace")
        )
        slow = set(self.pace.left_out)
        outcomes = {test: outcome for test, outcome in notes.outcomes.items() if test not in slow}
        outcomes |= dict.fromkeys(slow & self._passed if outcomes else (), "passed")
        self._passed = {test for test in self._passed | outcomes.keys() if outcomes.get(test, "passed") == "passed"}
        skips = [reason for reason in notes.skips if "the run has no time left" not in reason]
        return report_of(self._goal, dataclasses.replace(notes, outcomes=outcomes, skips=skips), output)


def weight(goal: Goal, test: str) -> int:
    """A file or folder that cannot be collected stands for all its tests."""
    within = (count for path, count in goal.suite.defined.items() if not test or f"{path}/".startswith(f"{test}/"))
    return 1 if "::" in test else max(sum(within), 1)


def report_of(goal: Goal, notes: Notes, output: str) -> Report:
    counts = Counter[str]()
    for test, outcome in notes.outcomes.items():
        counts[outcome] += weight(goal, test)
    errors = [error for error in notes.errors if notes.outcomes.get(error[0]) == "failed"]
    if not errors and not counts["passed"] and not counts["skipped"]:
        counts["failed"] = max(counts["failed"], weight(goal, ""))
    if not errors and counts["failed"]:
        errors = [_from_output(output)]
    problems = Counter[str]()
    for test, text, suspect in errors:
        top = suspect.partition(".")[0]
        owner = notes.owners.get(top) if top not in goal.modules else None
        text = re.sub(r" \((/|unknown location)[^()]*\)?$", "", mask(text))[:200]
        problems[f"{text} ({owner} is installed)" if owner else text] += weight(goal, test)
    lines = [text for text, _ in problems.most_common(_SHOWN)]
    skips = Counter(reason.removeprefix("Skipped: ").partition("\n")[0][:120] for reason in notes.skips)
    lines += [f"Skipped: {reason}" for reason, _ in skips.most_common(_SHOWN // 2)]
    if any(canonicalize_name(notes.owners.get(name, " ").split(" ")[0]) == goal.package for name in goal.modules):
        lines.insert(0, INSTALLED_COPY)
    return Report(counts["passed"], counts["failed"], counts["skipped"], tuple(lines))


def _from_output(output: str) -> tuple[str, str, str]:
    """For an error that is no test's, as in the options or in `conftest.py`."""
    output = output.replace("INTERNALERROR> ", "")
    lines = re.findall(r"(?m)^ERROR: (.*config option.*)", output) or list(map("".join, _LAST_ERROR.findall(output)))
    text = lines[-1] if lines else (output.strip().splitlines() or ["pytest printed nothing"])[-1]
    if re.search(r"No module named '\w+'|^unrecognized|config option", text):
        return "", text, ""
    return "", text, (_NAMED.findall(text) or re.findall(r"-packages/(\w+)", output) or [""])[-1]
