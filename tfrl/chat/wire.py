"""Messages in OpenAI's form, as a request to the server or a stored trace has them."""

from typing import Literal

import msgspec

from tfrl.chat.calls import ParseError, arguments_of
from tfrl.chat.template import Chat
from tfrl.episode import Call, Message


class Part(msgspec.Struct):
    type: Literal["text", "refusal"]
    text: str = ""


class Function(msgspec.Struct):
    name: str
    arguments: str = ""


class ToolCall(msgspec.Struct):
    function: Function
    id: str = ""


class WireMessage(msgspec.Struct, omit_defaults=True):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[Part] | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.content) if isinstance(self.content, list) else self.content or ""

    @property
    def calls(self) -> list[Call]:
        return [_call(each.function) for each in self.tool_calls or ()]

    def for_model(self, chat: Chat) -> Message:
        if self.role == "assistant":
            return chat.reply(self.text, self.calls)
        return Message("system" if self.role == "developer" else self.role, self.text)


def opened(messages: list[Message]) -> list[Message]:
    """With an empty turn of the user's where none comes before the assistant's first, since a template needs one."""
    place = next((n for n, message in enumerate(messages) if message.role in ("user", "assistant")), len(messages))
    if place < len(messages) and messages[place].role == "user":
        return messages
    return [*messages[:place], Message("user", ""), *messages[place:]]


def _call(function: Function) -> Call:
    """Another model may have written arguments that are no JSON object."""
    try:
        return Call(function.name, arguments_of(function.arguments or "{}"))
    except ParseError:
        return Call(function.name, {"arguments": function.arguments})
