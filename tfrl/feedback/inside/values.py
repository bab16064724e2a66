"""Describes any value in a way that two processes agree on, and makes other values like it."""

from __future__ import annotations

import collections
import contextlib
import copy
import enum
import itertools
import os
import re
import string
import types
from random import Random
from typing import Any

_ITEMS, _DEPTH, _PARTS = 50, 7, 1500
_NAMED = (type, types.FunctionType, types.BuiltinFunctionType, types.MethodType, types.ModuleType)
_PLACES = [path for path in (os.getcwd(), os.environ.get("TMPDIR"), os.environ.get("HOME")) if path and len(path) > 4]


def is_stream(value: object) -> bool:
    return type(value).__module__ in ("builtins", "itertools") and hasattr(type(value), "__next__")


def drained(stream: Any) -> list[Any]:
    return list(itertools.islice(stream, _ITEMS))


def describe(value: object, drain: bool = False) -> str:
    """What a caller could not tell apart reads the same, such as 2 and 2.0. Only `drain` uses up an iterator."""
    room = [_PARTS]

    def text(value: Any, around: tuple[int, ...]) -> str:
        room[0] -= 1
        kind = type(value)
        if value is None or issubclass(kind, (str, bytes)):
            return ascii(value)
        if issubclass(kind, (int, float)):
            whole = issubclass(kind, int) or value.is_integer()
            return hex(int(value)) if whole else format(float(format(value, ".9g")), "g" if abs(value) < 1 else "")
        if issubclass(kind, _NAMED):
            return "a function" if kind is types.FunctionType else str(getattr(value, "__name__", ""))
        if issubclass(kind, BaseException) or id(value) in around or len(around) > _DEPTH or room[0] < 0:
            return kind.__name__
        if is_stream(value):
            return text(drained(value), around) if drain else "an iterator"
        around = (*around, id(value))
        fields = [f"{name}={text(part, around)}" for name, part in sorted(attributes(value).items())]
        if issubclass(kind, dict):
            pairs = collections.OrderedDict.items(value) if kind is collections.OrderedDict else dict.items(value)
            items = [f"{text(key, around)}:{text(part, around)}" for key, part in pairs]
            return f"{{{items if kind is collections.OrderedDict else sorted(items)}{fields}}}"
        for base in (list, tuple, collections.deque, set, frozenset):
            if issubclass(kind, base):
                items = [text(part, around) for part in itertools.islice(base.__iter__(value), _PARTS)]
                return f"[{','.join(sorted(items) if base in (set, frozenset) else items)}{''.join(fields)}]"
        return f"{kind.__name__}({','.join(fields)})" if fields else repr(value)

    described = re.sub(r" at 0x[0-9a-f]+", "", text(value, ()))
    for place in _PLACES:
        described = described.replace(place, "")
    return described


def attributes(value: object) -> dict[str, Any]:
    found: dict[str, Any] = {}
    with contextlib.suppress(AttributeError, TypeError):
        found.update(object.__getattribute__(value, "__dict__"))
    for base in type(value).__mro__:
        for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
            if isinstance(slot, types.MemberDescriptorType):
                with contextlib.suppress(AttributeError):
                    found[name] = slot.__get__(value)
    return {name: part for name, part in found.items() if isinstance(name, str) and not name.startswith("__")}


