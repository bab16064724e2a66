"""Copies a project as it was at a commit, without its history or anything else that could hold a later version."""

import hashlib
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tfrl.errors import InputError
from tfrl.sandbox.protocol import SandboxError

_HISTORY = re.compile(r"(^|/)\.(git|hg|svn|bzr|jj|sl)$")
# Of files that git does not track, these are never copied, ...
_LITTER = re.compile(
    r"(^|/)(__pycache__|\.(pytest|mypy|ruff)_cache|\.(hypothesis|tox|nox|cache|idea|history|ipynb_checkpoints|env)"
    r"|htmlcov|\.coverage(\.[^/]*)?|[^/]*\.py[co]|build/(lib|bdist)(\.[^/]*)?|dist/[^/]*\.(whl|egg|tar\.gz|zip))$"
)
# ... nor these, where the folder has moved on from the commit.
_STALE = re.compile(r"(\.(orig|rej|patch|diff|bak|sw[op]|bundle|pack|class|log)|~)$")
# ... nor these, from someone's own checkout.
_PRIVATE = re.compile(r"\.env\..*|.*\.env|\.(envrc|netrc|pypirc|npmrc|git-credentials|direnv)")
# These are build products, whether or not the project ignores them.
PRODUCT = re.compile(r"\.(egg|dist)-info/|\.so(\.\d+)*$|(^|/)_version\.py$|(^|/)node_modules/")
# The author or subject of a commit that an image's build made on top of the project's own.
_SET_UP = re.compile(rb"swe.?(bench|smith|gym)|\0(environment )?set.?up( edits)?$", re.IGNORECASE)
_LOG = re.compile(r"(\.(log|sw[op])|~|(^|/)(nohup\.out|\.lock))$")
# What marks a folder as a virtual environment, or as a workdir, an evaluation or a sweep.
_NO_PROJECT = (
    ("pyvenv.cfg",),
    ("conda-meta",),
    *((".lock", name) for name in ("config.json", "evaluation.json", "runs")),
)
_LINK, _PROGRAM, _SUBMODULE = "120000", "100755", "160000"
_IGNORED = ("--others", "--ignored", "--exclude-standard", "--directory")


class _Blob(NamedTuple):
    mode: str
    id: str
    repository: str


def has_commit(folder: str, commit: str) -> bool:
    return _git(folder, "rev-parse", "--verify", "--end-of-options", commit + "^{commit}") is not None


def export(folder: str, commit: str, target: str, set_up: bool, skip: Callable[[str], bool] | None = None) -> list[str]:
    """Fills the empty folder `target`, and returns the paths of the virtual environments that it left out.

    With `set_up`, as in an image, edits and new files on top of the project's own commits are kept. Without it they
    are someone's work in progress, and of the files that `commit` lacks only build products are kept. `skip`
    is asked about whole paths.
    """
    tracked = _tree(folder, commit or "HEAD") if commit or shutil.which("git") else {}
    if not commit:
        fresh, later = {}, set()
    elif set_up:
        current = _tree(folder, _before_set_up(folder, commit))
        fresh = {path: blob for path, blob in tracked.items() if current.get(path) != blob}
        later = current.keys() - tracked.keys()
    else:
        loose = {path for path in _listed(folder, "--others", "--exclude-standard") if not PRODUCT.search(path)}
        fresh, later = tracked, (_listed(folder, "--cached", "--recurse-submodules") | loose) - tracked.keys()
    changed = {os.path.basename(path) for path in (*_write(fresh, folder, target), *later)} - {"", "__init__.py"}
    folders = {path[:end] for path in tracked for end, letter in enumerate(path) if letter == "/"}
    environments = []

    def unwanted(path: str, name: str) -> bool:
        if _HISTORY.search(path) or path in fresh or path in later or path + "/" in later:
            return True
        if path in tracked or path in folders:
            return False
        if _holds(folder, path, "pyvenv.cfg") or _holds(folder, path, "conda-meta"):
            environments.append(path)
            return True
        if _holds(folder, path, "HEAD", "objects", "refs"):  # A repository under another name.
            return True
        if tracked and not set_up and _PRIVATE.fullmatch(name):
            return True
        if "node_modules/" in path:
            return name == ".cache"
        return bool(_LITTER.search(path) or (changed and (name in changed or _STALE.search(name))))

    def copy(parent: str) -> None:
        for entry in os.scandir(os.path.join(folder, parent)):
            path = parent + entry.name
            new = os.path.join(target, path)
            if unwanted(path, entry.name) or (skip and skip(entry.path)):
                continue
            if entry.is_dir(follow_symlinks=False):
                if not os.listdir(entry.path):
                    os.makedirs(new, exist_ok=True)
                copy(path + "/")
            elif (entry.is_symlink() or entry.is_file()) and not os.path.lexists(new):
                os.makedirs(os.path.dirname(new), exist_ok=True)
                shutil.copy2(entry.path, new, follow_symlinks=False)

    copy("")
    if changed or not set_up:  # Their times would show which files a later commit or an edit touched.
        present = [new for path in tracked if os.path.lexists(new := os.path.join(target, path))]
        age = time.time_ns() if changed else max((os.lstat(new).st_mtime_ns for new in present), default=0)
        for new in present:
            os.utime(new, ns=(age, age), follow_symlinks=False)
    return environments


