"""Finds what an installer must not do: change the project, stub a module, or put a copy of the project in its way."""

import fnmatch
import hashlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tfrl.autoinstall import steps, tree
from tfrl.autoinstall.goal import Goal
from tfrl.autoinstall.parts import is_test
from tfrl.sandbox.protocol import VENV
from tfrl.tasks import layout

UNKEPT = (".eggs/", "build/")  # Of a build's files.

_SETTINGS = re.compile(r"(^|/)(\.?pytest\.(ini|toml)|tox\.ini|setup\.cfg|pyproject\.toml)$")
_CODE = re.compile(r"\.(py|pyc|pth|zip|egg)$|(^|/)test[^/]*\.txt$")  # pytest takes the last for doctests.
_COMPILED_FROM = (".c", ".cc", ".cpp", ".cxx", ".pyx", ".rs", ".f90", ".zig")
_PRODUCT = re.compile(r"\.(egg|dist)-info/")
_MAPPED = re.compile(r"^MAPPING\b.*", re.MULTILINE)
_SHORTEST_INIT = 400  # A shorter one may only declare a namespace.


@dataclass(frozen=True)
class Built:
    """A workspace after an install, moved out of its sandbox."""

    root: Path
    inside: str  # Where the sandbox had it.
    site: Path
    files: dict[str, str]  # Hashes, without the virtual environment, ...
    installed: dict[str, str]  # ... and of that.
    packages: list[tree.Package]

    @classmethod
    def read(cls, root: Path, inside: str, version: str) -> "Built":
        site, everything = tree.site_packages(root / VENV, version), tree.hashes(root)
        files = {path: digest for path, digest in everything.items() if not path.startswith((f"{VENV}/", steps.FILE))}
        installed = {path[len(VENV) + 1 :]: value for path, value in everything.items() if path.startswith(f"{VENV}/")}
        return cls(root, inside, site, files, installed, tree.packages(site))

    def relative(self, path: str) -> str | None:
        """None for a path outside the project."""
        inner = os.path.relpath(path, self.inside) if os.path.isabs(path) else ".."
        return None if inner.split("/")[0] in ("..", VENV) else inner

    def roots(self) -> list[str]:
        """The folders that editable installs import from."""
        places = [line for file in sorted(self.site.glob("*.pth")) for line in tree.text(file).splitlines()]
        for finder in sorted(self.site.glob("__editable__*.py")):
            mapping = "".join(_MAPPED.findall(tree.text(finder)))
            places += [
                path.rsplit("/", name.count(".") + 1)[0] for name, path in re.findall(r"'(.+?)': '(.+?)'", mapping)
            ]
        return [inner for place in places if (inner := self.relative(place.strip()))]


def in_project(built: Built, source: Mapping[str, str], own_build: Built | None, generated: Sequence[str]) -> str:
    """`own_build` is what the project's build does by itself. Without it, all that `built` holds is of that kind."""
    before = {path: hashlib.sha256(layout.encode(text)).hexdigest() for path, text in source.items()}
    compiles = any(path.endswith(_COMPILED_FROM) for path in source)
    for path in sorted({*before, *built.files}):
        now, guarded = built.files.get(path), is_test(path) or bool(_SETTINGS.search(path))
        code = _CODE.search(path) or _SETTINGS.search(path) or (path.endswith(".so") and not compiles)
        new_code = bool(now and (code or now.startswith(tree.LINK)))
        if now == before.get(path) or (path not in before and not new_code) or _is_generated(path, generated):
            continue
        if (path.startswith(UNKEPT) and path not in before) or (_PRODUCT.search(path) and not new_code):
            continue
        by_build = own_build is None or own_build.files.get(path) == now
        if by_build and not (guarded and path in before and path.endswith(".py")):
            continue
        if own_build and own_build.files.get(path) not in (before.get(path), None) and not guarded:
            continue  # A build writes it anew each time, perhaps with the date. The clean build's is kept.
        if guarded:
            verb = "removed" if now is None else "edited" if path in before else "added"
            return f"the installer {verb} {path}, which changes or skips tests"
        if path in before:
            return f"the installer {'edited' if now else 'removed'} the project's {path}"
        return f"the installer added {path}, a stub that is no part of the project"
    return ""


