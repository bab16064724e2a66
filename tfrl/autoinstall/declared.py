"""Reads what a project's own files say that it needs. Nothing is run, and a file that does not parse says nothing."""

import ast
import configparser
import contextlib
import email
import fnmatch
import posixpath
import re
import shlex
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from tfrl.feedback import static

Files = Mapping[str, str]

_PROSE = (".github/workflows/*", ".gitlab-ci.yml", ".travis.yml", ".circleci/*", "README*", "CONTRIBUTING*", "Makefile")
_PIP_INSTALL = re.compile(r"\bpip3? install ([^\n;&|`]+)")
_REQUIREMENTS = re.compile(
    r"(?:[^/]+/)?(?:[^/]*requirements[^/]*|(?:[^/]*requirements|dependencies)/[^/]+|test-reqs)\.(?:txt|in)"
)


@dataclass
class Declared:
    name: str = ""
    packaged: bool = False  # It can be installed.
    runtime: list[str] | None = None  # None where only running its build would tell.
    groups: dict[str, list[str]] = field(default_factory=dict)  # By `kind:name`, such as `extra:test`.

    def add(self, group: str, lines: Iterable[object]) -> None:
        self.groups.setdefault(group, []).extend(line.strip() for line in lines if isinstance(line, str))


def read_declared(files: Files) -> Declared:
    found = Declared(packaged="setup.py" in files)
    for read in (_setup_py, _setup_cfg, _metadata, _pyproject, _poetry, _requirement_files, _tox, _prose):
        with contextlib.suppress(AttributeError, TypeError):  # A table where a list belongs, or the like.
            read(files, found)
    if not found.runtime and not found.packaged:
        found.runtime = found.groups.get("file:requirements", [])
    return found


def parse_requirement(line: str) -> Requirement | None:
    try:
        return Requirement(line)
    except InvalidRequirement:
        return None


def name_of(line: str) -> str:
    requirement = parse_requirement(line)
    return canonicalize_name(requirement.name) if requirement else ""


def toml(files: Files, path: str, *keys: str) -> Any:
    """An empty table where there is none."""
    try:
        value = tomllib.loads(files.get(path, "").removeprefix("\ufeff"))
    except tomllib.TOMLDecodeError:
        return {}
    for key in keys:
        value = value.get(key, {}) if isinstance(value, dict) else {}
    return value


def ini(files: Files, path: str) -> dict[str, dict[str, str]]:
    parser = configparser.RawConfigParser(strict=False, allow_no_value=True)
    with contextlib.suppress(configparser.Error, AttributeError):
        parser.read_string(files.get(path, "").removeprefix("\ufeff"))
    return {
        section: {key: value for key, value in parser.items(section) if isinstance(value, str)}
        for section in parser.sections()
    }


def prose(files: Files) -> Iterator[str]:
    """The text of the CI's workflows and of the instructions for people."""
    for path, text in files.items():
        if any(fnmatch.fnmatch(path, pattern) for pattern in _PROSE):
            yield re.sub(r"\\\r?\n", " ", text)


def words(line: str) -> list[str]:
    try:
        return shlex.split(line, comments=True)
    except ValueError:
        return line.split()


def _setup_py(files: Files, found: Declared) -> None:
    nodes = list(ast.walk(static.parse(files.get("setup.py", "")) or ast.Module([], [])))
    named = {ast.unparse(node.targets[0]): node.value for node in nodes if isinstance(node, ast.Assign)}

    def strings(node: ast.expr, depth: int = 0) -> list[str] | None:
        if isinstance(node, ast.Name) and node.id in named and depth < 5:
            return strings(named[node.id], depth + 1)
        if isinstance(node, ast.BinOp):
            return [*(strings(node.left, depth + 1) or []), *(strings(node.right, depth + 1) or [])]
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            return node.value.splitlines()
        if isinstance(node, ast.List | ast.Tuple):
            return [text for item in node.elts for text in strings(item, depth + 1) or []]
        return None

    for node in nodes:
        if isinstance(node, ast.keyword) and node.arg == "name" and not found.name:
            found.name = (strings(node.value) or [""])[0]
        elif isinstance(node, ast.keyword) and node.arg == "install_requires":
            found.runtime = strings(node.value)
        elif isinstance(node, ast.keyword) and node.arg == "tests_require":
            found.add("setup:tests", strings(node.value) or [])
        elif isinstance(node, ast.keyword) and node.arg == "extras_require":
            table = named.get(node.value.id) if isinstance(node.value, ast.Name) else node.value
            for key, value in zip(table.keys, table.values, strict=True) if isinstance(table, ast.Dict) else ():
                if isinstance(key, ast.Constant) and ":" not in str(key.value):
                    found.add(f"extra:{key.value!s}", strings(value) or [])


