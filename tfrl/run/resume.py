"""Decides whether a config may continue a workdir."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfrl import config as configs
from tfrl.errors import InputError
from tfrl.run.config import RunConfig
from tfrl.run.setup import Setup
from tfrl.tasks.files import digest
from tfrl.workdir import Workdir

# They say how a run is carried out, and not what it learns.
_EXECUTION = (
    "steps",
    "checkpoint_every",
    "eval_every",
    "keep_checkpoints",
    "keep_episode_steps",
    "batch",
    "feedback.deadline_seconds",
    "learn.remat",
    "learn.logit_chunk",
    "rollout.episodes_at_once",
    "rollout.wait_seconds",
    "sampler.slots",
    "sampler.cache_tokens",
    "sampler.prefill_tokens",
    "sandbox.backend",
    "sandbox.workers",
    "sandbox.warm",
    "sandbox.limits.cpu_seconds",
    "sandbox.limits.wall_seconds",
)
_PINNED = {
    "tasks": "the content of tasks",
    "tasks_too_long": "which tasks fit batch.row_tokens",
    "init_from": "the weights in init_from",
}


def check_config(workdir: Workdir, config: RunConfig) -> None:
    stored = workdir.read_config()
    # So that a field which the stored config predates reads as its default. A plug-in that is gone shows below.
    with contextlib.suppress(InputError):
        stored = configs.to_json(configs.from_json(RunConfig, stored))
    changed = [
        f"{name} ({old!r} -> {new!r})"
        for name, old, new in configs.differences(stored, configs.to_json(config))
        if not any(name == free or name.startswith(f"{free}.") for free in _EXECUTION)
    ]
    if changed:
        raise _refusal(workdir, ", ".join(changed))


def pins_of(setup: Setup) -> dict[str, Any]:
    """What the config names but does not fix."""
    folder = Path(setup.config.model).expanduser()
    return {
        "model": str(folder.resolve()) if folder.is_dir() else setup.config.model,
        "revision": setup.source.revision,
        "tasks": digest([*setup.tasks.train, *setup.tasks.heldout]),
        "tasks_too_long": len(setup.tasks.train) - len(setup.trainable),
    }


def check_pins(workdir: Workdir, pins: Mapping[str, Any]) -> None:
    stored = workdir.read_pins()
    for name, what in _PINNED.items():
        if name in pins and stored.get(name) != pins[name]:
            raise _refusal(workdir, what)


def check_restart(workdir: Workdir) -> None:
    """With no checkpoint a run starts over, which is right only if it never got as far as one."""
    stored, last = workdir.read_config(), (workdir.last_metrics() or {"step": 0})["step"]
    if last > stored["checkpoint_every"] or (last and workdir.evaluation(stored["steps"])):
        raise InputError(
            f"{workdir.path} has records up to step {last}, but no whole checkpoint. "
            f"Put {workdir.checkpoints} back, or give a new --workdir"
        )


def _refusal(workdir: Workdir, what: str) -> InputError:
    return InputError(
        f"cannot resume {workdir.path}, because this changed: {what}. "
        f"To go on from its weights, give a new --workdir and --set=init_from={workdir.path}"
    )
