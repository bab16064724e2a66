"""Adds up all that is on a device at once, in each phase of a step."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

from tfrl import config as configs
from tfrl.model import device, hub, sharding
from tfrl.model.architecture import Architecture
from tfrl.model.config import Dtype, MeshShape
from tfrl.model.known import ARCHITECTURES
from tfrl.model.transformer import Model, Weights
from tfrl.report.progress import Progress
from tfrl.run import models
from tfrl.run.compile.programs import Compiled, Programs, size
from tfrl.run.compile.target import Target, find_target
from tfrl.run.config import RunConfig
from tfrl.run.teacher import beside, teacher_in_use
from tfrl.run.trained import describe_trained
from tfrl.run.trained_with import is_workdir
from tfrl.sample.handover import needs_copy
from tfrl.workdir import Workdir

_PROGRAMS = ("update", "hand_over", "prefill", "decode")
_SPARE = 0.1  # For fragmentation, and the small programs that are not compiled here.


@dataclass(frozen=True)
class Fit:
    fits: bool
    chips: int
    hosts: int
    bytes_per_chip: int  # In the fullest phase.
    limit_bytes: int
    free: float  # The share of the limit.
    basis: str  # "compiled"; "estimated" by the CPU's compiler; "lower bound" where the arrays alone do not fit.
    phase: str  # The fullest.
    bytes_by_phase: dict[str, dict[str, int]]
    advice: list[str]


class _InFloat16(Model):
    """The CPU's compiler keeps a float32 copy of every bfloat16 array. float16 has the same size, and is left alone."""

    def __post_init__(self) -> None:
        """It is only compiled, so a dtype that cannot train does no harm."""


def fit(config: RunConfig, topology: str) -> Fit:
    """Compiles the train step and the sampler for a topology. It reads no weights and no tasks."""
    configs.validate(config)
    target = find_target(topology)
    # The CPU's compiler cannot take the TPU's kernel, so it gets the loops that a GPU does.
    with sharding.hosts_of(target.host_size), device.compiling_for("gpu" if target.simulated else "tpu"):
        return _fit(config, target)


def _architecture(name: str, revision: str | None) -> Architecture:
    if is_workdir(name):
        return describe_trained(Workdir(name))[1].architecture
    return ARCHITECTURES.get(name) or hub.architecture_of(models.location(name), revision)


def _fit(config: RunConfig, target: Target) -> Fit:
    architecture = _architecture(config.model, config.revision)
    # Most tokenizers have fewer ids than their model, and the rest are masked.
    model = Model(architecture, config.dtype, config.lora, architecture.vocab_size - 1)
    model = model.with_precision(config.precision)
    if target.simulated and config.dtype == "bfloat16":
        model = _InFloat16(architecture, cast(Dtype, "float16"), model.lora, model.known_ids)
    if config.mesh or len(target.devices) > 1:
        mesh = sharding.make_mesh(config.mesh or MeshShape(), architecture, target.devices)
        model = dataclasses.replace(model, mesh=mesh)

    teacher = None
    if separate := teacher_in_use(config.credit):
        other = _architecture(separate.model, separate.revision)
        teacher = beside(model, other, None, other.vocab_size - 1)

    programs, compiled = Programs(config, model, target.devices[0], teacher), dict.fromkeys(_PROGRAMS, Compiled(0, 0))
    phases, basis = _phases(config, model, programs, compiled), "lower bound"
    if max(sum(parts.values()) for parts in phases.values()) <= target.limit_bytes:
        with Progress(len(_PROGRAMS), label="compile") as progress:
            for done, name in enumerate(_PROGRAMS, start=1):
                compiled[name] = getattr(programs, name)()
                progress.update(done)
        phases, basis = _phases(config, model, programs, compiled), "estimated" if target.simulated else "compiled"

    peak, phase = max((sum(parts.values()), name) for name, parts in phases.items())
    free, hosts = 1 - peak / target.limit_bytes, sharding.host_count(model.mesh)
    advice = list(_advice(config, phases[phase])) if free < _SPARE else []
    if hosts > 1 and not config.hosts:
        advice.append("To train on all these hosts, give --set=hosts={}.")
    elif len(target.devices) > 1 and not (config.mesh or config.hosts):
        advice.append("To train on all these chips, give --set=mesh={}.")
    return Fit(free >= 0, len(target.devices), hosts, peak, target.limit_bytes, free, basis, phase, phases, advice)


def _phases(
    config: RunConfig, model: Model, programs: Programs, compiled: dict[str, Compiled]
) -> dict[str, dict[str, int]]:
    state, stale = programs.state, config.staleness

    def copy_of(weights: Weights) -> int:
        return size(programs.for_sampler(weights)) if weights and (stale or needs_copy(model, weights)) else 0

    def samplers(weights: int, caches: int) -> dict[str, int]:
        copies = weights * copy_of(state.params["model"]) + copy_of(state.frozen)
        return {"sampler_weights": copies, "sampler_cache": caches * size(programs.pool)}

    always = {
        "trained_weights": size(state.params),
        "frozen_weights": size(state.frozen),
        "optimizer": size(state.opt_state),
        "teacher": size(programs.teacher or state.teacher),
        "reference": size(state.reference),
        "programs": sum(program.code for program in compiled.values()),
    }
    update = {
        "batch": size(programs.batch),
        "gradient_and_activations": max(compiled["update"].scratch, size(state.params)),
    }
    passes = max(compiled["prefill"].scratch, compiled["decode"].scratch)
    phases = {
        "hand_over": always | samplers(stale + 1, stale) | {"hand_over_scratch": compiled["hand_over"].scratch},
        "sample": always | samplers(stale + 1, stale + 1) | {"sampler_scratch": passes},
        "update": always | samplers(stale, stale) | update,
    }
    return {
        phase: dict(sorted(((name, n) for name, n in parts.items() if n), key=lambda part: -part[1]))
        for phase, parts in phases.items()
    }


def _advice(config: RunConfig, parts: dict[str, int]) -> Iterator[str]:
    """For the three largest parts of the fullest phase."""
    more_chips = "use more chips" if not config.mesh or config.mesh.data == 1 else "lower mesh.data"
    in_bfloat16 = ["set dtype=bfloat16"] * (config.dtype != "bfloat16")
    adapters = ["train adapters (lora.rank=16)" if config.lora is None else "lower lora.rank"]
    in_step = ["set staleness=0"] * bool(config.staleness)
    remedies = {
        "trained_weights": [more_chips, *adapters],
        "optimizer": [more_chips, *adapters],
        "frozen_weights": [*in_bfloat16, more_chips],
        "teacher": [more_chips, *adapters, "set credit.distill=0"],
        "reference": ["set credit.reference_kl=0", more_chips],
        "gradient_and_activations": [
            *["set learn.remat=true"] * (not config.learn.remat),
            *in_bfloat16,
            *["lower batch.rows"] * (config.batch.rows > 1),
            "lower batch.row_tokens and sampler.context, or learn.logit_chunk",
            "raise mesh.tensor",
        ],
        "sampler_weights": [*in_bfloat16, *in_step, "use hosts with more memory, since each holds a whole copy"],
        "sampler_cache": ["lower sampler.cache_tokens", *in_bfloat16, *in_step],
        "sampler_scratch": ["lower sampler.slots or sampler.prefill_tokens"],
    }
    for name in [name for name in parts if name in remedies][:3]:
        yield f"{name} takes {parts[name] / 2**30:.1f} GiB a chip: {', or '.join(remedies[name])}."
