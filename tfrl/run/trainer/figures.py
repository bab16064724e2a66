"""The figures that describe a batch of episodes, and the warnings that follow from them.

Each host tallies its own episodes, as JSON, and the figures are those of all tallies together.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any, TypedDict

from tfrl.episode import Episode
from tfrl.errors import RunError
from tfrl.feedback import accounts
from tfrl.report.unsolved import STAGES, UNSOLVED, count_unsolved
from tfrl.rollout.service import Collected
from tfrl.run.trainer.ledger import ENDINGS
from tfrl.tasks import facts, rewards
from tfrl.tasks.task import Task


class Outcomes(TypedDict):
    solved: list[bool]  # Of each episode.
    broken: list[str]  # The reason of each that broke.
    compactions: list[int]  # `facts.counts`.
    rewards: dict[str, list[float]]  # The sum and each reward, of the whole episodes.


class Tally(TypedDict):
    means: dict[str, Sequence[float]]  # What to take the mean of.
    sums: dict[str, float]
    seconds: dict[str, float]  # The slowest host's count.
    outcomes: Outcomes


def outcomes_of(episodes: Sequence[Episode]) -> Outcomes:
    broken = [episode.reason for episode in episodes if episode.ending == "broken"]
    compactions = facts.counts(each for episode in episodes for each in episode.compactions)
    own = [episode for episode in episodes if episode.ending != "broken" and episode.is_own]
    values = {"reward": [episode.reward for episode in own], **rewards.by_name(own)}
    solved = [episode.solved for episode in episodes]
    return Outcomes(solved=solved, broken=broken, compactions=compactions, rewards=values)


def check_mostly_whole(outcomes: Sequence[Outcomes]) -> None:
    broken = Counter(reason for each in outcomes for reason in each["broken"])
    if 2 * broken.total() > (total := sum(len(each["solved"]) for each in outcomes)):
        raise RunError(f"{broken.total()} of {total} episodes broke, most with: {broken.most_common(1)[0][0]}")


def tally(
    collected: Collected, sampling: Mapping[str, float], batch: Mapping[str, float], tasks: Mapping[str, Task]
) -> Tally:
    """`sampling` has the sampler's statistics, and `batch` those of `make_batch`."""
    whole = [episode for episode in collected.episodes if episode.ending != "broken"]
    own = [episode for episode in whole if episode.is_own]
    actions = [step for episode in whole for step in (*episode.steps, *episode.rejected, *episode.revised)]
    first_attempts = [step for step in actions if step.attempt == 0]
    kept = [piece for group in collected.groups for pieces in group.feedback for piece in pieces]
    dropped = [piece for group in collected.groups for pieces in group.dropped for piece in pieces]
    feedback = [piece for piece in kept if piece.attempt == 0]
    outcomes = outcomes_of(collected.episodes)
    means: dict[str, Sequence[float]] = {
        **{rewards.REWARDS + name: [] for name in collected.rewards},
        **outcomes["rewards"],
        "helped": [episode.helped for episode in whole],
        "episode_steps": [episode.actions for episode in whole],
        "cut_off": [step.cut_off for step in first_attempts if not step.summary],
        "summaries_cut_off": [step.cut_off for step in first_attempts if step.summary],
        **{f"batch/{name}": [value] * len(whole) for name, value in batch.items() if name.endswith("_mean")},
    }
    for name, help in (("success", False), ("helped_success", True)):
        members = [episode for group in collected.groups if group.help == help for episode in group.episodes]
        means[name] = [episode.solved for episode in members if episode.ending != "broken" and episode.is_own]
    sums = {
        "batch_episodes": len(collected.episodes),
        "broken": len(collected.episodes) - len(whole),
        "lost": collected.lost,
        "sampled_tokens": sum(step.tokens for step in actions),
        "retries": len(actions) - len(first_attempts),
        "retries_accepted": sum(step.attempt > 0 for each in whole for step in (*each.steps, *each.revised)),
        "summaries": sum(step.summary for step in first_attempts),
        "progress": sum(not piece.fault for piece in feedback),
        "annotator_errors": collected.annotator_errors,
        **Counter(f"faults/{piece.kind}" for piece in feedback if piece.fault),
        **Counter(ENDINGS + episode.ending for episode in collected.episodes if episode.is_own),
        **{UNSOLVED + stage: count for stage, count in count_unsolved(own, tasks).items()},
        **{f"dropped/{reason}": count for reason, count in collected.dropped.items()},
        **accounts.count(kept, dropped, collected.errors),
        **{f"sampler/{name}": value for name, value in sampling.items() if not name.endswith("_seconds")},
        **{f"batch/{name}": value for name, value in batch.items() if f"batch/{name}" not in means},
    }
    # Only the metrics under `seconds/` differ between two runs of one seed.
    seconds = {f"seconds/{name}": sampling.get(f"{name}_seconds", 0.0) for name in ("prefill", "decode", "waiting")}
    return Tally(means=means, sums=sums, seconds=seconds, outcomes=outcomes)


