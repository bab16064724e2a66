"""Distils SmolLM2-135M-Instruct from a trained copy of itself, beside outcome-only training on as many episodes.

    .venv/bin/python -m experiments.models.teacher --teacher=runs/diagnosis

The teacher is a finished run of the recipe `diagnosis`. The students have another seed, and no feedback.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from absl import app, flags

import tfrl
from experiments.pages import publish, table
from experiments.results_file import Results, results_of
from tfrl.cli import process
from tfrl.run.config import RunConfig

_TEACHER = flags.DEFINE_string("teacher", "runs/diagnosis", "The teacher's workdir.")
_RUNS = flags.DEFINE_string("runs", "runs/teacher", "The folder of the students' workdirs.")


def students(teacher: str) -> dict[str, RunConfig]:
    plain = tfrl.load_recipe("diagnosis_outcome_only", ["seed=2", "steps=16", "keep_checkpoints=1"])
    credit = tfrl.CreditConfig(outcome=0.0, distill=1.0, teacher=tfrl.SeparateTeacher(teacher, hinted=False))
    return {"Distilled": replace(plain, credit=credit), "Outcome only": plain}


def main(_: Sequence[str]) -> None:
    process.keep_compilations()
    results, configs = Results(results_of(__file__)), students(_TEACHER.value)
    for name, config in configs.items():
        found = tfrl.train(config, Path(_RUNS.value, name))
        results.put(name, {"episodes": found.episodes, "before": found.heldout_before, "after": found.heldout_after})
    runs = {name: results.values[name] for name in configs}
    rows = ([name, str(run["episodes"]), f"{run['before']:.0%}", f"{run['after']:.0%}"] for name, run in runs.items())
    publish({"teacher": table(["Student", "Episodes", "Before", "After"], rows)})


if __name__ == "__main__":
    app.run(main)
