"""Cuts what the pool lacks of some contexts into passes."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from tfrl.credit.tree import shared
from tfrl.episode import Ids
from tfrl.sample.forward import Run
from tfrl.sample.states import StateCache

Filled = Bool[np.ndarray, " blocks"]


class History(NamedTuple):
    """A context but for its last token, from which decoding starts."""

    path: list[int]
    tokens: Ids


def passes(histories: Sequence[History], filled: Filled, size: int) -> list[list[Run]]:
    """For a model that only attends. A run may attend to what an earlier one of the same pass writes."""
    planned, room = filled.copy(), 0
    found: list[list[Run]] = []
    for path, tokens in sorted(histories):
        done = int(planned[path].sum())
        planned[path] = True
        while done < len(path):
            if not room:
                found.append([])
                room = size
            stop = min(done + room, len(path))
            found[-1].append(Run(path[:stop], tokens[done:stop]))
            room, done = room - (stop - done), stop
    return found


def passes_with_states(
    histories: Sequence[History], filled: Filled, size: int, states: StateCache, needed: Sequence[Ids]
) -> Iterator[list[Run]]:
    """A run starts at a state, and stops where another history forks off, which waits for the state there.

    It also stops where it leaves the cached blocks, since later contexts are likely to do so too. Each pass must have
    marked its blocks as `filled` before the next is taken. The `needed` states stay.
    """
    histories = sorted(histories)
    overlaps = [shared(tuple(a.path), tuple(b.path)) for a, b in itertools.pairwise(histories)]
    while True:
        cached = [int(filled[path].sum()) for path, _ in histories]
        known = [states.longest(tokens[:count]) for (_, tokens), count in zip(histories, cached, strict=True)]
        chosen: list[tuple[int, int]] = []  # A history's place, and where its run stops.
        room = size
        for place, (path, _) in enumerate(histories):
            start = len(known[place])
            # Blocks that one run computes may be read only by those that come after their tokens.
            clashes = chosen and min(overlaps[chosen[-1][0] : place]) > min(start, len(known[chosen[-1][0]]))
            if room and start < len(path) and not clashes:
                forks = (fork for fork in (cached[place], *itertools.accumulate(overlaps[place:], min)) if fork > start)
                chosen.append((place, stop := min(start + room, len(path), *forks)))
                room -= stop - start
        if not chosen:
            return
        ends = [(known[place], histories[place].tokens[:stop]) for place, stop in chosen]
        moves = states.moves(ends, [*needed, *known])
        yield [
            Run(histories[place].path[:stop], after[len(before) :], move)
            for (place, stop), (before, after), move in zip(chosen, ends, moves, strict=True)
        ]
        if not room and (last := chosen[-1])[1] not in (len(histories[last[0]].path), cached[last[0]], *overlaps):
            states.pass_by(ends[-1][1])  # Only the pass ended there.
