"""The processes of one command or call: how they start, and how the warden learns that they have ended."""

import _signal
import os
import select
import time

from tfrl.sandbox.warden import processes
from tfrl.sandbox.warden.start import Job, start


class Children:
    """Those of an ordinary command. Orphans become the warden's children, so none is missed."""

    pid: int  # The first, which leads a session.
    events: int  # A descriptor that becomes readable when `reap` has something to do.
    listener: int | None  # Where their filter asks questions.
    status: int | None = None  # Of the first, once it has ended.
    cpu_seconds = 0.0  # Of those that have ended.
    peak_bytes = 0  # The most that one of those held.

    def start(self, job: Job, fds: list[int]) -> None:
        """`fds` are the input, the output and, for a program, the report."""
        self.events, wake = os.pipe()
        os.set_blocking(self.events, False)
        os.set_blocking(wake, False)
        _signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        _signal.signal(_signal.SIGCHLD, lambda *_: None)
        _signal.siginterrupt(_signal.SIGCHLD, False)
        self.pid, self.listener = start(job, fds)

    def reap(self) -> bool:
        """Whether any is left."""
        read_ready(self.events)
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if not pid:
                return True
            self._ended(pid, status, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)

    def kill(self, mark: int) -> None:
        """Returns when none is left."""
        processes.kill(-self.pid)
        patience = time.monotonic() + 0.002  # The group is usually all of them, and to search for others costs more.
        while self.reap():
            if time.monotonic() > patience:
                processes.kill_marked(mark)
            select.select([self.events], [], [], 0.001)

    def _ended(self, pid: int, status: int, cpu_seconds: float, peak: int) -> None:
        self.cpu_seconds += cpu_seconds
        self.peak_bytes = max(self.peak_bytes, peak * (1024 if processes.LINUX else 1))
        if pid == self.pid and self.status is None:
            code = os.waitstatus_to_exitcode(status)
            self.status = code if code >= 0 else 128 - code


def read_ready(fd: int) -> bytes:
    """What a descriptor that does not block has to give now."""
    try:
        return os.read(fd, 1 << 16)
    except BlockingIOError:
        return b""
