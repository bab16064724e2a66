"""Runs a workspace's functions beside the reference's, on the tests' arguments and on others, in sandboxes."""

import ast
import asyncio
import dataclasses
import json
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Literal

import msgspec

from tfrl.feedback import diffs, static
from tfrl.feedback.scope import outline
from tfrl.sandbox.protocol import PathError
from tfrl.tasks import commands, layout
from tfrl.tasks.repository import changes_between
from tfrl.tasks.stage import Stage

Files = Mapping[str, str]
Place = tuple[str, str]  # A path, and the qualified name of a function there.

_FOLDER = ".tfrl-probe"
_PACKAGE = "tfrl.feedback.inside"
_ROWS_BYTES = 2**24
_SLOWER = 3  # Than the tests alone.


@dataclass(frozen=True)
class Trial:
    """One call. Values are digests, so nothing that the code under test made comes to the host."""

    function: str
    call: str  # The test's own call, of which this may be a variation.
    given: str
    tier: Literal["own", "near", "far"]  # A far variation may be outside what the function is meant for.
    end: Literal["value", "none", "raised", "crashed", "slow", "unsteady"]  # "raised" is by the project's own `raise`.
    result: str
    state: str  # Of the arguments afterwards.
    printed: str
    variations: int = 0


@dataclass(frozen=True)
class Sample:
    """What each version did with the same arguments."""

    reference: Trial
    candidate: Trial | None
    start: Trial | None


class Prober:
    """The episodes of a group share one, and with it the runs that it has made."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._runs: dict[object, list[Trial]] = {}
        self._lock = asyncio.Lock()

    async def compare(
        self, files: Files, places: Collection[Place], literals: Sequence[object]
    ) -> dict[Place, list[Sample]]:
        """`literals` are values worth trying. A function that no test calls has no samples."""
        task, watched = self._stage.task, sorted(places)
        request = {"literals": literals, "failing": task.fail_to_pass, "chosen": None}
        reference = await self._trials(self._stage.solution() or {}, watched, request)
        request["chosen"] = {trial.call: trial.variations for trial in reference if trial.tier == "own"}
        runs = [await self._trials(each, watched, request) if reference else [] for each in (files, task.files)]
        candidate, start = ({(trial.call, trial.given): trial for trial in run} for run in runs)
        samples: dict[Place, list[Sample]] = {place: [] for place in watched}
        for trial in reference:
            key = trial.call, trial.given
            samples[watched[int(trial.function.partition(".")[0])]].append(
                Sample(trial, candidate.get(key), start.get(key))
            )
        return samples

    async def _trials(self, files: Files, places: Sequence[Place], request: Mapping[str, object]) -> list[Trial]:
        task = self._stage.task
        changed = changes_between(task.files, files)
        graded = layout.solution_files(task, {path: text or "" for path, text in changed.items()})
        changes = {path: changed[path] for path in graded}
        changes |= {path: _watched(files[path], path, places) for path, _ in places if path in files}
        changes[f"{_FOLDER}/request.json"] = json.dumps(request)
        key = frozenset(changes.items())
        async with self._lock:
            if key not in self._runs:
                self._runs[key] = await self._run(changes)
        return self._runs[key]

    async def _run(self, changes: Mapping[str, str | None]) -> list[Trial]:
        stage, limits = self._stage, self._stage.limits
        seconds = {name: _SLOWER * getattr(limits, name) for name in ("cpu_seconds", "wall_seconds")}
        limits = dataclasses.replace(limits, file_bytes=max(limits.file_bytes, _ROWS_BYTES), **seconds)
        command, scripts = self._command()
        try:
            written = {**changes, **stage.task.hidden_tests, **scripts, **_modules()}
            sandbox = await stage.start.open(stage.backend, limits, written)
        except PathError:
            return []
        try:
            variables = f'PYTHONHASHSEED=0 PYTHONPATH="$PWD/{_FOLDER}"${{PYTHONPATH:+:$PYTHONPATH}}'
            await sandbox.run(["bash", "-c", 'eval "$(cat)"'], stdin=layout.encode(f"export {variables}\n{command}"))
            rows = await sandbox.read(f"{_FOLDER}/rows")
            return [msgspec.json.decode(row, type=Trial) for row in rows.split(b"\n")[:-1]]
        except (FileNotFoundError, PathError, msgspec.DecodeError):
            return []
        finally:
            await sandbox.close()

    def _command(self) -> tuple[str, dict[str, str]]:
        """What runs the task's tests, and the files that this needs."""
        task = self._stage.task
        if task.environment or task.test_command:
            return commands.hidden_command(task), {}
        if not task.asserts_on:
            tests = sorted({*layout.hidden_test_files(task), *filter(layout.is_test_file, task.files)})
            options = "--assert=plain --tb=no --continue-on-collection-errors -p no:cacheprovider"
            return f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python -m pytest {options} {shlex.join(tests)}", {}
        module = task.asserts_on.removesuffix(".py").replace("/", ".")
        opening = f"globals().update(vars(__import__('importlib').import_module({module!r})))\n"
        trees = [
            tree for path, text in task.hidden_tests.items() if path.endswith(".py") and (tree := static.parse(text))
        ]
        script = opening + "\n".join(ast.unparse(_GoesOn().visit(ast.parse(ast.unparse(tree)))) for tree in trees)
        return f"python -c \"exec(open('{_FOLDER}/script').read())\"", {f"{_FOLDER}/script": script}


class _GoesOn(ast.NodeTransformer):
    """An assert that fails no longer ends its script."""

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        return ast.parse(f"try:\n    ({ast.unparse(node.test)})\nexcept Exception:\n    pass").body[0]


def _watched(source: str, path: str, places: Sequence[Place]) -> str:
    """Each function at one of `places`, and each within it, gets an innermost decorator."""
    lines, marks = diffs.lines(source), {}
    for number, (file, name) in enumerate(places):
        for part, function in enumerate(outline(source).functions.get(name, ()) if file == path else ()):
            for node in ast.walk(function):
                if isinstance(node, static.Function):
                    marks[node.lineno - 1] = f"{number}.{part}.{node.name}", node.col_offset
    for line, (name, column) in marks.items():
        indent = "".join(lines[line : line + 1])[:column]
        lines[line : line + 1] = [
            f"{indent}@__import__('_tfrl_watch').watch({name!r})\n{''.join(lines[line : line + 1])}"
        ]
    return "".join(lines)


def _modules() -> dict[str, str]:
    """Under names that are not tfrl's, which may be the project under test."""
    texts = {name: resources.files(_PACKAGE).joinpath(f"{name}.py").read_text("utf-8") for name in ("values", "watch")}
    return {f"{_FOLDER}/_tfrl_{name}.py": text.replace(f"{_PACKAGE}.", "_tfrl_") for name, text in texts.items()}
