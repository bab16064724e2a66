"""Token paths, merged where their prefixes are equal and laid out depth first."""

import bisect
from typing import NamedTuple

import numpy as np

from tfrl.episode import Ids


class Tokens(NamedTuple):
    """Rows of forests. Token `i` attends to token `j` exactly when `j <= i < subtree_end[j]`."""

    ids: np.ndarray
    position: np.ndarray  # A token's depth.
    subtree_end: np.ndarray

    @classmethod
    def padding(cls, *shape: int) -> "Tokens":
        """Rows in which each token attends only to itself."""
        ends = np.broadcast_to(np.arange(1, shape[-1] + 1, dtype=np.int32), shape).copy()
        return cls(np.zeros(shape, np.int32), np.zeros(shape, np.int32), ends)


class Forest:
    """The paths of one row. They are kept sorted, which is depth-first order."""

    def __init__(self) -> None:
        self._paths: list[Ids] = []
        self.size = 0

    def cost(self, path: Ids) -> int:
        """How many tokens `path` would add."""
        at = bisect.bisect(self._paths, path)
        neighbours = self._paths[max(at - 1, 0) : at + 1]
        return len(path) - max((shared(path, other) for other in neighbours), default=0)

    def cost_at_most(self, other: "Forest") -> int:
        """How many tokens `other` would add. It is exact where `other` is a subtree that this forest lacks."""
        ends = other._paths[:1] + other._paths[1:][-1:]
        return other.size - max((len(path) - self.cost(path) for path in ends), default=0)

    def add(self, path: Ids) -> None:
        self.size += self.cost(path)
        bisect.insort(self._paths, path)

    def lay_out(self, row: Tokens) -> dict[Ids, np.ndarray]:
        """Writes the forest over the start of `row`, and returns the index of each token of each path."""
        places = {}
        previous: Ids = ()
        place, used = np.zeros(0, np.int32), 0
        for path in self._paths:
            old = shared(path, previous)
            new = np.arange(used, used + len(path) - old, dtype=np.int32)
            used += len(new)
            row.ids[new] = path[old:]
            row.position[new] = np.arange(old, len(path))
            place = np.concatenate([place[:old], new])
            row.subtree_end[place] = used
            places[path], previous = place, path
        return places


def shared(a: Ids, b: Ids) -> int:
    """The length of the common prefix, by bisection, which leaves the comparing to C."""
    low, high = 0, min(len(a), len(b))
    while low < high:
        middle = (low + high + 1) // 2
        if a[low:middle] == b[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low
