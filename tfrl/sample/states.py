"""The host's index of the states of linear attention: which slot of the pool holds the state after which tokens.

A state is far larger than one token's keys and values, so one is kept only where sequences fork and where contexts and
actions end. A context is computed from the last of those on its way.
"""

from collections import OrderedDict
from collections.abc import Collection, Sequence

from tfrl.episode import Ids

EMPTY, SPARE = 0, 1  # A slot that stays zero, and one for results that nobody keeps.
RESERVED = 2

Move = tuple[int, int]
"""The slot that a run reads, and the one that it writes."""


class StateCache:
    def __init__(self, count: int) -> None:
        self._slots: OrderedDict[Ids, int] = OrderedDict()  # The next to go comes first.
        self._free = list(range(RESERVED, RESERVED + count))

    def longest(self, tokens: Ids) -> Ids:
        """The longest start of `tokens` that has a state."""
        fitting = (key for key in self._slots if len(key) <= len(tokens) and key[-1] == tokens[len(key) - 1])
        return next((key for key in sorted(fitting, key=len, reverse=True) if key == tokens[: len(key)]), ())

    def moves(self, runs: Sequence[tuple[Ids, Ids]], needed: Collection[Ids] = ()) -> list[Move]:
        """For runs from one prefix to another. Their states stay, as do those that are `needed`."""
        kept, moves = {*needed, *(prefix for run in runs for prefix in run)}, []
        for before, after in runs:
            source, target = self._slots[before] if before else EMPTY, SPARE
            if after not in self._slots:
                oldest = (self._slots.pop(key) for key in list(self._slots) if key not in kept)
                target = self._slots[after] = self._free.pop() if self._free else next(oldest)
            for key in filter(None, (before, after)):
                self._slots.move_to_end(key)
            moves.append((source, target))
        return moves

    def pass_by(self, tokens: Ids) -> None:
        """Makes this state the next to go."""
        if tokens in self._slots:
            self._slots.move_to_end(tokens, last=False)
