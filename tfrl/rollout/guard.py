"""Gives a policy a deadline, and tells its failures from those of one episode."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from tfrl.episode import Action, ContextOverflow, Key, Message, NoAnswer, Policy, Sampling
from tfrl.errors import InputError, RunError


class Refused(InputError):
    """The policy was set up wrongly, as with a bad key, so no episode can go on."""


@dataclass(frozen=True)
class Guarded:
    policy: Policy
    wait_seconds: float

    async def act(self, messages: Sequence[Message], key: Key, limits: Sampling) -> Action:
        try:
            async with asyncio.timeout(self.wait_seconds):
                return await self.policy.act(messages, key, limits)
        except (ContextOverflow, NoAnswer, RunError):
            raise
        except InputError as error:
            raise Refused(str(error)) from error
        except TimeoutError:
            raise RunError(f"the policy did not answer in rollout.wait_seconds={self.wait_seconds:g}") from None
        except Exception as error:
            raise RunError(f"the policy failed: {type(error).__name__}: {error}") from error
