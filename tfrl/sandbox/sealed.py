"""Virtual environments that untrusted code has filled. Their interpreter is never started outside a sandbox, where it
would run whatever a `.pth` file holds."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tfrl.sandbox import workspace

_KEY = "tfrl-sealed"
_KEPT = ("bin", "lib")


@dataclass(frozen=True)
class Seal:
    base: str  # The interpreter.
    roots: tuple[str, ...]  # The folders of a workspace that the project is imported from.


def read(venv: str) -> Seal | None:
    try:
        lines = Path(venv, "pyvenv.cfg").read_text(errors="replace").splitlines() if venv else []
        base, roots = json.loads(next(line for line in lines if line.startswith(_KEY)).partition("=")[2])
        return Seal(str(base), tuple(map(str, roots)))
    except (OSError, ValueError, TypeError, StopIteration):
        return None


def is_built(folder: str) -> bool:
    """Whether `tfrl autoinstall` made a project's folder, for tasks to use."""
    parent, name = os.path.split(folder)
    return name == "project" and bool(read(f"{parent}/venv"))


def make(filled: str, venv: str, base: str, version: str, roots: Sequence[str]) -> None:
    """Moves the packages and scripts of `filled` into a new `venv`. Whatever the host will follow is made anew."""
    os.mkdir(venv)
    for name in _KEPT:
        old, new = os.path.join(filled, name), os.path.join(venv, name)
        if os.path.isdir(old) and os.path.realpath(old) == old:
            os.chmod(old, 0o755)
            os.rename(old, new)
        else:
            os.mkdir(new)
    os.symlink("lib", os.path.join(venv, "lib64"))
    for name in ("python", "python3", "python" + ".".join(version.split(".")[:2])):
        link = os.path.join(venv, "bin", name)
        if os.path.isdir(link) and not os.path.islink(link):
            workspace.delete(link)
        Path(link).unlink(missing_ok=True)
        os.symlink(base, link)
    settings = {"home": os.path.dirname(base), "include-system-site-packages": "false", "version": version}
    settings[_KEY] = json.dumps([base, list(roots)])
    Path(venv, "pyvenv.cfg").write_text("".join(f"{name} = {value}\n" for name, value in settings.items()))
