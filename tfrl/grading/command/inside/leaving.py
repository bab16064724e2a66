"""Keeps a thread that a test left running from holding up the end of its process. It runs on Python 3.5 too."""

import atexit
import os
import signal
import threading
from typing import Any

_PATIENCE_SECONDS, _THEN_SECONDS = 2.0, 0.05


def hurry() -> None:
    """Python waits for no thread at its exit, and the `atexit` handlers that are registered later wait only briefly."""
    pid = os.getpid()

    def leave() -> None:
        if os.getpid() == pid:
            signal.signal(signal.SIGALRM, _stop_waiting)
            signal.setitimer(signal.ITIMER_REAL, _PATIENCE_SECONDS, _THEN_SECONDS)

    threading._shutdown = leave  # type: ignore[attr-defined]  # It is called just before those handlers.
    atexit.register(signal.setitimer, signal.ITIMER_REAL, 0)


def _stop_waiting(number: int, frame: Any) -> None:
    if frame and frame.f_globals is vars(threading):
        raise SystemExit
