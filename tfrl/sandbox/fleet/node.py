"""The trainer's end of one node. It belongs to no event loop, and once the node is lost no request waits for it."""

import asyncio
import itertools
import threading
from concurrent.futures import Future
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tfrl.sandbox.fleet.worker import Worker
from tfrl.sandbox.protocol import Environment, NodeLost, SandboxError

# It reserves no core, so that several trainers can share a node. The trainer limits what is under way.
_OPTIONS: dict[str, Any] = {"num_cpus": 0, "max_restarts": 0, "max_concurrency": 1 << 16, "enable_task_events": False}
_Actor: Any = ray.remote(**_OPTIONS)(Worker)


class Node:
    def __init__(self, identity: str, name: str, workers: int) -> None:
        self.name, self.workers = name, workers
        self.ready = False  # It has a backend that works.
        self.lost = ""  # Why it is of no more use.
        self.sandboxes = self.commands = 0  # Open, and under way. The roster counts them.
        self.lacks: dict[Environment, tuple[str, float]] = {}  # What it cannot run, why, and when to ask again.
        self._actor = _Actor.options(scheduling_strategy=NodeAffinitySchedulingStrategy(identity, soft=False)).remote()
        self._lock = threading.Lock()
        self._pending: dict[int, Future[Any]] = {}
        self._numbers = itertools.count()

    def number(self) -> int:
        """A new one, to name something on the node by."""
        return next(self._numbers)

    def submit(self, method: str, *arguments: Any) -> Future[Any]:
        return self._submit(self.number(), method, arguments)

    async def ask(self, method: str, *arguments: Any) -> Any:
        """If it is cancelled, it returns only once the node has stopped working on it."""
        number = self.number()
        answer = asyncio.wrap_future(self._submit(number, method, arguments))
        answer.add_done_callback(lambda done: done.cancelled() or done.exception())
        try:
            return await asyncio.shield(answer)
        except asyncio.CancelledError:
            while not answer.done():  # A cancellation may overtake its request.
                self.submit("cancel", number)
                await asyncio.wait([answer], timeout=0.5)
            raise

    def lose(self, cause: str) -> None:
        """Ray ends the actor once its handle is dropped."""
        with self._lock:
            self.lost, self._actor = self.lost or cause, None
            pending, self._pending = self._pending, {}
        for future in pending.values():
            future.set_exception(self._loss())

    def _submit(self, number: int, method: str, arguments: tuple[Any, ...]) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()
        with self._lock:
            if (actor := self._actor) is None:
                future.set_exception(self._loss())
                return future
            self._pending[number] = future
        try:
            reply = actor.serve.remote(number, method, *arguments)
        except Exception as error:
            self._settle(number, SandboxError(f"Cannot send a request to {self.name}: {_last_line(error)}"), None)
        else:  # The callback holds the reference, or Ray might drop a large reply before it is fetched.
            reply.future().add_done_callback(lambda done: self._receive(number, done, reply))
        return future

    def _receive(self, number: int, done: Future[Any], reply: object) -> None:
        try:
            error, value = done.result()
        except BaseException as failure:
            self.lose(_last_line(failure))
        else:
            self._settle(number, error, value)

    def _settle(self, number: int, error: Exception | None, value: Any) -> None:
        with self._lock:
            future = self._pending.pop(number, None)
        if future and error:
            future.set_exception(error)
        elif future:
            future.set_result(value)

    def _loss(self) -> NodeLost:
        return NodeLost(f"Lost {self.name}: {self.lost}")


def _last_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[-1].strip()[:300]
