"""Checkpoints on Orbax, each a folder named by its step.

A folder holds one Orbax item for each part of the state, and a manifest with the size and checksum of every file. It
gets its name only once it is whole. The frozen weights and the reference are left out: the source model has them.
"""

import contextlib
import json
import logging
import os
import shutil
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp

from tfrl.errors import InputError, RunError
from tfrl.learn.state import TrainState, named_leaves

FORMAT_VERSION = 3
_MANIFEST = "manifest.json"
_COUNTERS = ("step", "nonfinite_steps", "nonfinite_in_a_row")
_log = logging.getLogger(__name__)


class _Damaged(Exception):
    """A checkpoint is cut short or corrupt."""


class Checkpoints:
    """The checkpoints of one run, for its one writer. It keeps the newest `keep`."""

    def __init__(self, folder: Path, keep: int = 2) -> None:
        if keep < 1:
            raise InputError(f"The number of checkpoints to keep is {keep}. Give 1 or more.")
        self._folder, self._keep = Path(folder).absolute(), keep

    def latest_step(self) -> int | None:
        """The newest checkpoint's step. Only `restore` checks that it is whole."""
        return max(_steps(self._folder), default=None)

    def save(self, step: int, state: TrainState) -> None:
        """Returns once the checkpoint is on disk. Saving a step again replaces it."""
        final = _path(self._folder, step)
        partial = final.with_suffix(".partial")
        items = _items(state)
        try:
            self._clean()
            partial.mkdir(parents=True)
            for name, item in items.items():
                with _orbax() as checkpointer:
                    checkpointer.save(partial / name, args=ocp.args.PyTreeSave(named_leaves(item)))
            _write_manifest(partial, items)
            if final.exists():
                final.rename(final.with_suffix(".old"))
            partial.rename(final)
            _sync(self._folder)
            # Renamed first, so that a kill in the middle of deleting leaves nothing that looks like a checkpoint.
            for old in _steps(self._folder)[: -self._keep]:
                if old != step:
                    _path(self._folder, old).rename(_path(self._folder, old).with_suffix(".old"))
            self._clean()
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
            shutil.rmtree(partial, ignore_errors=True)
            raise RunError(f"Cannot save the checkpoint {final}: {error}") from error

    def restore(self, template: TrainState) -> TrainState | None:
        """The newest whole checkpoint, or None. Damaged ones are set aside with a warning.

        `template` gives the shapes, the shardings, the frozen weights and the reference. So that two states never
        exist at once, its other arrays are deleted, unless the result is None.
        """
        self._clean()
        items = _items(template)
        for step in reversed(_steps(self._folder)):
            path = _path(self._folder, step)
            try:
                saved = _verify(path)
            except _Damaged as damage:
                aside = path.with_suffix(".damaged")
                shutil.rmtree(aside, ignore_errors=True)
                path.rename(aside)
                _log.warning("The checkpoint %s is damaged (%s), and was set aside as %s.", path, damage, aside.name)
                continue
            for name in sorted({*saved, *items}):
                _check_shapes(path, name, saved.get(name, {}), items.get(name))
            restored = {name: _load(path / name, item, consume=True) for name, item in items.items()}
            return template._replace(**restored.pop("counters"), **restored)
        return None

    def _clean(self) -> None:
        damaged = sorted(self._folder.glob("*.damaged"))[: -self._keep]
        for path in [*self._folder.glob("*.partial"), *self._folder.glob("*.old"), *damaged]:
            if path.stem.isdecimal():
                shutil.rmtree(path, ignore_errors=True)


def restore_params(folder: Path, template: Any) -> tuple[int, Any]:
    """The step and `TrainState.params` of the newest whole checkpoint. It changes nothing, on disk or in `template`.

    The leaves of `template` may be arrays or `jax.ShapeDtypeStruct`s.
    """
    folder = Path(folder).absolute()
    for step in reversed(_steps(folder)):
        path = _path(folder, step)
        try:
            saved = _verify(path, only="params/")
        except _Damaged as damage:
            _log.warning("The checkpoint %s is damaged (%s), and was passed over.", path, damage)
            continue
        _check_shapes(path, "params", saved["params"], template)
        return step, _load(path / "params", template, consume=False)
    raise InputError(f"{folder} holds no whole checkpoint. Give the folder of a run that has saved one.")


