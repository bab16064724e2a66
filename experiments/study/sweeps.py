"""The runs of the study in docs/study.md. Each of `PARTS` is a sweep, so one can also be run on its own:

tfrl sweep experiments/study/sweeps.py:horizons --workdir=runs/horizons
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from tfrl.recipes import builtin
from tfrl.run.config import RunConfig
from tfrl.sweep.points import Point, product, vary
from tfrl.testbed import language
from tfrl.testbed.mentor import ANNOTATORS
from tfrl.testbed.tasks import Chains

RESULTS = Path(__file__).with_name("results") / "study.json"
TARGET = 0.8
SEEDS, TUNING_SEED = (1, 2, 3), 100
RATES = (3e-4, 6e-4, 1.2e-3)

Conditions = dict[str, Point]

_MENTOR = f"feedback.annotators.{len(ANNOTATORS) - 1}"
_ONLY_MENTOR = {"feedback.annotators": [{"type": "tfrl.testbed.mentor:Mentor"}]}
_OUTCOME = {"recipe": "testbed_outcome_only"}
_DENSE = _OUTCOME | {"groups": 4, "group_size": 4, "credit.discount": 0.0}
_CHANNELS = {
    "interleave": {"credit.interleave": 0.03},
    "step credit": {"credit.step_penalty": 0.5, "credit.step_bonus": 0.5},
    "distill": {"credit.distill": 1.0},
    "retry": {"credit.retry": 1.0, "credit.follow": 1.0, "credit.verified": 1.0},
}


def _channels(*names: str) -> dict[str, Any]:
    """These on and the others off, whatever the recipe's defaults."""
    weights = {field: weight * (name in names) for name, own in _CHANNELS.items() for field, weight in own.items()}
    return {"recipe": "testbed", "credit.distill_steps": 16, **weights}


METHODS: dict[str, dict[str, Any]] = {
    "feedback": {"recipe": "testbed"},
    "GRPO": _OUTCOME,
    "PPO": _OUTCOME | {"credit.value": 0.5, "groups": 64, "group_size": 1},
    "shaping": _DENSE | {"credit.shaping": 1.0, "reward.fraction": 1.0},
    "outcome model": _OUTCOME | _ONLY_MENTOR | {"credit.outcome_model": 1.0, "groups": 7, "demonstrations": 8},
    "process model": _DENSE | _ONLY_MENTOR | {"credit.process_model": 1.0},
    "own successes": _OUTCOME | {"credit.outcome": 0.0, "credit.reference_kl": 0.0, "credit.successes": 1.0},
    "reference": _channels() | {"groups": 0, "demonstrations": 16, "credit.imitate": 1.0},
}
_LARGE_STEPS = ("GRPO", "PPO", "outcome model", "own successes")  # Of 64 episodes. The others' have 16.


def _run(method: str, horizon: int, episodes: int, every: int) -> dict[str, Any]:
    """At most `episodes`, with an evaluation after `every` of them."""
    size = 64 if method in _LARGE_STEPS else 16
    return METHODS[method] | {
        "horizon": horizon,
        "steps": episodes // size,
        "eval_every": every // size,
        "stop_at": TARGET,
    }


def _tuned(method: str, horizon: int, episodes: int, every: int) -> dict[str, Any]:
    return _run(method, horizon, episodes, every) | {"learn.learning_rate": best_rate(method)}


def best_rate(method: str) -> float:
    """The one that reached the target first or, if none did, whose last three evaluations were best."""
    runs = json.loads(RESULTS.read_text())["runs"]

    def rank(rate: float) -> tuple[float, float]:
        run = runs[f"tuning/{method} at {rate:g}/{TUNING_SEED}"]
        return run["episodes"] if run["reached"] else float("inf"), -sum(share for _, share in run["curve"][-3:])

    return min(RATES, key=rank)


