"""The installer that needs no model. Its next move follows from the goal and from what the episode has shown."""

import itertools
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from packaging.version import InvalidVersion, Version

from tfrl.autoinstall import names
from tfrl.autoinstall.declared import name_of
from tfrl.autoinstall.excuses import is_excused
from tfrl.autoinstall.goal import Goal
from tfrl.autoinstall.trial import INSTALLED_COPY, RUNNER, SUSPECT, Report
from tfrl.autoinstall.workshop import NO_ROOM
from tfrl.chat.syntax import Syntax
from tfrl.episode import Action, Call, Key, Message, Sampling, ToolSpec

History = Sequence[tuple[Call | None, str]]  # Each action, with its observation.
Words = tuple[str, ...]

_EDITABLE = ("-e", ".")
_OLDER_BUILD = ("setuptools<66", "wheel")  # The last to take the loose metadata of old projects.
_BOUND = re.compile(r"([\w.-]+)<(\d+(?:\.\d+)?)")
_MISSING_PART = re.compile(r"No module named '(\w+(?:\.\w+)+)'")
_WORD = re.compile(r"[\w.-]*\w")
_PLUGIN = re.compile(
    r"Unknown config option: (\S+)|fixture '(\w+)' not found|'(\w+)' not found in `markers`|Unknown pytest\.mark\.(\w+)"
)
_DEMAND = re.compile(r"\b([Ii]nstall|requires|is required|(not|be) installed)\b")
_BINARY = "--only-binary=:all:"  # What is merely optional is not worth a build.
_AS_OF = "--exclude-newer="
_NOT_THE_RUNNER = re.compile(r"(Assertion|\w+NotFound|Syntax)Error|\S*(Connection|URL|gai|OS)\w*[Ee]rror")
_OF_AN_INTERFACE = re.compile(r"(Import|ModuleNotFound|Attribute|Type)Error|\w*Warning")
_WORTH_A_GUESS = 0.02  # The share of tests that fail.


@dataclass(frozen=True)
class Move:
    call: Call
    advice: str  # Why, in words that do not spell the call out.


@dataclass
class State:
    """What an episode has shown so far."""

    reports: list[Report | None] = field(default_factory=lambda: [None])  # At the start, and after each step.
    applied: list[Words] = field(default_factory=list)
    failed: dict[Words, str] = field(default_factory=dict)
    tried: set[Words] = field(default_factory=set)

    @classmethod
    def after(cls, history: History) -> "State":
        state = cls()
        for call, observation in history:
            report = Report.parse(observation)
            if call and call.tool == "install":
                words = words_of(call)
                state.tried.add(words)
                if report:
                    state.applied.append(words)
                    state.reports.append(report)
                else:
                    state.failed[words] = observation
            elif call and call.tool == "shell":
                state.applied.append(())
                state.reports.append(None)
            elif call and (undone := re.match(r"Undid (\d+)", observation)) and call.tool == "undo":
                del state.applied[len(state.applied) - int(undone[1]) :], state.reports[len(state.applied) + 1 :]
            elif call and call.tool == "test" and report:
                state.reports[-1] = report
        return state

    def fruitless(self) -> list[Words]:
        """The steps since the tests last did better than ever before."""
        scores = [report.score if report else (-1, 0) for report in self.reports]
        return self.applied[scores.index(max(scores)) :]

    @property
    def has_project(self) -> bool:
        """Whether it was installed with its dependencies."""
        return any("-e" in words and "--no-deps" not in words for words in self.applied)

    def has_room_for(self, name: str) -> bool:
        """Not for a large package, once a step has filled the disk."""
        return not (names.is_large(name) and any(error.endswith(NO_ROOM) for error in self.failed.values()))

    def asked(self) -> Words:
        """The packages that were installed by name, without their versions."""
        return tuple(dict.fromkeys(filter(None, (name_of(word) for words in self.applied for word in words))))


def words_of(call: Call) -> Words:
    try:
        return tuple(shlex.split(str(call.args.get("packages", ""))))
    except ValueError:
        return ()


