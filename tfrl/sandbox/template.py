"""Workspaces that start as copies of one folder, and whose snapshots hold only what differs from it.

An entry counts as untouched while its inode and change time are those that it had when it was copied. No command can
set a change time, and none runs while the host looks.
"""

import contextlib
import mmap
import os
import stat
import tempfile
import time
from collections.abc import Callable, Collection, Iterable

from tfrl.sandbox import workspace
from tfrl.sandbox.protocol import VENV, Limits
from tfrl.sandbox.warden.walk import Cursor, charge

_TICK_SECONDS = 0.05  # Longer than a tick of the kernel's clock.


class Template:
    """A folder that never changes."""

    def __init__(self, root: str) -> None:
        self.root, self.size = root, 0
        self.paths: list[str] = []  # A folder comes before its entries.
        with Cursor(root) as cursor:
            for event, name, status in cursor.walk():
                if event != "leave":
                    self.paths.append("/".join([*cursor.names, name]))
                    self.size += charge(status)
        self.times_show_writes = _times_show_writes(os.path.dirname(root))
        self._files: tuple[int, dict[str, bytes]] = (-1, {})

    def files(self, file_bytes: int) -> dict[str, bytes]:
        """Read once, and shared by all copies."""
        known = self._files
        if known[0] != file_bytes:
            limits = Limits(disk_mb=(self.size >> 20) + 1, file_bytes=file_bytes)
            known = self._files = file_bytes, workspace.files(self.root, limits)
        return known[1]


class Copy:
    """A workspace, which `fill` makes a copy of the template. Without a template it starts empty."""

    def __init__(self, root: str, template: Template | None) -> None:
        self._root, self._template = root, template
        self._stamps: dict[str, tuple[int, int]] = {}

    def fill(self) -> None:
        if self._template:
            workspace.copy(self._template.root, self._root)
            self._stamp(self._template.paths)

    def backdate(self, paths: Iterable[str]) -> None:
        """Gives entries, and the folders above them, the times that they have in the template."""
        if self._template:
            for path in _with_parents(paths) & self._stamps.keys():
                with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                    old = os.lstat(f"{self._template.root}/{path}")
                    os.utime(f"{self._root}/{path}", ns=(old.st_atime_ns, old.st_mtime_ns), follow_symlinks=False)

    def files(self, limits: Limits) -> dict[str, bytes]:
        untouched = self._untouched()

        def may_grow(path: str) -> bool:
            """Not one that was too large from the start, which would seem new."""
            template = self._template
            return not template or path in template.files(limits.file_bytes) or path not in template.paths

        found = workspace.files(self._root, limits, lambda path: path == VENV or path in untouched, may_grow)
        if not self._template:
            return found
        found |= {path: data for path, data in self._template.files(limits.file_bytes).items() if path in untouched}
        return dict(sorted(found.items()))

    def save(self, target: str) -> frozenset[str]:
        """Copies what differs from the template into an empty folder. Returns the tops of the trees that do not."""
        untouched = self._untouched()
        workspace.copy(self._root, target, untouched.__contains__ if untouched else None)
        return frozenset(path for path in untouched if _parent(path) not in untouched)

    def restore(self, saved: str, tops: frozenset[str]) -> None:
        kept: set[str] = set()
        missing: list[str] = []
        if self._template:
            wanted = set(tops)
            for path in self._template.paths:
                if _parent(path) in wanted:
                    wanted.add(path)
            kept = wanted & self._untouched()
            missing = [path for path in self._template.paths if path in wanted and path not in kept]
        workspace.clear(self._root, kept.__contains__ if kept else None)
        if self._template and missing:
            workspace.copy(self._template.root, self._root, _outside(missing))
        workspace.copy(saved, self._root)
        self._stamp(missing)

    def _untouched(self) -> set[str]:
        """The entries that are as in the template, with all that lies below them."""
        if not self._template:
            return set()
        same, folders, differing = set(), {""}, []
        for path in self._template.paths:
            if _parent(path) not in folders:  # The way to it may lead through a link.
                continue
            try:
                status = os.lstat(f"{self._root}/{path}")
            except OSError:
                differing.append(path)
                continue
            if stat.S_ISDIR(status.st_mode):
                folders.add(path)
            if self._stamps.get(path) == (status.st_ino, status.st_ctime_ns) and (
                self._template.times_show_writes
                or not stat.S_ISREG(status.st_mode)
                or _equal(f"{self._root}/{path}", f"{self._template.root}/{path}")
            ):
                same.add(path)
            else:
                differing.append(path)
        return same - _with_parents(differing)

    def _stamp(self, paths: Collection[str]) -> None:
        if not paths:
            return
        stamps = {}
        for path in paths:
            self._stamps.pop(path, None)
            try:
                status = os.lstat(f"{self._root}/{path}")
            except PermissionError:  # A folder above it is locked. It then counts as changed.
                continue
            stamps[path] = status.st_ino, status.st_ctime_ns
        # A change within the same tick of the clock would leave the time as it is.
        now = _clock_after(max((changed for _, changed in stamps.values()), default=0), os.path.dirname(self._root))
        self._stamps |= {path: stamp for path, stamp in stamps.items() if stamp[1] < now}


def _parent(path: str) -> str:
    return path.rpartition("/")[0]


def _with_parents(paths: Iterable[str]) -> set[str]:
    found: set[str] = set()
    for path in paths:
        while path and path not in found:
            found.add(path)
            path = _parent(path)
    return found


def _outside(paths: Iterable[str]) -> Callable[[str], bool]:
    inside = _with_parents(paths)
    return lambda path: path not in inside


def _equal(first: str, second: str) -> bool:
    try:
        with open(first, "rb") as one, open(second, "rb") as other:
            while (chunk := one.read(1 << 20)) == other.read(1 << 20):
                if not chunk:
                    return True
    except PermissionError:
        pass
    return False


def _clock_after(moment: int, folder: str) -> int:
    """The file system's own time, once it has passed `moment`. A clock that counts in seconds is not waited for."""
    deadline = time.monotonic() + _TICK_SECONDS
    while True:
        os.utime(folder)
        now = os.stat(folder).st_ctime_ns
        if now > moment or time.monotonic() > deadline:
            return now
        time.sleep(0.001)


def _times_show_writes(folder: str) -> bool:
    """Not on tmpfs, where a write through a memory map can leave a file's times as they were."""
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        file.write(b"a")
        before = os.fstat(file.fileno()).st_ctime_ns
        _clock_after(before, folder)
        try:
            with mmap.mmap(file.fileno(), 1) as mapped:
                mapped[0] += 1
        except OSError:  # Then no command can map a file either.
            return True
        return os.fstat(file.fileno()).st_ctime_ns != before
