"""Gathers runs that differ only in their seed, and says how much their results vary."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tfrl.report.curves import Line

_BY_SEED = ("seed", "pins.tasks", "pins.tasks_too_long")  # Generated tasks, and the held-out split, follow the seed.


@dataclass(frozen=True)
class Setting:
    name: str  # The fields in which it differs from the others.
    seeds: int
    mean: Line  # At the evaluations that every seed has.
    interval: tuple[float, float] | None  # Of the last mean.


def settings(runs: Sequence[tuple[Mapping[str, str], Line]]) -> list[Setting]:
    """From each run's flat config and held-out curve. Empty unless some setting was evaluated on several seeds."""
    groups: dict[frozenset[tuple[str, str]], dict[str | None, Line]] = {}
    for config, curve in runs:
        if any(episodes for episodes, _ in curve):
            fields = frozenset((name, value) for name, value in config.items() if name not in _BY_SEED)
            groups.setdefault(fields, {}).setdefault(config.get("seed"), curve)  # A repeated seed is no new evidence.
    if all(len(curves) == 1 for curves in groups.values()):
        return []
    common = frozenset.intersection(*groups)
    found = []
    for fields, curves in groups.items():
        tables = [dict(curve) for curve in curves.values()]
        points = sorted(set.intersection(*map(set, tables)))
        mean = [(episodes, statistics.fmean(table[episodes] for table in tables)) for episodes in points]
        name = ", ".join(f"{field}={value}" for field, value in sorted(fields - common))
        interval = mean_interval([table[points[-1]] for table in tables]) if points else None
        found.append(Setting(name or ("the rest" if len(groups) > 1 else "all runs"), len(tables), mean, interval))
    return found


def mean_interval(shares: Sequence[float]) -> tuple[float, float] | None:
    """Student's 95% interval for the mean of values from 0 to 1. None for a single value."""
    from scipy.special import stdtrit

    if len(shares) < 2:
        return None
    mean = statistics.fmean(shares)
    reach = float(stdtrit(len(shares) - 1, 0.975)) * statistics.stdev(shares) / math.sqrt(len(shares))
    return max(mean - reach, 0.0), min(mean + reach, 1.0)
