"""How a config that an earlier tfrl stored is read, so that a changed default never changes a run that has begun.

A stored config names the `config_version` under which its run began, and keeps it. That is apart from the versions of
the other formats. To change a default, raise `CONFIG_VERSION` and list the field's old value under the new number. A
new field needs an entry only if its default is not what runs did without it.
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

CONFIG_VERSION = 2
_BEFORE: dict[int, dict[str, Any]] = {
    2: {
        "rollout.replays": 0,
        "rollout.shared_workspace": False,
        "traces.cut": True,
        "synth.kinds": [
            *("comparison", "arithmetic", "logic", "constant", "condition"),
            *("statement", "arguments", "variable", "deleted", "several"),
        ],
    },
}


def version_of(record: Mapping[str, Any], where: str | Path) -> int:
    """Of a record that holds a config."""
    version = record.get("config_version", 1)
    if not isinstance(version, int) or version > CONFIG_VERSION:
        raise InputError(f"{where} has config_version {version!r}, and this tfrl reads {CONFIG_VERSION}. Upgrade tfrl.")
    return version


def migrated(stored: Mapping[str, Any], version: int) -> dict[str, Any]:
    """With the fields that it predates, where its run went without today's default."""
    stored = copy.deepcopy(dict(stored))
    for parents, name, old in _changes_after(version):
        if (section := _section(stored, parents)) is not None:
            section.setdefault(name, old)
    return stored


def as_begun(config: _Config, stored: Mapping[str, Any], version: int) -> _Config:
    """`config`, with the old default that `stored` has wherever it has today's."""
    stored, kept = migrated(stored, version), []
    for parents, name, old in _changes_after(version):
        section: Any = config
        for part in parents:
            section = getattr(section, part, None)
        if dataclasses.is_dataclass(section) and (_section(stored, parents) or {}).get(name, ...) == old:
            default = configs.default_of(type(section), name)
            if getattr(section, name) == default != old:
                kept.append(f"{'.'.join((*parents, name))}={json.dumps(old)}")
    return configs.override(config, kept)


def _changes_after(version: int) -> Iterator[tuple[list[str], str, Any]]:
    for later in range(version + 1, CONFIG_VERSION + 1):
        for path, old in _BEFORE.get(later, {}).items():
            *parents, name = path.split(".")
            yield parents, name, old


def _section(stored: Any, parents: list[str]) -> dict[str, Any] | None:
    for part in parents:
        stored = stored.get(part) if isinstance(stored, dict) else None
    return stored if isinstance(stored, dict) else None
