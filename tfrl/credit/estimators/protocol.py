"""What an advantage estimator is, and what it sees."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from tfrl.episode import Episode


@dataclass(frozen=True)
class Rewards:
    """Of the episodes of one group that did not break. There is at least one."""

    final: np.ndarray  # One for each episode.
    steps: Sequence[np.ndarray]  # For each episode, those of its steps: `credit.shaping` and `credit.process_model`.
    values: Sequence[np.ndarray]  # The same shapes. The value head's estimate before each step, or 0 without one.
    helped: Sequence[bool]
    episodes: Sequence[Episode]
    training_step: int


@dataclass(frozen=True)
class Advantage:
    """Of one episode."""

    outcome: float  # What its actions share, up to its first help.
    steps: np.ndarray  # What each step gets besides, which `credit.outcome` does not scale.
    returns: np.ndarray | None = None  # The value head's targets.


class Estimator(Protocol):
    """A function at the top level of a module, or a frozen dataclass that can be called.

    It need not know of help. `tfrl.credit.advantage` holds every estimator to the rule that help never pays.
    """

    def __call__(self, rewards: Rewards, /) -> Sequence[float | Advantage] | np.ndarray:
        """One for each episode. A number is its `outcome`."""
        ...
