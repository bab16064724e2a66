"""The source that a user's own function or class depends on, read without running it.

That is its definition, and those of the names that it uses, in its module and in the user's other modules. So a recipe
in the same file is no part of it, and nor are comments and layout.
"""

import ast
import contextlib
import dis
import functools
import hashlib
import importlib.util
import inspect
import os
import sys
import sysconfig
import textwrap
import tokenize
import types
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfrl import user_code

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_CHANGING = ("add", "append", "extend", "insert", "setdefault", "update")
_Name = tuple[str, str]  # A module, and a name at its top level.


@dataclass(frozen=True)
class UserSource:
    digest: str
    files: dict[str, str]  # The whole text of each module that counts, by a path that follows from its name.


def source_of(name: str) -> UserSource | None:
    """Of `FILE.py:name` or `module:name`. None for what tfrl defines, and where there is no source to read."""
    place, _, attribute = name.rpartition(":" if ":" in name else ".")
    file = user_code.on_path(place) if place.endswith(".py") else None
    reader = _Reader(file.stem if file else place, file)
    waiting, seen, parts, files = [(reader.root, attribute.partition(".")[0])], set[_Name](), set[str](), {}
    while waiting:
        if (wanted := waiting.pop()) in seen or not (module := reader.module(wanted[0])):
            continue
        seen.add(wanted)
        statements = [statement for statement in module.statements if wanted[1] in _touched(statement)]
        if any(map(_is_import, statements)):  # A call such as `tfrl.train(...)` defines nothing.
            statements = [statement for statement in statements if not isinstance(statement, ast.Expr)]
        statements += _filling(wanted[1], module.statements)
        parts.add(repr((wanted, [_shape(statement, "__doc__" in module.text) for statement in statements])))
        files[module.path] = module.text
        waiting += [(module.origin(each), wanted[1]) for each in module.statements if _is_star(each) and not statements]
        for statement in statements:
            waiting += reader.used_by(statement, module)
    return UserSource(hashlib.sha256(ascii(sorted(parts)).encode()).hexdigest(), files) if files else None


@dataclass(frozen=True)
class _Module:
    name: str
    is_package: bool
    text: str
    statements: list[ast.stmt]  # Of the top level, with each imported name in a statement of its own.

    @property
    def path(self) -> str:
        return self.name.replace(".", "/") + ("/__init__.py" if self.is_package else ".py")

    def origin(self, statement: ast.AST) -> str:
        """The module that a `from` statement imports from."""
        assert isinstance(statement, ast.ImportFrom)
        parts = [*self.name.split("."), *[""] * self.is_package][: -statement.level or 0]
        return ".".join(filter(None, (*parts, statement.module)))


