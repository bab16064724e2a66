"""What an install has at hand: an interpreter, uv and the package index, and sandboxes that have them."""

import functools
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import uv

from tfrl.autoinstall.activity import doing
from tfrl.autoinstall.index import Index, users_index
from tfrl.autoinstall.pythons import OLDEST
from tfrl.errors import InputError
from tfrl.sandbox import sealed
from tfrl.sandbox.local import LocalSandbox
from tfrl.sandbox.protocol import VENV, Backend, Environment, Limits, SandboxError
from tfrl.sandbox.scratch import Scratch
from tfrl.tasks import layout

_ASK = """
import json, os, platform, sys, sysconfig
base = os.path.join(sys.base_prefix, "bin", "python%d.%d" % sys.version_info[:2])
markers = dict(python_version="%d.%d" % sys.version_info[:2], python_full_version=platform.python_version(),
    implementation_name=sys.implementation.name, platform_python_implementation=platform.python_implementation())
print(json.dumps([os.path.realpath(base if os.path.exists(base) else sys.executable), markers,
    sysconfig.get_paths()["include"]]))
"""
NO_ROOM = "stopped at the disk limit"  # The end of a step's output.

_NO_NETWORK = re.compile(r"Failed to (fetch|download)|error sending request|dns error|[Tt]imed out|NewConnectionError")
_CONTROL = "cd $TMPDIR; echo pytest | UV_HTTP_RETRIES=0 uv pip compile -q --no-cache --no-deps -"
# Where a build would ask git for the version.
_VERSIONS = (
    *("SETUPTOOLS_SCM_PRETEND_VERSION", "PDM_BUILD_SCM_VERSION", "PBR_VERSION"),
    *("POETRY_DYNAMIC_VERSIONING_BYPASS", "UV_DYNAMIC_VERSIONING_BYPASS"),
)


@dataclass(frozen=True)
class Ran:
    ok: bool
    output: str


class Workshop:
    def __init__(self, python: str, wheels: str, index: Index) -> None:
        self.python, self.markers, headers = _ask(python)
        self.index, self._scratch = index, Scratch()
        tools, private = (Path(self._scratch.path, name) for name in ("bin", "private"))
        (no_index := tools / "empty").mkdir(parents=True)
        private.mkdir(0o700)
        program = os.path.realpath(uv.find_uv_bin())
        (tools / "uv").symlink_to(program)
        (tools / "pip").write_text('#!/bin/sh\nexec uv pip "$@"\n')
        (tools / "pip").chmod(0o755)
        self._relay = None if wheels else index.relay()
        self._access = index.access(str(private), self._relay) if self._relay else None
        self._readable = tuple(filter(os.path.exists, (str(tools), program, headers, wheels)))
        variables = {"UV_PYTHON_DOWNLOADS": "never", "UV_LINK_MODE": "copy", "UV_NO_PROGRESS": "1", "UV_NO_WRAP": "1"}
        if wheels:
            variables |= {"UV_NO_CONFIG": "1", "UV_DEFAULT_INDEX": no_index.as_uri(), "UV_FIND_LINKS": wheels}
            variables |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": wheels}
        self._activate = "\n".join(
            [
                f'export VIRTUAL_ENV="$PWD/{VENV}" PATH="$PWD/{VENV}/bin":{shlex.quote(str(tools))}:"$PATH"',
                *(f"export {name}={shlex.quote(value)}" for name, value in variables.items()),
            ]
        )

    async def open(
        self, backend: Backend, folder: str, files: Mapping[str, str | None], limits: Limits, version: str
    ) -> LocalSandbox:
        """The project, and an empty virtual environment. `version` is for a project that would ask git for its own."""
        exports = "".join(f"\nexport {name}={shlex.quote(version)}" for name in _VERSIONS if version)
        environment = Environment("", folder, "", self.python, self._activate + exports, self._readable)
        contents = {path: None if text is None else layout.encode(text) for path, text in files.items()}
        sandbox = await backend.open(contents, limits, environment)
        try:
            if not isinstance(sandbox, LocalSandbox):
                raise InputError("installs run on this machine. Leave out sandbox.backend=ray")
            await self.empty(sandbox)
        except BaseException:
            await sandbox.close()
            raise
        return sandbox

    async def empty(self, sandbox: LocalSandbox) -> None:
        make = f"rm -rf {VENV}; uv venv --no-config --no-project -q --relocatable -p {shlex.quote(self.python)} {VENV}"
        result = await sandbox.run(["bash", "-c", make])
        if result.exit_status:
            raise SandboxError(f"uv cannot make an environment: {result.output[-300:].decode(errors='replace')}")

    async def run(self, sandbox: LocalSandbox, command: str) -> Ran:
        """Runs a step of an install. Raises `SandboxError` where it failed since the index is out of reach."""
        doing(command.strip().partition("\n")[0].removeprefix("# "))
        failures = self._relay.failures if self._relay else ()
        before = len(failures)
        ran = await self._run(sandbox, command)
        if not ran.ok and self._relay and (failures[before:] or _NO_NETWORK.search(ran.output)):
            control = await self._run(sandbox, _CONTROL)
            if not control.ok and _NO_NETWORK.search(control.output):
                cause = self.index.masked(failures[-1]) if failures[before:] else control.output
                raise SandboxError(f"The package index cannot be reached: {' '.join(cause.split())[-300:]}")
        return ran

    async def _run(self, sandbox: LocalSandbox, command: str) -> Ran:
        argv, script = ["bash", "-c", 'unset PYTHONPATH; eval "$(cat)"'], layout.encode(command)
        result = await (sandbox.run_online(self._access, argv, script) if self._access else sandbox.run(argv, script))
        output = result.output.decode(errors="replace").strip()
        output = self._relay.masked(output) if self._relay else output
        stopped = f"\nerror: stopped at the {result.limit} limit" if result.limit else ""
        return Ran(not result.exit_status, output + stopped)


def workshop(python: str = "", wheels: str = "") -> Workshop:
    wheels = wheels and os.path.realpath(os.path.expanduser(wheels))
    if wheels and not os.path.isdir(wheels):
        raise InputError(f"wheels: there is no folder {wheels}")
    return _workshop(python, wheels, Index(links=(wheels,), no_index=True) if wheels else users_index())


_workshop = functools.lru_cache(maxsize=8)(Workshop)


def _ask(python: str) -> tuple[str, dict[str, str], str]:
    program = shutil.which(os.path.expanduser(python)) if python else sys.executable
    if program and sealed.read(os.path.dirname(os.path.dirname(program))):
        raise InputError(f"python: {python} belongs to an environment that runs only in sandboxes. Name its base")
    try:
        command = [program or python, "-I", "-c", _ASK]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=60, check=True)
        base, markers, headers = json.loads(done.stdout.splitlines()[-1])
    except (OSError, ValueError, IndexError, subprocess.SubprocessError):
        raise InputError(f"python: cannot run {python!r}. Name an interpreter, such as python3.12") from None
    if tuple(map(int, markers["python_version"].split("."))) < OLDEST:
        raise InputError(f"python: {python} is {markers['python_full_version']}, and uv needs 3.8. Use an image")
    return base, markers, headers
