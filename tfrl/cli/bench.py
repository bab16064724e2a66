"""The command that runs benchmarks."""

from collections.abc import Sequence

from absl import flags

import tfrl
from tfrl.cli.command import Command, Result, assignments
from tfrl.errors import InputError, did_you_mean


def _step(given: flags.FlagValues, overrides: Sequence[str]) -> Result:
    return tfrl.bench_step(tfrl.override(tfrl.StepConfig(feedback=given.feedback), overrides))


def _episodes(given: flags.FlagValues, overrides: Sequence[str]) -> Result:
    return tfrl.bench_episodes(tfrl.load_recipe(given.recipe or "quickstart", ["steps=4", *overrides]))


def _sandbox(given: flags.FlagValues, overrides: Sequence[str]) -> Result:
    return tfrl.bench_sandbox(tfrl.override(tfrl.SandboxBenchConfig(), overrides))


def _accelerator(given: flags.FlagValues, overrides: Sequence[str]) -> Result:
    config = tfrl.override(tfrl.AcceleratorConfig(), overrides)
    return tfrl.bench_accelerator(config, given.out or "accelerator.json")


def _failure(result: Result) -> str | None:
    return f"these parts failed: {', '.join(result['failed'])}. See {result['out']}" if result.get("failed") else None


# Each with the flags that it takes.
_WORKLOADS = {
    "step": (_step, ("model", "steps", "precision", "feedback")),
    "episodes": (_episodes, ("model", "steps", "precision", "recipe")),
    "sandbox": (_sandbox, ()),
    "accelerator": (_accelerator, ("steps", "out")),
}


def _bench(given: flags.FlagValues, arguments: Sequence[str]) -> Result:
    name = " ".join(arguments)
    if name not in _WORKLOADS:
        nearest = did_you_mean(name, _WORKLOADS)
        raise InputError(f"there is no benchmark {name!r}.{nearest} Give one of {', '.join(_WORKLOADS)}")
    workload, takes = _WORKLOADS[name]
    for flag in given:
        if given[flag].present and flag not in (*takes, "set", "json"):
            raise InputError(f"bench {name} takes no --{flag}. See `tfrl bench --help`")
    return workload(given, [*assignments(given, {name: name for name in ("model", "steps", "precision")}), *given.set])


COMMANDS = {
    "bench": Command(
        "Measures a step of fixed size, whole episodes through the training loop, the sandbox, or a GPU or TPU.",
        _bench,
        optional={
            "model": "For step and episodes: a Hugging Face name or a folder.",
            "steps": "For all but sandbox: how many to measure, after those that compile.",
            "precision": "For step and episodes: float32, mixed or auto.",
            "recipe": "For episodes: a built-in recipe or FILE.py:function. By default, quickstart.",
            "out": "For accelerator: the file that gets the result. By default, accelerator.json.",
        },
        switches={"feedback": "For step: a teacher also scores every completion after a hint."},
        overrides=True,
        arguments="|".join(_WORKLOADS),
        failure=_failure,
    ),
}
