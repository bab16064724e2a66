"""The figures that describe a batch of episodes, and the warnings that follow from them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

from tfrl.episode import Episode
from tfrl.rollout.service import Collected
from tfrl.tasks.task import Task


def rollout_figures(collected: Collected) -> dict[str, float]:
    whole = [episode for episode in collected.episodes if episode.ending != "broken"]
    actions = [step for episode in whole for step in (*episode.steps, *episode.rejected)]
    first_attempts = [step for step in actions if step.attempt == 0]
    feedback = [piece for group in collected.groups for pieces in group.feedback for piece in pieces]
    feedback = [piece for piece in feedback if piece.attempt == 0]
    means: dict[str, Sequence[float]] = {
        "reward": [episode.reward for episode in whole],
        "helped": [episode.helped for episode in whole],
        "episode_steps": [len(episode.steps) for episode in whole],
        "cut_off": [step.cut_off for step in first_attempts],
    }
    for name, help in (("success", False), ("helped_success", True)):
        members = [episode for group in collected.groups if group.help == help for episode in group.episodes]
        means[name] = [episode.solved for episode in members if episode.ending != "broken"]
    return {
        **{name: fmean(values) for name, values in means.items() if values},
        "batch_episodes": len(collected.episodes),
        "broken": len(collected.episodes) - len(whole),
        "retries": len(actions) - len(first_attempts),
        "retries_accepted": sum(step.attempt > 0 for episode in whole for step in episode.steps),
        "progress": sum(not piece.fault for piece in feedback),
        "annotator_errors": collected.annotator_errors,
        **Counter(f"faults/{piece.kind}" for piece in feedback if piece.fault),
        **{f"dropped/{reason}": count for reason, count in collected.dropped.items()},
    }


def evaluation_figures(tasks: Sequence[Task], episodes: Sequence[Episode]) -> dict[str, Any]:
    """A task that broke or did not fit counts as unsolved."""
    by_tag: dict[str, dict[str, list[int]]] = {}
    for task, episode in zip(tasks, episodes, strict=True):
        for tag, value in task.tags.items():
            counts = by_tag.setdefault(tag, {}).setdefault(value, [0, 0])
            counts[0] += episode.solved
            counts[1] += 1
    solved = sum(episode.solved for episode in episodes)
    return {
        "tasks": len(tasks),
        "solved": solved,
        "pass_at_1": solved / len(tasks),
        "broken": sum(episode.ending == "broken" for episode in episodes),
        "by_tag": by_tag,
    }


def warnings(metrics: Mapping[str, float], collected: Collected) -> Iterator[str]:
    """What makes a step teach less than its user would think."""
    if metrics.get("cut_off") == 1:
        yield "every action was cut off at its token limit; raise rollout.sampling.max_tokens"
    if metrics.get("grad_norm") == 0:
        yield "no gradient: rewards were equal within every group, and no feedback channel had anything to train"
    if metrics.get("nonfinite"):
        yield "an update was skipped, since its loss or gradient is not finite"
    if metrics.get("batch/skipped_too_long"):
        yield "actions that do not fit a row with their context were not trained; raise batch.row_tokens"
    for reason in sorted({episode.reason for episode in collected.episodes if episode.ending == "broken"}):
        yield f"an episode broke and was left out: {reason}"
