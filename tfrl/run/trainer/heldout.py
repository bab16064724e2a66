"""A run's evaluations on its held-out tasks. Each host plays its share."""

import logging
from typing import Any

from tfrl.model import hosts
from tfrl.report.progress import Progress
from tfrl.report.unsolved import count_unsolved
from tfrl.run.trainer import figures
from tfrl.run.trainer.actor import Actor
from tfrl.run.trainer.journal import Journal
from tfrl.run.trainer.learner import Learner
from tfrl.run.trainer.setup import Setup
from tfrl.run.trainer.team import Team
from tfrl.tasks.task import Task
from tfrl.workdir import Workdir

_log = logging.getLogger(__name__)


class Heldout:
    def __init__(self, setup: Setup, workdir: Workdir, actor: Actor | None, journal: Journal, team: Team) -> None:
        self._config, self._tasks = setup.config, setup.tasks.heldout
        self._workdir, self._actor, self._journal, self._team = workdir, actor, journal, team

    def is_reached(self) -> bool:
        """Whether the newest step ends the run, by its evaluation or by the tokens sampled."""
        return self._is_spent() or (bool(self._config.stop_at) and self._config.is_reached(self._newest()))

    def _is_spent(self) -> bool:
        return self._config.is_spent(self._journal.ledger.sampled_tokens)

    def evaluate_if_due(self, learner: Learner, progress: Progress) -> None:
        workdir, journal, team = self._workdir, self._journal, self._team
        step, every = journal.step, self._config.eval_every
        due = step in (0, self._config.steps) or (every and step % every == 0) or self._is_spent()
        if not due or not self._tasks or not (actor := self._actor) or self._newest():
            return
        tasks, invalid = self._valid(actor)
        if not tasks:
            _log.warning("no held-out task is valid, so this run is not evaluated")
            return
        team.first(lambda: workdir.discard_heldout(step))
        weights = learner.sampler_weights()
        episodes = team.own(lambda: actor.evaluate(weights, step, tasks[hosts.share(len(tasks))]))
        outcomes = team.each(lambda: figures.outcomes_of(episodes))
        team.each(lambda: figures.check_mostly_whole(outcomes))
        summary = figures.evaluation_figures(tasks, outcomes)
        unsolved = team.each(lambda: count_unsolved(episodes, {task.id: task for task in tasks}))
        summary["unsolved"] = figures.unsolved_figures(unsolved)

        def record() -> None:
            workdir.record_evaluation(step, episodes, summary | {"episodes": journal.episodes, "invalid": invalid})
            journal.log.write(step, {"heldout": summary["pass_at_1"]})

        team.each(lambda: workdir.record_heldout(step, episodes) if hosts.index() else None)
        team.first(record)
        progress.say(f"step {step}: solved {summary['solved']} of {summary['tasks']} held-out tasks")

    def _newest(self) -> dict[str, Any] | None:
        return self._team.first(lambda: self._workdir.evaluation(self._journal.step))

    def _valid(self, actor: Actor) -> tuple[list[Task], list[dict[str, str]]]:
        """The first evaluation decides which are set aside, so that all of a run's scores are of the same tasks."""
        tasks = self._tasks
        invalid = self._team.first(lambda: (self._workdir.evaluation(0) or {}).get("invalid"))
        if invalid is None:
            found = self._team.each(lambda: actor.invalid(tasks[hosts.share(len(tasks))]))
            invalid = [entry for each in found for entry in each]
        aside = {entry["id"] for entry in invalid}
        return [task for task in tasks if task.id not in aside], invalid
