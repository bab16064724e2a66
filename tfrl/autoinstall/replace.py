"""Puts a finished build in the place of an earlier one. Of what was there, only tfrl's own files are deleted."""

import dataclasses
import itertools
import json
import logging
import os
import shutil
from pathlib import Path

from tfrl import outputs, storage
from tfrl.autoinstall import record as records
from tfrl.autoinstall import tree
from tfrl.autoinstall.outputs import WORK
from tfrl.autoinstall.record import PROJECT, SOURCE, VENV, Record
from tfrl.errors import InputError
from tfrl.sandbox import workspace

_log = logging.getLogger(__name__)

_WRITTEN = ".tfrl-written.json"  # The hash of each file that the build wrote into a part.
_PARTS = (SOURCE, PROJECT, VENV)
_CODE = (".py", ".pyc", ".pth", ".so", ".ini", ".cfg", ".toml")  # It could change tests that were verified without it.
_EPISODE = outputs.document("an installer's actions", lambda log: {"format_version", "steps", "ending"} <= log.keys())

Files = dict[str, dict[str, str]]  # By part and path.


def begin(folder: Path) -> Record | None:
    """Makes an empty folder for work, and returns the earlier record. Raises `InputError` if a name is taken."""
    work, interrupted = folder / WORK, (folder / WORK).is_dir()
    if (work / records.RECORD).exists():
        _swap(folder)
    earlier = records.read_record(folder)
    has_parts = (earlier.status == "ready" and not earlier.image) if earlier else interrupted
    for path in (folder / name for name in _PARTS):
        if os.path.lexists(path) and not (has_parts and path.is_dir() and not path.is_symlink()):
            raise InputError(
                f"{path} is no part of an environment, and would be replaced. Move it, or choose a new folder"
            )
    outputs.claim(folder / records.EPISODE, _EPISODE)
    workspace.delete(str(work))
    work.mkdir()
    return earlier


def prepare(folder: Path, record: Record, earlier: Record | None) -> Record:
    """Completes the new environment in the folder for work. The earlier one stays as it is."""
    work = folder / WORK
    for name in _PARTS if record.status != "ready" else ():
        workspace.delete(str(work / name))
    new, old, known = _files(work), _files(folder), written(folder)
    ours = known or _as_built(folder, old, earlier)
    aside = next(free for number in itertools.count(1) if not os.path.lexists(free := folder / f"kept-{number}"))
    for part in _PARTS:
        for path, digest in old[part].items():
            if digest in (ours.get(part, {}).get(path), new[part].get(path)):
                continue
            added = bool(known and new[part]) and part != VENV and path not in known.get(part, ())
            stays = added and not path.endswith(_CODE) and _is_free(work / part, path)
            target = (work if stays else aside) / part / path
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(folder / part / path, target, follow_symlinks=False)
    if aside.exists():
        _log.warning("Files that were added to the earlier environment, or changed in it, are in %s.", aside)
    if record.status != "ready":
        return record
    storage.write_atomic(work / _WRITTEN, storage.to_json({"format_version": records.FORMAT_VERSION, **new}))
    return dataclasses.replace(record, digest=records.digest(work))


def commit(folder: Path, record: Record) -> None:
    """Once the record is in the folder for work, the next build finishes what this one does not."""
    work = folder / WORK
    for name in (*_PARTS, records.EPISODE, _WRITTEN):
        if not (work / name).exists():
            (work / f"{name}.none").touch()
    records.write_record(work, record)
    _swap(folder)


def written(folder: Path) -> Files:
    """Empty for an environment that has no such list."""
    try:
        listed = json.loads(storage.read(folder / _WRITTEN) or b"")
        return {part: dict(listed[part]) for part in _PARTS}
    except (ValueError, KeyError, TypeError):
        return {}


def _swap(folder: Path) -> None:
    work = folder / WORK
    for name in (*_PARTS, records.EPISODE, _WRITTEN):
        if os.path.lexists(folder / name) and ((work / name).exists() or (work / f"{name}.none").exists()):
            os.rename(folder / name, work / f"{name}.old")
        if (work / name).exists():
            os.rename(work / name, folder / name)
    os.rename(work / records.RECORD, folder / records.RECORD)


def _files(folder: Path) -> Files:
    return {part: tree.hashes(folder / part, bytecode=True) for part in _PARTS}


def _as_built(folder: Path, files: Files, record: Record | None) -> Files:
    """What the record's digest vouches for."""
    if not record or record.digest != records.digest(folder):
        return {}
    return {**files, SOURCE: files[PROJECT]}


def _is_free(root: Path, path: str) -> bool:
    """Whether nothing has the name, and the way to it holds no file and no link."""
    way = [root / parent for parent in Path(path).parents if os.path.lexists(root / parent)]
    return not os.path.lexists(root / path) and all(step.is_dir() and not step.is_symlink() for step in way)