def _setup_cfg(files: Files, found: Declared) -> None:
    sections = ini(files, "setup.cfg")
    options = sections.get("options", {})
    found.name = sections.get("metadata", {}).get("name", found.name)
    found.packaged |= bool(options)
    if "install_requires" in options and not options["install_requires"].startswith("file:"):
        found.runtime = _lines(options["install_requires"])
    found.add("setup:tests", _lines(options.get("tests_require", "")))
    for name, text in sections.get("options.extras_require", {}).items():
        found.add(f"extra:{name}", _lines(text))


def _metadata(files: Files, found: Declared) -> None:
    """What the build of a source distribution recorded."""
    message = email.message_from_string(files.get("PKG-INFO", ""))
    found.name = message.get("Name", found.name)
    lines = message.get_all("Requires-Dist", [])
    for line in lines:
        if extra := re.search(r"""extra == ['"]([^'"]+)['"]""", line):
            found.add(f"extra:{extra[1]}", [line.replace(extra[0], "python_version > '0'")])
    if lines:
        found.runtime = [line for line in lines if "extra ==" not in line]


def _pyproject(files: Files, found: Declared) -> None:
    whole = toml(files, "pyproject.toml")
    project, tool = whole.get("project", {}), whole.get("tool", {})
    found.name = str(project.get("name", found.name))
    found.packaged |= bool(project or "build-system" in whole) and tool.get("uv", {}).get("package", True)
    if project and "dependencies" not in project.get("dynamic", []):
        found.runtime = [line for line in project.get("dependencies", []) if isinstance(line, str)]
    for name, lines in project.get("optional-dependencies", {}).items():
        found.add(f"extra:{name}", lines)
    groups = whole.get("dependency-groups", {})

    def members(name: str, seen: frozenset[str]) -> Iterator[object]:
        for entry in groups.get(name, []) if name not in seen else ():
            yield from members(entry.get("include-group", ""), seen | {name}) if isinstance(entry, dict) else [entry]

    for name in groups:
        found.add(f"group:{name}", members(name, frozenset()))
    found.add("group:dev", tool.get("uv", {}).get("dev-dependencies", []))
    for name, lines in tool.get("pdm", {}).get("dev-dependencies", {}).items():
        found.add(f"group:{name}", lines)
    for name, env in tool.get("hatch", {}).get("envs", {}).items():
        group = "group:dev" if name == "default" else f"group:{name}"
        found.add(group, [*env.get("dependencies", []), *env.get("extra-dependencies", [])])


def _poetry(files: Files, found: Declared) -> None:
    """Its versions have a syntax of their own, and only the names are taken."""
    poetry = toml(files, "pyproject.toml", "tool", "poetry")
    found.name = found.name or str(poetry.get("name", ""))
    found.packaged = bool(found.packaged or poetry) and poetry.get("package-mode", True)
    if needs := {name: spec for name, spec in poetry.get("dependencies", {}).items() if name != "python"}:
        found.runtime = found.runtime or [name for name, spec in needs.items() if isinstance(spec, str)]
        found.add("extra:optional", (name for name in needs if name not in found.runtime))
    found.add("group:dev", poetry.get("dev-dependencies", {}))
    for name, group in poetry.get("group", {}).items():
        found.add(f"group:{name}", group.get("dependencies", {}))
    found.add("group:dev", toml(files, "Pipfile", "dev-packages"))
    found.add("file:requirements", toml(files, "Pipfile", "packages"))


