"""Whether feedback teaches by itself: the runs of docs/study.md that use no retry of a named action.

    .venv/bin/python -m experiments.study.teaching

It resumes, and each run has one core to itself. The parts `tuning` and `diagnosis_tuning` use the validation tasks.
"""

import random
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from absl import app, flags

from experiments.results_file import Results, results_of
from experiments.study.runner import run_missing
from experiments.study.sweeps import SEEDS, TARGET, TUNING_SEED, Conditions
from tfrl.episode import CaseResult, Step
from tfrl.feedback.differences import difference
from tfrl.sweep.points import Point
from tfrl.tasks.conventions import Conventions

_RUNS = flags.DEFINE_string("runs", "runs/teaching", "The folder of the workdirs.")
_ONLY = flags.DEFINE_string("only", "", "A regular expression. Runs whose names do not match it are left out.")

_VALIDATION = {"tasks.evaluate_on": "validation"}


def of_another_task(case: CaseResult, steps: Sequence[Step]) -> str:
    """The diagnosis that a training task drawn at random gets, where its docstring's expression is returned as it is."""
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


def named_points() -> Iterator[tuple[str, Point]]:
    for seed in SEEDS:
        for label, condition in _DIAGNOSIS.items():
            yield f"diagnosis/{label}/{seed}", condition | {"seed": seed}
