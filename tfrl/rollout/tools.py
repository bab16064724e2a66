"""What the agent can do. A tool of your own is a frozen dataclass with a `spec` and a `run`."""

import posixpath
import re
import textwrap
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from random import Random
from typing import Any, Protocol

from tfrl.episode import CaseResult, Parameter, Status, ToolSpec
from tfrl.grading.stage import Stage
from tfrl.sandbox.masking import mask
from tfrl.sandbox.protocol import Limit, Sandbox
from tfrl.tasks import layout
from tfrl.tasks.edits import locate
from tfrl.tasks.task import Grader, Verdict

_FAILURES_SHOWN = 3
_STUB = re.compile(r"^([ \t]*)\.\.\.(?=[ \t]*\r?$)", re.MULTILINE)
_CACHES = frozenset({"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis"})


@dataclass(frozen=True)
class Workspace:
    sandbox: Sandbox
    grader: Grader
    texts: Mapping[bytes, str] = field(default_factory=dict)  # Contents that need no decoding, nor long comparisons.
    random: Random = field(default_factory=Random)  # Seeded for the episode.
    start: Mapping[str, str] = field(default_factory=dict)  # The files that the task starts with.
    # The shell code that runs the visible tests of a project with these files. Empty where only the grader can.
    test_command: Callable[[Mapping[str, str]], str] = lambda files: ""
    folder: str = ""  # Where it lies in an image. A tool's `path` may then be a full one.
    extra: Mapping[str, Any] = field(default_factory=dict)  # The task's, for a tool that stands for the world outside.

    @classmethod
    def of(cls, stage: Stage, sandbox: Sandbox, grader: Grader, random: Random) -> "Workspace":
        task = stage.task
        return cls(sandbox, grader, stage.start.texts, random, task.files, stage.test_command, stage.folder, task.extra)

    async def files(self) -> dict[str, str]:
        """Without the caches of tools, so that running one is no edit."""
        files = await self.sandbox.files()
        return {
            path: self.texts.get(data) or data.decode("utf-8", "surrogateescape")
            for path, data in files.items()
            if _CACHES.isdisjoint(path.split("/"))
        }


@dataclass(frozen=True)
class Outcome:
    observation: str
    status: Status = "ok"
    exit_status: int | None = None
    tests: tuple[CaseResult, ...] | None = None
    done: bool = False  # Ends the episode.
    # The files that the tool wrote, each with the text that it found there. None where the tool cannot tell.
    overwrote: Mapping[str, str | None] | None = None


class Tool(Protocol):
    """A call that fails may be run again in a copy of the workspace, to confirm the failure before it is blamed. A tool
    that acts outside the workspace, or that never fails by chance, sets `replayable = False`."""

    @property
    def spec(self) -> ToolSpec: ...

    async def run(self, args: Mapping[str, str], workspace: Workspace) -> Outcome:
        """`args` fits `spec`. The sandbox's `FileNotFoundError` and `PathError` are shown to the agent as its own
        faults. Any other exception breaks the episode, which is then left out of training."""
        ...


@dataclass(frozen=True)
class Shell:
    spec = ToolSpec("shell", "Runs a bash command in the workspace.", (Parameter("command"),))

    async def run(self, args: Mapping[str, str], workspace: Workspace) -> Outcome:
        if "\0" in args["command"]:
            return Outcome("Error: a command cannot hold a NUL character.", "bad_arguments")
        # Through standard input, since the kernel limits the length of an argument.
        result = await workspace.sandbox.run(["bash", "-c", 'eval "$(cat)"'], stdin=layout.encode(args["command"]))
        text = describe_command(result.output.decode("utf-8", "replace"), result.exit_status, result.limit)
        return Outcome(text, status_at(result.limit), result.exit_status)


@dataclass(frozen=True)
class Read:
    spec = ToolSpec("read", "Shows a file.", (Parameter("path"),))
    replayable = False

    async def run(self, args: Mapping[str, str], workspace: Workspace) -> Outcome:
        text = (await workspace.sandbox.read(args["path"])).decode("utf-8", "replace")
        return Outcome(text.rstrip("\n") or "The file is empty.", overwrote={})


