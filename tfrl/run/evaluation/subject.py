"""The policy that is evaluated, and how a server becomes one."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass

from tfrl.chat.remote import RemotePolicy, listed_model
from tfrl.chat.server import Server
from tfrl.chat.syntax import syntax_named
from tfrl.episode import Policy
from tfrl.run.evaluation.config import EvalConfig
from tfrl.run.stop import Stop


@dataclass(frozen=True)
class Subject:
    name: str  # The model's, for predictions.
    identity: dict[str, str]  # What must stay the same for an evaluation to go on. It holds no secret.
    session: contextlib.AbstractAsyncContextManager[Policy]
    lockstep: bool


def remote_subject(url: str, config: EvalConfig) -> Subject:
    server = Server(url, config.remote)
    tools = config.rollout.specs if syntax_named(config.rollout.syntax).native else ()

    async def ask() -> str:
        async with server:
            return await listed_model(server)

    @contextlib.asynccontextmanager
    async def session() -> AsyncIterator[Policy]:
        async with server:
            yield RemotePolicy(server, model, tools)

    model = config.remote.model or Stop().run(ask())
    return Subject(model, {"policy": server.address, "model": model}, session(), lockstep=False)