class Varier:
    """Changes values at random. `far` turns true where a change may break what a function takes for granted."""

    def __init__(self, seed: str, literals: list[Any], constants: list[Any]) -> None:
        self.rng, self.far = Random(seed), False
        self._numbers = [each for each in literals if not isinstance(each, str)]
        self._words = [each for each in literals if isinstance(each, str)]
        self._constants = constants  # A module's own objects, such as sentinels, which are never copied or changed.
        self._kept = {id(each): each for each in constants}

    def copy(self, value: Any) -> Any:
        try:
            return copy.deepcopy(value, dict(self._kept))
        except Exception:
            return value

    def arguments(self, values: list[Any]) -> list[Any]:
        """Changes copies of one or more."""
        self.far, new = False, [self.copy(value) for value in values]
        shared = [one is other for one, other in zip(values, new)]  # noqa: B905
        places = [n for n, value in enumerate(new) if self._can_vary(value, shared[n])]
        for place in self.rng.sample(places, min(len(places), self.rng.choice((1, 1, 1, 2, 2, 9)))):
            alike = [each for n, each in enumerate(values) if n != place and type(each) is type(new[place])]
            if alike and self.rng.random() < 0.12:
                new[place] = self.copy(self.rng.choice(alike))
            else:
                new[place] = self.value(new[place], [size for size in map(_size, values) if size is not None])
        self.far |= any(old and old != now for old, now in zip(_orders(values), _orders(new)))  # noqa: B905
        return new

    def _can_vary(self, value: Any, shared: bool) -> bool:
        plain = isinstance(value, (int, float, str, bytes, tuple, frozenset))
        return plain or bool(self._peers(value)) or (not shared and not isinstance(value, _NAMED))

    def _peers(self, value: Any) -> list[Any]:
        if isinstance(value, enum.Enum):
            return list(type(value))
        return [each for each in self._constants if type(each) is type(value)] if id(value) in self._kept else []

    def value(self, value: Any, sizes: list[float], depth: int = 0) -> Any:
        kind = type(value)
        if kind is bool:
            return not value
        if kind in (int, float):
            return self._number(value, sizes)
        if kind is str:
            return self._text(value)
        if kind in (bytes, bytearray):
            return kind(self._text(value.decode("latin-1")).encode("latin-1", "replace"))
        if depth > 3 or value is None:
            return value
        if is_stream(value):
            return iter(self._items(drained(value), sizes, depth))
        if kind in (list, tuple, set, frozenset):
            items = sorted(value, key=describe) if kind in (set, frozenset) else list(value)
            return kind(self._items(items, sizes, depth))
        self.far = True
        if kind is dict and value:
            key = self.rng.choice(sorted(value, key=describe))
            rest = {name: part for name, part in value.items() if name is not key}
            return rest if self.rng.random() < 0.3 else {**value, key: self.value(value[key], sizes, depth + 1)}
        if self._peers(value):
            return self.rng.choice(self._peers(value))
        fields = sorted(name for name, part in attributes(value).items() if part is not None and not callable(part))
        if fields and not isinstance(value, _NAMED):
            name = self.rng.choice(fields)
            object.__setattr__(value, name, self.value(attributes(value)[name], sizes, depth + 1))
        return value

    def _number(self, value: Any, sizes: list[float]) -> Any:
        rng = self.rng
        marks = rng.choice([[value], self._numbers or [value], sizes or [value], [0, -value, 2 * value, value // 2]])
        new = rng.choice(marks) + rng.choice((-2, -1, -1, 0, 0, 1, 1, 2))
        if rng.random() < 0.3:
            new = rng.randint(1, rng.choice((12, 12, 120)))
        if isinstance(value, float):
            new += rng.choice((0.0, 0.0, 0.5, rng.random()))
        self.far |= new < 0 <= value or new == 0 < value
        return type(value)(new)

    def _text(self, value: str) -> str:
        rng, draw = self.rng, self.rng.random()
        if draw > 0.45 and value:
            if draw > 0.85:  # Another character of the same class.
                place = rng.randrange(len(value))
                classes = (string.digits, string.ascii_lowercase, string.ascii_uppercase)
                alike = next((each for each in classes if value[place] in each), value)
                return value[:place] + rng.choice(alike) + value[place + 1 :]
            return "".join(self._rearranged(list(value)))
        self.far = True
        word, place = rng.choice([*self._words, *self._words, " ", "a", "Z", "7"]), rng.randint(0, len(value))
        cut = value[:place] + word + value[place:]
        return rng.choice([word, word, word + value, value + word, cut, value.swapcase(), ""])

    def _items(self, items: list[Any], sizes: list[float], depth: int) -> list[Any]:
        if not items:
            self.far = True
            return [self.rng.randint(0, 9)]
        was_sorted, was_distinct = _is_sorted(items), len(set(map(describe, items))) == len(items)
        if self.rng.random() < 0.5:
            items = self._rearranged(items)
        else:
            sizes = [*sizes, *(each for each in items[:8] if type(each) in (int, float))]
            for place in self.rng.sample(range(len(items)), min(len(items), self.rng.choice((1, 1, 3)))):
                items[place] = self.value(items[place], sizes, depth + 1)
        self.far |= (was_sorted and not _is_sorted(items)) or len(set(map(type, items))) > 1
        self.far |= was_distinct and len(set(map(describe, items))) < len(items)
        return items

    def _rearranged(self, items: list[Any]) -> list[Any]:
        rng, place = self.rng, self.rng.randrange(len(items))
        before, after, other = items[:place], items[place + 1 :], [rng.choice(items)]
        shuffled = rng.sample(items, len(items))
        new = rng.choice([before + after, before + other + after, items + other, items[place:], before, shuffled])
        self.far |= not new
        return new


def _size(value: Any) -> float | None:
    return value if type(value) in (int, float) else len(value) if type(value) in (str, bytes, list, tuple) else None


def _orders(values: list[Any]) -> list[str]:
    """How numbers and lengths compare, as bounds do, or an index and a list, or two lists that must be as long."""
    orders = []
    for one, other in itertools.combinations(values, 2):
        left, right = _size(one), _size(other)
        if left is None or right is None or str in (type(one), type(other)):
            orders.append("")
        elif type(one) in (int, float) or type(other) in (int, float):
            orders.append("<" if left < right else ">" if left > right else "=")
        else:
            orders.append("=" if left == right else "")
    return orders


def _is_sorted(items: list[Any]) -> bool:
    return {type(item) for item in items} in ({int}, {float}, {int, float}, {str}) and items == sorted(items)