@dataclass(frozen=True)
class Edit:
    spec = ToolSpec(
        "edit",
        "Replaces one piece of text in a file.",
        (
            Parameter("path"),
            Parameter("old", "Text that occurs once in the file. Leave it empty to create the file."),
            Parameter("new", "What replaces it."),
        ),
    )
    replayable = False

    async def run(self, args: Mapping[str, str], workspace: Workspace) -> Outcome:
        path, old, new = args["path"], args["old"], args["new"]
        try:
            found: str | None = (await workspace.sandbox.read(path)).decode("utf-8", "surrogateescape")
        except FileNotFoundError:
            if old:
                raise
            found = None
        text = found or ""
        places = locate(text, old) if text or old else [0]
        if not old and text:
            return Outcome(f"Error: the old text is empty, and {path} is not.", "edit_failed")
        if not places:
            return Outcome(f"Error: the old text does not occur in {path}.", "edit_failed")
        if len(places) > 1:
            return Outcome(f"Error: the old text occurs {len(places)} times in {path}. Give more of it.", "edit_failed")
        await workspace.sandbox.write(path, layout.encode(text[: places[0]] + new + text[places[0] + len(old) :]))
        return Outcome(f"Edited {path}.", overwrote={posixpath.normpath(path): found})


@dataclass(frozen=True)
class Write:
    spec = ToolSpec("write", "Creates a file, or replaces all of it.", (Parameter("path"), Parameter("content")))
    replayable = False

    async def run(self, args: Mapping[str, str], workspace: Workspace) -> Outcome:
        path = posixpath.normpath(args["path"])
        found = (await workspace.files()).get(path)
        await workspace.sandbox.write(args["path"], layout.encode(args["content"]))
        return Outcome(f"Wrote {args['path']}.", overwrote={path: found})


@dataclass(frozen=True)
class Fill:
    """For tasks of one stub, with the syntax "plain"."""

    spec = ToolSpec("fill", "Puts code in place of the one line that holds only `...`.", (Parameter("code"),))
    replayable = False

    async def run(self, args: Mapping[str, str], workspace: Workspace) -> Outcome:
        files = {path: text for path, text in (await workspace.files()).items() if path.endswith(".py")}
        stubs = [(path, found) for path, text in files.items() for found in _STUB.finditer(text)]
        if len(stubs) != 1:
            return Outcome(f"Error: {len(stubs)} lines hold only `...`.", "edit_failed")
        (path, stub), code = stubs[0], textwrap.dedent(args["code"])
        text = files[path][: stub.start()] + textwrap.indent(code, stub[1]) + files[path][stub.end() :]
        await workspace.sandbox.write(path, layout.encode(text))
        return Outcome(f"Edited {path}.", overwrote={path: files[path]})


@dataclass(frozen=True)
class RunTests:
    spec = ToolSpec("test", "Runs the tests in the workspace.")
    replayable = False

    async def run(self, args: Mapping[str, str], workspace: Workspace) -> Outcome:
        verdict = await workspace.grader.as_is(await workspace.files())
        if not verdict.cases:
            return Outcome(f"No results: {verdict.reason}.", status_at(verdict.limit), 1, (), overwrote={})
        return Outcome(describe_run(verdict), exit_status=int(not verdict.passed), tests=verdict.cases, overwrote={})


@dataclass(frozen=True)
class Submit:
    spec = ToolSpec("submit", "Hands in the work, and ends the episode.")

    async def run(self, args: Mapping[str, str], workspace: Workspace) -> Outcome:
        return Outcome("Submitted.", done=True, overwrote={})


BUILT_IN: tuple[Tool, ...] = (Shell(), Read(), Edit(), Write(), RunTests(), Submit())


def describe_command(output: str, exit_status: int | None, limit: Limit | None = None) -> str:
    lines = [mask(output).rstrip("\n")]
    if limit:
        lines.append(f"Error: the command was stopped at the {limit} limit.")
    elif exit_status:
        lines.append(f"Exit status {exit_status}.")
    return "\n".join(filter(None, lines)) or "No output."


def describe_run(verdict: Verdict) -> str:
    counts = Counter(case.outcome for case in verdict.cases)
    lines = [", ".join(f"{count} {outcome}" for outcome, count in sorted(counts.items())) + "."]
    return "\n".join(lines + [_describe(case) for case in verdict.cases if case.outcome == "failed"][:_FAILURES_SHOWN])


def status_at(limit: Limit | None) -> Status:
    return "ok" if limit is None else "timeout" if limit == "time" else "limit"


def _describe(case: CaseResult) -> str:
    place = f"{case.path}:{case.line}" if case.path else case.id
    if case.expected is not None:
        problem = f"expected {case.expected}, got {case.actual}"
    else:
        problem = ": ".join(filter(None, (case.error, case.message)))
    return "\n".join(filter(None, (f"{place}: {case.source}".rstrip(), problem)))
