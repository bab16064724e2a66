"""Trains with slow tools in synchronous and asynchronous mode, and writes experiments/results/asynchronous_*.json.

    .venv/bin/python experiments/asynchronous.py                      # The tiny model, on a toy task.
    .venv/bin/python experiments/asynchronous.py --recipe=quickstart  # About three times `make quickstart`.

A short run first finds how long a tool must wait, for a step's waits to equal its sampling and update. A staleness that
has its result is not run again.
"""

import asyncio
import random
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from absl import app, flags
from results_file import FOLDER, Results

from tfrl.config import override
from tfrl.credit.config import BatchShape
from tfrl.episode import Episode, Sampling, ToolSpec
from tfrl.feedback.review import FeedbackConfig
from tfrl.learn.config import LearnConfig
from tfrl.model.hub import TINY
from tfrl.recipes.load import load_recipe
from tfrl.rollout.config import RolloutConfig
from tfrl.rollout.tools import Outcome, Tool, Workspace
from tfrl.run.bench.episodes import bench_episodes
from tfrl.run.config import RunConfig
from tfrl.run.setup import prepare
from tfrl.run.stop import Stop
from tfrl.run.train import Run
from tfrl.tasks.rewards import RewardConfig
from tfrl.tasks.task import Split, Task, Verdict
from tfrl.workdir import Workdir

_RECIPE = flags.DEFINE_string("recipe", "toy", "`toy`, or a recipe.")
_SET = flags.DEFINE_multi_string("set", [], "Overrides a field of the recipe, as a.b=value.")
_STALENESS = flags.DEFINE_list("staleness", ["0", "2"], "The runs. Speed-ups are against the first.")
_OUT = flags.DEFINE_string("out", None, "The file of results.")

_TRIAL_WAIT = 0.25
_ON_DEVICE = ("prefill", "decode", "pack", "update")


@dataclass(frozen=True)
class Slow:
    tool: Tool
    seconds: float

    @property
    def spec(self) -> ToolSpec:
        return self.tool.spec

    async def run(self, args: Mapping[str, str], workspace: Workspace) -> Outcome:
        await asyncio.sleep(self.seconds)
        return await self.tool.run(args, workspace)


@dataclass(frozen=True)
class Ping:
    spec = ToolSpec("test", "Answers.")

    async def run(self, args: Mapping[str, str], workspace: Workspace) -> Outcome:
        return Outcome("Done.")


@dataclass(frozen=True)
class Noise:
    """Long prompts of random letters, so that even the tiny model keeps the device busy."""

    def load(self, seed: int) -> Split:
        rng, files, tests = random.Random(seed), {"a.py": "x = 0\n"}, {"test_a.py": "assert x\n"}
        prompts = ("".join(rng.choices("bcfgjkmqvwxz", k=1500)) for _ in range(400))
        return Split([Task(str(n), prompt, files, tests, asserts_on="a.py") for n, prompt in enumerate(prompts)], [])


def share_of_calls(task: Task, episode: Episode, verdict: Verdict) -> float:
    return fmean(step.status == "ok" for step in episode.steps)


def toy() -> RunConfig:
    """Plain GRPO teaches the tiny model to call its one tool on each of four turns. At first it does on a fifth."""
    return RunConfig(
        model=TINY,
        tasks=Noise(),
        steps=40,
        groups=8,
        group_size=4,
        reward=RewardConfig(all_tests=0.0, own=(share_of_calls,)),
        rollout=RolloutConfig(system="", syntax="line", tools=(Ping(),), max_steps=4, sampling=Sampling(max_tokens=2)),
        feedback=FeedbackConfig(annotators=()),
        batch=BatchShape(row_tokens=2048),
        learn=LearnConfig(learning_rate=2e-3),
    )


def slowed(config: RunConfig, seconds: float) -> RunConfig:
    tools = tuple(Slow(tool, seconds) for tool in config.rollout.tools)
    return replace(config, rollout=replace(config.rollout, tools=tools))


def wait_for_parity(config: RunConfig) -> float:
    parts = bench_episodes(replace(slowed(config, _TRIAL_WAIT), steps=3))["seconds_by_part"]
    return _TRIAL_WAIT * sum(parts[name] for name in _ON_DEVICE) / parts["tools"]


def measure(config: RunConfig) -> dict[str, Any]:
    """The rate leaves out the steps that compile or fill the pipeline, and those that only drain it."""
    config, ends = replace(config, checkpoint_every=config.steps, eval_every=0), []
    with tempfile.TemporaryDirectory() as folder, (workdir := Workdir(folder)).lock():
        Run(prepare(config), workdir, Stop()).loop(lambda metrics: ends.append(time.perf_counter()))
        rows, evaluations = workdir.read_metrics(), workdir.evaluations()
    steady = ends[config.staleness + 1 : len(ends) - config.staleness]
    seconds = (steady[-1] - steady[0]) / (len(steady) - 1)
    return {
        "episodes_per_hour": 3600 * config.groups * config.group_size / seconds,
        "seconds_per_step": seconds,
        "device_seconds_per_step": fmean(sum(row[f"seconds/{name}"] for name in _ON_DEVICE) for row in rows[2:]),
        "most_staleness": max(row["staleness"] for row in rows),
        "clip_fraction": fmean(row["clip_fraction"] for row in rows),
        "logprob_gap": fmean(row["logprob_gap"] for row in rows),
        "reward_by_five_steps": [fmean(row["reward"] for row in rows[at : at + 5]) for at in range(0, len(rows), 5)],
        "heldout": [summary["pass_at_1"] for summary in evaluations],
    }


def main(argv: Sequence[str]) -> None:
    config = override(toy(), _SET.value) if _RECIPE.value == "toy" else load_recipe(_RECIPE.value, _SET.value)
    results = Results(_OUT.value or FOLDER / f"asynchronous_{_RECIPE.value.rpartition(':')[2]}.json")
    if "wait_seconds" not in results.values:
        results.put("wait_seconds", wait_for_parity(config))
    config, rates = slowed(config, results.values["wait_seconds"]), {}
    for staleness in _STALENESS.value:
        if (name := f"staleness_{staleness}") not in results.values:
            results.put(name, measure(replace(config, staleness=int(staleness))))
        rates[name] = results.values[name]["episodes_per_hour"]
    results.put("speedup", {name: rate / next(iter(rates.values())) for name, rate in rates.items()})


if __name__ == "__main__":
    app.run(main)
