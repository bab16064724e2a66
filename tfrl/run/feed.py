"""Where the loop's episodes come from."""

import dataclasses
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from tfrl.model import hosts
from tfrl.model.transformer import Weights
from tfrl.rollout.service import Collected
from tfrl.run.actor import Actor, Rollout
from tfrl.run.schedule import jobs_at, turn_of
from tfrl.run.setup import Setup
from tfrl.run.team import Team
from tfrl.sample.engine import Stats


@dataclass(frozen=True)
class Fed:
    collected: Collected
    sampling: dict[str, float]  # The sampler's statistics.
    version: int  # Of the oldest weights that sampled any of it.


class Feed(Protocol):
    def take(self, step: int, weights: Callable[[], Weights]) -> Fed | None:
        """This host's groups of a step, or None to end the run. The newest weights last until it returns."""
        ...

    def saved(self, step: int) -> None:
        """The newest checkpoint is of this step, at the start and after each save."""
        ...


class Playing:
    """With a `staleness` above 0, the episodes of later steps are under way while this step's are learnt."""

    def __init__(self, setup: Setup, actor: Actor | None, team: Team) -> None:
        self._setup, self._actor, self._team = setup, actor, team
        self._rollouts: deque[Rollout] = deque()  # From the next step on.

    def take(self, step: int, weights: Callable[[], Weights]) -> Fed:
        setup, config, actor = self._setup, self._setup.config, self._actor
        if not actor or not (config.groups or config.demonstrations):
            return Fed(Collected((), Counter(), 0), dataclasses.asdict(Stats()), step - 1)
        due = range(step + len(self._rollouts), min(step + config.staleness, config.steps) + 1)
        newest = weights() if due else {}
        for later in due:
            jobs = jobs_at(later, setup.trainable, config, setup.tasks.weights)
            self._rollouts.append(actor.start(newest, step - 1, jobs[hosts.share(len(jobs))]))
        rollout = self._rollouts.popleft()
        collected = self._team.own(lambda: actor.finish(rollout))
        return Fed(collected, rollout.sampling(), rollout.version)

    def saved(self, step: int) -> None:
        """The schedule follows from the step, so there is nothing to keep."""


def with_traces(collected: Collected, setup: Setup, step: int) -> Collected:
    assert setup.traces and setup.config.traces
    chosen = turn_of(step, setup.config.traces.per_step, len(setup.traces), setup.config.seed)
    limit = setup.config.batch.row_tokens
    groups = (setup.traces.group(index, setup.chat, limit) for index in chosen[hosts.share(len(chosen))])
    return dataclasses.replace(collected, groups=(*collected.groups, *groups))
