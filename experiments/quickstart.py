"""Trains the three quickstarts on as many episodes, and writes their plot and figures to experiments/results/.

    .venv/bin/python experiments/quickstart.py

It resumes, and takes up the workdir of `make quickstart`. A recipe that --recipes leaves out keeps its stored figures.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from absl import app, flags

from tfrl.recipes.load import load_recipe
from tfrl.report.chart import line_chart
from tfrl.run.train import train
from tfrl.workdir import Workdir

_RUNS = flags.DEFINE_string("runs", "runs", "The folder of the workdirs.")
_SEED = flags.DEFINE_integer("seed", 0, "The seed of all three runs.")

_RESULTS = Path(__file__).with_name("results")
_RECIPES = {
    "quickstart": "retries with hints",
    "quickstart_interleaved": "interleaved feedback",
    "quickstart_outcome_only": "outcome only (GRPO)",
}
_CHOSEN = flags.DEFINE_list("recipes", list(_RECIPES), "The recipes to run.")


def figures(workdir: Workdir) -> dict[str, Any]:
    metrics, evaluations = workdir.read_metrics(), workdir.evaluations()
    groups = [group for step in workdir.episode_steps() for group in workdir.read_groups(step)]
    played = [pair for group in groups for pair in zip(group.episodes, group.feedback, strict=True)]
    copied = [
        any(piece.suggestion == step.action for piece in feedback if (piece.step, piece.attempt) == (step.index, 0))
        for episode, feedback in played
        for step in episode.steps
        if step.attempt
    ]
    return {
        "heldout_tasks": evaluations[-1]["tasks"],
        "solved_by_episodes": {summary["episodes"]: summary["solved"] for summary in evaluations},
        "solved_by_bug": evaluations[-1]["by_tag"]["bug"],
        "training_episodes": len(played),
        "training_episodes_solved": sum(episode.solved for episode, _ in played),
        "training_episodes_solved_without_help": sum(episode.solved and not episode.helped for episode, _ in played),
        "steps_with_a_gradient": sum(row["grad_norm"] > 0 for row in metrics),
        "retries": sum(row["retries"] for row in metrics),
        "retries_accepted": len(copied),
        "retries_accepted_that_copy_the_hint": sum(copied),
    }


def main(argv: Sequence[str]) -> None:
    path, curves = _RESULTS / "quickstart.json", {}
    results = json.loads(path.read_text()) if path.exists() else {}
    results = results if results.get("seed") == _SEED.value else {"seed": _SEED.value}
    for recipe, label in _RECIPES.items():
        if recipe in _CHOSEN.value or recipe not in results:
            workdir = Workdir(Path(_RUNS.value) / f"{recipe}-{_SEED.value}")
            config = load_recipe(recipe, [f"seed={_SEED.value}"])
            if not workdir.evaluation(config.steps):
                train(config, workdir.path)
            results[recipe] = figures(workdir)
        solved, tasks = results[recipe]["solved_by_episodes"], results[recipe]["heldout_tasks"]
        curves[label] = [(int(episodes), count / tasks) for episodes, count in solved.items()]
    chart = line_chart(curves, "Held-out repairs, without hints", "training episodes", "tasks solved", percent=True)
    (_RESULTS / "quickstart.svg").write_text(chart)
    path.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    app.run(main)
