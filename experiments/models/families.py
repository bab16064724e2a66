"""Trains a small random model of each family with LoRA, and compares its exports in transformers and peft.

.venv/bin/python -m experiments.models.families
"""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from absl import app

import tfrl
from experiments.models.reference import FAMILIES, ours, save_random_model, theirs
from experiments.pages import publish, table
from experiments.results_file import Results, results_of
from tfrl.model import hub
from tfrl.run.trained import describe_trained, load_trained

_IDS = np.random.default_rng(0).integers(3, 300, (2, 150))
_COLUMNS = {"loaded": "As loaded", "moved": "Moved by a step", "merged": "Merged export", "adapter": "Adapter in peft"}


def measure(family: str, folder: Path) -> dict[str, float]:
    """The largest difference in any logit, and the sampler's from the learner."""
    save_random_model(base := folder / "base", family)
    settings = [f"model={base}", "lora.rank=4", "steps=1", "tasks.heldout=0"]
    tfrl.train(tfrl.load_recipe("smoke", settings), folder / "run")
    workdir = tfrl.Workdir(folder / "run")
    source, model = describe_trained(workdir)

    def gap(a: np.ndarray, b: np.ndarray) -> float:
        return float(np.abs(a - b)[..., : model.known_ids].max())

    before = np.asarray(ours(*hub.load(source), _IDS))
    after = np.asarray(ours(model, load_trained(workdir, source, model), _IDS))
    return {
        "loaded": gap(before, theirs(base, _IDS)),
        "moved": gap(after, before),
        "merged": gap(after, theirs(tfrl.export(workdir.path, folder / "merged"), _IDS)),
        "adapter": gap(after, theirs(tfrl.export(workdir.path, folder / "adapter", adapter=True), _IDS, adapter=True)),
        "logprob_gap": workdir.read_metrics()[0]["logprob_gap"],
    }


def main(_: Sequence[str]) -> None:
    results = Results(results_of(__file__))
    for family in FAMILIES:
        with tempfile.TemporaryDirectory() as folder:
            results.put(family, measure(family, Path(folder)))
    rows = ([f"`{name}`", *(f"{results.values[name][key]:.0e}" for key in _COLUMNS)] for name in FAMILIES)
    publish({"families": table(["Family", *_COLUMNS.values()], rows)})


if __name__ == "__main__":
    app.run(main)
