"""Trains SmolLM2-135M-Instruct on annotated traces alone, beside supervised training on their successes.

    .venv/bin/python -m experiments.traces.offline --runs=runs/offline

The traces are those of a scripted agent that makes mistakes, in the real sandbox and in mini-swe-agent's format.
"""

import json
import random
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from absl import app, flags

from experiments.pages import publish, table
from experiments.results_file import Results, results_of
from experiments.traces.scripted import Plan, as_mini_swe_agent, play, shell
from experiments.traces.shell_repairs import TEST, QuickShell, sed
from tfrl.cli import process
from tfrl.credit.config import BatchShape, CreditConfig
from tfrl.episode import Call, Sampling
from tfrl.learn.config import LearnConfig
from tfrl.rollout.config import RolloutConfig
from tfrl.rollout.tools import Submit
from tfrl.run.annotate import annotate
from tfrl.run.config import RunConfig, Traces
from tfrl.sample.config import SamplerConfig
from tfrl.tasks.repairs import Repairs
from tfrl.tasks.task import Task

_RUNS = flags.DEFINE_string("runs", "runs/offline", "The folder for the traces and the workdirs.")
_SEEDS = flags.DEFINE_list("seeds", ["0"], "Each draws its own held-out tasks and order of traces.")
_ARMS = flags.DEFINE_list("arms", ["annotated", "successes", "both"], "What to train on.")
_TUNE = flags.DEFINE_boolean("tune", False, "Evaluates on the validation tasks, and records nothing.")

TRACES, PER_STEP = 256, 32
_NAMES = {
    "annotated": "Every step without a fault, of all traces",
    "successes": "Every step of the solved traces (supervised)",
    "both": "Every step without a fault, of the solved traces",
}


def plan(task: Task) -> Plan:
    """Half the first edits are wrong, and after half of those the agent gives up."""
    rng, [(path, right)] = random.Random(task.id), (task.reference or {}).items()
    start, moves = task.files[path], list[Call | str]()
    moves += ["I will look at the file first."] * (rng.random() < 0.15)
    moves += [shell(f"cat src/{path}")] * (rng.random() < 0.2)
    moves += [shell(f"cat {path}")] * (1 + (rng.random() < 0.15))
    if rng.random() < 0.5:
        number = list(re.finditer(r"\d+", start))[-1]
        other = rng.choice([digit for digit in "23456789" if digit not in start])
        wrong = start[: number.start()] + other + start[number.end() :]
        moves += [shell(sed(path, start, wrong) or "true"), shell(TEST)]
        if rng.random() < 0.5:
            return [*moves, Call("submit")]
        if undo := None if sed(path, wrong, right) else sed(path, wrong, start):
            moves.append(shell(undo))
        start = start if undo else wrong
    return [*moves, shell(sed(path, start, right) or "true"), shell(TEST), Call("submit")]


def write_traces(folder: Path) -> dict[str, int]:
    if not (traces := folder / "traces.jsonl").exists():
        tasks = Repairs(train=TRACES).load(100).train
        episodes = [group.episodes[0] for group in play(tasks, list(map(plan, tasks)))]
        folder.mkdir(parents=True, exist_ok=True)
        traces.write_text("".join(json.dumps(as_mini_swe_agent(episode)) + "\n" for episode in episodes))
    found = annotate([traces], folder / "annotated.jsonl")
    solved = [line for line in (folder / "annotated.jsonl").read_text().splitlines(True) if json.loads(line)["solved"]]
    (folder / "successes.jsonl").write_text("".join(solved))
    faulty = {(piece["trace"], piece["step"]) for piece in found["feedback"] if piece["fault"]}
    return {"traces": found["traces"], "solved": len(solved), "steps": found["steps"], "faulty_steps": len(faulty)}


def recipe(folder: Path, arm: str, seed: int) -> RunConfig:
    """All arms see as many traces, so the successes come round more than once."""
    steps = TRACES // PER_STEP
    return RunConfig(
        model="HuggingFaceTB/SmolLM2-135M-Instruct",
        tasks=Repairs(train=1),
        traces=Traces(
            str(folder / ("annotated.jsonl" if arm == "annotated" else "successes.jsonl")), PER_STEP, cut=True
        ),
        groups=0,
        steps=steps,
        seed=seed,
        keep_checkpoints=1,
        rollout=RolloutConfig(
            system="Reply with one command.",
            syntax="line",
            tools=(QuickShell(), Submit()),
            max_steps=6,
            sampling=Sampling(max_tokens=28),
        ),
        sampler=SamplerConfig(context=1024, cache_tokens=16384),
        credit=CreditConfig(outcome=0.0, **{"successes" if arm == "successes" else "blameless": 1.0}),
        batch=BatchShape(row_tokens=768),
        learn=LearnConfig(learning_rate=1.2e-4, updates=32, warmup_steps=1, decay_steps=steps - 1),
    )


def main(_: Sequence[str]) -> None:
    process.keep_compilations()
    from tfrl.run.train import train

    folder, results = Path(_RUNS.value), Results(results_of(__file__))
    results.put("traces", write_traces(folder))
    for seed, arm in ((int(seed), arm) for seed in _SEEDS.value for arm in _ARMS.value):
        config, name = recipe(folder, arm, seed), f"{arm}-{seed}"
        if _TUNE.value:
            print(train(replace(config, tasks=Repairs(train=1, evaluate_on="validation")), folder / f"tune-{name}"))
        elif name not in results.values.get("runs", {}):
            result = train(config, folder / name)
            results.put(name, {"before": result.heldout_before, "after": result.heldout_after}, within="runs")
    rows = []
    for arm, title in _NAMES.items():
        if runs := [run for name, run in sorted(results.values.get("runs", {}).items()) if name.startswith(arm)]:
            means = [f"{fmean(run[when] for run in runs):.0%}" for when in ("before", "after")]
            rows.append([title, *means, ", ".join(f"{run['after']:.0%}" for run in runs)])
    publish({"offline": table(["Trained on", "Before", "After", "By seed"], rows)})


if __name__ == "__main__":
    process.restart_with_tuned_malloc()
    app.run(main)
