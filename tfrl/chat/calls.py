"""Reads the tool calls in a reply, in the forms in which models write them:

<tool_call>{"name": "read", "arguments": {"path": "a.py"}}</tool_call>              Qwen2.5, Qwen3, SmolLM3
<tool_call><function=read><parameter=path>a.py</parameter></function></tool_call>   Qwen3-Coder, Qwen3.5
{"name": "read", "parameters": {"path": "a.py"}}                                    Llama 3
[TOOL_CALLS][{"name": "read", "arguments": {"path": "a.py"}}]                       Mistral
[TOOL_CALLS]read[ARGS]{"path": "a.py"}                                              Mistral's later models
"""

import contextlib
import json
import math
import re
from collections.abc import Collection, Mapping
from typing import Any

from tfrl.episode import Call

OPEN, CLOSE, PYTHON_TAG, TOOL_CALLS = "<tool_call>", "</tool_call>", "<|python_tag|>", "[TOOL_CALLS]"
OPENING = re.compile(f"{OPEN}|{re.escape(TOOL_CALLS)}")
_NOT_JSON = "The tool call is not valid JSON."
_NO_CALL = "A tool call is a JSON object with a name and an object of arguments."
_NAMED = re.compile(r"([^\s\[]+)(?:\[CALL_ID\]\w*)?\[ARGS\]\s*")
_FUNCTION = re.compile(r"<function=([^\s>]+)>\s*")
# A value may hold the closing tag, but for where the next parameter or the function's end follows that.
_PARAMETER = re.compile(r"<parameter=([^\s>]+)>\n?(.*?)\n?</parameter>\s*(?=<parameter=|</function>)", re.DOTALL)


class ParseError(Exception):
    """The text holds no call. The message is what the policy is told, and never quotes the action."""


def only_call(text: str) -> Call:
    """Raises `ParseError` unless the text has exactly one."""
    text = text.strip().removeprefix(PYTHON_TAG).lstrip()
    opening = None if text.startswith("{") else OPENING.search(text)
    if not opening and not text.startswith("{"):
        raise ParseError("Reply with exactly one tool call.")
    calls, after = _calls_at(text[opening.end() :].lstrip() if opening else text, {})
    if len(calls) > 1 or OPENING.search(after) or after.lstrip(";, \n").startswith("{"):
        raise ParseError("Make one tool call at a time.")
    if opening and opening[0] == OPEN and not after.startswith(CLOSE):
        raise ParseError("Close the tool call's tag right after the call.")
    return calls[0]


def split_calls(
    text: str, names: Collection[str] = (), schemas: Mapping[str, Any] | None = None
) -> tuple[str, list[Call]]:
    """A reply with any malformed call is all text. A bare object is a call only if it has one of `names`.

    Parameters in tags are strings, unless the tool's JSON schema gives them another type.
    """
    bare, calls = text.strip().removeprefix(PYTHON_TAG).lstrip(), list[Call]()
    try:
        if bare.startswith("{"):
            while bare:
                more, bare = _calls_at(bare, {})
                calls, bare = calls + more, bare.lstrip(";, \n")
            return ("", calls) if all(call.tool in names for call in calls) else (text, [])
        before, *rest = OPENING.split(text, maxsplit=1)
        while rest:
            more, after = _calls_at(rest[0].lstrip(), schemas or {})
            calls, rest = calls + more, OPENING.split(after, maxsplit=1)[1:]
    except ParseError:
        return text, []
    return (before.rstrip(), calls) if calls else (text, [])


def _calls_at(text: str, schemas: Mapping[str, Any]) -> tuple[list[Call], str]:
    """Those that `text` starts with, and what follows. An argument may hold a closing tag."""
    if function := _FUNCTION.match(text):
        arguments, end = {}, function.end()
        while (parameter := _PARAMETER.match(text, end)) and "\n<parameter=" not in parameter[2]:
            arguments[parameter[1]] = _typed(parameter[2], parameter[1], schemas.get(function[1]))
            end = parameter.end()
        if not text.startswith("</function>", end):
            raise ParseError("Close the tag of each parameter, and then that of the function.")
        return [Call(function[1], arguments)], text[end:].removeprefix("</function>").strip()
    named = _NAMED.match(text)
    try:
        value, end = _DECODER.raw_decode(text, named.end() if named else 0)
    except (ValueError, RecursionError):
        raise ParseError(_NOT_JSON) from None
    if named:
        return [Call(named[1], arguments_of(value))], text[end:].strip()
    return list(map(_call, value if isinstance(value, list) and value else [value])), text[end:].strip()


def _call(value: Any) -> Call:
    if not isinstance(value, dict) or not isinstance(value.get("name"), str):
        raise ParseError(_NO_CALL)
    return Call(value["name"], arguments_of(value.get("arguments", value.get("parameters", {}))))


def _typed(value: str, name: str, schema: Any) -> Any:
    """Templates write `True`, `False` and `None` as Python does. A value that is no JSON stays text."""
    with contextlib.suppress(LookupError, TypeError, AttributeError, ValueError, RecursionError):
        own = schema["properties"][name]
        kinds = str([each.get("type") or each.get("$ref") for each in own.get("anyOf", [own])])
        if "'string'" not in kinds and kinds != "[None]":
            return _DECODER.decode({"True": "true", "False": "false", "None": "null"}.get(value, value))
    return value


def arguments_of(given: Any) -> dict[str, Any]:
    """An object, or a string of JSON that holds one."""
    try:
        arguments = _DECODER.decode(given) if isinstance(given, str) else given
    except (ValueError, RecursionError):
        raise ParseError(_NOT_JSON) from None
    if not isinstance(arguments, dict):
        raise ParseError(_NO_CALL)
    return arguments


def _finite(text: str) -> float:
    """Refuses NaN and infinity, which a stored episode could not hold."""
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not finite")
    return number


_DECODER = json.JSONDecoder(strict=False, parse_float=_finite, parse_constant=_finite)


def before_any_call(text: str) -> str:
    """The part of an unfinished reply that is text however it goes on."""
    start = text.lstrip()
    if start.startswith(("{", PYTHON_TAG)) or PYTHON_TAG.startswith(start):
        return ""
    return without_start_of(OPENING.split(text, maxsplit=1)[0], [OPEN, TOOL_CALLS]).rstrip()


def without_start_of(text: str, marks: Collection[str]) -> str:
    """Without an end that could yet become one of `marks`."""
    sizes = (size for mark in marks for size in range(1, min(len(mark), len(text) + 1)) if text.endswith(mark[:size]))
    return text[: len(text) - max(sizes, default=0)]
