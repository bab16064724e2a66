"""Sandboxes on this machine."""

import asyncio
import dataclasses
import itertools
import os
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from tfrl.errors import InputError
from tfrl.sandbox import workspace
from tfrl.sandbox.interpreter import find_interpreter
from tfrl.sandbox.isolation import FOLDERS, Isolation
from tfrl.sandbox.launch import Launch
from tfrl.sandbox.protocol import Environment, Limits, Program, Result, SandboxError
from tfrl.sandbox.scratch import Scratch
from tfrl.sandbox.warm import Caller

T = TypeVar("T")


class LocalBackend:
    """Runs `workers` commands at once. Threads do the waiting, so nothing here belongs to one event loop."""

    def __init__(self, isolation: Isolation, workers: int = 0, warm: bool = True) -> None:
        self.name = isolation.name
        self.isolation = isolation
        try:
            self.scratch = Scratch()
            self.interpreter = find_interpreter(self.scratch.path)
        except OSError as error:
            raise SandboxError(f"Cannot make a folder for sandboxes: {error}. Set TMPDIR to another place.") from error
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        self.workers = ThreadPoolExecutor(workers or cores, thread_name_prefix="sandbox")
        self._caller = Caller(self, warm)

    async def call(self, program: Program, files: Mapping[str, bytes], limits: Limits, request: bytes) -> Result:
        return await self._caller.call(program, files, limits, request)

    async def require(self, environment: Environment) -> None:
        if environment != Environment():
            raise InputError(f"The {self.name} sandbox cannot run {environment}.")

    async def open(
        self, files: Mapping[str, bytes | None], limits: Limits, environment: Environment | None = None
    ) -> "LocalSandbox":
        sandbox = LocalSandbox(self, limits)
        try:
            await sandbox.fill(files)
        except BaseException:
            await sandbox.close()
            raise
        return sandbox


class LocalSandbox:
    """Its operations take turns, so no command can swap a file for a link while the host handles it."""

    def __init__(self, backend: LocalBackend, limits: Limits) -> None:
        self._backend, self._limits = backend, limits
        try:
            self._folder = tempfile.mkdtemp(prefix="", dir=backend.scratch.path)
            for name in FOLDERS:
                os.mkdir(os.path.join(self._folder, name), 0o700)
        except OSError as error:
            raise SandboxError(f"Cannot make a workspace: {error}") from error
        self._root = os.path.join(self._folder, FOLDERS[0])
        self._plan = backend.isolation.plan(self._folder, backend.interpreter.readable)
        self._turn = threading.Lock()
        self._launches: set[Launch] = set()
        self._snapshots: set[str] = set()
        self._numbers = itertools.count()
        self._closed = False

    async def run(self, argv: Sequence[str], stdin: bytes = b"") -> Result:
        if isinstance(argv, str) or not argv:
            raise InputError(f"A command is a list of a program and its arguments, not {argv!r}.")
        launch = Launch(self._plan.wrapper, self._job(argv, stdin))
        self._launches.add(launch)
        work = self._backend.workers.submit(self._in_turn, launch.run)
        try:
            return await asyncio.wrap_future(work)
        except asyncio.CancelledError:
            launch.cancel()
            if not work.cancel():  # It has begun, so wait until its processes are gone.
                await asyncio.gather(asyncio.wrap_future(work), return_exceptions=True)
            raise
        finally:
            self._launches.discard(launch)

    async def fill(self, files: Mapping[str, bytes | None]) -> None:
        def write_all() -> None:
            for path, content in files.items():
                if content is None:
                    workspace.remove(self._root, path)
                else:
                    workspace.write(self._root, path, content)

        await self._do(write_all)

    async def read(self, path: str) -> bytes:
        return await self._do(lambda: workspace.read(self._root, path, self._limits), FileNotFoundError)

    async def write(self, path: str, content: bytes) -> None:
        await self.fill({path: content})

    async def remove(self, path: str) -> None:
        await self._do(lambda: workspace.remove(self._root, path))

    async def files(self) -> dict[str, bytes]:
        return await self._do(lambda: workspace.files(self._root, self._limits))

    async def snapshot(self) -> str:
        def take() -> str:
            handle = f"snapshot-{next(self._numbers)}"
            os.mkdir(os.path.join(self._folder, handle), 0o700)
            workspace.copy(self._root, os.path.join(self._folder, handle))
            self._snapshots.add(handle)
            return handle

        return await self._do(take)

    async def restore(self, snapshot: str) -> None:
        def put_back() -> None:
            if snapshot not in self._snapshots:
                raise SandboxError(f"This sandbox has no snapshot {snapshot!r}.")
            for name in FOLDERS:
                workspace.clear(os.path.join(self._folder, name))
            workspace.copy(os.path.join(self._folder, snapshot), self._root)

        await self._do(put_back)

    async def discard(self, snapshot: str) -> None:
        def drop() -> None:
            if snapshot in self._snapshots:
                self._snapshots.remove(snapshot)
                workspace.delete(os.path.join(self._folder, snapshot))

        if not self._closed:
            await self._do(drop)

    async def close(self) -> None:
        def delete() -> None:
            with self._turn:
                try:
                    workspace.delete(self._folder)
                except OSError as error:
                    raise SandboxError(f"Cannot remove a workspace: {error}") from error

        self._closed = True
        for launch in list(self._launches):
            launch.cancel()
        await asyncio.to_thread(delete)

    def _job(self, argv: Sequence[str], stdin: bytes) -> dict[str, object]:
        plan, interpreter = self._plan, self._backend.interpreter
        return {
            **dataclasses.asdict(self._limits),
            "argv": [str(argument) for argument in argv],
            "stdin": stdin,
            "environ": {**interpreter.environ, "HOME": plan.writable[1], "TMPDIR": plan.writable[1]},
            "writable": list(plan.writable),
            "readable": list(interpreter.readable),
            "hidden": self._folder,  # What is left of a host path reads /workspace or /tmp.
            "isolation": plan.isolation,
            "landlock_abi": plan.landlock_abi,
        }

    async def _do(self, operation: Callable[[], T], *expected: type[OSError]) -> T:
        return await asyncio.to_thread(self._in_turn, operation, *expected)

    def _in_turn(self, operation: Callable[[], T], *expected: type[OSError]) -> T:
        with self._turn:
            if self._closed:
                raise SandboxError("The sandbox is closed.")
            try:
                for name in FOLDERS:  # The last command may have locked them.
                    os.chmod(os.path.join(self._folder, name), 0o700)
            except OSError as error:
                raise SandboxError(f"The workspace was removed from outside: {error.strerror}") from error
            try:
                return operation()
            except expected:
                raise
            except OSError as error:
                raise SandboxError(f"The sandbox failed: {error}") from error