def digest(folder: str, commit: str) -> str:
    """Of a commit's files, or else of the folder's. Logs and editors' files do not count, nor do tfrl's own runs."""
    folder = os.path.expanduser(folder)
    if commit:
        return (_git(folder, "rev-parse", "--verify", "--end-of-options", commit + "^{tree}") or b"").decode().strip()
    sha = hashlib.sha256()

    def add(parent: str) -> None:
        for entry in sorted(os.scandir(os.path.join(folder, parent)), key=lambda entry: entry.name):
            path = parent + entry.name
            if _HISTORY.search(path) or _LITTER.search(path) or _LOG.search(path):
                continue
            if entry.is_symlink():
                sha.update(ascii((path, os.readlink(entry.path))).encode())
            elif entry.is_file():
                with open(entry.path, "rb") as file:
                    content = hashlib.file_digest(file, "sha256").hexdigest()
                sha.update(ascii((path, bool(entry.stat().st_mode & 0o100), content)).encode())
            elif entry.is_dir() and not is_apart(entry.path):
                add(path + "/")

    try:
        if os.path.isdir(folder):  # Otherwise the backend refuses it, with advice.
            add("")
    except OSError as error:
        raise InputError(f"environment.folder: cannot read {error.filename}: {error.strerror}.") from error
    return sha.hexdigest()


def is_apart(folder: str) -> bool:
    """Whether a folder within a project is a virtual environment, or one of tfrl's runs."""
    return any(_holds("", folder, *names) for names in _NO_PROJECT)


def _holds(folder: str, path: str, *names: str) -> bool:
    place = os.path.join(folder, path)
    return not os.path.islink(place) and all(os.path.exists(os.path.join(place, name)) for name in names)


class Ignored:
    """Whether git ignores a whole path below `folder`. It must be asked about each folder before its entries."""

    def __init__(self, folder: str) -> None:
        self._paths: set[str] = set()
        self._in_git: set[str] = set()  # Folders whose `.gitignore` files have been read.
        # A folder that a repository ignores as a whole is a project apart.
        inside = shutil.which("git") and _git(folder, "rev-parse", "--git-dir") is not None
        self._tracked = inside and (_listed(folder, "--cached") or _git(folder, "check-ignore", "-q", ".") is None)
        if self._tracked:
            self._add(folder)
        elif os.path.exists(f"{folder}/PKG-INFO") and not os.path.exists(f"{folder}/.git"):
            self._in_git.add(folder)  # A release, which holds what its makers generated and ignore.
        else:
            self(folder)

    def __call__(self, path: str) -> bool:
        if path in self._paths:
            return True
        if not self._tracked and os.path.isfile(path) and _PRIVATE.fullmatch(os.path.basename(path)):
            return not path.endswith((".example", ".sample", ".template"))
        if os.path.isdir(path) and not os.path.islink(path):
            if os.path.exists(f"{path}/.git") and _git_for(path) and _git(path, "rev-parse", "--git-dir") is not None:
                self._add(path)
            elif os.path.dirname(path) in self._in_git:
                self._in_git.add(path)
            elif os.path.isfile(f"{path}/.gitignore") and _git_for(path):
                with tempfile.TemporaryDirectory() as store:
                    _git(store, "init", "--quiet", "--bare", "--template=")
                    self._add(path, f"--git-dir={store}", "--work-tree=.")
        return False

    def _add(self, folder: str, *place: str) -> None:
        if (names := _git(folder, *place, "ls-files", "-z", *_IGNORED)) is None:
            raise InputError(f"git cannot tell which files of {folder} are ignored. See what `git status` says there.")
        self._in_git.add(folder)
        self._paths |= {os.path.join(folder, os.fsdecode(name).rstrip("/")) for name in names.split(b"\0") if name}


