"""Probes, then briefly trains on, task files as they are, and writes experiments/results/public_tasks.json.

    .venv/bin/python experiments/public_tasks.py mbpp.jsonl humanevalpack-python.jsonl

It shows that feedback and gradients arise, and is too short to show learning. A file with a result is passed over.
"""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from absl import app, flags
from results_file import FOLDER, Results

from tfrl.recipes.load import load_recipe
from tfrl.run.probe import probe
from tfrl.run.train import train
from tfrl.tasks.files import TaskFile
from tfrl.workdir import Workdir

_RUNS = flags.DEFINE_string("runs", "runs", "The folder of the workdirs.")
_OUT = flags.DEFINE_string("out", str(FOLDER / "public_tasks.json"), "The file of results.")

# The quickstart, with room for whole functions, and with groups so that `probe` can compare rewards.
_SETTINGS = (
    "steps=3",
    "groups=4",
    "group_size=2",
    "retries=1",
    "rollout.max_steps=4",
    "rollout.sampling.max_tokens=64",
    "sampler.context=1024",
    "batch.row_tokens=1024",
)


def measure(path: Path) -> dict[str, Any]:
    config = dataclasses.replace(load_recipe("quickstart", _SETTINGS), tasks=TaskFile(str(path), heldout_fraction=0))
    workdir = Workdir(Path(_RUNS.value, path.stem))
    probed = probe(dataclasses.replace(config, groups=8))
    train(config, workdir.path)
    rows = workdir.read_metrics()
    groups = [group for step in workdir.episode_steps() for group in workdir.read_groups(step)]
    return {
        "probe": dataclasses.asdict(probed),
        "episodes": sum(len(group.episodes) for group in groups),
        "feedback_by_kind": Counter(note.kind for group in groups for notes in group.feedback for note in notes),
        **{name: [row[name] for row in rows] for name in ("retries", "retries_accepted", "batch/entries", "grad_norm")},
    }


def main(argv: Sequence[str]) -> None:
    results = Results(_OUT.value)
    for path in map(Path, argv[1:]):
        if path.name not in results.values:
            results.put(path.name, measure(path))


if __name__ == "__main__":
    app.run(main)
