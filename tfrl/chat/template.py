"""Messages to token ids, append-only.

A chat template is free to rewrite earlier turns, so it never sees a whole conversation. It renders the opening, and
each later turn on its own. A context is those pieces, the ids that the model sampled, and the generation prompt.
"""

import contextlib
import functools
import itertools
import re
from array import array
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, get_args

from tfrl.chat.calls import TOOL_CALLS, split_calls
from tfrl.chat.folder import ChatFiles, read_chat_files
from tfrl.chat.syntax import JsonSyntax, describe_tools, tool_schema
from tfrl.episode import Call, Ids, Message, Parameter, ToolSpec
from tfrl.errors import InputError

Thinking = Literal["off", "kept", "stripped"]

# Enough for the turns of a few hundred long episodes at once.
_CACHED_TURNS = 16384
# Stand-ins, by whose place in a template's output we learn what it puts around a message.
_QUESTION, _REPLY, _FOLLOW_UP = "TfrlQuestion", "TfrlReply", "TfrlFollowUp"
_EXCHANGE = (Message("user", _QUESTION), Message("assistant", _REPLY))
_NAME = "tfrl_tool"
_CALL_ID = "tfrlcall0"  # Mistral's templates want nine letters or digits.
_SAMPLED_ID = re.compile(r'(?:\[CALL_ID\]|\}, "id": ")([A-Za-z0-9]{9})\b')
_TOOL = tool_schema(ToolSpec(_NAME, "A tool.", (Parameter("value"),)))

Schema = dict[str, Any]
"""A tool in OpenAI's form."""