def next_move(goal: Goal, history: History, can_undo: bool = True) -> Move:
    state = State.after(history)
    report = state.reports[-1]

    def first_new(options: Iterator[tuple[Words, str]]) -> Move | None:
        fresh = ((words, advice) for words, advice in options if words and words not in state.tried)
        return next((Move(Call("install", {"packages": shlex.join(words)}), advice) for words, advice in fresh), None)

    if not (report and report.clean and not goal.packaged) and (move := first_new(_declared(goal, state))):
        return move
    if report is None:
        return Move(Call("test"), "Run the tests to see what they lack.")
    fruitless = state.fruitless()
    before = state.reports[-2] if state.applied else None
    harmed = bool(can_undo and before and report.passed < before.passed and _is_trial(state.applied[-1]))
    if harmed:
        return Move(Call("undo", {"count": "1"}), "Fewer tests pass now, so take that back.")
    if move := first_new(_repairs(goal, state, report)):
        return move
    if can_undo and (first := next((n for n, words in enumerate(fruitless) if _is_trial(words)), None)) is not None:
        return Move(
            Call("undo", {"count": str(len(fruitless) - first)}), "Those versions did not help: take them back."
        )
    return Move(Call("submit"), "Nothing is left to install, so submit.")


@dataclass(frozen=True)
class RuleInstaller:
    """A `Policy` for one project."""

    goal: Goal
    syntax: Syntax
    tools: tuple[ToolSpec, ...]

    async def act(self, messages: Sequence[Message], key: Key, limits: Sampling) -> Action:
        history = [
            (self.syntax.parse(message.content, self.tools), messages[index + 1].content)
            for index, message in enumerate(messages)
            if message.role == "assistant"
        ]
        move = next_move(self.goal, history, any(tool.name == "undo" for tool in self.tools))
        return Action(self.syntax.render(move.call, self.tools))


def _is_trial(words: Words) -> bool:
    """A step that may do harm: an older version, or a package that the tests could do without."""
    return bool(_bound_of(words)) or any(word.startswith((_BINARY, _AS_OF)) for word in words)


def _bound_of(words: Words) -> re.Match[str] | None:
    """Of a step that goes back to an older version of one package."""
    if words[:1] in ((), ("setuptools<81",), _OLDER_BUILD[:1]) or any(word != name_of(word) for word in words[1:]):
        return None
    return _BOUND.fullmatch(words[0])


def _bounded(state: State, name: str, bound: object) -> Words:
    """The other packages are named too, so that uv takes versions of them that work with it."""
    return f"{name}<{bound}", *(other for other in state.asked() if other != name)


def _declared(goal: Goal, state: State) -> Iterator[tuple[Words, str]]:
    """Each is asked for only once those before it have been tried."""
    advice, runtime = "Install what the project's files ask for.", goal.runtime or ()
    whole = (*(_EDITABLE if goal.packaged else runtime), *goal.testing)
    yield whole, advice
    if whole not in state.failed:
        return
    if goal.packaged:
        yield _EDITABLE, "Install the project alone."
        yield from _builds(state)
    if not state.has_project:
        yield from _relaxed(runtime, state)
    is_full = state.failed[whole].endswith(NO_ROOM)
    yield from _relaxed(tuple(line for line in goal.testing if not (is_full and names.is_large(name_of(line)))), state)


def _builds(state: State) -> Iterator[tuple[Words, str]]:
    if not (error := state.failed.get(_EDITABLE)):
        return
    alone, unisolated = ("--no-deps", *_EDITABLE), ("--no-build-isolation", *_EDITABLE)
    if not re.search(r"Failed to build `\S* ?@? ?file:", error):
        yield alone, "A dependency is at fault, so install the project without them."
        return
    for attempt in range(3):  # A build may lack one module after another.
        lacking = filter(None, map(names.package_of, names.MISSING.findall(error)))
        yield (*_OLDER_BUILD, *sorted(set(lacking) - {"setuptools<81"})), "Install older tools for the build."
        words = (*unisolated, *("--reinstall",) * attempt)
        yield words, "Build with the tools that are installed."
        if not names.MISSING.search(error := state.failed.get(words, "")):
            return


