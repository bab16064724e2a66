"""Keeps a warm runner, and watches one call of it after another.

The runner is confined like any command. Requests and output pass between this process and the runner's forks, so the
process that forks never holds any.
"""

import _socket
import marshal
import os
import resource
import select
import struct
import time

from tfrl.sandbox.warden import kernel, processes
from tfrl.sandbox.warden.broker import Broker
from tfrl.sandbox.warden.children import Children, read_ready
from tfrl.sandbox.warden.main import Warden, prepare
from tfrl.sandbox.warden.output import Output
from tfrl.sandbox.warden.start import Job, backstops, preface, scopes_signals, send, start

_ENDING = struct.Struct("ii5l")  # A process, its status, and the start of `struct rusage`.


class Forks(Children):
    """The processes of the present call. They descend from the runner, which tells how each ended."""

    def __init__(self, job: Job) -> None:
        self._runner, theirs = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        self.events = self._runner.fileno()
        self._waiting = 0  # The fork that waits for the next call.
        self._busy = False
        stdin, self._feed = os.pipe()
        self._drain, output = os.pipe()
        os.set_blocking(self._drain, False)
        # With a mark of its own, the runner is no part of any call: not measured, not killed, not open to signals.
        self._mark = job.mark + 1
        _, self.listener = start(Job(**{**vars(job), "mark": self._mark}), [stdin, output, theirs.fileno()])
        theirs.close()
        os.close(stdin)
        self._scope = [kernel.signal_scope(job.writable)] if scopes_signals(job) else []
        self._printed = Output(job.output_bytes)

    def load(self, job: Job) -> bytes | None:
        """Waits until the program is imported, and returns what that printed. None means that it did not get there."""
        deadline = time.monotonic() + job.wall_seconds
        questions = [] if self.listener is None else [self.listener]
        poller = select.poll()
        for fd in (job.lifeline, self.events, self._drain, *questions):
            poller.register(fd, select.POLLIN)
        try:
            with open(self._feed, "wb") as feed:
                feed.write(preface(job) + job.stdin)
            while not self._waiting:
                ready = dict(poller.poll(max(0.0, deadline - time.monotonic()) * 1000))
                if job.lifeline in ready or time.monotonic() > deadline:
                    return None
                for fd in questions:  # An import may make calls that the filter asks about.
                    if ready.get(fd, 0) & select.POLLIN:
                        Broker(fd, job.writable, self._mark).answer()
                self.reap()
                self._printed.add(read_ready(self._drain))
        except OSError:
            return None
        return self._printed.finish()

    def wait_for_call(self, job: Job) -> bool:
        """Whether one has come. Otherwise the host has let go."""
        while True:
            ready = select.select([job.lifeline, self.events, *([job.channel] if self._waiting else [])], [], [])[0]
            if self.events not in ready or job.lifeline in ready:
                return job.lifeline not in ready
            self.reap()

    def start(self, job: Job, fds: list[int]) -> None:
        self.pid, self._waiting, self._busy = self._waiting, 0, True
        self.status, self.cpu_seconds, self.peak_bytes = None, 0.0, 0
        for limit, value in {**backstops(job), processes.RLIMIT_LOCKS: job.mark}.items():
            resource.prlimit(self.pid, limit, (value, value))
        send(self._runner, b"!", fds + self._scope)

    def reap(self) -> bool:
        while True:
            try:
                message = self._runner.recv(512, _socket.MSG_DONTWAIT)
            except BlockingIOError:
                return self._busy
            except ConnectionResetError:
                message = b""
            if len(message) > _ENDING.size:
                pid, status, user, user_micro, system, system_micro, peak = _ENDING.unpack_from(message)
                if self._busy:
                    self._ended(pid, status, user + system + (user_micro + system_micro) / 1e6, peak)
            elif message == b"none":
                self._busy, self._waiting = False, 0
            elif message.startswith(b"ready"):
                self._waiting = int(message.split()[1])
            else:
                raise OSError("a call could not be confined" if message else "its runner was killed from outside")

    def stop(self, mark: int) -> None:
        for each in (self._mark, mark):
            processes.kill_marked(each)
        while _reap_one():
            pass


def _reap_one() -> bool:
    try:
        return bool(os.waitpid(-1, os.WNOHANG)[0])
    except ChildProcessError:
        return False


def _traces(job: Job) -> object:
    """What a call can leave in the namespaces that it shares with later calls: sockets, traffic, terminals."""
    if job.isolation != "namespaces":
        return None
    sockets = processes.read_proc("net/sockstat").partition(b"\n")[0]
    return sockets, processes.read_proc("net/dev"), [os.stat(path).st_ctime_ns for path in ("/dev/pts", "/dev/ptmx")]


def _serve(job: Job, forks: Forks) -> None:
    """Says whether the program loaded. Then answers each call with its result, and whether another may follow."""
    with open(job.channel, "rb", closefd=False) as calls, open(job.channel, "wb", closefd=False) as answers:
        printed = forks.load(job)
        marshal.dump(marshal.dumps(printed is not None), answers)
        answers.flush()
        untouched = _traces(job)
        while printed is not None and forks.wait_for_call(job):
            fields, request = marshal.loads(marshal.load(calls))
            result = Warden(Job(**{**vars(job), **fields}), forks, request, printed).run()
            marshal.dump(marshal.dumps((result, _traces(job) == untouched)), answers)
            answers.flush()


def main(job: Job) -> None:
    prepare(job)
    os.set_inheritable(job.channel, False)
    forks = Forks(job)
    try:
        _serve(job, forks)
    finally:
        forks.stop(job.mark)
    os._exit(0)
