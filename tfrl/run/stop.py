"""Stops a run at a point where it can still save."""

import asyncio
import concurrent.futures
import contextlib
import signal
import threading
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, TypeVar

from tfrl.errors import RunError

_T = TypeVar("_T")


class Stop:
    """Notes SIGTERM and SIGINT. The run raises RunError at its next `check`, or at once while it collects episodes."""

    def __init__(self, alarm: Callable[[], str | None] = lambda: None) -> None:
        """`alarm` gives any other cause to stop for, such as another host's signal."""
        self._alarm = alarm
        self._signal: signal.Signals | None = None

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        def note(number: int, frame: object) -> None:
            if self._signal and number == signal.SIGINT:  # A second Ctrl-C does not wait.
                raise KeyboardInterrupt
            self._signal = signal.Signals(number)

        numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
        previous = {number: signal.signal(number, note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler or signal.SIG_DFL)

    def check(self) -> None:
        if self._signal:
            raise RunError(f"stopped by {self._signal.name}")
        if cause := self._alarm():
            raise RunError(cause)

    def run(self, work: Coroutine[Any, Any, _T]) -> _T:
        """Like `asyncio.run`, but it can be stopped, and works in a notebook, whose own loop is already running."""
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            with concurrent.futures.ThreadPoolExecutor(1) as thread:
                return thread.submit(asyncio.run, self.watch(work)).result()
        return asyncio.run(self.watch(work))

    async def watch(self, work: Coroutine[Any, Any, _T]) -> _T:
        """Awaits `work`, and cancels it on a signal."""
        task = asyncio.create_task(work)
        try:
            while not task.done():
                self.check()
                await asyncio.wait([task], timeout=0.2)
            return task.result()
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)
