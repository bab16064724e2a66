"""The third stage. It takes nothing from an installer but its steps, which it replays in a new sandbox."""

import asyncio
import base64
import dataclasses
import os
import re
import shlex
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tfrl.autoinstall import audit, names
from tfrl.autoinstall import record as records
from tfrl.autoinstall import steps as recording
from tfrl.autoinstall.activity import doing
from tfrl.autoinstall.audit import Built
from tfrl.autoinstall.config import InstallConfig
from tfrl.autoinstall.declared import name_of, parse_requirement
from tfrl.autoinstall.examine import examine
from tfrl.autoinstall.goal import Goal, applies
from tfrl.autoinstall.graft import graft
from tfrl.autoinstall.record import Record, discarded
from tfrl.autoinstall.trial import Notes, Trials
from tfrl.autoinstall.workshop import Workshop
from tfrl.sandbox import project, sealed, workspace
from tfrl.sandbox.local import LocalSandbox
from tfrl.sandbox.protocol import VENV, Backend, closing

NO_TESTS = "the project has no tests"

_NO_SUCH_VERSION = re.compile(r"there (is|are) no versions? of|only \S+ (is|are) available|only the following versions")
_NO_SUCH_PACKAGE = re.compile(r"was not found in the|there are no versions of")
_UNUSED = "/tests?/|/pip/|/pygments/(lexers|styles)/(?!_|python|diff)"


@dataclass(frozen=True)
class Verification:
    backend: Backend
    shop: Workshop
    config: InstallConfig
    goal: Goal
    source: Mapping[str, str]
    open: Callable[[], Awaitable[LocalSandbox]]  # The project, with nothing installed.

    async def run(self, steps: Sequence[str], folder: Path, compiled: bool, trials: Trials) -> Record:
        """Builds the environment in the empty `folder`, whose path must hold no link."""
        python, stuck = self.shop.markers["python_full_version"], trials.pace.stuck
        record = Record(status="discarded", goal=self.goal, python=python, steps=tuple(steps), slow=stuck)
        if not self.goal.suite.defined:
            return discarded(record, NO_TESTS)
        plain = recording.are_plain(steps)
        last = [_compiling(self.shop.python, trials.imported)] if compiled else []
        built = await self._replay([*steps, *last] if plain else steps, folder / "built")
        if isinstance(built, str):
            return discarded(record, f"a step of the install fails in a new sandbox: {built}")
        local = {package.name: built.relative(package.folder) for package in built.packages if package.folder}
        record = dataclasses.replace(
            record,
            packages=tuple(
                f"./{local[each.name]}" if each.name in local else each.pin
                for each in built.packages
                if not each.editable
            ),
            editable=tuple(f"./{local.get(each.name)}".removesuffix("/.") for each in built.packages if each.editable),
        )
        clean_steps = None if plain else [*rebuilding(record, lenient=True), *last]
        if fault := await self._audit(built, clean_steps, folder):
            return discarded(record, fault)
        await asyncio.to_thread(self._store, built, folder)
        environment = record.environment(folder)
        record, notes = await examine(self.backend, environment, record, self.source, self.config, self._is_nowhere)
        if record.status == "ready" and (fault := await self._neglected(built, notes)):
            return discarded(record, fault)
        return record

    async def _replay(self, steps: Sequence[str], target: Path) -> Built | str:
        """What they leave, or why one failed."""
        async with closing(await self.open()) as sandbox:
            inside = (await sandbox.run(["bash", "-c", "pwd | base64 -w0"])).output  # Plain, it would be masked.
            for step in steps:
                if not (ran := await self.shop.run(sandbox, step)).ok:
                    return _cause(ran.output)
            doing("checking what was installed")
            await sandbox.move_out(str(target))
        return await asyncio.to_thread(Built.read, target, _decoded(inside), self.shop.markers["python_version"])

    async def _audit(self, built: Built, clean_steps: Sequence[str] | None, folder: Path) -> str:
        if fault := audit.foreign(built, self.source) or audit.installed_copy(built, self.goal, self.source):
            return fault
        clean = None if clean_steps is None else await self._replay(clean_steps, folder / "clean")
        if isinstance(clean, str):
            return f"a package is a stub, or cannot be had again from the index: {clean}"
        fault = audit.in_project(built, self.source, clean, self.config.generated)
        fault = fault or (audit.in_packages(built, clean) if clean else "")
        if clean and not fault:
            await asyncio.to_thread(graft, built, clean, self.source)
        return fault or await self._incomplete(built)

    async def _incomplete(self, built: Built) -> str:
        own = [package for package in built.packages if package.editable]
        needs = [line for package in own for line in package.needs if applies(line, self.shop.markers)]
        present = {package.name: package.version for package in built.packages}
        for need in filter(None, map(parse_requirement, needs if own else self.goal.runtime or ())):
            if (name := name_of(need.name)) not in present:
                why = await self._obstacle([name])
                return f"its dependency {name} {f'cannot be installed: {why}' if why else 'is not installed'}"
            # Another version may stand in for one that does not work on this Python, but not for one that never was.
            if not need.specifier.contains(present[name], prereleases=True):
                why = await self._obstacle(["--no-deps", f"{name}{need.specifier}"])
                if _NO_SUCH_VERSION.search(why) and "wheel" not in why:
                    return f"its dependency {name}{need.specifier} cannot be installed: {why}"
        if self.goal.packaged and self.goal.runtime is None and not own:
            why = await self._obstacle(["-e", "."])
            # A build that fails tells no dependencies, and the tests must then show whether any is missing.
            if "Failed to build" not in why:
                return f"the project cannot be installed: {why}" if why else "the project is not installed"
        return ""

    async def _neglected(self, built: Built, notes: Notes) -> str:
        """Tests may fail or be skipped, but not for want of a package that the project names and the index has."""
        texts = (*notes.skips, *(text for _, text, _ in notes.errors))
        missing = {name for text in texts for name in names.MISSING.findall(text)}
        wanted = {names.package_of(module, self.goal.mentioned) for module in missing - set(self.goal.local)}
        asked = set(map(name_of, self.goal.testing)) - {package.name for package in built.packages}
        for name in sorted(wanted & asked):
            if not await self._obstacle([name]):
                return f"tests do not run, since their dependency {name} is not installed"
        return ""

    async def _is_nowhere(self, name: str) -> bool:
        return bool(_NO_SUCH_PACKAGE.search(await self._obstacle(["--dry-run", "--no-deps", name])))

    async def _obstacle(self, words: Sequence[str]) -> str:
        async with closing(await self.open()) as sandbox:
            ran = await self.shop.run(sandbox, recording.installing(words))
        return "" if ran.ok else _cause(ran.output)

    def _store(self, built: Built, folder: Path) -> None:
        roots = list(dict.fromkeys([*built.roots(), *self.goal.modules.values()]))
        version = self.shop.markers["python_full_version"]
        sealed.make(str(built.root / VENV), str(folder / records.VENV), self.shop.python, version, roots)
        for name in (VENV, recording.FILE, ".git", *(name.rstrip("/") for name in audit.UNKEPT)):
            path = built.root / name
            if any(f"{each}/".startswith(f"{name}/") for each in self.source):
                continue
            if path.is_dir() and not path.is_symlink():
                workspace.delete(str(path))
            path.unlink(missing_ok=True)
        (folder / records.PROJECT).mkdir()
        project.export(str(built.root), "", str(folder / records.PROJECT), set_up=False)


