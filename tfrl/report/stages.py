"""The part of a run's page that shows where episodes are lost."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tfrl.episode import Episode
from tfrl.report.curves import Curves, Line
from tfrl.report.unsolved import STAGES, UNSOLVED, count_unsolved
from tfrl.tasks.task import Task
from tfrl.workdir import Workdir

_STEPS_READ = 16


@dataclass(frozen=True)
class Stages:
    per_step: dict[str, Line]
    columns: dict[str, dict[str, int]]  # Counts by stage, under a heading.

    @property
    def rows(self) -> dict[str, str]:
        known = not any(counts.get("unknown") for counts in self.columns.values())
        return {stage: meaning for stage, meaning in STAGES.items() if not (known and stage == "unknown")}


def stages(workdir: Workdir, curves: Curves, evaluations: Sequence[Mapping[str, Any] | None]) -> Stages:
    """Where a run recorded no stages, they come from its stored episodes, which do not hold the reference."""
    has_tasks = workdir.read_config().get("tasks") is not None

    def recount(episodes: Sequence[Episode]) -> dict[str, int]:
        return count_unsolved(episodes, {each.task_id: Task(each.task_id, "") for each in episodes if has_tasks})

    if totals := curves.totals(UNSOLVED):
        lines = curves.per_step(UNSOLVED, len(STAGES))
        columns = {"Training": {stage: round(count) for stage, count in totals.items()}}
    else:
        stored = workdir.episode_steps()
        read = stored[:: max(1, math.ceil(len(stored) / _STEPS_READ))]
        counts = {n: recount([each for group in workdir.read_groups(n) for each in group.episodes]) for n in read}
        lines = {stage: [(step, each[stage]) for step, each in counts.items()] for stage in STAGES}
        heading = "Training" if len(read) == curves.last.get("step") else f"Training, {len(read)} steps"
        columns = {heading: {stage: sum(each[stage] for each in counts.values()) for stage in STAGES}} if read else {}
    for summary in filter(None, evaluations):
        heading = f"Held out, step {summary['step']:,}" if summary["step"] else "Held out, before"
        columns[heading] = summary.get("unsolved") or recount(workdir.read_heldout(summary["step"]))
    shown = [stage for stage in STAGES if stage != "unknown" or any(y for _, y in lines.get(stage, ()))]
    return Stages({stage: lines.get(stage, []) for stage in shown}, columns)
