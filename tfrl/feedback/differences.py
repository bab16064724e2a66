"""Puts into words how a result differs from the one that a test expects. It never says how to get there."""

import ast
import math
from collections.abc import Iterator
from typing import Any

_LONGEST = 2000  # Characters of a value. A longer one is not compared.
_AFFIX = 12  # The most characters that count as a missing start or end.
_KINDS = {
    str: "a string",
    bytes: "bytes",
    bool: "a bool",
    int: "an int",
    float: "a float",
    type(None): "None",
    list: "a list",
    tuple: "a tuple",
    set: "a set",
    dict: "a dict",
}
_CASES = {"upper": str.upper, "lower": str.lower, "title": str.title}


def difference(expected: str, actual: str) -> str:
    """Of two reprs, as a sentence. Empty where they are no literals, or have no relation that has a name here."""
    if max(len(expected), len(actual)) > _LONGEST or "..." in expected + actual:  # pytest cuts a long repr so.
        return ""
    try:
        return next(_differences(ast.literal_eval(expected), ast.literal_eval(actual)), "")
    except (ValueError, SyntaxError, TypeError, OverflowError, RecursionError, MemoryError):
        return ""


def _differences(expected: Any, actual: Any) -> Iterator[str]:
    if expected == actual:
        return
    if {type(expected), type(actual)} <= {int, float}:
        yield from _of_numbers(expected, actual)
    elif type(expected) is not type(actual):
        yield f"The result is {_kind(actual)}, but the test expects {_kind(expected)}."
    elif isinstance(expected, str):
        yield from _of_texts(expected, actual)
    elif isinstance(expected, list | tuple):
        yield from _of_sequences(expected, actual)
    elif isinstance(expected, dict | set):
        yield from _of_sizes(expected, actual)


def _kind(value: Any) -> str:
    return _KINDS.get(type(value), f"a {type(value).__name__}")


def _of_numbers(expected: float, actual: float) -> Iterator[str]:
    if expected == -actual:
        yield f"The result has the wrong sign: the test expects a {'negative' if expected < 0 else 'positive'} number."
    for places in range(7):
        if expected and expected == round(actual, places):
            wanted = f"it rounded to {places} decimal{'s' * (places > 1)}" if places else "a whole number"
            yield f"The result has too many decimals: the test expects {wanted}."
    side = "small" if actual < expected else "large"
    if math.isclose(abs(expected - actual), 1):
        yield f"The result is too {side} by 1."
    low, high = sorted((expected, actual))
    for factor in (2, 10, 100, 1000):
        if low > 0 and math.isclose(high, factor * low):
            yield f"The result is {factor} times too {side}."
    yield f"The result is too {side}."


def _of_texts(expected: str, actual: str) -> Iterator[str]:
    for name, change in _CASES.items():
        if expected == change(actual):
            yield f"The letters are right, but the test expects {name} case."
    if expected == actual.strip():
        yield "The result has whitespace around it, and the test expects none."
    if actual and 0 < (more := len(expected) - len(actual)) <= _AFFIX:
        if expected.startswith(actual):
            yield f"The result lacks {expected[-more:]!r} at its end."
        if expected.endswith(actual):
            yield f"The result lacks {expected[:more]!r} at its start."
    if expected == actual[::-1]:
        yield "The letters are right, but the test expects them in reverse order."


def _of_sequences(expected: Any, actual: Any) -> Iterator[str]:
    wanted, found = list(expected), list(actual)
    if sorted(map(repr, wanted)) == sorted(map(repr, found)):
        order = "another"
        if wanted == found[::-1]:
            order = "reverse"
        elif len({type(item) for item in wanted}) == 1 and isinstance(wanted[0], int | float | str):
            order = {repr(sorted(wanted)): "ascending", repr(sorted(wanted)[::-1]): "descending"}.get(
                repr(wanted), order
            )
        yield f"The items are right, but the test expects them in {order} order."
    if len(found) > len(wanted) == len(set(map(repr, found))) and set(map(repr, wanted)) == set(map(repr, found)):
        yield "The result has duplicates, and the test expects none."
    yield from _of_sizes(wanted, found)


def _of_sizes(expected: Any, actual: Any) -> Iterator[str]:
    if len(expected) != len(actual):
        yield f"The result has too {'few' if len(actual) < len(expected) else 'many'} items."