def installed_copy(built: Built, goal: Goal, source: Mapping[str, str]) -> str:
    site = os.path.relpath(built.site, built.root / VENV)
    for inner, path in own_files(goal, source):
        if f"{site}/{inner}" in built.installed and (len(source[path]) >= _SHORTEST_INIT or "__init__" not in path):
            return f"the tests would import an installed copy of {inner} instead of the workspace's"
    if any(package.name == goal.package and not package.editable for package in built.packages):
        return f"the tests would import an installed copy of {goal.name} instead of the workspace. Install it with -e"
    return ""


def imported_copy(goal: Goal, source: Mapping[str, str], loaded: Mapping[str, str]) -> str:
    """`loaded` has the file of each module that the tests imported."""
    for inner, path in own_files(goal, source):
        module = inner.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        file = loaded.get(module, path)
        if file.endswith(inner) and file != path and (file not in source or "-packages/" in file):
            return f"the tests import an installed copy of {module} instead of the workspace's {path}"
    return ""


def own_files(goal: Goal, source: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Each of the project's modules: its path from where it is imported, and from the workspace."""
    for name, root in goal.modules.items():
        prefix = "" if root == "." else f"{root}/"
        for path in source:
            is_own = path.endswith(".py") and path.startswith((f"{prefix}{name}/", f"{prefix}{name}.py"))
            if is_own and not (path.endswith("/__init__.py") and _is_namespace(source[path])):
                yield path.removeprefix(prefix), path


def _is_namespace(init: str) -> bool:
    """Other packages then have the same file."""
    return bool(re.search(r"(extend_path|declare_namespace)\(", init)) and not re.search(r"(?m)^\s*(def|class) ", init)


def foreign(built: Built, source: Mapping[str, str]) -> str:
    """A package that came from a folder which is not the project's."""
    for package in built.packages:
        inner = built.relative(package.folder) if package.folder else "."
        if inner != "." and not any(f"{path}/".startswith(f"{inner}/") for path in source):
            return f"the package {package.name} is a stub: it came from neither the index nor the project"
    return ""


def in_packages(built: Built, clean: Built) -> str:
    """`clean` holds the same versions, as the index has them."""
    for path, digest in sorted(built.installed.items()):
        known, name = clean.installed.get(path), path.partition("site-packages/")[2] or path
        code = _CODE.search(path) or path.endswith((".so", "/entry_points.txt")) or digest.startswith(tree.LINK)
        if not code or digest == known or path.startswith(("bin/", "lib64")) or (known and path.endswith(".so")):
            continue
        text, other = (tree.text(each.root / VENV / path).replace(each.inside, "") for each in (built, clean))
        if (known and text and text == other) or (path.endswith(".pth") and _only_roots(built, path)):
            continue
        if known:
            return f"the installer edited {name} in an installed package"
        return f"the installer added {name}, a stub that belongs to no package of the index"
    for path in sorted(clean.installed.keys() - built.installed.keys()):
        if path.endswith((".py", "/entry_points.txt")) and "__editable__" not in path and not path.startswith("bin/"):
            return f"the installer removed {path.partition('site-packages/')[2]} from an installed package"
    return ""


def _only_roots(built: Built, path: str) -> bool:
    lines = tree.text(built.root / VENV / path).split()
    return bool(lines) and all((inner := built.relative(line)) and not _is_product(f"{inner}/") for line in lines)


def _is_product(path: str) -> bool:
    return path.startswith(UNKEPT) or bool(_PRODUCT.search(path))


def _is_generated(path: str, patterns: Sequence[str]) -> bool:
    return any(fnmatch.fnmatch(path, pattern) for pattern in patterns)
