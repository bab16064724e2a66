"""What keeps an episode out of the workdir, and so out of training."""

import dataclasses
import json
from collections.abc import Sequence

from tfrl import storage
from tfrl.chat.calls import split_calls
from tfrl.chat.template import Chat
from tfrl.episode import Episode, Feedback
from tfrl.errors import InputError
from tfrl.serve.api import DEEPEST, is_deep
from tfrl.traces.masking import masked

_SHORTEST_KEY = 8  # A shorter one, such as "none", is a word of many prompts.


class Screen:
    def __init__(self, chat: Chat, own_key: str = "") -> None:
        self._chat, self._own_key = chat, own_key if len(own_key) >= _SHORTEST_KEY else None

    def finds_credential(self, episode: Episode, feedback: Sequence[Feedback]) -> bool:
        """It cannot be masked, since a reply is trained only in the very tokens that it was sampled after."""
        # Only the tokens hold the system prompt, the tools and the thinking.
        decoded = [self._chat.decode(span.ids) for span in episode.spans]
        held = json.loads(storage.to_json([decoded, dataclasses.replace(episode, spans=()), feedback]))
        return masked(held) != held or bool(self._own_key and self._own_key in repr(held))

    def objection(self, feedback: Sequence[Feedback]) -> str | None:
        """Why the feedback cannot be trained, if it cannot."""
        for piece in feedback:
            if not piece.suggestion:
                continue
            if any(is_deep(call.args) for call in split_calls(piece.suggestion)[1]):
                return f"The suggestion for step {piece.step} has a call that is nested more than {DEEPEST} deep"
            try:
                self._chat.written(piece.suggestion)
            except InputError as error:
                return f"The suggestion for step {piece.step} does not suit the model: {error}"
        return None