def rebuilding(record: Record, lenient: bool = False) -> list[str]:
    """Steps that install the exact versions of `record`, and the project."""
    steps = [recording.installing(["--no-deps", *record.packages])] if record.packages else []
    unisolated = ["--no-build-isolation"] if any("--no-build-isolation" in step for step in record.steps) else []
    for folder in record.editable:
        step = recording.installing(["--no-deps", *unisolated, "-e", folder])
        steps.append(f"{step} || true" if lenient else step)
    return steps


def _compiling(python: str, imported: Iterable[str]) -> str:
    """Bytecode saves every later run of the tests a second or more. With no trial to go by, all is compiled."""
    files = sorted(path for path in imported if re.fullmatch(rf"{VENV}/lib/[\w./-]+\.py", path) and ".." not in path)
    options = f"-q -s {VENV} --invalidation-mode=checked-hash -i -" + ("" if files else f" -x '{_UNUSED}'")
    listed = shlex.join(files or [f"{VENV}/lib"])
    return f"# compiling\nprintf '%s\\n' {listed} | {shlex.quote(python)} -I -S -m compileall {options} || true"


def _cause(output: str) -> str:
    text = " ".join(re.sub(r"[\u2500-\u25ff]", " ", output).split())
    text = text[max(text.find("error:"), text.find("\N{MULTIPLICATION SIGN}") + 1, 0) :].strip() or "it printed nothing"
    return text if len(text) <= 500 else f"{text[:250]} ... {text[-250:]}"


def _decoded(encoded: bytes) -> str:
    return os.fsdecode(base64.b64decode(encoded)).rstrip("\n")
