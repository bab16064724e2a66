"""Reads a model's weights from its files onto the devices, each shard straight to its own."""

import functools
from collections.abc import Mapping
from pathlib import Path

import jax
import numpy as np
from flax.traverse_util import unflatten_dict

from tfrl.errors import InputError
from tfrl.model import folder as files
from tfrl.model import sharding
from tfrl.model.layout import Leaf, leaves
from tfrl.model.transformer import Model, Weights

_ROWS_COMPARED = 4096


def read_weights(folder: Path, model: Model, seed: int = 0) -> Weights:
    """The host holds no more than its own shards of one array at a time. `seed` draws the adapters."""
    stored = files.locate_tensors(folder, model.architecture).text
    if model.architecture.tied_embeddings and files.HEAD in stored:
        _check_tied(folder, stored, model.architecture.vocab_size)
    base = {}
    for leaf in leaves(model.architecture):
        read = functools.partial(_read_shard, stored, leaf, model.base_dtype)
        if model.mesh:
            value = sharding.place(leaf.shape, sharding.named(model.mesh, leaf.shape, leaf.axes), read)
        else:
            value = jax.device_put(read((slice(None),) * len(leaf.shape))).block_until_ready()
        base["params", *leaf.path] = value
    adapters = model.init_adapters(jax.random.key(seed)) if model.lora else {}
    if model.mesh:
        adapters = jax.tree.map(
            lambda x, where: sharding.place(x.shape, where, np.asarray(x).__getitem__),
            adapters,
            model.shardings(adapters),
        )
    return unflatten_dict(base) | adapters


def _read_shard(stored: Mapping[str, files.Stored], leaf: Leaf, dtype: str, index: tuple[slice, ...]) -> np.ndarray:
    """A shard's rows may come from several of the tensors that the leaf joins."""
    start, stop, _ = index[0].indices(leaf.shape[0])
    if not leaf.experts:
        return _read_rows(stored, leaf, start, stop, index[1:]).astype(dtype, order="C", copy=False)
    rows = leaf.shape[1]
    whole = _read_rows(stored, leaf, start * rows, stop * rows, index[2:]).reshape(stop - start, rows, -1)
    return whole[:, index[1]].astype(dtype, order="C", copy=False)


def _read_rows(
    stored: Mapping[str, files.Stored], leaf: Leaf, start: int, stop: int, rest: tuple[slice, ...]
) -> np.ndarray:
    pieces = []
    for name, (rows, *_) in leaf.tensors.items():
        if max(start, 0) < min(stop, rows):
            pieces.append(stored[name].read((slice(max(start, 0), min(stop, rows)), *rest)))
        start, stop = start - rows, stop - rows
    return np.concatenate(pieces)


def _check_tied(folder: Path, stored: Mapping[str, files.Stored], rows: int) -> None:
    for start in range(0, rows, _ROWS_COMPARED):
        index = (slice(start, min(start + _ROWS_COMPARED, rows)),)
        head, table = (stored[name].read(index) for name in (files.HEAD, files.EMBEDDING))
        if not np.array_equal(head, table):
            raise InputError(f"{folder}: lm_head.weight differs from the embeddings. Set tie_word_embeddings to false.")
