"""Whether feedback teaches by itself: the runs of docs/study.md that use no retry of a named action.

    .venv/bin/python -m experiments.study.teaching

It resumes, and each run has one core to itself.
"""

import itertools
import random
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from absl import app, flags

from experiments.pages import publish, table
from experiments.results_file import Results, results_of
from experiments.study.runner import run_missing
from experiments.study.sweeps import RATES, SEEDS, TARGET, TUNING_SEED, Conditions
from tfrl.episode import CaseResult, Step
from tfrl.feedback.differences import difference
from tfrl.sweep.points import Point
from tfrl.tasks.conventions import Conventions

_RUNS = flags.DEFINE_string("runs", "runs/teaching", "The folder of the workdirs.")
_ONLY = flags.DEFINE_string("only", "", "A regular expression. Runs whose names do not match it are left out.")


def of_another_task(case: CaseResult, steps: Sequence[Step]) -> str:
    """That of a training task drawn at random, where its docstring's expression is returned as it is."""
    task, _ = Conventions(plain=0.0).solved("train", -1, random.Random(case.source + steps[-1].action).getrandbits(32))
    expression, scope = task.prompt.partition('"""Return ')[2].partition('."""')[0], dict[str, Any]()
    exec(task.files["kinds.py"] + task.prompt.removesuffix("...") + f"return {expression}", scope)
    call, expected = task.files["test_it.py"].split("assert ")[1].strip().split(" == ")
    return difference(expected, repr(eval(call, scope)))


_ANOTHER = {"feedback.annotators.0.wording": "experiments.study.teaching:of_another_task"}
_DIAGNOSIS: Conditions = {
    "Diagnosis": {"recipe": "diagnosis"},
    "Empty hint": {"recipe": "diagnosis_empty_hint"},
    "Outcome only": {"recipe": "diagnosis_outcome_only"},
    "Another task's diagnosis": {"recipe": "diagnosis", **_ANOTHER},
}
_VALIDATION = {"tasks.evaluate_on": "validation", "seed": TUNING_SEED}
_TUNED = ("Diagnosis", "Empty hint", "Outcome only")
_SETTINGS: Conditions = {
    "The recipe's": {},
    "Learning rate 5e-5": {"learn.learning_rate": 5e-5},
    "Temperature 1, KL 0.05": {"rollout.sampling.temperature": 1, "retry_temperature": 1, "credit.reference_kl": 0.05},
    "Temperature 0.8, groups of 8": {
        "rollout.sampling.temperature": 0.8,
        "retry_temperature": 0.8,
        "groups": 8,
        "group_size": 8,
    },
}

_SHORT = {"horizon": 12, "stop_at": TARGET}
_GRPO = _SHORT | {"recipe": "testbed_outcome_only", "steps": 48, "eval_every": 16}
_UNADVISED = _SHORT | {"recipe": "testbed_interleaved", "credit.interleave": 0.0, "credit.fade": 0.0}
_STEP_CREDIT = {
    "credit.step_penalty": 0.1,
    "credit.step_bonus": 1.0,
    "credit.reference_kl": 0.1,
    "learn.learning_rate": 6e-4,
}
_LONG = {"recipe": "testbed_diagnosis", "stop_at": TARGET}
_CHANNELS: Conditions = {
    "Distillation": _SHORT | {"recipe": "testbed_distill"},
    "Without it: GRPO": _GRPO,
    "Interleaving": _SHORT | {"recipe": "testbed_interleaved"},
    "Without it: verified steps and the KL": _UNADVISED,
    "Step credit and the KL": _SHORT | {"recipe": "testbed_distill", "credit.distill": 0.0, **_STEP_CREDIT},
    "Diagnosis without a reference, 30 steps": _LONG,
}


def named_points() -> Iterator[tuple[str, Point]]:
    for rate in RATES:
        yield f"tuning/GRPO at {rate:g}/{TUNING_SEED}", _GRPO | _VALIDATION | {"learn.learning_rate": rate}
    for (label, setting), arm in itertools.product(_SETTINGS.items(), _TUNED):
        yield f"tuning/{arm}/{label}", {**_DIAGNOSIS[arm], **_VALIDATION, **setting, "sample_budget": 20_000}
    for part, conditions in (("channels", _CHANNELS), ("diagnosis", _DIAGNOSIS)):
        for label, condition in conditions.items():
            yield from ((f"{part}/{label}/{seed}", condition | {"seed": seed}) for seed in SEEDS)


def _tables(runs: Mapping[str, Any]) -> dict[str, str]:
    def of(part: str, conditions: Conditions) -> Iterator[tuple[str, list[Any]]]:
        for label in conditions:
            if found := [runs[name] for seed in SEEDS if (name := f"{part}/{label}/{seed}") in runs]:
                yield label, found

    def each(form: Callable[[Any], str], found: Sequence[Any]) -> str:
        return ", ".join(map(form, found))

    def episodes(run: Any) -> str:
        return str(run["episodes"]) if run["reached"] else f"{run['curve'][-1][1]:.0%} at {run['episodes']}"

    columns: list[Callable[[Any], str]] = [
        lambda run: f"{run['curve'][0][1]:.0%}",
        lambda run: f"{run['curve'][-1][1]:.0%}",
        lambda run: f"{run['sampled'] / 1000:.1f}",
    ]
    real = ([label, *(each(form, found) for form in columns)] for label, found in of("diagnosis", _DIAGNOSIS))
    small = ([label, each(episodes, found)] for label, found in of("channels", _CHANNELS))

    def validated(name: str) -> str:
        return f"{runs[name]['curve'][-1][1]:.0%}" if name in runs else "not run"

    tuned = ([label, *(validated(f"tuning/{arm}/{label}") for arm in _TUNED)] for label in _SETTINGS)
    return {
        "tuned": table(("Settings", *_TUNED), tuned),
        "diagnosis": table(("Hint", "Before", "After", "Sampled tokens, thousands"), real),
        "teaching": table(("Trained by", "Episodes to 80%"), small),
    }


def main(_: Sequence[str]) -> None:
    results = Results(results_of(__file__))
    run_missing({name: point for name, point in named_points() if re.search(_ONLY.value, name)}, results, _RUNS.value)
    publish(_tables(results.values["runs"]))


if __name__ == "__main__":
    app.run(main)
