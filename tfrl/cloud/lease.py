"""The writer's lock on a folder in a bucket: an object that its owner keeps changing for as long as it lives."""

import contextlib
import json
import logging
import os
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from tfrl.cloud import objects
from tfrl.errors import InputError, RunError

_log = logging.getLogger(__name__)

_BEAT_SECONDS = 10.0
_SILENT_BEATS = 4  # An owner that misses so many is dead. No two machines' clocks are compared.
_SETTLE_SECONDS = 1.0  # Of two that write at once, the later write wins, and both must see that.
_lost: set[Path] = set()


@contextlib.contextmanager
def hold(file: Path) -> Iterator[None]:
    owner = {"token": secrets.token_hex(8), "machine": socket.gethostname(), "pid": os.getpid(), "space": _space()}
    owner["started"] = psutil.Process().create_time()
    if taken := _read(file):
        _await_death(file, taken)
    with contextlib.suppress(FileExistsError):
        objects.write(file, json.dumps(owner).encode(), replace=taken is not None)
    time.sleep(_SETTLE_SECONDS)
    if (winner := _read(file) or {}).get("token") != owner["token"]:
        raise _in_use(file, winner)
    done = threading.Event()
    beating = threading.Thread(target=_beat, args=(file, owner, done), name="lease", daemon=True)
    beating.start()
    try:
        yield
    finally:
        done.set()
        beating.join()
        _lost.discard(file.parent)
        with contextlib.suppress(InputError, RunError):  # It then lapses.
            if (_read(file) or {}).get("token") == owner["token"]:
                objects.remove(file)


def check(path: Path) -> None:
    """Refuses a write into a folder that another process took over while this one was cut off."""
    if folder := next((folder for folder in tuple(_lost) if folder in path.parents), None):
        raise RunError(f"Another process has taken over {folder}, so this one writes no more")


def _beat(file: Path, owner: dict[str, Any], done: threading.Event) -> None:
    while not done.wait(_BEAT_SECONDS):
        with contextlib.suppress(InputError, RunError):
            if (_read(file) or {}).get("token") != owner["token"]:
                _lost.add(file.parent)
                return
            objects.write(file, json.dumps(owner | {"beat": time.time()}).encode())


def _await_death(file: Path, owner: dict[str, Any]) -> None:
    if owner.get("space") and (owner.get("machine"), owner["space"]) == (socket.gethostname(), _space()):
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(owner["pid"])
            if abs(process.create_time() - owner["started"]) < 2 and process.status() != psutil.STATUS_ZOMBIE:
                raise _in_use(file, owner)
        return
    _log.warning("%s is locked. Waiting up to %g s for a sign of life.", file.parent, _SILENT_BEATS * _BEAT_SECONDS)
    for _ in range(4 * _SILENT_BEATS):
        time.sleep(_BEAT_SECONDS / 4)
        if (now := _read(file)) is None:
            return
        if now != owner:
            raise _in_use(file, now)


def _space() -> str:
    """Equal for processes that can see each other. Empty where that cannot be told."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip() + os.readlink("/proc/self/ns/pid")
    except OSError:
        return ""


def _read(file: Path) -> dict[str, Any] | None:
    """A workdir that was copied from a disk has a lock of another form, which nobody owns."""
    if (data := objects.read(file)) is None:
        return None
    with contextlib.suppress(ValueError):
        if isinstance(owner := json.loads(data), dict):
            return owner
    return {}


def _in_use(file: Path, owner: dict[str, Any]) -> InputError:
    who = f"process {owner['pid']} on {owner['machine']}" if owner else "another process"
    return InputError(f"{file.parent} is in use by {who}. Stop it, or choose another folder.")
