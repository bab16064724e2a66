"""One sandbox's container. It starts with the first command, and ends with the sandbox or with tfrl."""

import contextlib
import marshal
import os
import secrets
import select
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping
from typing import IO, Any

from tfrl.sandbox.engine import Engine, Image
from tfrl.sandbox.protocol import Result, SandboxError
from tfrl.sandbox.warden.resident import HEADER, framed

_GRACE_SECONDS = 120.0  # For the engine to start a container, ...
_STOP_SECONDS = 30.0  # ... and to remove one.
_POLL_MILLISECONDS = 50


class Container:
    """Its methods block, and one thread calls them at a time."""

    def __init__(self, engine: Engine, image: Image, mounts: Mapping[str, str], argv: list[str]) -> None:
        self._engine, self._image, self._mounts, self._argv = engine, image, mounts, argv
        self.name = ""
        self._running: tuple[subprocess.Popen[bytes], IO[bytes]] | None = None  # The engine's client, and its errors.

    def launch(self, job: Mapping[str, Any]) -> "Command":
        return Command(self, job)

    def exchange(self, request: bytes, seconds: float, cancelled: threading.Event) -> bytes:
        """The reply to a request. Without one, the container is gone, and the next request starts another."""
        client = self._running[0] if self._running else self._start()
        assert client.stdin and client.stdout
        feed, drain = client.stdin.fileno(), client.stdout.fileno()
        poller = select.poll()
        poller.register(feed, select.POLLOUT)
        poller.register(drain, select.POLLIN)
        unsent, reply = memoryview(framed(request)), bytearray()
        deadline = time.monotonic() + seconds + _GRACE_SECONDS
        while len(reply) < HEADER + int.from_bytes(reply[:HEADER], "big"):
            if cancelled.is_set() or time.monotonic() > deadline:
                self.stop()
                cause = "was closed while a command ran." if cancelled.is_set() else "failed: it stopped answering"
                raise SandboxError(f"The sandbox {cause}")
            for fd, _ in poller.poll(_POLL_MILLISECONDS):
                if fd == drain:
                    if not (chunk := os.read(drain, 1 << 16)):
                        raise SandboxError(f"The sandbox failed: {self._engine.name}: {self.stop()}")
                    reply += chunk
                    continue
                try:
                    unsent = unsent[os.write(feed, unsent) :]
                except BrokenPipeError:
                    unsent = unsent[:0]
                if not unsent:
                    poller.unregister(feed)
        return bytes(reply[HEADER:])

    def stop(self) -> str:
        """Returns once nothing runs in it, with the cause in case it had ended by itself."""
        if not self._running:
            return ""
        (client, errors), self._running = self._running, None
        assert client.stdin and client.stdout
        with contextlib.suppress(OSError):  # Closing is not enough if a forked child holds a copy.
            os.write(client.stdin.fileno(), framed(b""))
        try:
            client.communicate(timeout=_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            client.kill()
            client.wait()
            client.stdout.close()
        if client.returncode:
            with contextlib.suppress(SandboxError):
                self._engine.ask("rm", "--force", "--volumes", self.name, seconds=_STOP_SECONDS)
        with errors:
            errors.seek(0)
            lines = [line for line in errors.read().decode(errors="replace").splitlines() if line.strip()]
        lines = [line for line in lines if "level=warning" not in line and "--help" not in line]
        return lines[-1] if lines else f"it was killed from outside (status {client.returncode})"

    def _start(self) -> subprocess.Popen[bytes]:
        self.name = f"tfrl-{secrets.token_hex(8)}"
        command = self._engine.run_command(self.name, self._image, self._mounts, self._argv)
        errors = tempfile.TemporaryFile()  # noqa: SIM115  `stop` closes it.
        try:
            # In its own session, the client survives a signal to the trainer's group, and removes the container.
            client = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors, cwd="/", start_new_session=True
            )
        except OSError:
            errors.close()
            raise
        assert client.stdin
        os.set_blocking(client.stdin.fileno(), False)
        self._running = client, errors
        return client


class Command:
    """One run of one command. `run` blocks its thread, and any other thread may `cancel` it."""

    def __init__(self, container: Container, job: Mapping[str, Any]) -> None:
        self._container, self._job = container, job
        self._cancelled = threading.Event()

    def cancel(self) -> None:
        self._cancelled.set()

    def run(self) -> Result:
        request = marshal.dumps({**self._job, "mark": (1 << 61) + secrets.randbits(61)})
        reply = self._container.exchange(request, self._job["wall_seconds"], self._cancelled)
        return Result(*marshal.loads(reply))