class Chat:
    """A model's tokenizer and chat template."""

    def __init__(
        self, files: ChatFiles, tools: Sequence[Schema], thinking: Thinking, cached: int = _CACHED_TURNS
    ) -> None:
        self._files, self._vocabulary = files, files.vocabulary
        self._tools, self._thinking = tuple(tools), thinking
        self._think, self._end_think = (self._vocabulary.control.get(name) for name in ("<think>", "</think>"))
        self._knows_tools = _NAME in self._render(_EXCHANGE[:1], tools=[_TOOL])

        question, prompted = self._render(_EXCHANGE[:1]), self._render(_EXCHANGE[:1], prompt=True)
        if not prompted.startswith(question):
            raise self._unsupported("adds no generation prompt after the last message")
        self._prompt = self._vocabulary.encode(prompted[len(question) :])
        self._prompt_opens_thinking = self._think in self._prompt and self._end_think not in self._prompt
        if thinking == "off" and self._prompt_opens_thinking:
            raise InputError(f"The model in {files.folder} always thinks. Set thinking to 'kept' or 'stripped'.")

        before_reply, _, self._closing_text = self._render(_EXCHANGE).partition(_REPLY)
        # Mistral has no generation prompt, since the end of the user's turn is one. A space may start its reply.
        self._lead = "" if self._prompt else before_reply.removeprefix(question)
        if self._lead.strip() or not (self._prompt or question.partition(_QUESTION)[2].strip()):
            raise self._unsupported("adds no generation prompt after the last message")
        # What comes before a reply that has no thinking, where the prompt has opened some.
        empty = before_reply[len(prompted) :] if before_reply.startswith(prompted) else ""
        self._no_thinking = self._vocabulary.encode(empty or "</think>") if self._prompt_opens_thinking else ()
        follow_up = self._render([*_EXCHANGE, Message("user", _FOLLOW_UP)]).partition(_REPLY)[2]
        self._closing = self._vocabulary.encode(self._closing_text)
        ends = [token for token in self._closing if token in self._vocabulary.control.values()]
        if not ends or not follow_up.startswith(self._closing_text):
            raise self._unsupported("does not end each of the assistant's turns with the same special token")
        self._end_of_turn = ends[0]
        self._endings = {ends[0], self._vocabulary.control.get("<|eom_id|>")}  # Llama 3.1's, where it awaits a tool.
        self._trims = f" {_REPLY} " not in self._render([_EXCHANGE[0], Message("assistant", f" {_REPLY} ")])

        self.stop_ids: frozenset[int] = files.eos_ids | {self._end_of_turn}
        self.vocab_size: int = files.size
        self.thinks: bool = self._think is not None
        self._cached = functools.lru_cache(cached)(self._tokenize)

    @classmethod
    def load(cls, folder: Path, tools: Sequence[ToolSpec] = (), thinking: Thinking = "off") -> "Chat":
        """Reads a model's folder. Pass `tools` only for a syntax that is `native`."""
        if thinking not in get_args(Thinking):
            raise InputError(f"thinking is {thinking!r}. Use one of: {', '.join(get_args(Thinking))}.")
        return cls(read_chat_files(Path(folder), with_tools=bool(tools)), list(map(tool_schema, tools)), thinking)

    def encode(self, messages: Sequence[Message]) -> Ids:
        """The context for the next action, which ends in the generation prompt."""
        roles = [message.role for message in messages]
        if "user" not in roles or "assistant" in roles[: roles.index("user")]:
            raise ValueError("A conversation needs a user message, before any of the assistant's.")
        opening = roles.index("user") + 1
        return (*self._cached(tuple(messages[:opening]), True), *self._turns(messages[opening:]), *self._prompt)

    def extend(self, context: Ids, action: Ids, messages: Sequence[Message]) -> Ids:
        """The context after `action` was sampled in `context`, and `messages` followed."""
        return self.insert(context, [Message("assistant", "", tuple(action)), *messages])

    def insert(self, context: Ids, messages: Sequence[Message]) -> Ids:
        """The context with `messages` placed just before its generation prompt."""
        return (*self._history(context), *self._turns(messages), *self._prompt)

    def turn(self, message: Message) -> Ids:
        """The ids that `insert` adds for one message."""
        return tuple(self._turns([message]))

    def aside(self, context: Ids, message: Message) -> tuple[Ids, int]:
        """`insert(context, [message])` up to that message's end-of-turn token, and where its content starts."""
        history, turn = self._history(context), self.turn(message)
        if self._end_of_turn in turn:
            turn = turn[: _after_last(self._end_of_turn, turn)]
        if message.role == "assistant":
            header = self._prompt
        else:
            text = self._turn_text([Message(message.role, _FOLLOW_UP)])
            header = self._vocabulary.encode(text.partition(_FOLLOW_UP)[0])
        # The content's first characters may share a token with the header's last.
        start = next((i for i, (a, b) in enumerate(zip(header, turn, strict=False)) if a != b), len(header))
        return history + turn, len(history) + start

    def at_prompt(self, context: Ids) -> tuple[Ids, Ids]:
        """The context up to its last generation prompt, and the start of the reply, if that was dictated."""
        size, call = len(self._prompt), self._vocabulary.control.get(TOOL_CALLS)
        if not size:
            begun = context[_after_last(self._end_of_turn, context) :] if self._end_of_turn in context else context
            end = len(context) - len(begun) + begun.index(call) if call in begun else len(context)
            return context[:end], context[end:]
        ends = (end for end in range(len(context), size - 1, -1) if context[end - size : end] == self._prompt)
        end = next(ends, len(context))
        return context[:end], context[end:]

    def reply(self, content: str, calls: Sequence[Call] = ()) -> Message:
        """A turn of the assistant's that it did not sample. Its calls get the model's own control tokens."""
        if not calls:
            return Message("assistant", content)
        return Message("assistant", content, self._unthinking(self._calls_text(content, calls)))

    def written(self, text: str) -> Message:
        """As `reply`, for a text that spells its calls in `<tool_call>` tags."""
        return self.reply(*split_calls(text))

    def call_opening(self, name: str | None) -> Ids:
        """The start of a reply that calls a tool, up to its arguments, or without `name` up to the tool's name."""
        text = self._calls_text("", [Call(name or _NAME, {_QUESTION: ""})])
        if name is None:
            return self._unthinking(text.partition(_NAME)[0])
        return self._unthinking(
            text.rpartition(_QUESTION)[0].removesuffix('{"').removesuffix("<parameter=").rstrip(" ")
        )

    def _unthinking(self, text: str) -> Ids:
        return (*self._no_thinking, *self._vocabulary.encode(text))

    def _calls_text(self, content: str, calls: Sequence[Call]) -> str:
        """As the template writes them, if that can be read back."""
        functions = [{"name": call.tool, "arguments": call.args} for call in calls]
        tool_calls = [{"id": _CALL_ID, "type": "function", "function": function} for function in functions]
        for role in ("user", "tool"):  # After a call, Mistral's takes only a result.
            with contextlib.suppress(InputError):  # Llama 3's refuses a second call.
                head, _, tail = self._render([*_EXCHANGE, follow_up := Message(role, _FOLLOW_UP)]).partition(_REPLY)
                whole = self._render([_EXCHANGE[0], Message("assistant", content), follow_up], calls=tool_calls)
                text = whole.removeprefix(head := head.removesuffix(self._lead)).removesuffix(tail)
                if whole == head + text + tail and len(split_calls(text, [c.tool for c in calls])[1]) == len(calls):
                    return text
        spelt = (JsonSyntax().render(Call(self._guard(call.tool), self._guard(call.args)), ()) for call in calls)
        return self._lead + "\n".join(filter(None, (self._guard(content), *spelt)))

    def decode(self, ids: Sequence[int]) -> str:
        """An action's text, with markers such as `<tool_call>` and without the stop token."""
        return self._vocabulary.decode(ids[:-1] if len(ids) and ids[-1] in self.stop_ids else ids)

    def answer(self, ids: Sequence[int]) -> str:
        """An action's text without its thinking. Empty where the thinking never ended."""
        return self.decode(self._without_thinking(tuple(ids)))

    def _without_thinking(self, ids: Ids) -> Ids:
        if self._end_think is not None and self._end_think in ids:
            after = ids[_after_last(self._end_think, ids) :]
            return tuple(itertools.dropwhile(lambda token: self._vocabulary.decode([token]).isspace(), after))
        if self._prompt_opens_thinking:
            return ()
        return ids[: ids.index(self._think)] if self._think in ids else ids

    def _history(self, context: Ids) -> Ids:
        if tuple(context[(end := len(context) - len(self._prompt)) :]) != self._prompt:
            raise ValueError("The context does not end in the generation prompt.")
        return tuple(context[:end])

    def _turns(self, messages: Sequence[Message]) -> list[int]:
        ids: list[int] = []
        reply: Ids = ()
        for role, run in itertools.groupby(messages, lambda message: message.role):
            if role == "tool":  # Qwen puts consecutive results in one turn.
                named = _SAMPLED_ID.findall(self.decode(reply)) if TOOL_CALLS in self._vocabulary.control else ()
                ids += self._cached(tuple(run), False, tuple(named))
                continue
            for message in run:
                reply = message.ids or ()
                ids += self._reply(message) if role == "assistant" else self._cached((message,), False)
        return ids

    def _reply(self, message: Message) -> Ids:
        prompt = self._prompt
        ids = (*self._no_thinking, *self._cached((message,), False)) if message.ids is None else tuple(message.ids)
        if self._thinking == "stripped":
            ids = ids[len(self._no_thinking) :] if message.ids is None else self._without_thinking(ids)
            prompt = prompt[: prompt.index(self._think)] if self._prompt_opens_thinking else prompt
        if ids and ids[-1] in self._endings:
            return prompt + ids + self._closing[self._closing.index(self._end_of_turn) + 1 :]
        return prompt + ids + self._closing

    def _tokenize(self, messages: tuple[Message, ...], opening: bool, call_ids: Sequence[str] = ()) -> "array[int]":
        """The ids of the opening, of one turn, or of a reply's content. An array takes a ninth of a tuple's memory."""
        if opening:
            text = self._opening_text(messages)
        elif messages[0].role == "assistant":
            content = messages[0].content
            text = self._lead + self._vocabulary.guard(content.strip() if self._trims else content)
        else:
            text = self._turn_text(messages, call_ids)
        return array("i", self._vocabulary.encode(text, first=opening))

    def _opening_text(self, messages: Sequence[Message]) -> str:
        first, *rest = messages
        if self._tools and not self._knows_tools:
            system, rest = (first.content, rest) if first.role == "system" else ("", list(messages))
            first = Message("system", f"{system}\n\n{describe_tools(self._tools)}".lstrip())
        if first.role == "system" and not self._knows_system:
            first, rest = Message("user", "\n\n".join(each.content for each in (first, *rest)).lstrip()), []
        return self._render([first, *rest], tools=self._tools if self._knows_tools else ())

    @functools.cached_property
    def _knows_system(self) -> bool:
        try:
            return _FOLLOW_UP in self._render([Message("system", _FOLLOW_UP), _EXCHANGE[0]])
        except InputError:
            return False

    def _turn_text(self, messages: Sequence[Message], call_ids: Sequence[str] = ()) -> str:
        if not self._knows_tools:
            messages = [replace(message, role="user") if message.role == "tool" else message for message in messages]
        return (
            self._render([*_EXCHANGE, *messages], call_ids=call_ids)
            .partition(_REPLY)[2]
            .removeprefix(self._closing_text)
        )

    def _render(
        self,
        messages: Sequence[Message],
        tools: Sequence[Schema] = (),
        prompt: bool = False,
        calls: Sequence[Any] = (),
        call_ids: Sequence[str] = (),
    ) -> str:
        """`calls` are those of the assistant's turn, and `call_ids` those that the tools' turns answer."""
        turns, answered = list[dict[str, Any]](), iter(call_ids)
        for message in messages:
            turns.append({"role": message.role, "content": message.content})
            if message.role == "tool":
                turns[-1]["tool_call_id"] = next(answered, _CALL_ID)
            elif message.role == "assistant" and calls:
                turns[-1]["tool_calls"] = list(calls)
        return self._files.render(
            messages=self._guard(turns),
            tools=self._guard(list(tools)) or None,
            documents=None,
            add_generation_prompt=prompt,
            enable_thinking=self._thinking != "off",
        )

    def _guard(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._guard(key): self._guard(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._guard(item) for item in value]
        return self._vocabulary.guard(value) if isinstance(value, str) else value

    def _unsupported(self, cause: str) -> InputError:
        return InputError(
            f"The chat template in {self._files.folder} {cause}, so turns cannot be appended to a context. "
            "Use a model with its family's usual template, or put such a chat_template.jinja in the folder."
        )


def _after_last(token: int, ids: Ids) -> int:
    return len(ids) - ids[::-1].index(token)
