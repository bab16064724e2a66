"""The three ways to keep a command from the host: bubblewrap, Landlock, and not at all."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from tfrl.sandbox.interpreter import FIXED
from tfrl.sandbox.protocol import SandboxError
from tfrl.sandbox.warden import kernel

FOLDERS = ("workspace", "tmp", "shm")


@dataclass(frozen=True)
class Plan:
    """How to start a warden for one sandbox."""

    isolation: str
    writable: tuple[str, ...]  # Where the command finds each of `FOLDERS`.
    wrapper: tuple[str, ...] = ()
    landlock_abi: int = 0
    pins: tuple[str, ...] = ()  # Mount points in `FOLDERS`, as host paths. To remove one undoes its mount.
    readable: tuple[str, ...] = ()  # For Landlock, ...
    listable: tuple[str, ...] = ()  # ... with the folders in and below which only names can be read.


class Isolation(Protocol):
    @property
    def name(self) -> str: ...

    def plan(self, folder: str, readable: Sequence[str], covered: Sequence[str] = (), online: bool = False) -> Plan:
        """`folder` holds the sandbox's `FOLDERS`, and a readable path in it appears beside them.

        The paths in `covered` cannot be read. Raises `SandboxError` if the machine lacks something.
        """
        ...


def _own_tables() -> dict[str, str]:
    """Files of /etc that know only the sandbox and its user."""
    user, uid, gid = FIXED["USER"], os.getuid(), os.getgid()
    return {
        "hosts": "127.0.0.1 localhost sandbox",
        "passwd": f"{user}:x:{uid}:{gid}::/tmp:/bin/bash",
        "group": f"{user}:x:{gid}:",
    }


class Bubblewrap:
    """New namespaces, in which the warden is the first process: nothing inside can kill it, or survive it."""

    name = "bubblewrap"

    def plan(self, folder: str, readable: Sequence[str], covered: Sequence[str] = (), online: bool = False) -> Plan:
        program = shutil.which("bwrap")
        if program is None:
            raise SandboxError("bwrap is not installed")
        writable = ("/workspace", "/tmp", "/dev/shm")
        wrapper = [os.path.abspath(program), "--unshare-all", "--as-pid-1", "--die-with-parent", "--cap-drop", "ALL"]
        wrapper += ["--share-net"] if online else []
        wrapper += ["--hostname", "sandbox", "--proc", "/proc", "--dev", "/dev"]
        for name, line in _own_tables().items():
            Path(table := os.path.join(folder, name)).write_text(f"{line}\n")
            wrapper += ["--ro-bind", table, f"/etc/{name}"]
        for name, inside in zip(FOLDERS, writable, strict=True):
            wrapper += ["--bind", os.path.join(folder, name), inside]
        # An interpreter may lie under /tmp. A mount pins the way to it, which a command could otherwise redirect.
        pins = {
            f"{top}/{entry}": os.path.join(folder, name, entry)
            for name, top in zip(FOLDERS, writable, strict=True)
            for path in readable
            if path.startswith(top + "/") and not path.startswith(folder + "/")
            for entry in path.removeprefix(top).split("/")[1:2]
        }
        ways = sorted(pins.keys() - set(readable))
        for way in ways:
            wrapper += ["--tmpfs", way]
        for path in readable:
            real = os.path.realpath(path)
            wrapper += ["--ro-bind" if real == path or path in pins else "--symlink", real, path.removeprefix(folder)]
        for path in covered:
            wrapper += ["--tmpfs", path] if os.path.isdir(path) else ["--ro-bind", os.devnull, path]
        for path in (*ways, *filter(os.path.isdir, covered), "/proc", "/dev", "/"):
            wrapper += ["--remount-ro", path]
        return Plan("namespaces", writable, (*wrapper, "--"), pins=tuple(pins.values()))


@dataclass(frozen=True)
class Landlock:
    """Landlock for files and seccomp for the rest. It needs no package and no privilege."""

    newest_abi: int = kernel.SIGNAL_SCOPE_ABI  # Use no feature of a later version.
    name = "landlock"

    def plan(self, folder: str, readable: Sequence[str], covered: Sequence[str] = (), online: bool = False) -> Plan:
        try:
            abi = kernel.landlock_abi()
        except OSError as error:
            raise SandboxError(f"the kernel does not offer Landlock ({error.strerror})") from error
        whole, split = _around(readable, covered)
        listable = tuple(path for path in split if path.endswith("-packages") or os.path.exists(f"{path}/os.py"))
        return Plan("landlock", _in_place(folder), (), min(abi, self.newest_abi), readable=whole, listable=listable)


class Unisolated:
    """Limits and a clean environment, but the command can do whatever the user can."""

    name = "unisolated"

    def plan(self, folder: str, readable: Sequence[str], covered: Sequence[str] = (), online: bool = False) -> Plan:
        return Plan("none", _in_place(folder))


def _around(readable: Sequence[str], covered: Sequence[str]) -> tuple[tuple[str, ...], list[str]]:
    """Landlock opens only whole trees. Returns those that hold nothing covered, and the folders that were split."""
    if not covered:
        return tuple(readable), []
    closed = set(covered)
    ways = {path[:end] for path in closed for end, letter in enumerate(path) if letter == "/"}
    whole, split, pending = [], [], list(dict.fromkeys(map(os.path.realpath, readable)))
    while pending:
        if (path := pending.pop()) in ways:
            split.append(path)
            pending += [entry.path for entry in os.scandir(path) if not entry.is_symlink()]
        elif path not in closed:
            whole.append(path)
    return tuple(whole), split


def _in_place(folder: str) -> tuple[str, ...]:
    return tuple(os.path.join(folder, name) for name in FOLDERS)
