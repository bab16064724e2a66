"""The first process of a container. It forks a warden for each command, since starting a container is slow.

Requests and replies are a length and that many bytes. A length of 0, or the end of the input, ends the container, and
with it every process inside. While a command runs, the input is its warden's lifeline.
"""

import _signal
import marshal
import os

from tfrl.sandbox.warden import kernel, main, start

HEADER = 8


def framed(message: bytes) -> bytes:
    return len(message).to_bytes(HEADER, "big") + message


def serve() -> None:
    _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
    kernel.prctl(kernel.PR_SET_DUMPABLE, 0)  # Closes this process's memory and descriptors to commands.
    while size := int.from_bytes(_take(HEADER), "big"):
        job = start.Job(**marshal.loads(_take(size)))
        answer, theirs = os.pipe()
        if not (warden := os.fork()):
            job.lifeline = os.dup(0)
            os.dup2(theirs, 1)
            main.main(job)
        os.close(theirs)
        with open(answer, "rb") as pipe:
            reply = pipe.read()
        if os.waitpid(warden, 0)[1] or not reply:
            os._exit(1)
        unsent = memoryview(framed(reply))
        while unsent:
            unsent = unsent[os.write(1, unsent) :]
    os._exit(0)


def _take(size: int) -> bytes:
    data = bytearray()
    while len(data) < size:
        data += os.read(0, min(size - len(data), 1 << 20)) or os._exit(0)
    return bytes(data)
