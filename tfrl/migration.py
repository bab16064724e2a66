"""How a config that an earlier tfrl stored is read, so that a changed default never changes a run that has begun.

A stored config names the `config_version` under which its run began, and keeps it. That is apart from the versions of
the other formats. To add a field or change a default, raise `CONFIG_VERSION`, and under the new number list the value
that earlier runs had. No field of a stored config is ever read as today's default.
"""

import copy
import dataclasses
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from tfrl import config as configs
from tfrl.errors import InputError

_Config = TypeVar("_Config")

CONFIG_VERSION = 9
_RUN = "run"  # The top level of a `RunConfig`. Other paths hold for any config that has their section.
_BEFORE: dict[int, dict[str, Any]] = {
    2: {
        "run.eval_tasks": None,
        "run.focus": 0.0,
        "rollout.max_unparsed": 0,
        "rollout.replays": 0,
        "rollout.shared_workspace": False,
        "traces.cut": True,
        "synth.kinds": [
            *("comparison", "arithmetic", "logic", "constant", "condition"),
            *("statement", "arguments", "variable", "deleted", "several"),
        ],
    },
    3: {
        "run.curriculum": None,
        "run.helper": {"type": "tfrl.rollout.helpers.at_each_fault:AtEachFault"},
        "credit.advantage": None,
        "credit.policy_loss": None,
        "credit.teacher": None,
        "credit.channels": [],
        "learn.optimizer": None,
        "feedback.public_extra": [],
        "reward.graders": [],
        "reward.solved_at": 1.0,
        "sampler.paged_kernel": False,
    },
    4: {"run.precision": "float32"},
    5: {
        "run.rewinds": 0,
        "run.sample_budget": 0,
        "rollout.examples": [],
        "credit.fade": 0.0,
        "credit.unblamed": 0.0,
        "traces.failed": False,  # In the recipe `offline`.
    },
    6: {"sampler.states": 0},
    7: {  # A whole run's limit.
        f"{section}.install.{name}_seconds": 900.0 for section in ("autoinstall", "tasks") for name in ("test", "suite")
    },
    8: {"credit.takeover": False},
    9: {"autoinstall.install.suite_seconds": 240.0, "tasks.install.suite_seconds": 240.0},
}
# By version, the annotators that joined the built-in ones or a recipe. A user's recipe may have its own too.
_NEW_ANNOTATORS = {5: "tfrl.feedback.diagnosis:Diagnosis", 7: "tfrl.feedback.summaries:Summaries"}


def version_of(record: Mapping[str, Any], where: str | Path) -> int:
    """Of a record that holds a config."""
    version = record.get("config_version", 1)
    if not isinstance(version, int) or version > CONFIG_VERSION:
        raise InputError(f"{where} has config_version {version!r}, and this tfrl reads {CONFIG_VERSION}. Upgrade tfrl.")
    return version


def migrated(stored: Mapping[str, Any], version: int) -> dict[str, Any]:
    """With the fields that it predates, as its run had them."""
    stored = copy.deepcopy(dict(stored))
    for parents, name, old in _changes_after(version, stored):
        if (section := _section(stored, parents)) is not None:
            section.setdefault(name, copy.deepcopy(old))
    return stored


def as_begun(config: _Config, stored: Mapping[str, Any], version: int) -> _Config:
    """`config`, with the old default that `stored` has wherever it has today's."""
    stored, kept = migrated(stored, version), []
    for parents, name, old in _changes_after(version, stored):
        section: Any = config
        for part in parents:
            section = getattr(section, part, None)
        if dataclasses.is_dataclass(section) and (_section(stored, parents) or {}).get(name, ...) == old:
            default = configs.default_of(type(section), name)
            if getattr(section, name) == default != old:
                kept.append(f"{'.'.join((*parents, name))}={old if isinstance(old, str) else json.dumps(old)}")
    new = {name for since, name in _NEW_ANNOTATORS.items() if since > version} - set(configs.plugins(stored))
    if new and "feedback" in stored and (feedback := getattr(config, "feedback", None)):
        old = tuple(each for each in feedback.annotators if f"{type(each).__module__}:{type(each).__name__}" not in new)
        config = dataclasses.replace(config, feedback=dataclasses.replace(feedback, annotators=old))  # type: ignore[type-var]
    return configs.override(config, kept)


def _changes_after(version: int, stored: Mapping[str, Any]) -> Iterator[tuple[list[str], str, Any]]:
    for later in range(version + 1, CONFIG_VERSION + 1):
        for path, old in _BEFORE.get(later, {}).items():
            *parents, name = path.split(".")
            if parents != [_RUN]:
                yield parents, name, old
            elif "checkpoint_every" in stored:
                yield [], name, old


def _section(stored: Any, parents: list[str]) -> dict[str, Any] | None:
    for part in parents:
        stored = stored.get(part) if isinstance(stored, dict) else None
    return stored if isinstance(stored, dict) else None
