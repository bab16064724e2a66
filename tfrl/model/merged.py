"""A model's weights as the files of a checkpoint, with any LoRA merged in."""

import logging
import math
from collections.abc import Iterator
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict

from tfrl.chat.folder import read_json
from tfrl.errors import InputError
from tfrl.model import folder as files
from tfrl.model.families.table import is_wrapper
from tfrl.model.layout import leaves
from tfrl.model.transformer import Model, Weights

_log = logging.getLogger(__name__)

_NOTABLE_ROUNDING = 0.25  # Of the norm of what training changed.

Tensor = tuple[str, np.ndarray]


def write_merged(model: Model, weights: Weights, source: Path, out: Path, dtype: str | None, shard_bytes: int) -> None:
    """Each tensor has the type that it has in `source`, unless a `dtype` is given.

    The rest of a multimodal model is copied, so that the result loads wherever the source does.
    """
    config, stored = read_json(source / files.CONFIG), files.locate_tensors(source, model.architecture)
    types = dict.fromkeys(("dtype", "torch_dtype"), dtype or files.DTYPES[stored.text[files.EMBEDDING].dtype])
    inner = {
        name: part | types for name, part in config.items() if isinstance(part, dict) and types.keys() & part.keys()
    }
    files.write_json(out / files.CONFIG, config | inner | types)

    def all_tensors() -> Iterator[Tensor]:
        yield from _rounded(tensors(model, weights), stored, dtype)
        yield from ((other.name, other.read()) for other in stored.others if is_wrapper(config))

    _write_shards(all_tensors(), out, shard_bytes)


def tensors(model: Model, weights: Weights) -> Iterator[Tensor]:
    """In float32, under the names of a text model."""
    flat = flatten_dict(weights)
    for leaf in leaves(model.architecture):
        value = np.asarray(flat["params", *leaf.path], np.float32)
        if value.shape != leaf.shape:
            raise InputError(f"{'/'.join(leaf.path)} has the shape {value.shape}, but the model's is {leaf.shape}.")
        ends = np.cumsum([shape[0] for shape in leaf.tensors.values()])
        pieces = np.split(value.reshape(ends[-1], -1) if leaf.experts else value, ends[:-1])
        for name, piece in zip(leaf.tensors, pieces, strict=True):
            *_, block, part, _ = ["", *name.split(".")]
            if model.lora is not None and leaf.role == "kernel" and model.lora.adapts(part):
                a, b = (np.asarray(flat["lora", *leaf.path[:-1], part, factor], np.float32) for factor in "ab")
                a, b = (a[int(block)], b[int(block)]) if leaf.experts else (a, b)
                piece = piece + model.lora.scale * b.T @ a.T
            yield name, piece


def _rounded(exact: Iterator[Tensor], stored: files.Tensors, dtype: str | None) -> Iterator[Tensor]:
    """Under their names in the source."""
    lost = changed = 0.0
    for name, value in exact:
        rounded = value.astype(jnp.dtype(dtype or files.DTYPES[stored.text[name].dtype]), copy=False)
        if not dtype and rounded.dtype != value.dtype:
            lost += float(np.square(rounded.astype(np.float32) - value).sum())
            changed += float(np.square(stored.text[name].read().astype(np.float32) - value).sum())
        yield stored.name_in_file(name), rounded
    if lost > _NOTABLE_ROUNDING**2 * changed:
        _log.warning(
            "Rounding to the source's type is an error of %.0f%% in what training changed. --dtype=float32 avoids it.",
            100 * math.sqrt(lost / changed),
        )


def _write_shards(pending: Iterator[Tensor], folder: Path, shard_bytes: int) -> None:
    """Holds one shard in memory at a time."""
    shards: list[list[str]] = []
    held: dict[str, np.ndarray] = {}
    total = filled = 0

    def write() -> None:
        files.write_tensors(folder / str(len(shards)), held)
        shards.append(list(held))
        held.clear()

    for name, tensor in pending:
        if held and filled + tensor.nbytes > shard_bytes:
            write()
            filled = 0
        held[name], total, filled = tensor, total + tensor.nbytes, filled + tensor.nbytes
    write()

    places: dict[str, str] = {}
    for number, names in enumerate(shards):
        file = files.WEIGHTS if len(shards) == 1 else f"model-{number + 1:05}-of-{len(shards):05}.safetensors"
        (folder / str(number)).rename(folder / file)
        places |= dict.fromkeys(names, file)
    if len(shards) > 1:
        files.write_json(folder / files.INDEX, {"metadata": {"total_size": total}, "weight_map": places})