def _tuning() -> Conditions:
    """On the shortest tasks, where every method has some successes to learn from."""
    found = {}
    for method in METHODS:
        run = _run(method, 4, 3072, 256) | {"tasks.evaluate_on": "validation"}
        run |= _channels(*_CHANNELS) if method == "feedback" else {}
        found |= {f"{method} at {rate:g}": run | {"learn.learning_rate": rate} for rate in RATES}
    return found


def _horizon_conditions() -> Conditions:
    return {
        "feedback at 4": _tuned("feedback", 4, 1024, 32),
        "feedback at 12": _tuned("feedback", 12, 512, 32),
        "feedback at 30": _tuned("feedback", 30, 512, 16),
        "GRPO at 4": _tuned("GRPO", 4, 10240, 256),
        "GRPO at 12": _tuned("GRPO", 12, 6144, 1024),
        "reference at 30": _tuned("reference", 30, 512, 16),
        **{f"{method} at 30": _tuned(method, 30, 2048, 64) for method in ("shaping", "process model")},
        **{f"{method} at 30": _tuned(method, 30, 2048, 512) for method in _LARGE_STEPS},
        "GRPO at 30": _tuned("GRPO", 30, 4096, 1024),
    }


def _hint_conditions() -> Conditions:
    run = _tuned("feedback", 12, 768, 32) | {"credit.hints.spelt_out": []}
    return {
        "diagnosis": run,
        "verdict only": run | {f"{_MENTOR}.vague": 1.0, "feedback.gate.enabled": False},
        "reference": _tuned("reference", 12, 512, 32),
    }


def _quality_conditions() -> Conditions:
    run = _tuned("feedback", 12, 512, 32)
    found = {"0%, gate off": run | {"feedback.gate.enabled": False}}
    for kind in ("wrong", "vague"):
        for share in (0.2, 0.5):
            for gate in ("on", "off"):
                faulty = {f"{_MENTOR}.{kind}": share, "feedback.gate.enabled": gate == "on"}
                found[f"{share:.0%} {kind}, gate {gate}"] = run | faulty
    return found


def real_feedback() -> RunConfig:
    """The quickstart's model and method, on test-bed tasks that cannot be solved in fewer than eight steps."""
    config = builtin.quickstart()
    return replace(
        config,
        tasks=Chains(horizon=10, heldout=32),
        steps=6,
        eval_every=0,
        groups=12,
        rollout=replace(config.rollout, tools=language.ROLLOUT.tools, max_steps=11),
        sampler=replace(config.sampler, context=1024, cache_tokens=24576),
        feedback=replace(config.feedback, annotators=ANNOTATORS),
        batch=replace(config.batch, row_tokens=768),
        learn=replace(config.learn, updates=24, decay_steps=7),
    )


def real_outcome_only() -> RunConfig:
    config, grpo = real_feedback(), builtin.quickstart_outcome_only()
    rollout = replace(config.rollout, sampling=grpo.rollout.sampling)
    return replace(config, steps=8, groups=4, group_size=4, rollout=rollout, credit=grpo.credit)


def _real_model_conditions() -> Conditions:
    here = "experiments/study/sweeps.py"
    return {"feedback": {"recipe": f"{here}:real_feedback"}, "GRPO": {"recipe": f"{here}:real_outcome_only"}}


# In the order in which they run. Each has its conditions and their seeds.
PARTS: dict[str, tuple[Callable[[], Conditions], tuple[int, ...]]] = {
    "tuning": (_tuning, (TUNING_SEED,)),
    "horizons": (_horizon_conditions, SEEDS),
    "hints": (_hint_conditions, SEEDS),
    "quality": (_quality_conditions, SEEDS),
    "real_model": (_real_model_conditions, SEEDS[:1]),
}


def named_points(part: str) -> Iterator[tuple[str, Point]]:
    conditions, seeds = PARTS[part]
    for label, condition in conditions().items():
        for point in product(condition, vary("seed", seeds)):
            yield f"{part}/{label}/{point['seed']}", point


def _sweep(part: str) -> Callable[[], list[Point]]:
    return lambda: [point for _, point in named_points(part)]


tuning, horizons, hints, quality, real_model = map(_sweep, PARTS)
