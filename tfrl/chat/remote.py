"""The policy of a model behind an OpenAI-compatible server, through its chat completions."""

import hashlib
import itertools
import json
import logging
import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from tfrl.chat.calls import CLOSE, OPEN, OPENING
from tfrl.chat.server import Rejected, Server
from tfrl.chat.syntax import tool_schema
from tfrl.episode import Action, Key, Message, NoAnswer, Sampling, ToolSpec
from tfrl.errors import InputError, RunError

_log = logging.getLogger(__name__)

_THINKING = re.compile(r"\A\s*<think>.*?(?:</think>\s*|\Z)", re.DOTALL)
_FENCE, _CALL = re.compile(r"^[ \t]*```", re.MULTILINE), re.compile(rf"{OPEN}\s*[{{<]")
# Of a reply and of a call. Any other field is the server's own, such as its reasoning or a signature.
_STANDARD = {"role", "content", "tool_calls", "refusal", "annotations", "audio", "function_call"}
_OF_A_CALL = {"id", "type", "function", "index"}
# Fields that some servers refuse by name, each with the one that they take in its place.
_FALLBACKS = {"max_tokens": "max_completion_tokens", "parallel_tool_calls": None, "seed": None, "temperature": None}
# A server fills in what a request leaves out from the model's generation_config.json. These values change no logit.
_NEUTRAL = {
    "top_p": 1.0,
    "top_k": -1,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
}
_ABOUT_A_FIELD = re.compile(r"\b(extra|additional|unexpected|field|parameter|argument|propert)", re.IGNORECASE)
_UNSUPPORTED = re.compile(
    r"unsupported|not (support|permitted|allowed)|unknown|unrecognized|deprecated|only (be set to )?\d", re.IGNORECASE
)


class _Function(msgspec.Struct):
    name: str
    arguments: str | dict[str, Any] | None = None  # The specification has a string, and some servers send an object.


class _ToolCall(msgspec.Struct):
    function: _Function
    id: str | None = None


class _Part(msgspec.Struct):
    text: str = ""


class _Reply(msgspec.Struct):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    tool_calls: list[_ToolCall] | None = None


class _Choice(msgspec.Struct):
    message: _Reply
    finish_reason: str | None = None


class _Usage(msgspec.Struct):
    completion_tokens: int | None = None
    prompt_tokens: int | None = None


class _Completion(msgspec.Struct):
    choices: list[_Choice]
    usage: _Usage | None = None


class _Model(msgspec.Struct):
    id: str


class _Models(msgspec.Struct):
    data: list[_Model]


class RemotePolicy:
    """Pass `tools` only for a syntax that is `native`. Their calls reach the episode as that syntax's text."""

    def __init__(self, server: Server, model: str, tools: Sequence[ToolSpec] = ()) -> None:
        self._server, self._model, self._tools = server, model, tuple(tools)
        self._refused: set[str] = set()
        self._neutral = {} if server.is_openai else dict(_NEUTRAL)  # OpenAI's own defaults are these.

    async def act(self, messages: Sequence[Message], key: Key, limits: Sampling) -> Action:
        while True:
            body, neutral = self._body(messages, key, limits), set(self._neutral)
            try:
                return await self._server.request("chat/completions", body, lambda data: _action(data, len(messages)))
            except Rejected as error:
                said = str(error)
                unsupported = _UNSUPPORTED.search(said)
                sent = {*_FALLBACKS.keys() & body.keys(), *(name for turn in body["messages"] for name in _own(turn))}
                renamed = {name for name in sent - {"tool_call_id"} if unsupported and name in said}
                dropped = {name for name in neutral if name in said}
                if not (renamed or dropped) and (unsupported or _ABOUT_A_FIELD.search(said)):
                    dropped = neutral  # It does not say which field it lacks.
                if not (renamed or dropped):
                    raise
                if "temperature" in renamed - self._refused:
                    _log.warning(
                        "%s refuses a temperature of %g, so it samples at its own.", self._model, limits.temperature
                    )
                self._refused |= renamed
                self._neutral = {name: value for name, value in self._neutral.items() if name not in dropped}

    def _body(self, messages: Sequence[Message], key: Key, limits: Sampling) -> dict[str, Any]:
        body: dict[str, Any] = {
            "model": self._model,
            "messages": [{k: v for k, v in turn.items() if k not in self._refused} for turn in _conversation(messages)],
            "max_tokens": limits.max_tokens,
            "temperature": limits.temperature,
            **self._neutral,
        }
        if limits.top_p < 1:
            body["top_p"] = limits.top_p
        if limits.temperature:
            body["seed"] = int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:4]) >> 1
        if self._tools:
            body |= {"tools": list(map(tool_schema, self._tools)), "parallel_tool_calls": False}
        renamed = ((_FALLBACKS[name] if name in self._refused else name, value) for name, value in body.items())
        return {name: value for name, value in renamed if name}


