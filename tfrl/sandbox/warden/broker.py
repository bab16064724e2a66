"""Answers the system calls that a filter cannot judge, because the answer depends on a path or a process."""

import _socket
import errno
import os
import struct

from tfrl.sandbox.warden import kernel, processes, seccomp

_RECEIVE, _SEND, _ADD_FD = 0xC0502100, 0xC0182101, 0x40182103
_CONTINUE, _REPLACE_FD = 1, 1
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW = kernel.AT_FDCWD, 0x100
# For each call that may name a file in /dev/shm: the arguments that are paths.
_PATHS = {"openat": (1,), "link": (0, 1), "linkat": (1, 3), "unlink": (0,), "unlinkat": (1,)}


class Broker:
    """Lets a command change its files' modes and times, signal its processes, share memory, and reach `port`."""

    def __init__(self, listener: int, writable: list[str], mark: int, port: int = 0) -> None:
        self._listener, self._mark, self._port = listener, mark, port
        self._writable = tuple(path + "/" for path in writable)
        self._names = {number: name for name, number in seccomp.numbers().items()}

    def answer(self) -> None:
        question = bytearray(80)
        try:
            kernel.call("ioctl", self._listener, _RECEIVE, question)
            key, pid, _, number, _, _, *arguments = struct.unpack("QIIiIQ6Q", question)
            name, error = self._names[number], 0
            try:
                if name == "connect":
                    value = self._connect(key, pid, arguments)
                elif name in _PATHS:
                    value = self._share(key, pid, name, arguments)
                else:
                    value = self._perform(pid, name, arguments)
            except (OSError, OverflowError) as failure:
                value, error = 0, getattr(failure, "errno", None) or errno.EFAULT
            answer = struct.pack("QqiI", key, value or 0, -error, _CONTINUE if value is None else 0)
            kernel.call("ioctl", self._listener, _SEND, answer)
        except (FileNotFoundError, InterruptedError):  # The caller was killed or interrupted meanwhile.
            return

    def _connect(self, key: int, pid: int, arguments: list[int]) -> int | None:
        """Swaps in a connected socket: were the call let through, its address could change after the check."""
        fd, wanted = (
            _signed(arguments[0]),
            struct.pack("H", _socket.AF_INET) + struct.pack("!H4B", self._port, 127, 0, 0, 1),
        )
        if _peek(pid, arguments[1], len(wanted)) != wanted:
            raise OSError(errno.ENETUNREACH, "outside the sandbox")
        with open(f"/proc/{pid}/fdinfo/{fd}", "rb") as about:
            flags = int(about.read().partition(b"flags:")[2].split()[0], 8)
        connection = _socket.socket()
        try:
            connection.settimeout(5)
            connection.connect(("127.0.0.1", self._port))
            connection.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
            connection.setblocking(not flags & os.O_NONBLOCK)
            gift = struct.pack("QIIII", key, _REPLACE_FD, connection.fileno(), fd, flags & os.O_CLOEXEC)
            kernel.call("ioctl", self._listener, _ADD_FD, gift)
        finally:
            connection.close()
        return 0

    def _share(self, key: int, pid: int, name: str, arguments: list[int]) -> int | None:
        """Serves /dev/shm from the sandbox's last folder. Other paths go on to Landlock, which judges them itself."""
        try:
            paths = [_path(pid, arguments[index]).rpartition("/") for index in _PATHS[name]]
        except (OSError, OverflowError):
            return None
        if any(folder != "/dev/shm" or file in ("", ".", "..") for folder, _, file in paths):
            return None
        first, *others = (self._writable[-1] + file for _, _, file in paths)
        if name == "openat":
            flags = arguments[2] & (os.O_CREAT | os.O_EXCL | os.O_TRUNC)
            fd = os.open(first, flags | os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK, arguments[3] & 0o755)
            try:
                gift = struct.pack("QIIII", key, 0, fd, 0, arguments[2] & os.O_CLOEXEC)
                return kernel.call("ioctl", self._listener, _ADD_FD, gift)
            finally:
                os.close(fd)
        if others:
            os.link(first, others[0], follow_symlinks=False)
        else:
            os.unlink(first)
        return 0

    def _perform(self, pid: int, name: str, arguments: list[int]) -> int | None:
        """Returns the call's result, or None to let it go on."""
        first, second, third, fourth = arguments[:4]
        if name == "chmod":
            self._change(pid, _AT_FDCWD, first, mode=second)
        elif name == "fchmod":
            self._change(pid, _signed(first), 0, mode=second)
        elif name == "fchmodat":
            self._change(pid, _signed(first), second, mode=third)
        elif name == "utimensat":
            times = _peek(pid, third, 32).ljust(32, b"\0") if third else 0
            self._change(pid, _signed(first), second, times=times, follow=not fourth & _AT_SYMLINK_NOFOLLOW)
        else:
            self._check_signal(_signed(first))
            return None
        return 0

    def _change(
        self, pid: int, folder: int, pointer: int, mode: int | None = None, times: bytes | int = 0, follow: bool = True
    ) -> None:
        """Makes the change here, on a pinned file: were the call let through, its path could change after the check."""
        start = f"/proc/{pid}/cwd" if folder == _AT_FDCWD else f"/proc/{pid}/fd/{folder}"
        path = _path(pid, pointer) if pointer else ""
        if path.startswith("/proc/self/"):
            path = path.replace("self", str(pid), 1)
        fd = os.open(os.path.join(start, path) if path else start, os.O_PATH | (0 if follow else os.O_NOFOLLOW))
        try:
            pinned = f"/proc/self/fd/{fd}"
            if not (os.readlink(pinned) + "/").startswith(self._writable):
                raise OSError(errno.EPERM, "outside the workspace")
            if mode is None:
                kernel.call("utimensat", _AT_FDCWD, pinned.encode() + b"\0", times, 0)
            else:
                os.chmod(pinned, mode & 0o1777)
        finally:
            os.close(fd)

    def _check_signal(self, target: int) -> None:
        if target > 0:
            ours = processes.has_mark(target, self._mark)
        else:
            groups = [processes.stat_fields(pid)[2:3] for pid in processes.marked(self._mark)]
            ours = target == 0 or (target != -1 and [b"%d" % -target] in groups)
        if not ours:
            raise OSError(errno.ESRCH, "outside the sandbox")


def _signed(register: int) -> int:
    return ((register & 0xFFFFFFFF) ^ 0x80000000) - 0x80000000


def _path(pid: int, pointer: int) -> str:
    return os.fsdecode(_peek(pid, pointer, 4096).partition(b"\0")[0])


def _peek(pid: int, pointer: int, size: int) -> bytes:
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), size, pointer)