def step_figures(tallies: Sequence[Tally], computed_tokens: int) -> dict[str, float]:
    """`computed_tokens` are those of the student's rows, with their padding."""
    sums: dict[str, float] = {}
    for each in tallies:
        for name, value in each["sums"].items():
            sums[name] = sums.get(name, 0) + value
    return {
        **_means(each["means"] for each in tallies),
        **sums,
        **facts.error_figures(each["outcomes"]["compactions"] for each in tallies),
        "batch/padding": 1 - sums["batch/row_tokens"] / computed_tokens if computed_tokens else 0.0,
        **{name: max(each["seconds"][name] for each in tallies) for name in tallies[0]["seconds"]},
    }


def _means(of_hosts: Iterable[Mapping[str, Sequence[float]]]) -> dict[str, float]:
    joined: defaultdict[str, list[float]] = defaultdict(list)
    for each in of_hosts:
        for name, values in each.items():
            joined[name] += values
    return {name: fmean(values) for name, values in joined.items() if values}


def evaluation_figures(tasks: Sequence[Task], outcomes: Sequence[Outcomes]) -> dict[str, Any]:
    """A task that broke or did not fit counts as unsolved."""
    solved = [one for each in outcomes for one in each["solved"]]
    by_tag: dict[str, dict[str, list[int]]] = {}
    for task, passed in zip(tasks, solved, strict=True):
        for tag, value in task.tags.items():
            counts = by_tag.setdefault(tag, {}).setdefault(value, [0, 0])
            counts[0] += passed
            counts[1] += 1
    return {
        "tasks": len(tasks),
        "solved": sum(solved),
        "pass_at_1": sum(solved) / len(tasks),
        "broken": sum(len(each["broken"]) for each in outcomes),
        **_means(each["rewards"] for each in outcomes),
        **facts.error_figures(each["compactions"] for each in outcomes),
        "by_tag": by_tag,
        "by_kind": {kind: {"solved": n, "tasks": of} for kind, (n, of) in sorted(by_tag.get("kind", {}).items())},
    }


def unsolved_figures(counts: Sequence[Mapping[str, int]]) -> dict[str, int]:
    return {stage: sum(each[stage] for each in counts) for stage in STAGES}


def warnings(metrics: Mapping[str, float], tallies: Sequence[Tally]) -> Iterator[str]:
    """What makes a step teach less than its user would think."""
    if metrics.get("cut_off") == 1:
        yield "every action was cut off at its token limit; raise rollout.sampling.max_tokens"
    if metrics.get("summaries_cut_off") == 1:
        yield "every summary was cut off at its token limit; raise rollout.compaction.summary_tokens"
    if metrics.get("grad_norm") == 0:
        yield "no gradient: rewards were equal within every group, and no feedback channel had anything to train"
    if metrics.get("nonfinite"):
        yield "an update was skipped, since its loss or gradient is not finite"
    if metrics.get("batch/skipped_too_long"):
        yield "traces.cut left out actions that do not fit a row with their context; raise batch.row_tokens"
    for name in tallies[0]["means"] if "reward" in metrics else ():
        if name.startswith(rewards.REWARDS) and name not in metrics:
            yield rewards.IDLE.format(name.removeprefix(rewards.REWARDS))
    yield from accounts.losses(metrics)
    for reason in sorted({reason for each in tallies for reason in each["outcomes"]["broken"]}):
        yield f"an episode broke and was left out: {reason}"
