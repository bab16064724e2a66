"""Checkpoints on Orbax, each a folder named by its step, with one item for each part of the state and a manifest.

The frozen weights and the reference are left out: the source model has them.
"""

import contextlib
import functools
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import tensorstore
from etils import epath
from orbax.checkpoint._src.serialization.tensorstore_utils import build_kvstore_tspec  # It picks the bucket's driver.

from tfrl import storage
from tfrl.errors import InputError, RunError
from tfrl.learn import manifest
from tfrl.learn.shelf import shelf_at
from tfrl.learn.state import TrainState, named_leaves
from tfrl.model import hosts

_COUNTERS = ("step", "nonfinite_steps", "nonfinite_in_a_row")
_LEDGER = "ledger.json"
_log = logging.getLogger(__name__)


class Checkpoints:
    """The checkpoints of one run, for its writer. It keeps the newest `keep`.

    Every host of the run calls `save` and `restore`, and writes or reads its own shards.
    """

    def __init__(self, folder: Path, keep: int = 2) -> None:
        if keep < 1:
            raise InputError(f"The number of checkpoints to keep is {keep}. Give 1 or more.")
        self._shelf, self._keep = shelf_at(folder), keep
        if storage.in_bucket(folder):
            _try_tensorstore(self._shelf.folder)

    def latest_step(self) -> int | None:
        """The newest checkpoint's step. Only `restore` checks that it is whole."""
        return max(self._shelf.steps(), default=None)

    def ledger(self, step: int) -> str:
        """The JSON that was saved beside the state, or ""."""
        return (storage.read(self._shelf.path(step) / _LEDGER) or b"").decode() if step in self._shelf.steps() else ""

    def save(self, step: int, state: TrainState, ledger: str = "") -> None:
        """Returns once the checkpoint is stored. Saving a step again replaces it."""
        shelf, items = self._shelf, _items(state)
        draft = shelf.draft(step)

        def begin() -> None:
            shelf.clean(self._keep)
            shelf.begin(step)

        def commit() -> None:
            if ledger:
                storage.write_atomic(draft / _LEDGER, ledger.encode())
            manifest.write(draft, {name: _describe(item) for name, item in items.items()})
            shelf.commit(step)
            for old in shelf.steps()[: -self._keep]:
                if old != step:
                    shelf.retire(old)
            shelf.clean(self._keep)

        try:
            hosts.first(begin)
            for name, item in items.items():
                with _handler() as handler:
                    ocp.Checkpointer(handler).save(draft / name, args=ocp.args.PyTreeSave(named_leaves(item)))
            hosts.first(commit)
        except hosts.HostLost:
            raise
        except Exception as error:  # Those of TensorStore, gcsfs and the system share no base.
            if hosts.index() == 0:
                with contextlib.suppress(OSError, RunError):
                    shelf.clean(self._keep)
            raise RunError(f"Cannot save the checkpoint {shelf.path(step)}: {_brief(error)}") from error

    def restore(self, template: TrainState) -> TrainState | None:
        """The newest whole checkpoint, or None. Damaged ones are set aside with a warning.

        `template` gives the shapes, the shardings, the frozen weights and the reference. So that two states never
        exist at once, its other arrays are deleted, unless the result is None.
        """
        items = _items(template)
        if (step := hosts.first(functools.partial(self._newest_whole, items))) is None:
            return None
        restored = {name: _load(self._shelf.path(step) / name, item, consume=True) for name, item in items.items()}
        return template._replace(**restored.pop("counters"), **restored)

    def _newest_whole(self, items: dict[str, Any]) -> int | None:
        self._shelf.clean(self._keep)
        for step in reversed(self._shelf.steps()):
            path = self._shelf.path(step)
            try:
                saved = manifest.verify(path)
            except manifest.Damaged as damage:
                aside = self._shelf.set_aside(step)
                _log.warning("The checkpoint %s is damaged (%s), and was set aside as %s.", path, damage, aside)
                continue
            for name in sorted({*saved, *items}):
                _check_shapes(path, name, saved.get(name, {}), items.get(name))
            return step
        return None


def restore_params(folder: Path, template: Any, wanted: int | None = None) -> tuple[int, Any]:
    """The step and `TrainState.params` of the newest whole checkpoint, or of the `wanted` step's.

    It changes nothing, stored or in `template`, whose leaves may be arrays or `jax.ShapeDtypeStruct`s.
    """
    shelf = shelf_at(folder)
    if wanted is not None and wanted not in (steps := shelf.steps()):
        raise InputError(f"{shelf.folder} has no checkpoint of step {wanted}. It keeps those of the steps {steps}.")
    for step in reversed(shelf.steps()) if wanted is None else [wanted]:
        path = shelf.path(step)
        try:
            saved = manifest.verify(path, only="params/")
        except manifest.Damaged as damage:
            if wanted is not None:
                raise InputError(f"The checkpoint {path} is damaged ({damage}). Give another step.") from None
            _log.warning("The checkpoint %s is damaged (%s), and was passed over.", path, damage)
            continue
        _check_shapes(path, "params", saved["params"], template)
        return step, _load(path / "params", template, consume=False)
    raise InputError(f"{shelf.folder} holds no whole checkpoint. Give the folder of a run that has saved one.")


def state_bytes(state: TrainState) -> int:
    """About the size of one checkpoint. A save needs room for one more than are kept."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(_items(state)))


def _try_tensorstore(folder: Path) -> None:
    """It writes the arrays, and finds credentials in its own way. Deleting what is not there needs a writer's."""
    try:
        store = tensorstore.KvStore.open(build_kvstore_tspec(str(folder), "absent", use_ocdbt=False)).result()
        store.write("", None).result()
    except ValueError as error:
        failure = f"TensorStore cannot write to {folder}: {str(error).partition(' [')[0]}"
        if not re.search("UNAUTHENTICATED|PERMISSION_DENIED|credentials file", failure):
            raise RunError(failure) from error
        raise InputError(
            f"{failure}. It takes a user's login, a service account's key or this machine's account, "
            "with the role Storage Object User."
        ) from error


def _items(state: TrainState) -> dict[str, Any]:
    items = {"params": state.params, "opt_state": state.opt_state, "teacher": state.teacher}
    items["counters"] = {name: getattr(state, name) for name in _COUNTERS}
    return {name: item for name, item in items.items() if jax.tree.leaves(item)}


@contextlib.contextmanager
def _handler() -> Iterator[ocp.PyTreeCheckpointHandler]:
    """Orbax then logs only errors. Weights hardly compress, so it does not try."""
    logger = logging.getLogger("absl")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with contextlib.closing(ocp.PyTreeCheckpointHandler(use_compression=False)) as handler:
            yield handler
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
        # Without a Checkpointer, whose mark of a finished save differs between a disk and a bucket.
        with _handler() as handler:
            loaded = handler.restore(epath.Path(path), args=args)
    except (OSError, ValueError) as error:
        raise RunError(f"Cannot read the checkpoint {path}: {_brief(error)}") from error
    # Orbax commits every array to its device, for which JAX would compile each function anew.
    for name in unplaced:
        loaded[name] = jnp.array(np.asarray(loaded[name])).block_until_ready()
    return jax.tree.unflatten(jax.tree.structure(template), [loaded[name] for name in leaves])


def _brief(error: Exception) -> str:
    return str(error).partition(" [tensorstore_spec=")[0]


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
