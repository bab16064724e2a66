"""A model's folder in Hugging Face's format: reading and checking its files."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp  # noqa: F401  It teaches NumPy bfloat16, which safetensors then reads.
import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from tfrl.chat.folder import TEMPLATES, read_json
from tfrl.errors import InputError
from tfrl.model.architecture import Architecture
from tfrl.model.families.table import architecture_from
from tfrl.model.layout import leaves

CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"
WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
GENERATION = "generation_config.json"
TRAINED_WITH = "tfrl_policy.json"  # In an export: the prompt, tools and syntax of its run.
TEXT_FILES = (
    GENERATION,
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
)
"""What turns text into ids and says where a turn ends. No model has them all."""
SIDE_FILES = (f"{TEMPLATES}/*.jinja", "*processor_config.json")
"""Patterns of the other small files that go with a model. Stored runs pin a hash that leaves them out."""
EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"
DTYPES = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}

# Where a checkpoint keeps the text model's body, and its head. The last two are those of multimodal models.
_PLACES = {
    "model.": "lm_head.",
    "model.language_model.": "lm_head.",
    "language_model.model.": "language_model.lm_head.",
}
_FUSED = re.compile(r"(.+\.experts)\.(gate_up|down)_proj")


class Stored(NamedTuple):
    """A tensor in a file, or a part of one."""

    path: Path
    name: str
    shape: tuple[int, ...]
    dtype: str  # As safetensors names it.
    within: tuple[int, int] | None = None  # Where one tensor holds all experts: the expert, and the first row.

    def read(self, index: tuple[slice, ...] = ()) -> np.ndarray:
        # Opened for each tensor, so that the pages of a mapped file never pile up in memory.
        with _open(self.path) as file:
            if not self.within:
                return file.get_slice(self.name)[index] if index else file.get_tensor(self.name)
            expert, first = self.within
            return file.get_slice(self.name)[expert : expert + 1, first : first + self.shape[0]][0][index]


class Tensors(NamedTuple):
    """Those of a folder."""

    text: dict[str, Stored]  # The text model's, under the names that they have when it is saved alone.
    others: list[Stored]
    body: str  # What "model." is in the files.

    def name_in_file(self, name: str) -> str:
        start, _, rest = name.partition(".")
        return (self.body if start == "model" else _PLACES[self.body]) + rest


def read_architecture(folder: Path) -> Architecture:
    if (folder / ADAPTER_CONFIG).exists() and not (folder / CONFIG).exists():
        raise InputError(f"{folder} holds only a LoRA adapter. Give its run's workdir, or a model with it merged.")
    config = read_json(folder / CONFIG)
    try:
        return architecture_from(config)
    except InputError as error:
        raise InputError(f"{folder / CONFIG}: {error}") from None


def weight_files(folder: Path) -> list[str]:
    """The names of the files that should hold the weights. As in transformers, a whole file comes before shards."""
    if (folder / WEIGHTS).exists() or not (folder / INDEX).exists():
        return [WEIGHTS]
    shards = read_json(folder / INDEX).get("weight_map")
    if not isinstance(shards, dict) or not all(isinstance(n, str) and Path(n).name == n for n in shards.values()):
        raise InputError(f"{folder / INDEX} must have a weight_map from tensors to the names of files beside it.")
    return sorted(set(shards.values()))


def locate_tensors(folder: Path, architecture: Architecture) -> Tensors:
    """It reads only headers, and refuses weights that do not fit the architecture."""
    expected = {name: shape for leaf in leaves(architecture) for name, shape in leaf.tensors.items()}
    found = _sorted_out([stored for name in weight_files(folder) for stored in _headers(folder / name)])
    for name, stored in found.text.items():
        where = f"{stored.path}: {stored.name}"
        if name not in expected:
            # Extra heads and stored RoPE tables do no harm, but a layer's weight would be silently dropped.
            if name.startswith("model.layers.") and not name.endswith(".inv_freq"):
                raise InputError(f"{stored.path} holds {stored.name}, for which {CONFIG} has no place. Correct it.")
        elif stored.shape != expected[name]:
            raise InputError(f"{where} has the shape {stored.shape}, but {CONFIG} implies {expected[name]}.")
        elif stored.dtype not in DTYPES:
            raise InputError(f"{where} has the type {stored.dtype}. Use float32, float16 or bfloat16 weights.")
    if missing := [found.name_in_file(name) for name in expected if name not in found.text]:
        raise InputError(
            f"The weights in {folder} lack {missing[0]} ({len(missing)} of {len(expected)} tensors are missing). "
            "Download or save the model again."
        )
    return found


def _headers(path: Path) -> list[Stored]:
    with _open(path) as file:
        headers = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118  It is no dict.
        return [Stored(path, name, tuple(each.get_shape()), each.get_dtype()) for name, each in headers.items()]


def _sorted_out(tensors: list[Stored]) -> Tensors:
    names = {stored.name for stored in tensors}
    body = next((place for place in _PLACES if f"{place}embed_tokens.weight" in names), "model.")
    found = Tensors({}, [], body)
    for stored in tensors:
        if stored.name.startswith(body):
            found.text.update(_by_expert("model." + stored.name.removeprefix(body), stored))
        elif stored.name == found.name_in_file(HEAD):
            found.text[HEAD] = stored
        else:
            found.others.append(stored)
    return found


def _by_expert(name: str, stored: Stored) -> Iterator[tuple[str, Stored]]:
    if not (fused := _FUSED.fullmatch(name)) or len(stored.shape) != 3:
        yield name, stored
        return
    parts, (count, rows, inputs) = fused[2].split("_"), stored.shape
    rows //= len(parts)
    for expert in range(count):
        for place, part in enumerate(parts):
            piece = stored._replace(shape=(rows, inputs), within=(expert, place * rows))
            yield f"{fused[1]}.{expert}.{part}_proj.weight", piece


def write_json(path: Path, value: dict[str, Any]) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")


def write_tensors(path: Path, tensors: dict[str, np.ndarray]) -> None:
    path.touch()
    mode = path.stat().st_mode  # safetensors may leave a file readable by its owner alone.
    # It also writes an array's memory as it lies, whatever its strides say.
    save_file({name: np.asarray(x, order="C") for name, x in tensors.items()}, path, {"format": "pt"})
    path.chmod(mode)


def content_hash(folder: Path) -> str:
    """Of the files that tfrl reads, wherever the folder lies."""
    digest = hashlib.sha256()
    for name in (CONFIG, *TEXT_FILES, *weight_files(folder)):
        if (folder / name).is_file():
            with (folder / name).open("rb") as file:
                digest.update(name.encode() + b"\0" + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    if not path.is_file():
        raise InputError(f"{path} is missing. Download the model again, or save it in the safetensors format.")
    try:
        with safe_open(path, framework="numpy") as file:
            yield file
    except (SafetensorError, OSError) as error:
        raise InputError(f"{path} is cut off or damaged ({error}). Download or save it again.") from None
