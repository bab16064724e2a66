"""Writing trained weights as a folder that transformers loads, or that peft does."""

import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from tfrl import storage
from tfrl.chat.folder import TEMPLATES, read_json
from tfrl.chat.template import Chat
from tfrl.cloud import objects
from tfrl.episode import Sampling
from tfrl.errors import InputError, RunError
from tfrl.model.adapter import write_adapter
from tfrl.model.folder import ADAPTER_CONFIG, CONFIG, GENERATION, SIDE_FILES, TEXT_FILES, TRAINED_WITH, write_json
from tfrl.model.hub import Source
from tfrl.model.merged import write_merged
from tfrl.model.transformer import Model, Weights

_MANIFEST = "tfrl_export.json"  # Lists the files that a later export may replace.
_STAGING = ".tfrl_export.partial"
_CONFIGS = (CONFIG, ADAPTER_CONFIG)


def check_destination(source: Source, out: Path) -> None:
    """Refuses all but a new folder, an empty one, or an earlier export. It changes nothing."""
    if storage.in_bucket(out):
        storage.require_empty(out, ours=_ours(out))
        return
    nearest = next(path for path in (out, *out.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.R_OK | os.W_OK | os.X_OK):
        raise InputError(f"Cannot export to {out}: {nearest} is not a writable folder. Choose another.")
    if not out.exists():
        return
    if out.samefile(source.folder):
        raise InputError(f"Cannot export to {out}: it holds the model that training started from. Choose another.")
    ours = _ours(out)
    if others := sorted(path.name for path in out.iterdir() if path.name not in (*ours, _STAGING)):
        raise InputError(f"Cannot export to {out}: it holds other files, such as {others[0]}. Choose an empty folder.")


def export(
    model: Model,
    weights: Weights,
    source: Source,
    out: Path,
    *,
    sampling: Sampling | None = None,
    trained_with: dict[str, Any] | None = None,
    shard_bytes: int = 2**31,
    dtype: str | None = None,
    adapter_of: str | None = None,
) -> None:
    """Writes the weights with LoRA merged, or only the adapter of a named model, and the tokenizer and chat template.

    An earlier export stays whole until the new one is written, and a folder with a config is always whole.
    """
    check_destination(source, out)
    staging = Path(tempfile.mkdtemp(prefix="tfrl-")) if storage.in_bucket(out) else out / _STAGING
    try:
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir(parents=True)
        for path in (path for pattern in (*TEXT_FILES, *SIDE_FILES) for path in source.folder.glob(pattern)):
            (copy := staging / path.relative_to(source.folder)).parent.mkdir(exist_ok=True)
            shutil.copyfile(path, copy)
        if sampling:
            write_json(staging / GENERATION, _generation(source, sampling))
        if trained_with:
            write_json(staging / TRAINED_WITH, trained_with)
        if adapter_of:
            write_adapter(model, weights, source.folder, staging, dtype, adapter_of)
        else:
            write_merged(model, weights, source.folder, staging, dtype, shard_bytes)
        _publish(staging, out)
    except (OSError, SafetensorError) as error:
        raise RunError(f"Cannot write the export to {out}: {error}") from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _generation(source: Source, sampling: Sampling) -> dict[str, Any]:
    """Of the source's settings only its special tokens stay, and a reply ends where it did in training.

    It has no `max_new_tokens`, which vLLM would take as a limit on every request.
    """
    given = read_json(source.folder / (GENERATION if (source.folder / GENERATION).exists() else CONFIG))
    return {
        **{name: value for name, value in given.items() if name.endswith("_token_id")},
        "eos_token_id": sorted(Chat.load(source.folder, thinking="kept").stop_ids),
        "do_sample": sampling.temperature > 0,
        "temperature": sampling.temperature,
        "top_p": sampling.top_p,
        "top_k": 0,  # Off. Without it, transformers takes 50.
        "repetition_penalty": 1.0,
    }


def _publish(staging: Path, out: Path) -> None:
    """Nothing loads without the config, so it leaves first and arrives last."""
    names = sorted(path.relative_to(staging).as_posix() for path in staging.rglob("*") if path.is_file())
    write_json(staging / _MANIFEST, {"version": 1, "files": names})
    for name in (*names, _MANIFEST):
        with (staging / name).open("rb") as file:
            os.fsync(file.fileno())
    present = [*storage.names(out), *(f"{TEMPLATES}/{name}" for name in storage.names(out / TEMPLATES))]
    for name in (*_CONFIGS, *set(_earlier(out)).intersection(present)):
        storage.remove(out / name)
    for name in (_MANIFEST, *sorted(names, key=lambda name: name in _CONFIGS)):
        if storage.in_bucket(out):
            objects.upload(staging / name, out / name)
        else:
            (out / name).parent.mkdir(exist_ok=True)
            (staging / name).replace(out / name)


def _ours(out: Path) -> list[str]:
    return [_MANIFEST, *(str(name).partition("/")[0] for name in _earlier(out))]


def _earlier(out: Path) -> list[str]:
    manifest = storage.from_json(storage.read(out / _MANIFEST) or b"{}", out / _MANIFEST)
    return manifest.get("files", []) if isinstance(manifest, dict) else []
