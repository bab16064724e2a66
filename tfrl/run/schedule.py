"""Which tasks a step runs. It follows from the seed and the step alone, so a resumed run needs no cursor."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np

from tfrl.rollout.service import Job
from tfrl.run.config import RunConfig
from tfrl.tasks.task import Task


def jobs_at(
    step: int, tasks: Sequence[Task], config: RunConfig, weights: Mapping[str, float] | None = None
) -> list[Job]:
    """Steps count from 1. Each pass over the tasks is a new shuffle. With `weights`, each draw is independent."""
    helped = np.random.default_rng([config.seed, 1, step]).random(config.groups) < config.help_rate
    count = config.groups + config.demonstrations
    if weights:
        shares = np.array([weights[task.id] for task in tasks])
        drawn = np.random.default_rng([config.seed, 2, step]).choice(len(tasks), count, p=shares / shares.sum())
    else:
        drawn = np.array(turn_of(step, count, len(tasks), config.seed))
    return [
        Job(tasks[index], (config.seed, step, group), config.group_size, config.help if helped[group] else None)
        if group < config.groups
        else Job(tasks[index], (config.seed, step, group), demonstration=True)
        for group, index in enumerate(drawn)
    ]


def turn_of(step: int, count: int, among: int, seed: int) -> list[int]:
    """The `count` items whose turn it is, in endless shuffled passes over `among`."""
    places = [divmod((step - 1) * count + offset, among) for offset in range(count)]
    return [int(_order(seed, epoch, among)[place]) for epoch, place in places]


@functools.lru_cache(maxsize=4)
def _order(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, epoch]).permutation(count)
