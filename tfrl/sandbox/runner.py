"""Runs inside a sandbox, from its source text: imports a `Program`, and calls it once or forks for each call.

It needs only the standard library, and may run under another Python than tfrl's. Two frames on standard input say
what to do. Descriptor 3 takes the report, or, where it forks, leads to the warden.
"""

import _socket
import ctypes
import gc
import marshal
import os
import struct
import sys

_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_SET_SECCOMP, _PR_SET_CHILD_SUBREAPER = 1, 4, 22, 36
_LANDLOCK_RESTRICT_SELF = 446
_REPORT = 3

_libc = ctypes.CDLL(None, use_errno=True)


def _run() -> None:
    guard, forks = _frame()
    modules, sealed = _frame()
    if sys.platform == "linux":
        _prctl(_PR_SET_DUMPABLE, 0)
        if guard:  # A filter that lets no process seal itself from here on.
            header = ctypes.create_string_buffer(struct.pack("HP", len(guard) // 8, _address(guard)))
            _prctl(_PR_SET_SECCOMP, 2, ctypes.addressof(header))
        if not (forks or sealed):
            _unseal()
    os.set_inheritable(_REPORT, False)
    for name, source in modules:
        module = sys.modules[name] = type(sys)(name)
        exec(compile(source, f"<{name}>", "exec"), vars(module))
    gc.freeze()  # A collection would touch every object, and so make a fork copy every page.
    if forks:
        _fork_for_each_call()
        if not sealed:
            _unseal()
    if sealed and sys.platform == "linux":
        os.register_at_fork(after_in_child=_unseal)  # The warden must see what they hold open.
    module.main(_REPORT)
    os._exit(0)


def _fork_for_each_call() -> None:
    """Returns only in a fork, once it has the descriptors of a call. The parent never gets anything of a call.

    The parent tells the warden how each descendant ended, and then that none is left.
    """
    warden = _socket.socket(fileno=_REPORT)
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    record = ctypes.create_string_buffer(256)  # A process, its status and its usage. No object is made of them.
    process, status, usage = ctypes.c_int.from_buffer(record), ctypes.byref(record, 4), ctypes.byref(record, 8)
    wait, prctl, parent = _libc.wait4, _libc.prctl, os.getpid()
    while os.fork():
        while True:
            process.value = wait(-1, status, 0, usage)
            if process.value < 0:
                break
            warden.send(record)
            ctypes.memset(record, 0, len(record))
        warden.send(b"none")
    os.setsid()
    prctl(_PR_SET_PDEATHSIG, 9)
    if os.getppid() != parent:  # It died before that took hold, and the warden sees so only once this socket closes.
        os._exit(1)
    warden.send(b"ready %d" % os.getpid())
    _, attached, _, _ = warden.recvmsg(1, _socket.CMSG_SPACE(16))
    if not attached:
        os._exit(0)
    stdin, output, report, *scope = fds = memoryview(attached[0][2]).cast("i").tolist()
    if scope and _libc.syscall(_LANDLOCK_RESTRICT_SELF, scope[0], 0):
        warden.send(b"unconfined")
        os._exit(1)
    warden.detach()
    os.dup2(stdin, 0)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.dup2(report, _REPORT, inheritable=False)
    for fd in fds:
        os.close(fd)


def _unseal() -> None:
    _libc.prctl(_PR_SET_DUMPABLE, 1)


def _prctl(*arguments: int) -> None:
    if _libc.prctl(*map(ctypes.c_long, arguments)):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _address(data: bytes) -> object:
    return ctypes.cast(ctypes.c_char_p(data), ctypes.c_void_p).value


def _frame() -> tuple:
    return marshal.loads(_read(int(_read(12))))


def _read(size: int) -> bytes:
    """Reads no further than `size`, since the request follows."""
    data = b""
    while len(data) < size:
        data += os.read(0, size - len(data)) or sys.exit("The program was cut off.")
    return data


if __name__ == "__main__":
    _run()
