"""The episodes that harnesses are playing, from their first request to their outcome."""

import asyncio
import logging
import time
from typing import Any

from tfrl.run.config import RunConfig
from tfrl.serve.api import ApiError, Outcome
from tfrl.serve.inbox import Inbox
from tfrl.serve.transcript import Transcript

_log = logging.getLogger(__name__)

_MOST_OPEN = 4096


class Recorder:
    def __init__(self, inbox: Inbox, config: RunConfig) -> None:
        self._inbox, self._config = inbox, config
        self._open: dict[str, Transcript] = {}
        self.training = True  # Until the run has all its steps.

    def status(self) -> dict[str, Any]:
        return {"training": self.training, "open": len(self._open), "waiting": self._inbox.waiting}

    def transcript(self, name: str, goes_on: bool) -> Transcript:
        """Opens an episode at its first request, which `goes_on` if it holds earlier replies."""
        if name not in self._open:
            if len(self._open) >= _MOST_OPEN:
                self._drop_idle()
            if len(self._open) >= _MOST_OPEN:
                raise ApiError(429, f"{_MOST_OPEN} episodes are open. Post their outcomes, or delete them.")
            if self._inbox.begin(name) and goes_on:  # Feedback by a reply's place would land on another reply.
                cause = f"The start of the episode {name!r} was lost, to a restart or since it was idle."
                raise ApiError(410, f"{cause} Play it again under a new name.", code="episode_lost")
            self._open[name] = Transcript()
        self._open[name].touched = time.monotonic()
        return self._open[name]

    def discard(self, name: str) -> None:
        self._inbox.end(name)
        self._open.pop(name, None)

    async def close(self, name: str, outcome: Outcome) -> dict[str, Any]:
        """An outcome that is refused, or cannot be stored, leaves the episode open."""
        transcript = self._find(name)
        if not transcript:
            raise ApiError(400, f"The episode {name!r} has no reply to learn from. Delete it.")
        del self._open[name]

        def store() -> dict[str, Any]:
            episode, feedback = asyncio.run(transcript.close(outcome, self._config.feedback))
            self._inbox.put(episode, feedback)
            self._inbox.end(name)
            said = [{"step": each.step, "kind": each.kind, "fault": each.fault, "text": each.text} for each in feedback]
            branches = len(episode.spans) - len({span.parent for span in episode.spans} - {None})
            return {"episode": name, "steps": len(episode.steps), "branches": branches, "feedback": said}

        try:
            return await asyncio.to_thread(store)
        except Exception:
            self._open.setdefault(name, transcript)
            raise

    def _find(self, name: str) -> Transcript:
        if name not in self._open:
            cause = f"No episode {name!r} is open: it made no request, has its outcome already, or was lost."
            raise ApiError(404, cause, code="episode_not_found")
        return self._open[name]

    def _drop_idle(self) -> None:
        oldest = time.monotonic() - self._config.rollout.wait_seconds
        if idle := [name for name, transcript in self._open.items() if transcript.touched < oldest]:
            _log.warning("%d episodes had no request or outcome for rollout.wait_seconds, and are dropped", len(idle))
        for name in idle:
            del self._open[name]