class _Reader:
    def __init__(self, root: str, file: Path | None) -> None:
        self.root, self._file = root, file
        self.module = functools.cache(self._read)

    def used_by(self, statement: ast.stmt, module: _Module) -> Iterator[_Name]:
        """Of a module that it imports or names, each attribute counts that it spells anywhere."""
        names = set(_globals(statement))
        yield from ((module.name, name) for name in names)
        attributes = {node.attr for node in ast.walk(statement) if isinstance(node, ast.Attribute)}
        sources = [statement, *(each for each in module.statements if _is_import(each) and names & _touched(each))]
        for node in (node for each in sources for node in ast.walk(each)):
            if isinstance(node, ast.Import):
                imported = [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                yield from ((module.origin(node), alias.name) for alias in node.names)
                imported = [f"{module.origin(node)}.{alias.name}" for alias in node.names]
            else:
                continue
            for other in filter(None, map(self.module, imported)):
                yield from ((other.name, name) for each in other.statements for name in attributes & _touched(each))

    def _read(self, name: str) -> _Module | None:
        file = self._file if name == self.root and self._file else self._locate(name)
        try:
            if file:
                with tokenize.open(file) as opened:
                    text = opened.read()
            else:
                text = _typed_in() if name == "__main__" else ""
            with warnings.catch_warnings(action="ignore"):
                statements = [part for statement in ast.parse(text).body for part in _split(statement)]
        except (OSError, SyntaxError, ValueError):
            return None
        return _Module(name, bool(file and file.stem == "__init__"), text, statements) if text else None

    def _locate(self, name: str) -> Path | None:
        """An installed package counts only if the plug-in is part of it."""
        top = name.partition(".")[0]
        if top == "tfrl" or top in sys.stdlib_module_names:
            return None
        if top != self.root.partition(".")[0] and any(map(_is_installed, _places(top))):
            return None
        return next((Path(place) for place in _places(name) if place.endswith(".py") and Path(place).is_file()), None)


def _places(name: str) -> list[str]:
    """A module's file, or the folders of a package that has none."""
    if file := getattr(sys.modules.get(name), "__file__", None):
        return [file]
    parent, _, last = name.rpartition(".")
    if parent:  # Asking Python would import the parent.
        folders = [Path(place.removesuffix("__init__.py")) for place in _places(parent)]
        found = (folder / each for folder in folders for each in (f"{last}/__init__.py", f"{last}.py", last))
        return [str(path) for path in found if os.path.exists(path)][:1]
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return []
    return [] if spec is None else [spec.origin] if spec.origin else list(spec.submodule_search_locations or ())


def _is_installed(place: str) -> bool:
    path = Path(place)
    return bool({"site-packages", "dist-packages"} & set(path.parts)) or path.is_relative_to(
        sysconfig.get_path("stdlib")
    )


def _typed_in() -> str:
    """A notebook has no file, but remembers the text of its functions and methods."""

    def text(function: Any) -> str:
        with contextlib.suppress(OSError, TypeError):
            return textwrap.dedent(inspect.getsource(function))
        return ""

    texts = []
    for name, value in sorted(vars(sys.modules["__main__"]).items()):
        if inspect.isfunction(value) and value.__module__ == "__main__" and value.__name__ == name:
            texts.append(text(value))
        elif inspect.isclass(value) and value.__module__ == "__main__":
            methods = "".join(text(each) for each in vars(value).values() if inspect.isfunction(each))
            texts += [f"class {name}:\n{textwrap.indent(methods, '    ')}"] * bool(methods)
    return "\n".join(filter(None, texts))


def _split(statement: ast.stmt) -> Iterator[ast.stmt]:
    if isinstance(statement, ast.Import):
        yield from (ast.copy_location(ast.Import([alias]), statement) for alias in statement.names)
    elif isinstance(statement, ast.ImportFrom):
        each = (ast.ImportFrom(statement.module, [alias], statement.level) for alias in statement.names)
        yield from (ast.copy_location(one, statement) for one in each)
    elif not (isinstance(statement, ast.If) and "__main__" in ast.unparse(statement.test)):
        yield statement


def _is_import(statement: ast.stmt) -> bool:
    """Also under `try` or `if`."""
    return any(isinstance(node, ast.Import | ast.ImportFrom) for node in _at_top(statement))


def _is_star(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.ImportFrom) and statement.names[0].name == "*"


def _at_top(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    if not isinstance(node, (*_SCOPES, ast.Lambda, ast.comprehension)):
        for child in ast.iter_child_nodes(node):
            yield from _at_top(child)


@functools.lru_cache(maxsize=4096)
def _touched(statement: ast.stmt) -> frozenset[str]:
    """The names that it binds, or changes as in `TABLE[key] = ...` and `TABLE.update(...)`."""
    names = set()
    for node in _at_top(statement):
        target: ast.AST | None = node if isinstance(getattr(node, "ctx", None), ast.Store | ast.Del) else None
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            target = node.value.func.value if isinstance(node.value.func, ast.Attribute) else None
        while isinstance(target, ast.Attribute | ast.Subscript):
            target = target.value
        if isinstance(target, ast.Name):
            names.add(target.id)
        elif isinstance(node, _SCOPES):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
    return frozenset(names)


def _filling(name: str, statements: list[ast.stmt]) -> list[ast.stmt]:
    """The statements that change a name through a function, such as `setup()` or a decorator that registers."""
    setters = {each.name for each in statements if isinstance(each, ast.FunctionDef) and _changes(each, name)}

    def calls(statement: ast.stmt) -> bool:
        called = [statement.value] if isinstance(statement, ast.Expr) else getattr(statement, "decorator_list", [])
        return any(getattr(getattr(each, "func", each), "id", None) in setters for each in called)

    return list(filter(calls, statements))


def _changes(function: ast.FunctionDef, name: str) -> bool:
    for node in ast.walk(function):
        if isinstance(node, ast.Global) and name in node.names:
            return True
        if isinstance(node, ast.Attribute | ast.Subscript) and getattr(node.value, "id", None) == name:
            changing = isinstance(node.ctx, ast.Store) or getattr(node, "attr", None) in _CHANGING
            if changing and name in _globals(function):
                return True
    return False


def _globals(statement: ast.stmt) -> Iterator[str]:
    """The compiler knows which of its names are not local."""
    with warnings.catch_warnings(action="ignore"):
        waiting = [compile(ast.Module([statement], []), "", "exec", dont_inherit=True)]
    for code in waiting:
        waiting += [each for each in code.co_consts if isinstance(each, types.CodeType)]
        names = (each.argval for each in dis.get_instructions(code) if each.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
        yield from (name for name in names if not (name.startswith("__") and name.endswith("__")))


def _shape(node: Any, docstrings: bool) -> Any:
    """Without empty fields, which differ between versions of Python."""
    if isinstance(node, list):
        kept = (each for each in node if docstrings or not _is_docstring(each))
        return [_shape(each, docstrings) for each in kept]
    if not isinstance(node, ast.AST):
        return node
    fields = [(name, value) for name, value in ast.iter_fields(node) if value is not None and value != []]
    return type(node).__name__, [(name, _shape(value, docstrings)) for name, value in fields]


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