def _relaxed(requirements: Words, state: State) -> Iterator[tuple[Words, str]]:
    """As declared; then in any version; then without those that an error names."""
    yield requirements, "Install what the project's files ask for."
    if requirements in state.failed:
        loose = tuple(dict.fromkeys(map(name_of, requirements)))
        yield from _sifted((), loose, state, "Those versions cannot be had, so take any.")


def _repairs(goal: Goal, state: State, report: Report) -> Iterator[tuple[Words, str]]:
    errors = [problem for problem in report.problems if not problem.startswith("Skipped: ")]
    errors = [error for error in errors if not is_excused(goal, error)]
    if INSTALLED_COPY in errors and goal.packaged:
        yield ("--reinstall", "--no-deps", *_EDITABLE), "Install the project from the workspace."
    missing, plugins = tuple(filter(state.has_room_for, _missing(goal, errors))), _plugins(goal, errors)
    for wanted, advice in (
        (missing, "Install the package of the module that is missing."),
        (plugins, "Install the pytest plug-in that the tests use."),
    ):
        yield wanted, advice
        if wanted in state.failed:
            yield from (((name,), advice) for name in wanted)
    # One at a time, since any of several may do, as with Qt's bindings.
    for name in (name for error in errors if _DEMAND.search(error) for name in _mentioned_in(goal, error)):
        if name not in state.asked() and not (report.passed and names.is_large(name)):
            yield (_BINARY, name), "Install a package that the error asks for."
    if any("QtBindingsNotFoundError" in error for error in errors):  # QtPy, which many use, names none.
        yield (_BINARY, "pyside6"), "Install one of Qt's bindings."
    advice = "No package is named like what is missing, so install those of the project's that could hold it."
    for name in (name for name in (*missing, *plugins) if (name,) in state.failed):
        yield from _sifted((_BINARY,), tuple(names.resembling(name, goal.mentioned)), state, advice)
    # Tests that want one of these may be skipped, may fail, or may not even be defined.
    advice = "More tests may run with the optional packages, so install those."
    yield from _sifted((_BINARY,), goal.optional, state, advice)
    named = dict.fromkeys([*_missing(goal, report.problems), *_named(goal, report.problems)])
    known = {*state.asked(), *map(name_of, goal.optional)}
    wanted = tuple(name for name in named if name_of(name) not in known and state.has_room_for(name))
    yield from _sifted((_BINARY,), wanted, state, advice)
    tried = {words[:1] for words in state.tried}  # The words after the first only come along.
    older = itertools.chain(_as_it_was(goal, state, report, errors), _older(goal, state, report, errors))
    yield from ((words, advice) for words, advice in older if words[:1] not in tried)


def _sifted(options: Words, packages: Words, state: State, advice: str) -> Iterator[tuple[Words, str]]:
    """All of `packages`, and then ever fewer: without those that the last error names."""
    while packages:
        yield (*options, *packages), advice
        error = set(map(name_of, _WORD.findall(state.failed.get((*options, *packages), ""))))
        kept = tuple(package for package in packages if name_of(package) not in error)
        packages = kept if kept != packages else ()


def _missing(goal: Goal, problems: Sequence[str]) -> Words:
    modules = (name for problem in problems if not SUSPECT.search(problem) for name in names.MISSING.findall(problem))
    packages = [names.package_of(name, goal.mentioned) for name in modules if name not in goal.local]
    # The project `a-b` with the module `a.b` shares `a` with the package `a-c`.
    for top, *rest in (name.split(".") for problem in problems for name in _MISSING_PART.findall(problem)):
        name, is_shared = name_of("-".join([top, *rest])), top in goal.modules and goal.package.startswith(f"{top}-")
        if name in goal.mentioned or (is_shared and not name.startswith(goal.package)):
            packages.append(name)
        packages.append(names.package_of_part(f"{top}.{rest[0]}"))
    return tuple(dict.fromkeys(name for name in packages if name and name != goal.package))


