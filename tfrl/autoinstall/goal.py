"""The first stage: what must work, fixed from the project's own files before anything is installed."""

import ast
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from tfrl.autoinstall import names
from tfrl.autoinstall.declared import Declared, Files, name_of, parse_requirement, read_declared
from tfrl.autoinstall.parts import imported_neighbours, imports, is_test, own_modules
from tfrl.autoinstall.suite import Suite, find_suite
from tfrl.feedback import static

_FOR_TESTS = re.compile(r"(?<![a-z])(py|unit)?test(s|ing)?(?![a-z])")
_FOR_WORK = re.compile(r"(?<![a-z])(dev|devel|develop|development|ci)(?![a-z])")
_NOT_THE_MAIN = re.compile(
    r"(?<![a-z])(docs?|lint|typing|types?|mypy|min(imum)?|integration|bench\w*|perf|gpu|py2\d?)\b"
)
_SKIPPED_WITHOUT = re.compile(r"""importorskip\(\s*["'](\w+)""")
_OLDEST_PYTEST = {(3, 10): "6.2.5", (3, 12): "7.3.2", (3, 14): "8.4"}  # That runs on each Python.
_FIRST_YEAR = 2023  # Before it, many build backends could not install a project in place.


@dataclass(frozen=True)
class Goal:
    name: str
    suite: Suite
    modules: dict[str, str]  # The project's own, with the folders that they are imported from.
    packaged: bool
    runtime: tuple[str, ...] | None  # What it needs to run. None where only its build knows.
    testing: tuple[str, ...]  # What it says that its tests need, ...
    optional: tuple[str, ...]  # ... what its code imports and could do without, ...
    mentioned: tuple[str, ...]  # ... and every package that its files mention, or that its code tries to import.
    local: tuple[str, ...]  # What its code may import from its own files, and is not to be had from an index.
    oldest_pytest: str
    dates: tuple[str, ...] = ()  # Days whose versions of all packages may suit it better than the newest.
    has_conftest: bool = True  # A release may have left it out, with the fixtures.
    undeclared: tuple[str, ...] = ()  # Modules that only its tests import, and that its files say nothing of.

    @property
    def package(self) -> str:
        return canonicalize_name(self.name)

    @property
    def prompt(self) -> str:
        wanted = ["-e ."] if self.packaged else list(self.runtime or ())
        told = f" Its files ask for: {' '.join([*wanted, *self.testing])}" if wanted or self.testing else ""
        return f"Install what the tests of {self.name} need, and change none of its files.{told}"


def read_goal(files: Files, fallback_name: str, markers: Mapping[str, str], command: str = "") -> Goal:
    """`markers` describe the interpreter, as in a requirement's markers."""
    declared, suite, modules = read_declared(files), find_suite(files), own_modules(files)
    if command:
        suite = Suite(command, (), suite.defined or {"": 0})
    python = tuple(map(int, markers["python_version"].split(".")))
    oldest = next((pytest for since, pytest in reversed(_OLDEST_PYTEST.items()) if python >= since), "4.6")
    own = canonicalize_name(declared.name or fallback_name)

    def usable(lines: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(_usable(lines, declared, own, markers, oldest)))

    def group_lines(pattern: re.Pattern[str]) -> list[str]:
        chosen = (name for name in declared.groups if pattern.search(name) and not _NOT_THE_MAIN.search(name))
        return [line for line in usable(line for name in chosen for line in declared.groups[name]) if line != "pytest"]

    python_files = {path: text for path, text in files.items() if path.endswith(".py")}
    everything = {name_of(line): line for lines in reversed(declared.groups.values()) for line in usable(lines)}
    runtime = None if declared.runtime is None else tuple(usable(declared.runtime))
    everything |= {name_of(line): line for line in runtime or ()}
    local = {*modules, *(name for name in _local(python_files) if names.package_of(name, everything) not in everything)}
    in_tests = imports(files.get(path, "") for path in suite.defined) - local
    code = [text for path, text in python_files.items() if _is_own(path, modules) and not is_test(path)]
    in_code = imports(code) - local
    guarded = {name for text in code if "ImportError" in text for name in _optional_imports(text)} - local
    tested = {names.package_of(module, everything) for module in in_tests}
    # A test may import a module that it has just written. Its name on the index would be a stranger's.
    spared = {name for path in suite.defined for name in _optional_imports(files.get(path, ""))} - local
    imported = ({names.package_of(module, everything) for module in in_code} | tested) & everything.keys()
    imported |= {names.package_of(module, everything) for module in spared}
    for_work = (line for line in group_lines(_FOR_WORK) if name_of(line) in tested or not names.is_large(name_of(line)))
    testing = group_lines(_FOR_TESTS) or list(for_work)
    testing = [line for line in testing if name_of(line) in tested or not _is_tool(line)]
    testing += [name for name in suite.plugins if name not in map(name_of, testing)]
    have = {"", "pytest", own, *map(name_of, (*testing, *(runtime or ())))}
    optional = sorted(name for name in imported if name_of(name) not in have and not names.is_large(name))
    optional = [name for name in optional if name in tested or not _is_tool(name)]
    of_tests = imports(text for path, text in python_files.items() if is_test(path)) - local
    unknown = {module for module in of_tests if names.package_of(module, everything) not in {*everything, "pytest"}}
    attempted = {name_of(names.package_of(module, everything)) for module in guarded}
    return Goal(
        name=declared.name or fallback_name,
        suite=suite,
        modules=modules,
        packaged=declared.packaged,
        runtime=runtime,
        testing=tuple(testing),
        optional=tuple(optional),
        mentioned=tuple(sorted({*everything, *attempted} - {""})),
        local=tuple(sorted(local)),
        oldest_pytest=oldest,
        has_conftest=any(path.endswith("conftest.py") for path in files),
        undeclared=tuple(sorted(unknown - in_code - sys.stdlib_module_names)),
    )


