"""Which of a project's files are its modules, which are its tests, and which are neither."""

import posixpath
import re
from collections.abc import Iterable

from tfrl.autoinstall.declared import Files
from tfrl.tasks.layout import is_test_file

_ASIDE = re.compile(
    r"(?<![^/])(\.|(docs?|examples?|bench(es|marks?)?|build|dist|devel|scripts|tools|demos?|node_modules|_?vendor)/)"
)
TEST_FOLDER = re.compile(r"(^|/)(tests?|testing|unit_?tests?|testsuite)/")
_NO_MODULES = frozenset({"setup", "conftest", "noxfile", "tasks", "fabfile", "versioneer", "manage", "runtests"})
_IMPORT = re.compile(r"""^[ \t]*(?:import|from) +(\w+)|importorskip\(\s*["'](\w+)""", re.MULTILINE)


def own_modules(files: Files) -> dict[str, str]:
    """Each top-level module of the project, with the folder that it is imported from."""
    found: dict[str, str] = {}
    for root in ("src", "lib", "python", "."):
        prefix = "" if root == "." else f"{root}/"
        if prefix and f"{prefix}__init__.py" in files:
            continue
        for path in files:
            parts = path.removeprefix(prefix).split("/")
            if not path.startswith(prefix) or not path.endswith(".py") or is_test(path) or is_aside(path, files):
                continue
            name = parts[0].removesuffix(".py")
            if name.isidentifier() and name not in _NO_MODULES and (prefix or name not in found.values()):
                found.setdefault(name, root)
    return found


def is_aside(path: str, files: Files) -> bool:
    """Inside a package, a folder such as `tools` that is a package too belongs to the project."""
    return any(
        "vendor" in found[0]
        or not all(f"{path[:end]}__init__.py" in files for end in found.span())
        or not found.start()
        for found in _ASIDE.finditer(path)
    )


def is_test(path: str) -> bool:
    return is_test_file(path) or bool(TEST_FOLDER.search(path)) or posixpath.basename(path) == "conftest.py"


def imports(texts: Iterable[str]) -> set[str]:
    """The top-level modules."""
    return {plain or skipped for text in texts for plain, skipped in _IMPORT.findall(text)}


def imported_neighbours(files: Files, path: str) -> set[str]:
    """What it imports by name alone from its own folder, which works where it is run as a script."""
    *folder, own = path.removesuffix(".py").split("/")
    return {
        name
        for name in imports([files[path]]) - {own}
        if any("/".join([*folder, name + end]) in files for end in (".py", "/__init__.py"))
    }
