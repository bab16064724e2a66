"""What a pod's workers are sent: tfrl under source/, and the user's own files under files/."""

import os
import sys
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import tfrl
from tfrl import config as configs
from tfrl.errors import InputError
from tfrl.recipes.load import load_recipe

_OF_A_CHECKOUT = ("setup.py", "pyproject.toml", "README.md", "LICENSE", "constraints.txt", "tfrl")


def needed_files(recipe: str, overrides: Sequence[str]) -> list[str]:
    """The recipe's file, the modules that it imports from this folder, and the local paths that its config names."""
    config, here = configs.to_json(load_recipe(recipe, overrides)), Path.cwd()
    if isinstance(tasks := config["tasks"], str) and "://" not in tasks and not Path(tasks).expanduser().exists():
        raise InputError(f"tasks is {tasks}, and there is no such file here")
    named = [recipe.rpartition(":")[0], *_paths({field: config[field] for field in ("model", "tasks", "init_from")})]
    installed = [Path(sys.prefix).resolve(), Path(tfrl.__file__).resolve().parent, Path(__file__).resolve().parent]
    modules = [Path(file).resolve() for module in [*sys.modules.values()] if (file := _file_of(module))]
    own = [file for file in modules if file.is_relative_to(here) and not any(map(file.is_relative_to, installed))]
    return [
        *(path for path in named if path and os.path.exists(os.path.expanduser(path))),
        *(str(file.relative_to(here)) for file in own if file.is_file()),
    ]


def write_bundle(out: Path, source: Path, files: Sequence[str]) -> None:
    """`source` is a checkout or a wheel. Each of `files` keeps its path from this folder."""
    if source.suffix == ".whl" and source.is_file():
        members = {f"source/{source.name}": source}
    elif (source / "setup.py").is_file() and (source / "tfrl").is_dir():
        members = {f"source/{name}": source / name for name in _OF_A_CHECKOUT if (source / name).exists()}
    else:
        raise InputError(f"--source is {source}, which is neither a checkout of tfrl nor a wheel")
    for file in files:
        if file.startswith(("/", "~")) or ".." in Path(file).parts:
            raise InputError(f"the workers would not find {file}. Put it below this folder, and give a relative path")
        members[os.path.normpath(f"files/{file}")] = Path(file)
    with tarfile.open(out, "w:gz", compresslevel=1, dereference=True) as bundle:
        for name, path in members.items():
            try:
                bundle.add(path, name, filter=lambda member: None if "__pycache__" in member.name else member)
            except OSError as error:
                raise InputError(f"cannot send {error.filename or path}: {error.strerror}") from error


def _file_of(module: object) -> str | None:
    """Without `getattr`, which would wake a lazy module."""
    return getattr(module, "__dict__", {}).get("__file__")


def _paths(value: Any, field: str = "") -> Iterator[str]:
    """The texts in those fields of a config that may hold a path."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _paths(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from _paths(item, field)
    elif isinstance(value, str) and field in ("model", "tasks", "init_from", "path", "source", "module"):
        yield value