def _named(goal: Goal, problems: Sequence[str]) -> Iterator[str]:
    """The packages of the project's files that a reason for a skip names, as in "needs lxml"."""
    skips = (problem for problem in problems if problem.startswith("Skipped: "))
    return (name for skip in skips for name in _mentioned_in(goal, skip) if not names.is_large(name))


def _mentioned_in(goal: Goal, problem: str) -> Iterator[str]:
    present = {goal.package, "pytest", *map(name_of, (*(goal.runtime or ()), *goal.testing))}
    for name in (names.package_of(word, goal.mentioned) for word in _WORD.findall(SUSPECT.sub("", problem))):
        if name in goal.mentioned and name not in present and not names.is_tool(name):
            yield name


def _plugins(goal: Goal, errors: Sequence[str]) -> Words:
    found = []
    for error in errors:
        found += [names.plugin_of(word) for groups in _PLUGIN.findall(error) for word in groups if word]
        found += map(names.plugin_of, re.findall(r" (-[\w-]+)", error.partition("unrecognized arguments:")[2]))
        found += re.findall(r"[\w<>=.-]+", error.partition("Missing required plugins:")[2])
        if "async def functions are not natively supported" in error:
            found.append(next((name for name in goal.mentioned if re.match("pytest-.*(io|tornado)", name)), ""))
            found[-1] = found[-1] or "pytest-asyncio"
    return tuple(dict.fromkeys(found))


def _as_it_was(goal: Goal, state: State, report: Report, errors: Sequence[str]) -> Iterator[tuple[Words, str]]:
    """Every package at once, since the one that has changed may not be the one that raises."""
    if not errors or report.failed <= _WORTH_A_GUESS * report.passed:
        return
    wanted = dict.fromkeys(["pytest", *(_EDITABLE if state.has_project else ()), *state.asked()])
    for date in goal.dates:  # With `--upgrade`, uv keeps a version that is newer than the date.
        yield (_AS_OF + date, "--reinstall", *wanted), "The packages may be too new, so take those of an earlier day."


def _older(goal: Goal, state: State, report: Report, errors: Sequence[str]) -> Iterator[tuple[Words, str]]:
    suspects = {name_of(found[1]): found[2] for error in errors if (found := SUSPECT.search(error))}
    has_changed = any(_OF_AN_INTERFACE.match(error) and SUSPECT.search(error) for error in errors)
    patience = 1 if not has_changed else 2 if report.passed > report.failed else 5
    advice = "That package is too new for the project, so install an older version."
    for name, version in suspects.items():
        spent = sum(found[1] == name for found in map(_bound_of, state.fruitless()) if found)
        if name not in RUNNER and spent < patience and (bound := _below(version)):
            yield _bounded(state, name, bound), advice
    unexplained = any(not _NOT_THE_RUNNER.match(error) for error in errors)
    many = unexplained and report.failed > _WORTH_A_GUESS * report.passed
    # A name that one version has removed, the one before it often warns of, and tests may take that for an error.
    helped = state.applied[: len(state.applied) - len(state.fruitless())]
    bounds = {found[1]: found[2] for found in map(_bound_of, helped) if found}
    for name, bound in bounds.items() if many and report.passed else ():
        if name not in {*RUNNER, "setuptools"} and (lower := _series_before(bound)):
            yield _bounded(state, name, lower), advice
    went_back = any(_AS_OF + date in words for date in goal.dates[-1:] for words in state.tried)
    if suspects.keys() & RUNNER or (many and not went_back):
        newest = int(suspects.get("pytest", "99").partition(".")[0])
        for major in (9, 8, 7):  # Each of these dropped ways of writing tests.
            if int(goal.oldest_pytest.partition(".")[0]) < major <= newest:
                yield _bounded(state, "pytest", major), advice


def _series_before(bound: str) -> str:
    major, _, minor = bound.partition(".")
    return _below(f"{major}.{int(minor) - 1}" if minor else str(int(major) - 1))


def _below(version: str) -> str:
    """The start of its series. A package with few minor versions breaks things in those too."""
    try:
        major, minor = Version(version).major, Version(version).minor
    except InvalidVersion:
        return ""
    return f"{major}.{minor}" if minor and (minor <= 3 or not major) else str(major or "")
