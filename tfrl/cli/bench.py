"""The command that runs benchmarks."""

from collections.abc import Sequence

from absl import flags

from tfrl.cli.command import Command, Result
from tfrl.errors import InputError, did_you_mean


def _step(given: flags.FlagValues, overrides: Sequence[str]) -> Result:
    from tfrl.config import override
    from tfrl.run.bench.step import StepConfig, bench_step

    return bench_step(override(StepConfig(feedback=given.feedback), overrides))


# Each with the flags that it takes.
_WORKLOADS = {
    "step": (_step, ("model", "steps", "feedback")),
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
    fields = [f"{flag}={given[flag].value}" for flag in ("model", "steps") if given[flag].present]
    return workload(given, [*fields, *given.set])


COMMANDS = {
    "bench": Command(
        "Measures a step of fixed size, whole episodes through the training loop, or the sandbox.",
        _bench,
        optional={
            "model": "For step and episodes: a Hugging Face name or a folder.",
            "steps": "For step and episodes: how many to measure, after those that compile.",
        },
        switches={"feedback": "For step: a teacher also scores every completion after a hint."},
        overrides=True,
        arguments="|".join(_WORKLOADS),
    ),
}
