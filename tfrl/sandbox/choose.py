"""Picks a backend by trying them."""

import asyncio
import dataclasses
import logging
import math
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Literal

from tfrl.errors import InputError, RunError
from tfrl.sandbox.isolation import Bubblewrap, Isolation, Landlock, Unisolated
from tfrl.sandbox.local import LocalBackend
from tfrl.sandbox.protocol import Backend, Limits, SandboxError

_log = logging.getLogger(__name__)
_ISOLATING: tuple[Isolation, ...] = (Bubblewrap(), Landlock())


@dataclass(frozen=True)
class SandboxConfig:
    backend: Literal["auto", "bubblewrap", "landlock", "unisolated"] = "auto"
    limits: Limits = dataclasses.field(default=Limits())
    workers: int = 0  # Commands that run at once. 0 is one for each core.
    warm: bool = True  # Forks the test runner from a process that has it loaded, in place of starting it anew.

    def __post_init__(self) -> None:
        if self.backend not in ("auto", "bubblewrap", "landlock", "unisolated"):
            raise InputError(f"sandbox.backend is {self.backend!r}. Use auto, bubblewrap, landlock or unisolated.")
        if self.workers < 0:
            raise InputError(f"sandbox.workers is {self.workers}. Use a positive number, or 0 for one for each core.")
        for name, value in dataclasses.asdict(self.limits).items():
            if not 0 < value < math.inf:
                raise InputError(f"sandbox.limits.{name} is {value}. Use a positive, finite number.")
        if self.limits.wall_seconds > 1e6:
            raise InputError(f"sandbox.limits.wall_seconds is {self.limits.wall_seconds}. Use at most a million.")


def choose_backend(config: SandboxConfig) -> Backend:
    """The first backend that runs a command. Never falls back on running without isolation."""
    if config.backend == "unisolated":
        _log.warning("sandbox.backend=unisolated: the model's commands can reach your files and your network.")
        return LocalBackend(Unisolated(), config.workers, config.warm)
    faults = []
    for isolation in _ISOLATING:
        if config.backend in ("auto", isolation.name):
            backend = LocalBackend(isolation, config.workers, config.warm)
            if not (fault := _try(backend)):
                return backend
            faults.append(f"{isolation.name}: {fault}")
    advice = "use a Linux machine or VM" if config.backend == "auto" else "try --set=sandbox.backend=auto"
    raise RunError(
        f"No sandbox works here ({'; '.join(faults)}): {advice}, "
        "or run the model's commands without isolation with --set=sandbox.backend=unisolated."
    )


def try_backends() -> dict[str, str]:
    """For each isolating backend, in order of preference: why it fails, or "" if it works."""
    return {isolation.name: _try(LocalBackend(isolation)) for isolation in _ISOLATING}


def _try(backend: Backend) -> str:
    if sys.platform != "linux":
        return "it needs Linux"
    with ThreadPoolExecutor(1) as thread:  # The caller's thread may be running an event loop already.
        try:
            fault = thread.submit(asyncio.run, _probe(backend)).result()
        except SandboxError as error:
            fault = str(error).removeprefix("The sandbox failed: ")
    return " ".join(fault.split())


async def _probe(backend: Backend) -> str:
    sandbox = await backend.open({"probe.py": b"import os; os.chmod('probe.py', 0o600); print(6 * 7)"}, Limits())
    try:
        result = await sandbox.run(["bash", "-c", "python probe.py"])
    finally:
        await sandbox.close()
    if result.exit_status == 0 and result.output.endswith(b"42\n"):
        return ""
    return f"Python ended with status {result.exit_status} inside it: {result.output[-200:].decode(errors='replace')}"
