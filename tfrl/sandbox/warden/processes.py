"""Finds, measures and kills the processes of one command.

They carry a mark: a random value of a resource limit that Linux ignores. It survives `fork`, `exec`, `setsid` and
the death of every ancestor, and the system call filter forbids changing it. Where there is no such limit (macOS),
only the command's process group is known.
"""

import os
import resource
import stat
import sys
import time

from tfrl.sandbox.warden.walk import charge

RLIMIT_LOCKS = 10
SIGKILL = 9
LINUX = sys.platform == "linux"


def set_mark(mark: int) -> None:
    if LINUX:
        resource.setrlimit(RLIMIT_LOCKS, (mark, mark))


def has_mark(pid: int, mark: int) -> bool:
    try:
        return resource.prlimit(pid, RLIMIT_LOCKS)[1] == mark
    except OSError:
        return False


def marked(mark: int) -> list[int]:
    pids = [int(name) for name in os.listdir("/proc") if name.isdigit()] if LINUX else []
    return [pid for pid in pids if has_mark(pid, mark)]


def read_proc(path: str) -> bytes:
    """Empty if the process has gone."""
    try:
        with open(f"/proc/{path}", "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


def stat_fields(pid: int) -> list[bytes]:
    """The fields of /proc/PID/stat from the state on."""
    return read_proc(f"{pid}/stat").rpartition(b")")[2].split()


def living_thread(pid: int) -> int:
    """The number under which /proc shows a process's memory and files: its own, unless its first thread has ended."""
    try:
        return int(os.listdir(f"/proc/{pid}/task")[-1]) if stat_fields(pid)[:1] == [b"Z"] else pid
    except (OSError, IndexError):
        return pid


def measure(pids: list[int]) -> tuple[float, int, int]:
    """CPU seconds (with those of reaped children), resident bytes, and threads."""
    rows = [fields for pid in pids if (fields := stat_fields(pid))]
    ticks = sum(int(field) for fields in rows for field in fields[11:15])
    pages = sum(int(fields[21]) for fields in rows)
    threads = sum(int(fields[17]) for fields in rows)
    return ticks / os.sysconf("SC_CLK_TCK"), pages * resource.getpagesize(), threads


def proportional_memory(pids: list[int]) -> int:
    """Resident bytes but for shared memory, with a page that forks have in common counted once. It is slow."""
    total = 0
    for pid in pids:
        rollup = read_proc(f"{pid}/smaps_rollup")
        share, shared = (rollup.partition(field)[2].split()[:1] or [b"0"] for field in (b"\nPss:", b"\nPss_Shmem:"))
        total += (int(share[0]) - int(shared[0])) * 1024 if rollup else measure([pid])[1]
    return total


def nameless_bytes(pids: list[int]) -> tuple[int, int]:
    """The sizes of the shared memory and of the files that processes hold, which have no name for a walk to find.

    Shared memory counts in full, since it stays taken when its pages leave every process's resident set.
    """
    memory: dict[int, int] = {}
    files = {}
    for pid in pids:
        maps = read_proc(f"{pid}/maps")
        for line in maps.split(b"\n") if b" (deleted)" in maps else ():
            if line.endswith(b" (deleted)"):
                span, access, offset, _, inode = line.split()[:5]
                if access.endswith(b"s"):
                    start, end = (int(address, 16) for address in span.split(b"-"))
                    memory[int(inode)] = max(memory.get(int(inode), 0), int(offset, 16) + end - start)
        for link, status in _open_files(pid):
            if stat.S_ISREG(status.st_mode) and not status.st_nlink:
                if link.startswith("/memfd:"):
                    memory[status.st_ino] = max(memory.get(status.st_ino, 0), status.st_blocks * 512)
                else:
                    files[status.st_dev, status.st_ino] = charge(status)
    return sum(memory.values()), sum(files.values())


def _open_files(pid: int) -> list[tuple[str, os.stat_result]]:
    try:
        paths = [f"/proc/{pid}/fd/{fd}" for fd in os.listdir(f"/proc/{pid}/fd")]
    except OSError:
        return []
    found = []
    for path in paths:
        try:
            found.append((os.readlink(path), os.stat(path)))
        except OSError:
            continue
    return found


def kill(target: int) -> None:
    """Kills a process, or the group `-target`, if it is still there."""
    try:
        os.kill(target, SIGKILL)
    except (ProcessLookupError, PermissionError):
        return


def kill_marked(mark: int, seconds: float = 10.0) -> None:
    """Kills every marked process, and waits until none is running."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        rows = [(pid, fields) for pid in marked(mark) if (fields := stat_fields(pid))]
        # A group dies at once, however fast it forks. The command has its own session, so no stranger is in one.
        for group in {int(fields[2]) for _, fields in rows}:
            if group > 1:
                kill(-group)
        if all(fields[0] == b"Z" and int(fields[17]) <= 1 for _, fields in rows):
            return
        time.sleep(0.001)
