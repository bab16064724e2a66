"""Deals weighted continuations into few rows, and keeps together those that share a prefix."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tfrl.credit.config import BatchShape
from tfrl.credit.tree import Forest, shared
from tfrl.episode import Ids

# A row chooses among this many subtrees, which keeps packing linear.
_CANDIDATES = 64


@dataclass(frozen=True)
class Continuation:
    """Tokens to predict after a context. Each becomes one entry."""

    context: Ids
    targets: Ids
    weights: Mapping[str, float] = field(default_factory=dict)  # For each token, by term.
    logprobs: tuple[float, ...] = ()  # The sampler's, where it drew the targets in this very context.
    temperature: float = 1.0
    hinted: Ids = ()  # The context as the teacher sees it.
    label: float = 0.0  # What a head should say.
    routes: tuple[int, ...] = ()  # The sampler's, as `logprobs` are.

    # The last target predicts nothing, so no row needs it.
    @cached_property
    def path(self) -> Ids:
        return self.context + self.targets[:-1]

    @cached_property
    def teacher_path(self) -> Ids:
        return self.hinted + self.targets[:-1] if self.hinted else ()

    def fits(self, shape: BatchShape) -> bool:
        return (
            len(self.path) <= shape.row_tokens
            and len(self.teacher_path) <= shape.max_teacher_tokens
            and len(self.targets) <= shape.max_entries
        )


@dataclass(eq=False)
class Row:
    """Continuations that go together: a whole row, or a part of one."""

    student: Forest = field(default_factory=Forest)
    teacher: Forest = field(default_factory=Forest)
    members: list[int] = field(default_factory=list)
    entries: int = 0

    def cost(self, part: "Row", shape: BatchShape) -> int | None:
        """The tokens that `part` would add, or None where it has no room."""
        cost = self.student.cost_at_most(part.student)
        fits = (
            self.student.size + cost <= shape.row_tokens
            and self.entries + part.entries <= shape.max_entries
            and self.teacher.size + self.teacher.cost_at_most(part.teacher) <= shape.max_teacher_tokens
        )
        return cost if fits else None

    def add(self, items: Sequence[Continuation], members: Sequence[int]) -> None:
        for member in members:
            item = items[member]
            self.student.add(item.path)
            if item.hinted:
                self.teacher.add(item.teacher_path)
            self.members.append(member)
            self.entries += len(item.targets)


def fill_rows(items: Sequence[Continuation], shape: BatchShape) -> list[Row]:
    """Starts each row with the largest subtree, and adds those that fill it best. Every item must fit `shape`."""
    waiting, rows = iter(_parts(items, shape)), []
    candidates: list[Row] = []

    def top_up() -> list[Row]:
        candidates.extend(itertools.islice(waiting, _CANDIDATES - len(candidates)))
        candidates.sort(key=lambda part: -part.student.size)
        return candidates

    while top_up():
        rows.append(row := candidates.pop(0))
        while chosen := _best_fill(row, top_up(), shape):
            for part in chosen:
                if row.cost(part, shape) is not None:  # Together they may have too many entries or hints.
                    row.add(items, part.members)
                    candidates.remove(part)
    return rows


def _best_fill(row: Row, candidates: Sequence[Row], shape: BatchShape) -> list[Row]:
    """A knapsack. A part is worth what it would cost elsewhere, so those that share the row's trunk come first."""
    options = [(part, cost) for part in candidates if (cost := row.cost(part, shape)) is not None]
    if not options:
        return []
    common = min(part.student.size - row.student.cost_at_most(part.student) for part in candidates)
    room = shape.row_tokens - row.student.size
    best = np.zeros((len(options) + 1, room + 1), np.int64)  # By the count of options considered, and the room.
    for number, (part, cost) in enumerate(options):
        worth = max(part.student.size - common, 1)
        best[number + 1] = best[number]
        best[number + 1, cost:] = np.maximum(best[number, cost:], best[number, : room + 1 - cost] + worth)
    chosen = []
    for number, (part, cost) in reversed(list(enumerate(options))):
        if best[number + 1, room] > best[number, room]:
            chosen.append(part)
            room -= cost
    return chosen[::-1]


def _parts(items: Sequence[Continuation], shape: BatchShape) -> list[Row]:
    """The subtrees. An action on the trunk of a split tree joins a branch, where it costs nothing."""
    parts: list[Row] = []
    for part in _subtrees(items, shape):
        if parts and parts[-1].cost(part, shape) == 0:
            parts[-1].add(items, part.members)
        else:
            parts.append(part)
    return parts


def _subtrees(items: Sequence[Continuation], shape: BatchShape) -> Iterator[Row]:
    """The largest that fit a row."""
    student, teacher = _Sorted([item.path for item in items]), _Sorted([item.teacher_path for item in items])
    entries = np.array([len(item.targets) for item in items])
    ranges = [(0, len(items))] if items else []
    while ranges:
        start, end = ranges.pop()
        members = student.order[start:end]
        if (
            student.size(members) <= shape.row_tokens
            and teacher.size(members) <= shape.max_teacher_tokens
            and entries[members].sum() <= shape.max_entries
        ):
            part = Row()
            part.add(items, members.tolist())
            yield part
        else:
            inner = student.overlaps[start : end - 1]
            forks = start + 1 + np.flatnonzero(inner == inner.min())
            ranges += reversed(list(itertools.pairwise([start, *forks.tolist(), end])))


class _Sorted:
    """Paths in reverse order, in which those of a subtree are adjacent, and a path follows its extensions."""

    def __init__(self, paths: Sequence[Ids]) -> None:
        self.order = np.array(sorted(range(len(paths)), key=paths.__getitem__, reverse=True), int)
        self.overlaps = np.array([shared(paths[a], paths[b]) for a, b in itertools.pairwise(self.order)], int)
        self._rank, self._lengths = np.argsort(self.order), np.array([len(path) for path in paths])

    def size(self, members: np.ndarray) -> int:
        """The tokens of a forest of these paths. Two paths share the least that any neighbours between them do."""
        ranks = np.sort(self._rank[members])
        repeated = np.minimum.reduceat(self.overlaps[: ranks[-1]], ranks[:-1]).sum() if len(ranks) > 1 else 0
        return int(self._lengths[members].sum() - repeated)
