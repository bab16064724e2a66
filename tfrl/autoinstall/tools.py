"""The tools of an install. What `install` and `shell` run is recorded, and is all that the verifier takes over."""

import dataclasses
import shlex
from collections.abc import Mapping
from dataclasses import dataclass

from tfrl.autoinstall import steps
from tfrl.autoinstall.task import Verifier
from tfrl.autoinstall.workshop import NO_ROOM
from tfrl.episode import Parameter, ToolSpec
from tfrl.errors import InputError
from tfrl.rollout.config import RolloutConfig
from tfrl.rollout.tools import Outcome, Read, Submit, Tool, Workspace
from tfrl.sandbox.local import LocalSandbox
from tfrl.sandbox.protocol import PathError

_ERROR_CHARS = 1500


@dataclass(frozen=True)
class Install:
    spec = ToolSpec(
        "install",
        "Installs with `uv pip install`, which takes names, versions, `-e .` and `-r FILE`, and then runs the tests.",
        (Parameter("packages", "The arguments, in shell quoting.", words=True),),
    )
    replayable = False  # A copy of the workspace lacks what has been installed.

    async def run(self, args: Mapping[str, str], workspace: Workspace) -> Outcome:
        verifier, sandbox = _parts(workspace)
        try:
            step = steps.installing(shlex.split(args["packages"].replace("\0", "")))
        except ValueError:
            return Outcome("Error: close every quote.", "bad_arguments")
        ran = await verifier.shop.run(sandbox, step)
        if ran.output.endswith(NO_ROOM):  # What it left would stop every later step too.
            await verifier.shop.run(sandbox, "uv cache clean")
            await _start_over(verifier, sandbox, await _recorded(sandbox))
        if not ran.ok:
            return Outcome(f"The install failed.\n{_gist(ran.output)}", exit_status=1)
        await _record(sandbox, [*await _recorded(sandbox), step])
        return Outcome(str(await verifier.trials.run(sandbox)), exit_status=0)


@dataclass(frozen=True)
class Test:
    spec = ToolSpec("test", "Runs the tests, without the network.")
    replayable = False

    async def run(self, args: Mapping[str, str], workspace: Workspace) -> Outcome:
        verifier, sandbox = _parts(workspace)
        return Outcome(str(await verifier.trials.run(sandbox)), exit_status=0)


@dataclass(frozen=True)
class Step:
    spec = ToolSpec("shell", "Runs a bash command as a step of the install.", (Parameter("command"),))
    replayable = False

    async def run(self, args: Mapping[str, str], workspace: Workspace) -> Outcome:
        verifier, sandbox = _parts(workspace)
        command, before = args["command"].replace("\0", ""), await _recorded(sandbox)
        ran = await verifier.shop.run(sandbox, command)
        # A command that failed may still have changed something.
        await _record(sandbox, [*before, command if ran.ok else f"bash -c {shlex.quote(command)} || true"])
        return Outcome(f"{ran.output or 'No output.'}{'' if ran.ok else chr(10) + 'It failed.'}", "ok", int(not ran.ok))


@dataclass(frozen=True)
class Undo:
    spec = ToolSpec("undo", "Takes back the last steps.", (Parameter("count", "By default 1.", required=False),))
    replayable = False

    async def run(self, args: Mapping[str, str], workspace: Workspace) -> Outcome:
        verifier, sandbox = _parts(workspace)
        recorded, count = await _recorded(sandbox), args.get("count", "1")
        most = len(recorded) - len(verifier.task.start)
        if count not in map(str, range(1, most + 1)):
            return Outcome(f"Error: there are {max(most, 0)} steps to take back.", "bad_arguments")
        await _start_over(verifier, sandbox, recorded[: -int(count)])
        return Outcome(f"Undid {count}.")


TOOLS: tuple[Tool, ...] = (Install(), Test(), Step(), Undo(), Read(), Submit())
SYSTEM = "You set up Python projects so that their tests run. Use the tools, then submit."


def for_installs(rollout: RolloutConfig) -> RolloutConfig:
    """The same syntax and sampling, with the tools of an install if it has others."""
    if any(isinstance(tool, Install) for tool in rollout.tools):
        return rollout
    return dataclasses.replace(rollout, system=SYSTEM, tools=TOOLS)


def _parts(workspace: Workspace) -> tuple[Verifier, LocalSandbox]:
    if not isinstance(workspace.grader, Verifier) or not isinstance(workspace.sandbox, LocalSandbox):
        raise InputError("rollout.tools are those of an install, and this task is of another kind")
    return workspace.grader, workspace.sandbox


async def _start_over(verifier: Verifier, sandbox: LocalSandbox, kept: list[str]) -> None:
    await _record(sandbox, kept)
    await verifier.shop.empty(sandbox)
    for step in kept:
        await verifier.shop.run(sandbox, step)


async def _recorded(sandbox: LocalSandbox) -> list[str]:
    try:
        return steps.recorded({steps.FILE: (await sandbox.read(steps.FILE)).decode(errors="replace")})
    except (FileNotFoundError, PathError):
        return []


async def _record(sandbox: LocalSandbox, recorded: list[str]) -> None:
    await sandbox.write(steps.FILE, steps.encode(recorded))


def _gist(output: str) -> str:
    """uv says what failed first, and a build says why last."""
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    first = next((n for n, line in enumerate(lines) if line.startswith(("error", "\N{MULTIPLICATION SIGN}"))), 0)
    text = "\n".join(lines[first:])
    return text if len(text) <= _ERROR_CHARS else f"{text[: _ERROR_CHARS // 3]}\n...\n{text[-2 * _ERROR_CHARS // 3 :]}"
