"""From a Hugging Face name or a folder to a model and its weights."""

import hashlib
import os
import tempfile
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import errors
from huggingface_hub.utils import tqdm

from tfrl import storage
from tfrl.chat.folder import TOKENIZER, read_json
from tfrl.cloud import objects
from tfrl.errors import InputError, RunError
from tfrl.model import folder as files
from tfrl.model.architecture import Architecture
from tfrl.model.config import TINY, Dtype, Lora
from tfrl.model.families.table import architecture_from
from tfrl.model.tiny import write_tiny_model
from tfrl.model.transformer import Model, Weights
from tfrl.model.weights import read_weights
from tfrl.storage import cache_folder


@dataclass(frozen=True)
class Source:
    """A model's files on this machine."""

    folder: Path
    revision: str  # A commit's hash, or for a folder a hash of its contents.


def resolve(name: str, revision: str | None = None) -> Source:
    """Finds a model, downloads it if need be, and checks it without loading it.

    A folder has only one revision, so giving one asserts that the folder has not changed.
    """
    if storage.in_bucket(name):
        folder = _mirror(storage.locate(name))
    else:
        folder = _tiny_folder() if name == TINY else Path(os.path.expanduser(name))
    local = bool(name) and os.path.isdir(folder)
    if not local:
        if os.path.exists(folder) or _is_path(name):
            raise InputError(f"The model {name!r} is not a folder. Give a model's folder or its Hugging Face name.")
        folder = _download(name, revision)
    files.locate_tensors(folder, files.read_architecture(folder))
    if not local:
        return Source(folder, folder.name)
    found = files.content_hash(folder)
    if revision not in (None, found):
        raise InputError(
            f"The model {name} has changed: its revision is {found}, not {revision}. "
            "Restore its files, or start a new run without a revision."
        )
    return Source(folder.resolve(), found)


def architecture_of(name: str, revision: str | None = None) -> Architecture:
    """As `resolve`, but it fetches no weights."""
    if storage.in_bucket(name):
        with storage.fetched(storage.locate(name) / files.CONFIG) as file:
            return architecture_from(read_json(file))
    if name == TINY:
        return files.read_architecture(resolve(name).folder)
    if os.path.isdir(os.path.expanduser(name)):
        return files.read_architecture(Path(name).expanduser())
    return files.read_architecture(_download_config(name, revision))


def file_of(name: str, file: str, revision: str | None = None) -> Path | None:
    """Where a model has that file, if it has one. It fetches no weights."""
    if name == TINY:
        return _tiny_folder() / file
    if storage.in_bucket(name) or storage.is_folder(name):
        return storage.locate(name) / file
    if _is_path(name):
        return None
    folder = _download_config(name, revision)
    _fetch(name, folder, file)
    return folder / file


def _is_path(name: str) -> bool:
    return os.path.exists(os.path.expanduser(name)) or name.startswith((".", "/", "~")) or name.count("/") > 1


def describe(
    source: Source, *, dtype: Dtype = "float32", lora: Lora | None = None, known_ids: int | None = None
) -> Model:
    """The model, without its weights."""
    return Model(files.read_architecture(source.folder), dtype, lora, known_ids)


def load(
    source: Source, *, dtype: Dtype = "float32", lora: Lora | None = None, known_ids: int | None = None, seed: int = 0
) -> tuple[Model, Weights]:
    """The model and its weights, on one device. `seed` draws the adapters."""
    model = describe(source, dtype=dtype, lora=lora, known_ids=known_ids)
    return model, read_weights(source.folder, model, seed)


class _Progress(tqdm):
    """Shows only on a terminal, and only for a real download."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options | {"disable": options.get("disable") or None, "delay": 1})


def _download_config(name: str, revision: str | None) -> Path:
    """The folder of one commit in Hugging Face's cache, which also answers when the Hub cannot be reached."""
    try:
        return Path(huggingface_hub.hf_hub_download(name, files.CONFIG, revision=revision)).parent
    except errors.GatedRepoError:
        raise InputError(f"The model {name} is gated. Accept its terms on Hugging Face and set HF_TOKEN.") from None
    except errors.RevisionNotFoundError:
        raise InputError(f"The model {name} has no revision {revision!r}. Give a branch, tag or commit.") from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise InputError(
            f"The model {name!r} is neither a folder nor a name that Hugging Face knows. "
            "Check the spelling, and set HF_TOKEN if it is private."
        ) from None
    except errors.LocalEntryNotFoundError:
        raise InputError(
            f"The model {name!r} is neither a folder nor in the local cache, and Hugging Face cannot be reached. "
            "Check the spelling and the network."
        ) from None
    except errors.EntryNotFoundError:
        raise InputError(f"The model {name} has no {files.CONFIG}. Use one that transformers loads.") from None
    except Exception as error:  # The errors of the Hub's HTTP client share no base with its own.
        raise RunError(f"Cannot download {name}: {error}") from error


def _download(name: str, revision: str | None) -> Path:
    folder = _download_config(name, revision)
    files.read_architecture(folder)  # A refusal should not cost gigabytes.
    _fetch(name, folder, *files.TEXT_FILES, *files.SIDE_FILES, files.INDEX)
    if not (folder / TOKENIZER).exists():
        raise InputError(f"The model {name} has no {TOKENIZER}. Use a model that ships one.")
    _fetch(name, folder, files.WEIGHTS)
    if missing := [shard for shard in files.weight_files(folder) if not (folder / shard).exists()]:
        _fetch(name, folder, *missing)
    return folder


def _fetch(name: str, folder: Path, *wanted: str) -> None:
    try:
        huggingface_hub.snapshot_download(name, revision=folder.name, allow_patterns=list(wanted), tqdm_class=_Progress)
    except Exception as error:
        raise RunError(f"Cannot download {name}: {error}") from error


def _mirror(url: Path) -> Path:
    """A copy in the cache. It is named by the objects' generations, so it is never stale."""
    wanted = (files.CONFIG, *files.TEXT_FILES, *files.SIDE_FILES, files.INDEX, "*.safetensors")
    listed = {
        name: found
        for name, found in objects.below(url).items()
        if any(name.count("/") == pattern.count("/") and fnmatch(name, pattern) for pattern in wanted)
    }
    if files.CONFIG not in listed:
        raise InputError(f"The model {url} has no {files.CONFIG}. Give a folder that transformers loads.")
    folder = cache_folder() / f"bucket-{hashlib.sha256(repr((str(url), listed)).encode()).hexdigest()[:16]}"
    missing = [name for name in listed if not (folder / name).exists()]
    storage.require_space(folder, sum(listed[name].size for name in missing))
    try:
        for name in missing:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                objects.download(url / name, Path(scratch, "file"))
                Path(scratch, "file").replace(folder / name)
    except OSError as error:
        raise RunError(f"Cannot copy {url} to {folder}: {error}. Set XDG_CACHE_HOME to another folder.") from error
    return folder


def _tiny_folder() -> Path:
    cache = cache_folder()
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            write_tiny_model(Path(scratch))
            # Named by its contents, it is never stale, and processes that race put the same bytes in place.
            folder = cache / f"{TINY}-{files.content_hash(Path(scratch))[:16]}"
            folder.mkdir(exist_ok=True)
            for path in list(Path(scratch).iterdir()):
                path.replace(folder / path.name)
    except OSError as error:
        raise RunError(f"Cannot write {TINY} to {cache}: {error}. Set XDG_CACHE_HOME to another folder.") from error
    return folder