def dates_for(made: str, markers: Mapping[str, str]) -> tuple[str, ...]:
    """The day the project was `made`, if known, and the earliest whose packages install on this Python."""
    year = max(2012 + int(markers["python_version"].split(".")[1]), _FIRST_YEAR)  # Each is out by the autumn before.
    return (made, f"{year}-01-31") if made > f"{year}-01-31" else (f"{year}-01-31",)


def applies(line: str, markers: Mapping[str, str]) -> bool:
    """Whether a requirement holds for this interpreter, with no extra asked for."""
    requirement = parse_requirement(line)
    try:
        return bool(requirement and (not requirement.marker or requirement.marker.evaluate({**markers, "extra": ""})))
    except (ValueError, KeyError):
        return False


def _is_tool(line: str) -> bool:
    return names.is_tool(name_of(line))


def _is_own(path: str, modules: Mapping[str, str]) -> bool:
    return any(f"./{path}".startswith((f"./{root}/{name}", f"{root}/{name}")) for name, root in modules.items())


def _local(python_files: Files) -> Iterator[str]:
    """A module deep in a package, such as `shop/backends/redis.py`, is often named for the library that it wraps."""
    for path in python_files:
        parts = path.removesuffix(".py").split("/")
        yield from (part for n, part in enumerate(parts) if "/".join([*parts[:n], "__init__.py"]) not in python_files)
        yield from imported_neighbours(python_files, path)


def _optional_imports(text: str) -> set[str]:
    """Those that a test is skipped without."""
    tries = (node for node in ast.walk(static.parse(text) or ast.Pass()) if isinstance(node, ast.Try))
    guarded = (ast.unparse(statement) for node in tries if node.handlers for statement in node.body)
    return imports(guarded) | set(_SKIPPED_WITHOUT.findall(text))


def _usable(
    lines: Iterable[str],
    declared: Declared,
    own: str,
    markers: Mapping[str, str],
    oldest_pytest: str,
    seen: frozenset[str] = frozenset(),
) -> Iterator[str]:
    """Those that hold for this interpreter, without their markers, and with the project's own extras spelt out."""
    for line in lines:
        requirement = parse_requirement(re.sub(r"^\./?(?=\[)", own, line))
        if requirement is None or not applies(str(requirement), markers):
            continue
        name, requirement.marker = canonicalize_name(requirement.name), None
        if name == own:
            extras = [
                line
                for extra in sorted(requirement.extras - seen)
                for line in declared.groups.get(f"extra:{extra}", [])
            ]
            yield from _usable(extras, declared, own, markers, oldest_pytest, seen | requirement.extras)
            continue
        if name == "pytest" and not any(map(requirement.specifier.contains, _later_pytests(oldest_pytest))):
            requirement.specifier = SpecifierSet()
        yield str(requirement)


def _later_pytests(oldest: str) -> Iterator[str]:
    least = tuple(map(int, oldest.split(".")))
    versions = ((major, minor, patch) for major in range(least[0], 15) for minor in range(7) for patch in range(9))
    return (".".join(map(str, version)) for version in versions if version >= least)
