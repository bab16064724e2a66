"""What a helper is, and what it is shown."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from random import Random
from typing import Protocol

from tfrl.episode import Feedback, Key, Step
from tfrl.errors import RunError
from tfrl.feedback.annotator import View
from tfrl.sandbox.protocol import SandboxError


@dataclass(frozen=True)
class Attempt:
    """An action that has run, and what the annotators said of it."""

    step: Step
    faults: tuple[Feedback, ...] = ()
    checked: bool = False  # Every annotator looked at it.
    progress: bool = False  # One of them verified it.


@dataclass(frozen=True)
class Moment:
    view: View  # The episode before the action. For a summary, the whole episode.
    training_step: int  # From 1.
    random: Random  # Seeded for this action, so that a run stays repeatable.
    key: Key = ()  # The episode's: the seed, the training step, the group and the member.

    @classmethod
    def of(cls, view: View, key: Key, index: int) -> "Moment":
        return cls(view, key[1], Random(f"help {key} {index}"), key)


class Helper(Protocol):
    """It is asked only in the groups that `help_rate` drew, where a channel trains on help. It may be `async`."""

    def steps_in(self, faulty: Attempt, moment: Moment) -> bool | Awaitable[bool]:
        """Whether this action is retried with its hint, or followed by its feedback."""
        ...

    def accepts(self, faulty: Attempt, retry: Attempt, moment: Moment) -> bool | Awaitable[bool]:
        """Whether the retry takes its place. The episode then counts as helped."""
        ...


async def ask(method: Callable[..., bool | Awaitable[bool]], *arguments: object, seconds: float) -> bool:
    """A helper's failure ends the run. Left out, the episodes that met it would be just those with a fault."""
    try:
        answer = method(*arguments)
        return bool(await asyncio.wait_for(answer, seconds) if inspect.isawaitable(answer) else answer)
    except SandboxError:
        raise
    except Exception as error:
        raise RunError(f"the helper's {method.__qualname__} raised {type(error).__name__}: {error}") from error