async def listed_model(server: Server) -> str:
    """The one model that a server has."""
    try:
        models = await server.request("models", None, lambda data: msgspec.convert(data, _Models).data)
    except NoAnswer as error:
        raise RunError(f"{error}. If it cannot list its models, give --model") from None
    names = sorted({model.id for model in models})
    if len(names) != 1:
        shown = f" ({', '.join(names[:8])}{', ...' * (len(names) > 8)})" if names else ""
        raise InputError(f"{server.address} lists {len(names)} models{shown}. Name one with --model")
    return names[0]


def _conversation(messages: Sequence[Message]) -> Iterator[dict[str, Any]]:
    """Some servers want the user's and the assistant's turns to alternate."""
    for role, run in itertools.groupby(_turns(messages), lambda turn: turn["role"]):
        turns = list(run)
        yield from [{"role": role, "content": "\n\n".join(t["content"] for t in turns)}] if role == "user" else turns


def _turns(messages: Sequence[Message]) -> Iterator[dict[str, Any]]:
    """The API wants an answer to each tool call, by its id, and no message of a tool without one."""
    unanswered: list[str] = []
    for message in messages:
        content = _valid(message.content)
        if message.wire:
            yield (reply := json.loads(message.wire))
            unanswered = [call["id"] for call in reply.get("tool_calls", ())]
        elif message.role != "assistant" and unanswered:
            yield from ({"role": "tool", "tool_call_id": name, "content": content} for name in unanswered)
            unanswered = []
        elif message.role == "assistant":
            yield {"role": "assistant", "content": content or "(empty)"}  # Some servers refuse a turn with no text.
        else:
            yield {"role": "user" if message.role == "tool" else message.role, "content": content}


def _action(data: Any, turn: int) -> Action:
    completion = msgspec.convert(data, _Completion)
    if not completion.choices or completion.choices[0].finish_reason in ("error", "abort"):
        raise ValueError("the server gave up on the reply")
    choice, usage = completion.choices[0], completion.usage
    content = choice.message.content or choice.message.refusal or ""
    text = _answer(content if isinstance(content, str) else "".join(part.text for part in content))
    message = data["choices"][0]["message"]
    wire = (
        json.dumps({"role": "assistant", "content": _valid(text) or "(empty)", **own})
        if (own := _own(message))
        else None
    )
    if calls := choice.message.tool_calls:
        sent_back = [
            _sent_back(call, f"call{turn:03d}{index:02d}") | _own(message["tool_calls"][index], _OF_A_CALL)
            for index, call in enumerate(calls)
        ]
        wire = json.dumps({"role": "assistant", "content": _valid(text) or None, **own, "tool_calls": sent_back})
        prose = "" if text.lstrip().startswith("{") or OPENING.search(text) else text  # It would read as a call.
        text = "\n".join(filter(None, (prose, *map(_spelt, calls))))
    written, read = (usage.completion_tokens or 0, usage.prompt_tokens or 0) if usage else (0, 0)
    return Action(text, cut_off=choice.finish_reason == "length", tokens=written, wire=wire, context_tokens=read)


def _own(fields: dict[str, Any], standard: set[str] = _STANDARD) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in standard and value is not None}


def _answer(text: str) -> str:
    """Without the thinking, whose tag the template may have opened. A tag in quotes, or in a call, ends none."""
    thought, end, answer = text.partition("</think>")
    quoted = thought.endswith(("'", '"', "`")) and answer.startswith(thought[-1])
    in_a_call = len(_FENCE.findall(thought)) % 2 or len(_CALL.findall(thought)) > thought.count(CLOSE)
    if end and "<think>" not in thought and not (quoted or in_a_call):
        return answer.lstrip()
    return _THINKING.sub("", text)


def _spelt(call: _ToolCall) -> str:
    """Arguments that are not valid JSON stay a string, for the syntax to refuse."""
    given = call.function.arguments
    arguments = given if (parsed := _arguments(given)) is None else parsed
    body = json.dumps({"name": call.function.name, "arguments": arguments}, ensure_ascii=False)
    return f"<tool_call>\n{body}\n</tool_call>"


def _sent_back(call: _ToolCall, spare_id: str) -> dict[str, Any]:
    """A server may parse the arguments of earlier calls, and reject the whole conversation for bad ones."""
    arguments = _valid(json.dumps(_arguments(call.function.arguments) or {}, ensure_ascii=False))
    function = {"name": _valid(call.function.name), "arguments": arguments}
    return {"id": call.id or spare_id, "type": "function", "function": function}


def _arguments(given: str | dict[str, Any] | None) -> dict[str, Any] | None:
    try:
        parsed = json.loads(given.strip() or "{}", strict=False) if isinstance(given, str) else given or {}
    except (ValueError, RecursionError):
        return None
    return parsed if isinstance(parsed, dict) else None


def _valid(text: str) -> str:
    """Without lone surrogates, which servers reject."""
    return text.encode(errors="backslashreplace").decode()
