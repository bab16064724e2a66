"""How feedback is put to the model. The framing decides whether a small model follows it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from tfrl.episode import Feedback, Message, suggestion_of
from tfrl.errors import InputError

_PLACEHOLDER = re.compile(r"\{(\w*)\}")


@dataclass(frozen=True)
class HintFormat:
    """Templates in which `{text}`, `{suggestion}` and the faulty `{action}` are replaced. Other braces, such as JSON's,
    are plain text.

    A hint's turns alternate user, assistant, ..., user, so a worked exchange may come first:
    `spelt_out=("Say: ls", "ls", "Say: {suggestion}")`.
    """

    # How a hint is put to the teacher, or before a retry. With no turn, a step is just sampled again: a control.
    turns: tuple[str, ...] = ("Hint: {text}",)
    # For feedback that knows the right action. If this is empty, no hint spells the action out.
    spelt_out: tuple[str, ...] = ("Hint: {text} A good next action is:\n{suggestion}",)
    interleaved: str = "Feedback: {text}"  # How feedback follows an observation in the episode's own context.

    def __post_init__(self) -> None:
        if self.turns != ():
            _check("turns", self.turns, ("text", "action"))
        if self.spelt_out:
            _check("spelt_out", self.spelt_out, ("text", "suggestion", "action"))
        _check("interleaved", (self.interleaved,), ("text",))

    def messages(self, feedback: Sequence[Feedback], action: str = "") -> tuple[Message, ...]:
        """The turns that go just before `action`, which `feedback` is about."""
        suggestion = suggestion_of(feedback)
        turns = self.spelt_out if self.spelt_out and suggestion else self.turns
        return tuple(
            Message("assistant" if index % 2 else "user", _fill(turn, feedback, suggestion, action))
            for index, turn in enumerate(turns)
        )

    def aside(self, feedback: Sequence[Feedback]) -> Message:
        """The turn that follows a faulty step's observation."""
        return Message("user", _fill(self.interleaved, feedback))


def _fill(template: str, feedback: Sequence[Feedback], suggestion: str = "", action: str = "") -> str:
    values = {"text": " ".join(piece.text for piece in feedback), "suggestion": suggestion, "action": action}
    return _PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), template)


def _check(field: str, turns: Sequence[str], allowed: tuple[str, ...]) -> None:
    if isinstance(turns, str) or not all(isinstance(turn, str) for turn in turns):
        wanted = "a string" if field == "interleaved" else "a tuple of strings"
        raise InputError(f"The hint's {field} must be {wanted}.")
    if len(turns) % 2 == 0:
        raise InputError(f"The hint's {field} has {len(turns)} turns. Give an odd number: user, assistant, ..., user.")
    choices = " or ".join(f"{{{name}}}" for name in allowed)
    used = [name for turn in turns for name in _PLACEHOLDER.findall(turn) if name]
    for name in used:
        if name not in allowed:
            raise InputError(f"The hint's {field} has the unknown placeholder {{{name}}}. Use {choices}.")
    if not used:
        raise InputError(f"The hint's {field} would say nothing of the feedback. Put {choices} in it.")
