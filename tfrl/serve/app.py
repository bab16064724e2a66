"""The server's routes."""

import contextlib
import json
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import web

from tfrl.errors import RunError
from tfrl.serve import api
from tfrl.serve.access import Listen
from tfrl.serve.api import ApiError
from tfrl.serve.completions import Completer, Completion
from tfrl.serve.recorder import Recorder

_log = logging.getLogger(__name__)

_EPISODE = "/episodes/{episode:.+}"  # A name may have slashes, as HumanEval/0 does.

_Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


class App:
    def __init__(self, completer: Completer, recorder: Recorder | None, listen: Listen) -> None:
        self._completer, self._recorder, self._listen = completer, recorder, listen
        self._model = {"id": completer.name, "object": "model", "created": int(time.time()), "owned_by": "tfrl"}
        self.answered = 0

    def build(self) -> web.Application:
        app = web.Application(middlewares=[self._guarded], client_max_size=self._listen.request_mb * 2**20)
        for base in ("/v1", f"{_EPISODE}/v1"):
            app.router.add_post(f"{base}/chat/completions", self._complete)
            app.router.add_get(f"{base}/models", self._models)
            app.router.add_get(f"{base}/models/{{model:.+}}", self._one_model)
        app.router.add_post(f"{_EPISODE}/outcome", self._outcome)
        app.router.add_delete("/episodes/{episode:(?!.*/v1/).+}", self._discard)
        app.router.add_get("/status", self._status)
        return app

    @web.middleware
    async def _guarded(self, request: web.Request, handler: _Handler) -> web.StreamResponse:
        try:
            self._listen.admit(request.headers)
            return await handler(request)
        except Exception as cause:
            error = self._explained(request, cause)
            return web.json_response(error.body, status=error.status)

    def _explained(self, request: web.Request, error: Exception) -> ApiError:
        if isinstance(error, ApiError):
            return error
        if isinstance(error, web.HTTPRequestEntityTooLarge):
            return ApiError(413, f"The body is over {self._listen.request_mb} MB. Raise --request_mb.")
        if isinstance(error, web.HTTPException):
            return ApiError(error.status, f"{error.reason}: {request.method} {request.path}")
        if isinstance(error, web.RequestPayloadError | ConnectionError):
            return ApiError(400, "The body could not be read.")
        if isinstance(error, RunError):
            return ApiError(503, str(error))
        _log.error("%s %s failed", request.method, request.path, exc_info=error)
        return ApiError(500, f"The server failed with {type(error).__name__}. Its log has the cause.")

    async def _complete(self, request: web.Request) -> web.StreamResponse:
        asked, name = api.parse(await request.read(), api.ChatRequest), request.match_info.get("episode")
        if name and (asked.n or 1) > 1:
            raise ApiError(400, "An episode goes on from one reply, so n must be 1.", "n")
        sampled = self._recording().sampled(name, asked.messages) if name else {}
        completion = await self._completer.prepare(asked, sampled)
        transcript = self._recording().transcript(name, asked.messages) if name else None

        def record() -> None:
            self.answered += 1
            if transcript is not None:
                transcript.add(completion)

        if asked.stream:
            return await self._stream(request, completion, record)
        await self._completer.run(completion)
        record()
        return web.json_response(completion.whole())

    async def _stream(
        self, request: web.Request, completion: Completion, record: Callable[[], None]
    ) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "Cache-Control": "no-cache"})

        async def send(data: dict[str, Any]) -> None:
            if any(choice["finish_reason"] for choice in data.get("choices", ()) if choice["index"] == 0):
                record()  # Now, since a client may hang up as soon as it has read this.
            await response.write(f"data: {json.dumps(data)}\n\n".encode())

        with contextlib.suppress(ConnectionError):
            await response.prepare(request)
            try:
                await self._completer.run(completion, send)
            except Exception as error:
                await send(self._explained(request, error).body)
                return response
            if (options := completion.request.stream_options) and options.include_usage:
                await send(completion.chunk([], completion.usage()))
            await response.write(b"data: [DONE]\n\n")
        return response

    async def _models(self, request: web.Request) -> web.Response:
        return web.json_response({"object": "list", "data": [self._model]})

    async def _one_model(self, request: web.Request) -> web.Response:
        if request.match_info["model"] != self._completer.name:
            raise ApiError(404, f"This server has only the model {self._completer.name}.", "model", "model_not_found")
        return web.json_response(self._model)

    async def _outcome(self, request: web.Request) -> web.Response:
        outcome = api.parse(await request.read(), api.Outcome)
        return web.json_response(await self._recording().close(request.match_info["episode"], outcome))

    async def _discard(self, request: web.Request) -> web.Response:
        self._recording().discard(request.match_info["episode"])
        return web.json_response({"episode": request.match_info["episode"], "deleted": True})

    async def _status(self, request: web.Request) -> web.Response:
        sampler = self._completer.sampler
        counts = {"step": sampler.version, "requests": self.answered, "tokens": sampler.stats.decoded}
        return web.json_response(counts | (self._recorder.status() if self._recorder else {}))

    def _recording(self) -> Recorder:
        if self._recorder is None:
            raise ApiError(404, "This server does not record. Start it with --workdir.")
        return self._recorder
