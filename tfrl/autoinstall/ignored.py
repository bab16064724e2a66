"""The files of a folder that git is told to ignore. People keep their secrets and their work in progress in them."""

import os
import shutil
import tempfile

from tfrl.errors import InputError
from tfrl.sandbox.project import git, listed

_OPTIONS = ("--others", "--ignored", "--exclude-standard", "--directory")


class Ignored:
    """Answers about whole paths below `folder`, when it is asked about each folder before its entries."""

    def __init__(self, folder: str) -> None:
        self._paths: set[str] = set()
        self._in_git: set[str] = set()  # Folders whose `.gitignore` files have been read.
        # A folder that a repository ignores as a whole is a project apart.
        inside = shutil.which("git") and git(folder, "rev-parse", "--git-dir") is not None
        if inside and (listed(folder, "--cached") or git(folder, "check-ignore", "-q", ".") is None):
            self._add(folder)
        elif os.path.exists(f"{folder}/PKG-INFO") and not os.path.exists(f"{folder}/.git"):
            self._in_git.add(folder)  # A release, which holds what its makers generated and ignore.
        else:
            self(folder)

    def __call__(self, path: str) -> bool:
        if path in self._paths:
            return True
        if os.path.isdir(path) and not os.path.islink(path):
            if os.path.exists(f"{path}/.git") and _git_for(path) and git(path, "rev-parse", "--git-dir") is not None:
                self._add(path)
            elif os.path.dirname(path) in self._in_git:
                self._in_git.add(path)
            elif os.path.isfile(f"{path}/.gitignore") and _git_for(path):
                with tempfile.TemporaryDirectory() as store:
                    git(store, "init", "--quiet", "--bare", "--template=")
                    self._add(path, f"--git-dir={store}", "--work-tree=.")
        return False

    def _add(self, folder: str, *place: str) -> None:
        if (names := git(folder, *place, "ls-files", "-z", *_OPTIONS)) is None:
            raise InputError(f"git cannot tell which files of {folder} are ignored. See what `git status` says there.")
        self._in_git.add(folder)
        self._paths |= {os.path.join(folder, os.fsdecode(name).rstrip("/")) for name in names.split(b"\0") if name}


def _git_for(folder: str) -> bool:
    if not shutil.which("git"):
        raise InputError(f"{folder} has files for git to ignore, and git is not installed. Install git.")
    return True
