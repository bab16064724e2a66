"""Walks a tree that hostile code made: any depth, any modes, and never through a link."""

from __future__ import annotations

import os
import stat

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
BLOCK = 4096


class Cursor:
    """A place in a tree. It holds one descriptor and no path, so no depth is too great.

    A folder is open to its owner while the cursor is in or below it, and gets its mode back afterwards.
    """

    def __init__(self, root: str) -> None:
        self.fd, mode = _open_folder(root, None)
        self.names: list[str] = []
        self._trail = [(os.fstat(self.fd).st_ino, mode)]

    def __enter__(self) -> Cursor:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            while self.names:
                self.up()
            _put_back(self.fd, self._trail[0][1])
        finally:
            os.close(self.fd)

    def down(self, name: str) -> None:
        fd, mode = _open_folder(name, self.fd)
        os.close(self.fd)
        self.fd = fd
        self.names.append(name)
        self._trail.append((os.fstat(fd).st_ino, mode))

    def up(self) -> None:
        parent = os.open("..", FOLDER, dir_fd=self.fd)
        if os.fstat(parent).st_ino != self._trail[-2][0]:
            os.close(parent)
            raise FileNotFoundError("A folder moved during the walk.")
        _put_back(self.fd, self._trail.pop()[1])
        os.close(self.fd)
        self.fd = parent
        self.names.pop()

    def walk(self, skip: Callable[[str], bool] | None = None) -> Iterator[tuple[str, str, os.stat_result]]:
        """Yields (event, name, status) with the cursor in the entry's parent.

        A folder gives "enter" before its entries and "leave" after them. Anything else gives "leaf". A mount, such as
        an interpreter that lies under /tmp, is no part of the tree, nor is an entry whose name `skip` accepts.
        """
        device = os.fstat(self.fd).st_dev
        pending = [sorted(os.listdir(self.fd), reverse=True)]
        entered: list[tuple[str, os.stat_result]] = []
        while pending[-1] or entered:
            if not pending[-1]:
                pending.pop()
                self.up()
                yield "leave", *entered.pop()
                continue
            name = pending[-1].pop()
            if skip and skip(name):
                continue
            try:
                status = os.lstat(name, dir_fd=self.fd)
            except FileNotFoundError:  # A running command removed it.
                continue
            if not stat.S_ISDIR(status.st_mode):
                yield "leaf", name, status
                continue
            if status.st_dev != device:
                continue
            yield "enter", name, status
            try:
                self.down(name)
            except (FileNotFoundError, NotADirectoryError):
                yield "leave", name, status
                continue
            entered.append((name, status))
            pending.append(sorted(os.listdir(self.fd), reverse=True))


def _open_folder(name: str, parent: int | None) -> tuple[int, int]:
    status = os.lstat(name, dir_fd=parent)
    if not stat.S_ISDIR(status.st_mode):
        raise NotADirectoryError(name)
    mode = stat.S_IMODE(status.st_mode)
    if mode & 0o700 != 0o700:
        try:
            os.chmod(name, mode | 0o700, dir_fd=parent, follow_symlinks=False)
        except (NotImplementedError, ValueError) as error:  # How Python says that it has become a link.
            raise NotADirectoryError(name) from error
    return os.open(name, FOLDER, dir_fd=parent), mode


def _put_back(fd: int, mode: int) -> None:
    if mode & 0o700 != 0o700:
        os.fchmod(fd, mode)


def charge(status: os.stat_result) -> int:
    """What an entry counts towards the disk limit. Holes and empty files count, since they are not free to handle."""
    return max(status.st_size, BLOCK)


def disk_usage(roots: list[str], enough: float = float("inf")) -> int:
    """Bytes under `roots`, counted until there are more than `enough`. Exact only while nothing runs there."""
    total = 0
    for root in roots:
        try:
            with Cursor(root) as cursor:
                for event, _, status in cursor.walk():
                    total += 0 if event == "leave" else charge(status)
                    if total > enough:
                        return total
        except OSError:
            continue
    return total
