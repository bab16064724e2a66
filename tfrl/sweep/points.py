"""Builds a sweep: a list of points, each of which maps dotted fields, and `recipe`, to values."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

from tfrl.errors import InputError

Point = Mapping[str, Any]


def vary(field: str, values: Iterable[Any]) -> list[Point]:
    """One point for each value."""
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise InputError(f"vary({field!r}, ...) takes a list of values, not {values!r}")
    if not (points := [{field: value} for value in values]):
        raise InputError(f"vary({field!r}, ...) has no values")
    return list(points)


def product(*sweeps: Point | Iterable[Point]) -> list[Point]:
    """Every combination of one point from each. The last changes fastest."""
    return [_merged(points) for points in itertools.product(*map(as_points, sweeps))]


def zipped(*sweeps: Point | Iterable[Point]) -> list[Point]:
    """The first points together, then the second, and so on."""
    lists = [as_points(sweep) for sweep in sweeps]
    if len(lengths := dict.fromkeys(map(len, lists))) > 1:
        raise InputError(f"zipped needs sweeps of one length, and got lengths of {' and '.join(map(str, lengths))}")
    return [_merged(points) for points in zip(*lists, strict=True)]


def chain(*sweeps: Point | Iterable[Point]) -> list[Point]:
    """The points of each, one after another."""
    return [point for sweep in sweeps for point in as_points(sweep)]


def as_points(sweep: Any) -> list[Point]:
    """A lone point counts as a sweep of one."""
    points = list(sweep) if isinstance(sweep, Iterable) and not isinstance(sweep, str | Mapping) else [sweep]
    for point in points:
        if not isinstance(point, Mapping) or not all(isinstance(field, str) for field in point):
            raise InputError(f"a sweep is a list of dicts from a field's name to its value, and {point!r} is none")
    return points


def _merged(points: Iterable[Point]) -> Point:
    merged: dict[str, Any] = {}
    for point in points:
        if twice := sorted(merged.keys() & point.keys()):
            raise InputError(f"two parts of a product or zip both set {twice[0]}. Use chain for alternatives")
        merged |= point
    return merged
