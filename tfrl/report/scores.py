"""Evaluations side by side: each one's score, by tag, and paired by task with the first."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfrl.episode import Episode
from tfrl.errors import InputError
from tfrl.feedback.lessons import without_lessons
from tfrl.report import intervals
from tfrl.report.evaluations import is_evaluation, read_reviewed, read_summary
from tfrl.workdir import Workdir


@dataclass(frozen=True)
class Score:
    mean: float
    tasks: float

    @property
    def interval(self) -> tuple[float, float]:
        return intervals.wilson(self.mean, self.tasks)


@dataclass(frozen=True)
class Evaluation:
    """One that `tfrl eval` wrote, or a run's newest."""

    name: str
    summary: dict[str, Any]
    config: dict[str, Any]
    by_task: dict[str, float]  # The share of its samples that are solved.
    prompts: dict[str, str]  # Without any lessons.

    @classmethod
    def read(cls, folder: Path, name: str) -> "Evaluation":
        if is_evaluation(folder):
            summary = read_summary(folder)
            whole = (each.episode for each in read_reviewed(folder) if each.episode.ending != "broken")
            return cls(name, summary, summary["config"], *_by_task(whole))
        workdir = Workdir(folder)
        config = workdir.read_config()
        if not (summaries := workdir.evaluations()):
            raise InputError(f"{folder} has no held-out evaluation to compare with the others")
        step = summaries[-1]["step"]
        config.get("rollout", {}).get("sampling", {})["temperature"] = 0.0  # A run evaluates greedily.
        summary = summaries[-1] | {"policy": f"held-out tasks at step {step}", "samples": 1}
        return cls(name, summary, config, *_by_task(workdir.read_heldout(step)))

    @property
    def score(self) -> Score | None:
        tasks = len(self.by_task)
        return Score(statistics.fmean(self.by_task.values()), tasks) if tasks else None

    def tagged(self, tag: str, value: str) -> Score | None:
        solved, episodes = self.summary.get("by_tag", {}).get(tag, {}).get(value, (0, 0))
        return Score(solved / episodes, episodes / self.summary["samples"]) if episodes else None


@dataclass(frozen=True)
class Pair:
    """A task is shared if it has the same id and prompt in both, since different sources may use the same ids."""

    first: Evaluation
    other: Evaluation
    differences: dict[str, float]  # Of each shared task: the other's share solved, less the first's.

    @classmethod
    def of(cls, first: Evaluation, other: Evaluation) -> "Pair":
        shared = [id for id in first.by_task if other.prompts.get(id) == first.prompts[id]]
        return cls(first, other, {id: other.by_task[id] - first.by_task[id] for id in shared})

    @property
    def figures(self) -> dict[str, Any]:
        values = list(self.differences.values())
        better, worse = sum(each > 0 for each in values), sum(each < 0 for each in values)
        return {
            "mean": statistics.fmean(values),
            "interval": intervals.paired(values),
            "better": better,
            "worse": worse,
            "p": intervals.sign_test(better, worse),
        }

    @property
    def caveat(self) -> str:
        shared, first, other = len(self.differences), self.first, self.other
        said = []
        if not shared:
            said.append(f"It shares no task with {first.name}, so their scores are of different things.")
        elif unshared := [f"{n} of {each.name}" for each in (first, other) if (n := len(each.by_task) - shared)]:
            said.append(f"Tasks that are not shared, and so left out here: {' and '.join(unshared)}.")
        if reworded := len(first.by_task.keys() & other.by_task.keys()) - shared:
            said.append(f"Ids that both use, but with different prompts: {reworded}.")
        digests = {each.summary.get("digest") for each in (first, other)}
        if shared and (len(digests) > 1 or None in digests):
            said.append("Shared tasks have the same ids and prompts. Their files and tests were not compared.")
        return " ".join(said)


def side_by_side(evaluations: Sequence[Evaluation]) -> dict[str, Any]:
    tags: dict[str, set[str]] = defaultdict(set)
    for each in evaluations:
        for tag, values in each.summary.get("by_tag", {}).items():
            tags[tag].update(values)
    pairs = [Pair.of(evaluations[0], other) for other in evaluations[1:]]
    return {
        "evaluations": evaluations,
        "pairs": pairs,
        "tags": {tag: sorted(values) for tag, values in tags.items()},
        "disputed": [id for id in evaluations[0].by_task if any(pair.differences.get(id) for pair in pairs)],
    }


def _by_task(episodes: Iterable[Episode]) -> tuple[dict[str, float], dict[str, str]]:
    solved, prompts = defaultdict(list), {}
    for episode in episodes:
        solved[episode.task_id].append(episode.solved)
        prompts[episode.task_id] = without_lessons(episode.prompt)
    return {id: statistics.fmean(values) for id, values in solved.items()}, prompts
