"""A cache of values that are slow to make, such as an environment's template."""

import asyncio
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Generic, TypeVar

from tfrl.sandbox.protocol import SandboxError

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")


class Once(Generic[K, T]):
    """Makes each key's value once, however many threads and event loops ask. A failure is not remembered.

    It keeps the `size` that were asked for last. An older one lasts until its last user lets go of it. With a
    `size` of 0, only those who ask while a value is being made share it.
    """

    def __init__(self, make: Callable[..., T], size: int) -> None:
        self._make, self._size = make, size
        self._lock = threading.Lock()
        self._known: dict[K, Future[T]] = {}

    async def get(self, key: K, *means: object) -> T:
        """The first caller has `make(key, *means)` run in a thread."""
        with self._lock:
            future = self._known.pop(key, None)
            if future is None:
                future = Future()
                future.set_running_or_notify_cancel()  # One caller's cancellation must not reach the others.
                threading.Thread(target=self._fill, args=(future, key, *means), name="environment").start()
            self._known[key] = future
            oldest = self._known.pop(next(iter(self._known))) if len(self._known) > self._size > 0 else None
        if oldest:  # Letting go of it removes its files, which takes a while.
            holder = [oldest]
            del oldest
            await asyncio.to_thread(holder.clear)
        return await asyncio.wrap_future(future)

    def _fill(self, future: Future[T], key: K, *means: object) -> None:
        try:
            try:
                value = self._make(key, *means)
            except OSError as error:
                raise SandboxError(f"Cannot prepare an environment: {error}") from error
        except Exception as error:
            self._forget(key, future)
            future.set_exception(error)
        else:
            if not self._size:
                self._forget(key, future)
            future.set_result(value)

    def _forget(self, key: K, future: Future[T]) -> None:
        with self._lock:
            if self._known.get(key) is future:
                del self._known[key]
