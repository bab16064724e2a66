"""The commands that run a project's tests."""

import dataclasses
import itertools
import re
import shlex
from collections.abc import Collection, Iterator, Sequence

from tfrl.grading.languages.javascript import layout
from tfrl.grading.languages.javascript.scripts import OTHER_TESTS, steps_of
from tfrl.grading.languages.javascript.steps import JEST_KITS, MANAGERS, REDIRECTION, RUNNERS, Step, plain, split
from tfrl.grading.languages.protocol import Files

_UNWANTED = re.compile(
    r"--(watch(All)?|bail|ui|browser|typecheck(\.enabled)?|(collect-?)?[cC]overage(\.enabled)?|runInBand|maxWorkers"
    r"|experimental-test-coverage|test-coverage-\w+|test-concurrency|inspect\S*|forbid-\w+|update\w*)(=.*)?|-[bwi]"
)
_WANTED = {("mocha", "--ui"), ("mocha", "-i"), ("tape", "-i")}  # They mean something else there.
_VALUE = re.compile(r"\d+%?|true|false")
# One failure or open handle must not hide the other tests, and the machine's cores must not multiply the processes.
_OPTIONS = {"jest": ("--runInBand", "--coverage=false", "--bail=0"), "vitest": ("--run", "--coverage.enabled=false")}
_NODE_OPTIONS = ("--test", "--test-concurrency=1", "--test-timeout=60000")


def test_commands(files: Files) -> list[str]:
    scripts = layout.table(layout.manifest(files), "scripts")
    others = [name for name in scripts if re.search("test|unit|spec|mocha|jest", name) and not name.startswith("p")]
    for name in ["test", *sorted((name for name in others if not OTHER_TESTS.search(name)), key=len)]:
        steps = list(steps_of(name, scripts, ()))
        if any(step.runner for step in steps):
            break
    else:
        steps = [*steps_of("test", scripts, ()), *_guessed(files)]
    if not (runners := [_for_tfrl(step, files) for step in steps if step.runner]):
        return []
    last = max(number for number, step in enumerate(steps) if step.runner)
    own = [step for step in steps[:last] if not step.runner and "test" not in step.words]
    builds = (list(steps_of(name, scripts, ())) for name in ("build", "compile", "prepare", "prepublish", "prepack"))
    build = next(filter(None, ([step for step in each if not step.runner] for each in builds)), [])
    # Where products are committed, tests that pass without a build may never see the source.
    tops = {path.partition("/")[0] for path in files}
    products = tops & {"dist", "build", "lib" if "src" in tops else ""}
    first = own or (build if _are_tested(products, files) else [])
    before = [first, [], build] if products else [[], own, build]
    return list(dict.fromkeys("; ".join(dict.fromkeys(map(str, [*each, *runners]))) for each in before))


def runs(command: str) -> bool:
    programs = {step.program for step in split(command.replace("\n", ";"))}
    return not programs.isdisjoint({*RUNNERS, *JEST_KITS, *MANAGERS, "npx", "nyc", "c8"}) and not any(
        re.match(r"py\.?test|python|tox", program) for program in programs
    )


def narrowed(command: str, chosen: Sequence[str], every: Collection[str]) -> str:
    steps = []
    for step in split(command):
        if not step.runner or (step.runner == "node" and "--test" not in step.words):
            steps.append(step)
            continue
        named = {word: found for word in step.places() if (found := layout.matching(plain(word), every))}
        if own := [path for path in chosen if not named or any(path in found for found in named.values())]:
            words = (*(word for word in step.words if word not in named), *map(_argument, own))
            steps.append(dataclasses.replace(step, words=words))
    # Pipes and the like do not survive being split.
    return "; ".join(map(str, steps)) if "; ".join(map(str, split(command))) == command else command


def _are_tested(products: Collection[str], files: Files) -> bool:
    """Whether the tests import from these folders, perhaps through the package's entry, and not from the source."""
    tests = "\n".join(text for path, text in files.items() if layout.is_test(path))
    entries = [layout.manifest(files).get(key) for key in ("main", "exports")]
    named = set(re.findall(r"""[/"'](dist|build|lib|src)[/"']""", f"{entries} {tests}"))
    return "src" not in named and not named.isdisjoint(products)


def _guessed(files: Files) -> Iterator[Step]:
    """Where no script names a runner, as behind make or gulp."""
    tests = [path for path in files if layout.is_test(path)]
    manifest = layout.manifest(files)
    named = {*layout.table(manifest, "devDependencies"), *layout.imports(files[path] for path in tests)}
    for runner, words in (
        ("vitest", ()),
        ("jest", ()),
        ("mocha", ()),
        ("tape", ("tape",)),
        ("node:test", ("node", "--test")),
    ):
        if tests and runner in named:
            own = [
                path
                for path in tests
                if runner in layout.imports([files[path]]) or (not words and re.search(r"\bit\(", files[path]))
            ]
            listed = own if words or runner == "mocha" else []
            yield Step((), (*(words or (runner,)), *map(_argument, listed)))
            return


def _for_tfrl(step: Step, files: Files) -> Step:
    runner, words, dropped = step.runner, [], False
    for word in itertools.takewhile(lambda word: not REDIRECTION.match(word), step.words):
        is_value = dropped and _VALUE.fullmatch(word)
        dropped = bool(_UNWANTED.fullmatch(word)) and (runner, word) not in _WANTED
        if not dropped and not is_value and (runner, word) != ("vitest", "watch"):
            words.append(word)
    step = dataclasses.replace(step, words=tuple(words))
    if runner in ("mocha", "tape"):  # nyc may have been what loads a compiler.
        settings = (
            layout.manifest(files).get("nyc")
            or layout.manifest(files, ".nycrc")
            or layout.manifest(files, ".nycrc.json")
        )
        loaded = settings.get("require", []) if isinstance(settings, dict) else []
        words[1:1] = [
            f"--require={shlex.quote(str(name))}" for name in ([loaded] if isinstance(loaded, str) else loaded)
        ]
    elif runner == "node":
        named = {word: layout.matching(plain(word), files) for word in step.places()}
        tests = [path for found in named.values() for path in found if re.search(r"\.[cm]?[jt]sx?$", path)]
        if "--test" in words or "node:test" in layout.imports(files[path] for path in tests):
            # Versions of Node differ in whether they take globs or folders.
            options = [word for word in words[1:] if not named.get(word) and not re.match("--test($|-timeout)", word)]
            words = [words[0], *_NODE_OPTIONS, *options, *map(_argument, dict.fromkeys(tests))]
    return dataclasses.replace(step, words=(*words, *(word for word in _OPTIONS.get(runner, ()) if word not in words)))


def _argument(path: str) -> str:
    return shlex.quote(f"./{path}" if path.startswith("-") else path)
