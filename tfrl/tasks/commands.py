"""The commands that run a task's tests, and which of a repository's tests the `test` tool runs."""

import posixpath
import re
import shlex
from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from tfrl.tasks import layout
from tfrl.tasks.task import Task

_MOST_FILES = 6
_PYTEST = "python -m pytest --continue-on-collection-errors"


def files_of(tests: Iterable[str]) -> list[str]:
    """The files that pytest's ids name."""
    return sorted({test.partition("::")[0] for test in tests if "::" in test})


def labels(paths: Iterable[str]) -> list[str]:
    """Python files as Django's `runtests.py` names them."""
    modules = (path.removesuffix(".py") for path in paths if path.endswith(".py"))
    return [module.removeprefix("tests/").replace("/", ".") for module in modules]


def hidden_command(task: Task) -> str:
    listed = files_of(task.fail_to_pass + task.pass_to_pass)
    paths = [path for path in listed if path in task.files or path in task.hidden_tests]
    return task.test_command or f"{_PYTEST} {shlex.join(paths or layout.hidden_test_files(task))}"


def visible_command(task: Task, files: Mapping[str, str], changed: Collection[str]) -> str | None:
    """None where there is no test to run. It depends on nothing that the agent may not know."""
    command = task.visible_command or _without_hidden(task) or f"{_PYTEST} {{tests}}"
    if "{tests}" not in command and "{labels}" not in command:
        return command
    tests = [path for path, text in files.items() if layout.is_test_file(path) and "test" in text.lower()]
    if "{labels}" in command:
        tests = [path for path in tests if path.startswith("tests/")] or tests
    chosen = _relevant(tests, files, changed, task.prompt)
    command = command.replace("{tests}", shlex.join(chosen)).replace("{labels}", shlex.join(labels(chosen)))
    return command if chosen else None


def _without_hidden(task: Task) -> str:
    """The task's command, less the arguments that name a test which the workspace lacks."""
    absent = [path for path in task.hidden_tests if path not in task.files]
    modules = [path.removesuffix(".py").replace("/", ".") for path in absent if path.endswith(".py")]
    names = "|".join(map(re.escape, {*absent, *modules, *labels(absent)}))
    argument = rf"""[ \t]+(["']?)(?:\./)?(?:{names})(?:(?:::|\.)[^\s"';&|]+)?\1(?![^\s;&|])"""
    return re.sub(argument, "", task.test_command) if absent else task.test_command


def _relevant(tests: list[str], files: Mapping[str, str], changed: Collection[str], prompt: str) -> list[str]:
    """Changed tests, and those named like a changed file or importing it, or else those named like the task."""
    if len(tests) <= _MOST_FILES:
        return sorted(tests)
    words = {path: _words(path) for path in tests}
    counts = Counter(word for each in words.values() for word in each)
    sources = sorted(path for path in changed if path not in words and path.endswith(".py"))[:20]
    edited, asked = _words(" ".join(sources)), _words(prompt)
    modules = [posixpath.splitext(path)[0].removesuffix("/__init__").split("/")[-2:] for path in sources]
    imports = [(".".join(parts), " import ".join(parts)) for parts in modules]

    def rank(path: str) -> tuple[bool, float, float]:
        named, mentioned = (
            sum(counts[word] ** -0.5 for word in sorted(words[path] & set_)) for set_ in (edited, asked)
        )
        imported = any(spelling in files[path] for spellings in imports for spelling in spellings)
        return path in changed, named + imported, mentioned

    ranks = {path: rank(path) for path in sorted(tests)}
    best = sorted(ranks, key=ranks.__getitem__, reverse=True)[:_MOST_FILES]
    # A file that has little to do with the work may still take minutes.
    by = 1 if any(ranks[path][1] for path in best) else 2
    top = max(ranks[path][by] for path in best)
    return sorted([path for path in best if path in changed or ranks[path][by] > top / 2] or best[:1])


def _words(text: str) -> set[str]:
    return {word.removesuffix("s") for word in re.findall(r"[a-z]{3,}", text.lower())} - {"test", "init"}
