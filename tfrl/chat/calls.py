"""Finds the tool calls in a reply, of which there may be several, and text before them."""

from collections.abc import Collection

from tfrl.chat.syntax import CLOSE, OPEN, PYTHON_TAG, ParseError, call_at
from tfrl.episode import Call


def split_calls(text: str, names: Collection[str] = ()) -> tuple[str, list[Call]]:
    """A reply with any malformed call is all text. A bare object is a call only if it has one of `names`."""
    bare, calls = text.strip().removeprefix(PYTHON_TAG).lstrip(), []
    try:
        if bare.startswith("{"):
            while bare:
                call, bare = call_at(bare)
                calls.append(call)
                bare = bare.lstrip(";, \n")
            return ("", calls) if all(call.tool in names for call in calls) else (text, [])
        before, tag, rest = text.partition(OPEN)
        while tag:
            call, rest = call_at(rest.lstrip())
            calls.append(call)
            _, tag, rest = rest.removeprefix(CLOSE).partition(OPEN)
    except ParseError:
        return text, []
    return (before.rstrip(), calls) if calls else (text, [])


def before_any_call(text: str) -> str:
    """The part of an unfinished reply that is text however it goes on."""
    start = text.lstrip()
    if start.startswith(("{", PYTHON_TAG)) or PYTHON_TAG.startswith(start):
        return ""
    return without_start_of(text.partition(OPEN)[0], [OPEN]).rstrip()


def without_start_of(text: str, marks: Collection[str]) -> str:
    """Without an end that could yet become one of `marks`."""
    sizes = (size for mark in marks for size in range(1, min(len(mark), len(text) + 1)) if text.endswith(mark[:size]))
    return text[: len(text) - max(sizes, default=0)]
