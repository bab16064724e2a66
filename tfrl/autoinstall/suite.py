"""Finds a project's tests, and the command that runs them, from its files alone."""

import fnmatch
import posixpath
import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tfrl.autoinstall.declared import Files, prose, words
from tfrl.autoinstall.parts import TEST_FOLDER, is_aside, is_test, own_modules
from tfrl.autoinstall.runner import listed, pytest_settings, runner_for

_TEST = re.compile(r"^[ \t]*(?:async +)?def +test", re.MULTILINE)
_PYTEST_FILES, _UNITTEST_FILES = ("test_*.py", "*_test.py"), ("test*.py", "*_tests.py")
_PYTEST_LINE = re.compile(r"\bpy\.?test +([^\n;&|`]+)")
_HOOK = re.compile(r"^(def )?pytest_collect_file\b", re.MULTILINE)
_WILDCARD = re.compile(r"[*?[]")


@dataclass(frozen=True)
class Suite:
    runner: str  # The command, without the tests.
    targets: tuple[str, ...]
    defined: dict[str, int]  # How many tests each file seems to have.
    plugins: tuple[str, ...] = ()  # What pytest needs to run them, though the project may use another runner.

    @property
    def command(self) -> str:
        return " ".join([self.runner, *map(shlex.quote, self.targets)])


def find_suite(files: Files) -> Suite:
    settings = pytest_settings(files)
    own, patterns = listed(settings.get("addopts")), listed(settings.get("python_files"))
    python = {path: text for path, text in files.items() if path.endswith(".py")}
    counts = {path: len(_TEST.findall(text)) for path, text in python.items()}
    configured = [path for path in map(posixpath.normpath, listed(settings.get("testpaths"))) if _below(files, [path])]
    options = []

    def matching(patterns: Sequence[str]) -> list[str]:
        named = (path for path in python if _matches(path, patterns))
        return [path for path in named if counts[path] or "test" in python[path].lower()]

    def without_asides(paths: Iterable[str]) -> list[str]:
        return [path for path in paths if not is_aside(path, files) or TEST_FOLDER.match(path)]

    usual = matching(patterns or _PYTEST_FILES)
    if not patterns and not settings.keys() & {"testpaths", "python_classes"} and without_asides(usual):
        more = (path for path in without_asides(matching(_UNITTEST_FILES)) if counts[path] and path not in usual)
        if names := sorted({posixpath.basename(path) for path in more if "TestCase" in python[path]}):
            options += ["-o", f"python_files={shlex.join([*_PYTEST_FILES, *names])}"]
            usual = matching([*_PYTEST_FILES, *names])
    if configured and (tests := _below(usual, configured)):
        targets = [
            each for path in configured for each in (_below(tests, [path]) if _WILDCARD.search(path) else [path])
        ]
    elif tests := without_asides(usual) or _unusual(python, counts) or usual:
        told = [path for path in _told(files) if _below(tests, [path])]
        # What its own instructions leave out is often slow or needs a service. Half or less is some other command.
        if sum(counts[path] for path in _below(tests, told)) > sum(counts[path] for path in tests) / 2:
            tests = _below(tests, told)
        targets = sorted({_target(path) if path in usual else path for path in tests})
        targets += [*_doctests(files, own), *_collected_by_hooks(python)]
    else:
        targets = []
    runner, plugins = runner_for(files, tests, options)
    return Suite(
        runner=runner,
        targets=tuple(path for path in dict.fromkeys(targets) if not _within(path, targets)),
        defined={path: counts[path] for path in tests},
        plugins=plugins,
    )


def _unusual(python: Files, counts: dict[str, int]) -> list[str]:
    """Files that pytest collects only when they are named, such as `tests.py`."""
    named = (path for path in python if is_test(path) or re.search(r"(^|/)test[^/]*$|[a-z]_?[tT]ests?\.py$", path))
    return [path for path in named if counts[path] and not is_aside(path, python)]


def _matches(path: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch.fnmatch(path if "/" in each else posixpath.basename(path), each) for each in patterns)


def _doctests(files: Files, options: Sequence[str]) -> list[str]:
    """Where the doctests lie that the project's settings ask for."""
    globs = re.findall(r"--doctest-glob[= ](\S+)", " ".join(options))
    found = [path for path, text in files.items() if _matches(path, globs) and ">>> " in text]
    if "--doctest-modules" in options:
        for name, root in own_modules(files).items():
            top = posixpath.normpath(f"{root}/{name}")
            top = top if f"{top}.py" not in files else f"{top}.py"
            found += [top] if any(">>> " in files[path] for path in _below(files, [top])) else []
    return found


def _collected_by_hooks(python: Files) -> list[str]:
    """Folders whose `conftest.py` makes tests of other files, such as the examples in the docs."""
    hooked = (path for path in python if posixpath.basename(path) == "conftest.py" and _HOOK.search(python[path]))
    return [posixpath.dirname(path) or "." for path in hooked if not re.match(r"\.|(build|dist)/", path)]


def _target(path: str) -> str:
    folder = TEST_FOLDER.search(path)
    return path[: folder.end() - 1] if folder else path


def _within(path: str, tops: Iterable[str]) -> bool:
    return any(path.startswith(f"{top}/") or top == "." != path for top in tops)


def _below(paths: Iterable[str], tops: list[str]) -> list[str]:
    return [
        path
        for path in paths
        if any(top == "." or fnmatch.fnmatch(path, top) or fnmatch.fnmatch(path, f"{top}/*") for top in tops)
    ]


def _told(files: Files) -> list[str]:
    """The paths that tox, the CI or the README give to pytest."""
    lines = [line for text in (files.get("tox.ini", ""), *prose(files)) for line in _PYTEST_LINE.findall(text)]
    parts = (word for line in lines for word in words(re.sub(r"\{posargs:?|\}|--cov[ =]\S+", " ", line)))
    return [posixpath.normpath(word) for word in parts if not word.startswith("-")]
