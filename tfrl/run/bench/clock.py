"""Splits the host's time among tools, annotators and grading, by wrapping the parts of a rollout service."""

import contextlib
import contextvars
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from typing import Any

from tfrl.rollout.service import RolloutService

_INSIDE = contextvars.ContextVar("inside", default=False)


class Clock:
    """Each moment is shared equally among the activities under way, so the totals add up to elapsed time."""

    def __init__(self) -> None:
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self._active: Counter[str] = Counter()
        self._since = 0.0

    @contextlib.contextmanager
    def charging(self, name: str) -> Iterator[None]:
        """An activity inside another is part of the outer one, as when an annotator runs tests."""
        if _INSIDE.get():
            yield
            return
        token = _INSIDE.set(True)
        self._count(name, 1)
        try:
            yield
        finally:
            self._count(name, -1)
            _INSIDE.reset(token)

    def _count(self, name: str, change: int) -> None:
        now, active = time.perf_counter(), +self._active
        for each, count in active.items():
            self.seconds[each] += (now - self._since) * count / active.total()
        self._active[name] += change
        self._since = now


def timed(service: RolloutService, clock: Clock) -> RolloutService:
    """Code that runs in a sandbox, for neither a tool nor an annotator, is grading."""

    def charged(part: Any, method: str, name: str, **others: Any) -> Any:
        async def call(*args: Any, **kwargs: Any) -> Any:
            with clock.charging(name):
                return await getattr(part, method)(*args, **kwargs)

        return _Wrapper(part, **{method: call}, **others)

    async def open_sandbox(*args: Any, **kwargs: Any) -> Any:
        return charged(await service.backend.open(*args, **kwargs), "run", "grading")

    feedback = service.feedback
    if feedback:
        annotators = tuple(charged(annotator, "annotate", "annotators") for annotator in feedback.annotators)
        feedback = replace(feedback, annotators=annotators)
    return replace(
        service,
        backend=charged(service.backend, "call", "grading", open=open_sandbox),
        config=replace(service.config, tools=tuple(charged(tool, "run", "tools") for tool in service.config.tools)),
        feedback=feedback,
    )


class _Wrapper:
    """`part`, with some methods replaced."""

    def __init__(self, part: object, **methods: Callable[..., Awaitable[Any]]) -> None:
        vars(self).update(methods)
        self._part = part

    def __getattr__(self, name: str) -> Any:
        return getattr(self._part, name)
