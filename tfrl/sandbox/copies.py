"""Finds other copies of a project among installed packages. They hold the answer to any task that is made of it."""

import glob
import os
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tfrl.sandbox.workspace import within

_COMMON = {"tests", "test", "setup.py", "conftest.py", "__init__.py", "__main__.py"}
_PLACES = ("", "python*/", "lib*/python*/", "envs/*/lib*/python*/")
_DEPTH = 3  # Of namespace packages.
_LONG_LINE, _FEW_LINES = 20, 5


def modules(root: str, depth: int = _DEPTH) -> list[str]:
    """The packages and modules that can be imported from a folder, by their paths from it."""
    found = []
    for entry in sorted(os.scandir(root), key=lambda entry: entry.name) if os.path.isdir(root) else ():
        if entry.name in _COMMON or not entry.name.removesuffix(".py").isidentifier():
            continue
        if entry.name.endswith(".py") or os.path.exists(f"{entry.path}/__init__.py"):
            found.append(entry.name)
        elif depth > 1 and entry.is_dir(follow_symlinks=False):
            found += [f"{entry.name}/{name}" for name in modules(entry.path, depth - 1)]
    return found


def package_folders(readable: Sequence[str]) -> list[str]:
    """Of every Python below `readable`."""
    patterns = [f"{glob.escape(path)}/{place}*-packages" for path in readable for place in _PLACES]
    found = [
        *(path for path in readable if path.endswith("-packages")),
        *(p for each in patterns for p in glob.glob(each)),
    ]
    return visible(found, readable)


def installed(place: str, names: Iterable[str]) -> Iterator[str]:
    """The copies of `names` in a folder of packages, with their bytecode and their eggs."""
    if os.path.isdir(f"{place}/conda"):  # `conda activate` would fail without its own.
        return
    eggs = glob.glob(f"{glob.escape(place)}/*.egg")
    for name in names:
        yield from (f"{folder}/{name}" for folder in (place, *eggs) if os.path.exists(f"{folder}/{name}"))
        yield from (egg for egg in eggs if _in_archive(egg, [name]))
        if name.endswith(".py") and os.path.exists(f"{place}/{name}"):
            folder, module = os.path.split(f"{place}/{name}")
            yield from glob.glob(f"{glob.escape(folder)}/__pycache__/{module[:-3]}.*.pyc")


def vendored(place: str, names: Sequence[str]) -> Iterator[str]:
    for folder in glob.glob(f"{glob.escape(place)}/*/*vendor*/"):
        yield from installed(folder.rstrip("/"), names)


def bundled(readable: Sequence[str], names: Sequence[str]) -> Iterator[str]:
    """The wheels that come with Python itself, where they hold one of `names`."""
    for path in readable:
        wheels = glob.glob(f"{glob.escape(path)}/python*/ensurepip/_bundled/*.whl")
        yield from (wheel for wheel in wheels if _in_archive(wheel, [*names, *(f"_vendor/{name}" for name in names)]))


def resembles(one: str, other: str) -> bool:
    """Whether two modules or packages of one name are versions of the same code."""
    ours, theirs = _lines(one), _lines(other)
    return max(len(ours), len(theirs)) < _FEW_LINES or 2 * len(ours & theirs) > min(len(ours), len(theirs))


def link_to_workspace(copy: str, original: str, inside: str) -> None:
    """Makes a copy lead to the workspace, which has `original` at `inside`. What a build added to the copy stays."""
    if not os.path.isdir(copy):  # It may be mounted, which a link cannot be.
        os.unlink(copy)
        Path(copy).write_text(f"exec(compile(open({inside!a}, 'rb').read(), {inside!a}, 'exec'))\n")
        return
    for folder, _, names in os.walk(copy):
        os.chmod(folder, 0o755)
        for name in names:
            path = os.path.relpath(f"{folder}/{name}", copy)
            if os.path.lexists(f"{original}/{path}"):
                os.unlink(f"{copy}/{path}")
                os.symlink(f"{inside}/{path}", f"{copy}/{path}")
            elif name.endswith(".pyc") or (name.endswith(".py") and "version" not in name):
                os.unlink(f"{copy}/{path}")


def visible(paths: Iterable[str], readable: Sequence[str]) -> list[str]:
    """Without links. None lies within another."""
    found = {real for path in paths if within(real := os.path.realpath(path), readable)}
    return sorted(path for path in found if not within(path, found - {path}))


def _in_archive(path: str, names: Sequence[str]) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            members = [f"/{member}/" for member in archive.namelist()]
    except (OSError, zipfile.BadZipFile):
        return False
    text = "\n" + "\n".join(members)
    return any((f"/{name}/" if name.startswith("_vendor/") else f"\n/{name}/") in text for name in names)


def _lines(path: str) -> set[bytes]:
    files = (file for file in (Path(path), *Path(path).rglob("*.py")) if file.is_file() and not file.is_symlink())
    return {
        line.strip() for file in files for line in file.read_bytes().splitlines() if len(line.strip()) >= _LONG_LINE
    }