def _requirement_files(files: Files, found: Declared) -> None:
    for path in files:
        # A file that pip-compile made pins every version of its day. Its source says what is meant.
        if _REQUIREMENTS.fullmatch(path) and not (path.endswith(".txt") and f"{path[:-4]}.in" in files):
            found.add(f"file:{path.rpartition('.')[0]}", _expand(files, [f"-r {path}"]))


def _expand(files: Files, lines: Iterable[str], folder: str = "", seen: frozenset[str] = frozenset()) -> Iterator[str]:
    for line in lines:
        if included := re.match(r"(?:-r|--requirement)[ =]*(\S+)", line):
            path = posixpath.normpath(posixpath.join(folder, re.sub(r"\{tox\w+\}/", "", included[1])))
            path = next((name for name in (path.removesuffix(".txt") + ".in",) if name in files), path)
            if path not in seen:
                yield from _expand(files, _lines(files.get(path, "")), posixpath.dirname(path), seen | {path})
        else:
            yield re.sub(r"\s+--hash\S*.*", "", re.sub(r"^(-e|--editable)[ =]*", "", line))


def _lines(text: str) -> list[str]:
    lines = re.sub(r"\\\r?\n", " ", text.removeprefix("\ufeff")).splitlines()
    return [kept for line in lines if (kept := re.sub(r"(^|\s)#.*", "", line).strip())]


def _tox(files: Files, found: Declared) -> None:
    old = {"tox.ini": toml(files, "pyproject.toml", "tool", "tox", "legacy_tox_ini") or files.get("tox.ini", "")}
    sections = ini(old, "tox.ini")
    for section, settings in sections.items():
        for key in ("deps", "extras", "dependency_groups"):
            lines = _lines(_substituted(sections, settings.get(key, ""))) if section.startswith("testenv") else []
            for line in lines:
                # What holds for some environments only, as in `pypy: cffi`, is optional.
                conditional = re.match(r"[\w!,{}.-]+:\s+(.*)", line)
                group = "tox:test" if section == "testenv" and not conditional else "tox:other"
                found.add(group, _tox_entries(files, found, key, [conditional[1] if conditional else line]))
    for table in (toml(files, "tox.toml"), toml(files, "pyproject.toml", "tool", "tox")):
        for key, lines in table.get("env_run_base", {}).items():
            if key in ("deps", "extras", "dependency_groups"):
                found.add("tox:test", _tox_entries(files, found, key, [one for one in lines if isinstance(one, str)]))


def _substituted(sections: Mapping[str, Mapping[str, str]], text: str) -> str:
    """With the value of each `{[section]key}` in its place, under its condition. It is given once, so circles end."""
    seen = set()
    while found := re.search(r"([\w!,{}.-]{1,99}: +)?\{\[([^]{}]+)\](\w+)\}", text):
        lines = [] if found[0] in seen else _lines(sections.get(found[2], {}).get(found[3], ""))
        seen.add(found[0])
        text = text[: found.start()] + "\n".join((found[1] or "") + line for line in lines) + text[found.end() :]
    return text


def _tox_entries(files: Files, found: Declared, key: str, lines: list[str]) -> list[str]:
    if key == "deps":
        return list(_expand(files, lines))
    names = [name for line in lines for name in re.findall(r"[\w.-]+", line)]
    if key == "extras":
        return [f".[{name}]" for name in names]
    return [line for name in names for line in found.groups.get(f"group:{name}", [])]


def _prose(files: Files, found: Declared) -> None:
    for text in prose(files):
        for command in _PIP_INSTALL.findall(text):
            parts = words(re.sub(r"(-r|--requirement) +", "-r", command))
            found.add("prose:install", _expand(files, (part for part in parts if not re.match(r"-[^r]", part))))