def _git_for(folder: str) -> bool:
    if not shutil.which("git"):
        raise InputError(f"{folder} has files for git to ignore, and git is not installed. Install git.")
    return True


def _before_set_up(folder: str, commit: str) -> str:
    """The newest commit that is the project's own."""
    log = _git(folder, "log", "--first-parent", "--no-show-signature", "--format=%H %an %ae%x00%s", f"{commit}..HEAD")
    for line in (log or b"").splitlines():
        if not _SET_UP.search(line):
            return line.split()[0].decode()
    return commit if log else "HEAD"


def _tree(folder: str, commit: str) -> dict[str, _Blob]:
    """The files of a commit, with those of the submodules that are checked out."""
    found = {}
    for line in _lines(_git(folder, "ls-tree", "-r", "-z", "--end-of-options", commit)):
        about, _, path = line.partition("\t")
        mode, _, identity = about.split()
        if {"..", ".git"} & set(path.split("/")):
            raise InputError(f"Commit {commit} holds the path {path!r}, which git itself would not check out.")
        if mode != _SUBMODULE:
            found[path] = _Blob(mode, identity, folder)
        elif _holds(folder, path, ".git"):
            found |= {f"{path}/{name}": blob for name, blob in _tree(os.path.join(folder, path), identity).items()}
    return found


def _write(blobs: dict[str, _Blob], folder: str, target: str) -> list[str]:
    """Writes files out of git's store. Returns those that `folder` has in another version."""
    changed = []
    # Links come last, so that nothing is written through one.
    for path, content in sorted(_contents(blobs), key=lambda item: blobs[item[0]].mode == _LINK):
        old, new = os.path.join(folder, path), os.path.join(target, path)
        os.makedirs(os.path.dirname(new), exist_ok=True)
        if blobs[path].mode == _LINK:
            os.symlink(os.fsdecode(content), new)
            continue
        present = None
        if os.path.isfile(old) and not os.path.islink(old):
            with open(old, "rb") as file:
                present = file.read()
        if present and content.startswith(b"version https://git-lfs"):  # A pointer, to what may be checked out.
            content = present if hashlib.sha256(present).hexdigest().encode() in content else content
        if present != content:
            changed.append(path)
        with open(new, "xb") as file:
            os.fchmod(file.fileno(), 0o755 if blobs[path].mode == _PROGRAM else 0o644)
            file.write(content)
    return changed


def _contents(blobs: dict[str, _Blob]) -> Iterator[tuple[str, bytes]]:
    for repository in {blob.repository for blob in blobs.values()}:
        paths = [path for path, blob in blobs.items() if blob.repository == repository]
        wanted = "".join(blobs[path].id + "\n" for path in paths).encode()
        stream, position = _git(repository, "cat-file", "--batch", stdin=wanted) or b"", 0
        for path in paths:
            start = stream.find(b"\n", position) + 1
            header = stream[position:start].split()
            if len(header) != 3:
                raise InputError(f"The repository lacks the content of {path}. Use a full clone, not a partial one.")
            position = start + int(header[2]) + 1
            yield path, stream[start : position - 1]


def _listed(folder: str, *options: str) -> set[str]:
    return set(_lines(_git(folder, "ls-files", "-z", *options)))


def _lines(output: bytes | None) -> list[str]:
    return [os.fsdecode(line) for line in (output or b"").split(b"\0") if line]


def _git(folder: str, *arguments: str, stdin: bytes = b"") -> bytes | None:
    """`None` if git refuses. Only commands that read are used, with whatever could run a program switched off."""
    settings = ("safe.directory=*", "core.fsmonitor=", "protocol.allow=never")
    command = ["git", "-C", folder, *(part for setting in settings for part in ("-c", setting)), *arguments]
    environ = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    environ["GIT_ALLOW_PROTOCOL"] = ""  # A partial clone would fetch what it lacks.
    try:
        done = subprocess.run(command, input=stdin, capture_output=True, env=environ, timeout=600)
    except FileNotFoundError:
        raise InputError("An environment names a commit, and git is not installed. Install git.") from None
    except subprocess.TimeoutExpired as error:
        raise SandboxError(f"git {arguments[0]} did not end in {error.timeout:.0f} s.") from error
    return None if done.returncode else done.stdout