def state_bytes(state: TrainState) -> int:
    """About the size of one checkpoint. A save needs room for one more than are kept."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(_items(state)))


def _items(state: TrainState) -> dict[str, Any]:
    items = {"params": state.params, "opt_state": state.opt_state, "teacher": state.teacher}
    items["counters"] = {name: getattr(state, name) for name in _COUNTERS}
    return {name: item for name, item in items.items() if item is not None}


def _path(folder: Path, step: int) -> Path:
    return folder / f"{step:08d}"


def _steps(folder: Path) -> list[int]:
    return sorted(int(p.name) for p in folder.glob("*") if p.name.isdecimal() and p == _path(folder, int(p.name)))


@contextlib.contextmanager
def _orbax() -> Iterator[ocp.Checkpointer]:
    """A checkpointer that logs only errors. Weights hardly compress, so it does not try."""
    logger = logging.getLogger("absl")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with ocp.Checkpointer(ocp.PyTreeCheckpointHandler(use_compression=False)) as checkpointer:
            yield checkpointer
    finally:
        logger.setLevel(level)


def _load(path: Path, template: Any, consume: bool) -> Any:
    leaves = named_leaves(template)
    default = jax.sharding.SingleDeviceSharding(jax.local_devices()[0])
    shapes = {
        name: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=getattr(leaf, "sharding", None) or default)
        for name, leaf in leaves.items()
    }
    unplaced = [name for name, leaf in leaves.items() if not _is_placed(leaf)]
    for leaf in leaves.values():
        if consume and isinstance(leaf, jax.Array):
            leaf.delete()
    args = ocp.args.PyTreeRestore(shapes, restore_args=ocp.checkpoint_utils.construct_restore_args(shapes))
    try:
        with _orbax() as checkpointer:
            loaded = checkpointer.restore(path, args=args)
    except (OSError, ValueError) as error:
        raise RunError(f"Cannot read the checkpoint {path}: {error}") from error
    # Orbax commits every array to its device, for which JAX would compile each function anew.
    for name in unplaced:
        loaded[name] = jnp.array(np.asarray(loaded[name])).block_until_ready()
    return jax.tree.unflatten(jax.tree.structure(template), [loaded[name] for name in leaves])


def _is_placed(leaf: Any) -> bool:
    return leaf.committed if isinstance(leaf, jax.Array) else getattr(leaf, "sharding", None) is not None


def _describe(item: Any) -> dict[str, str]:
    return {name: f"{leaf.dtype}{list(leaf.shape)}" for name, leaf in named_leaves(item).items()}


def _check_shapes(path: Path, item: str, saved: dict[str, str], template: Any) -> None:
    wanted = _describe(template)
    for name in sorted({*saved, *wanted}):
        if saved.get(name) != wanted.get(name):
            raise InputError(
                f"The checkpoint {path} has {saved.get(name, 'nothing')} as {item}.{name}, where this run has "
                f"{wanted.get(name, 'nothing')}. Use the model and the settings that it was saved with."
            )


def _write_manifest(folder: Path, items: dict[str, Any]) -> None:
    paths = sorted(folder.rglob("*"))
    body = {
        "version": FORMAT_VERSION,
        "items": {name: _describe(item) for name, item in items.items()},
        "files": {path.relative_to(folder).as_posix(): _fingerprint(path) for path in paths if path.is_file()},
    }
    (folder / _MANIFEST).write_text(json.dumps({**body, "crc32": _checksum(body)}), encoding="utf-8")
    for path in [*paths, folder / _MANIFEST, folder]:
        _sync(path)


def _verify(folder: Path, only: str = "") -> dict[str, dict[str, str]]:
    """Checks the files whose names start with `only`, and returns the shapes of each item."""
    try:
        body = json.loads((folder / _MANIFEST).read_bytes())
        if not isinstance(body, dict) or body.pop("crc32", None) != _checksum(body):
            raise _Damaged(f"{_MANIFEST} fails its checksum")
        if body["version"] != FORMAT_VERSION:
            raise InputError(
                f"The checkpoint {folder} has format {body['version']}, and this tfrl reads {FORMAT_VERSION}. "
                "Use the version of tfrl that wrote it."
            )
        for name, fingerprint in body["files"].items():
            if name.startswith(only) and _fingerprint(folder / name) != fingerprint:
                raise _Damaged(f"{name} fails its checksum")
    except (FileNotFoundError, NotADirectoryError) as error:
        raise _Damaged(f"{error.filename} is missing") from error
    except ValueError as error:
        raise _Damaged(f"{_MANIFEST} is not JSON") from error
    except OSError as error:  # A refusal or a passing failure says nothing about the checkpoint, so it stays.
        raise RunError(f"Cannot read the checkpoint {folder}: {error}") from error
    return body["items"]


def _checksum(body: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(body, sort_keys=True).encode())


def _fingerprint(path: Path) -> list[int]:
    size = crc = 0
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            size, crc = size + len(block), zlib.crc32(block, crc)
    return [size, crc]


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
