"""The functions of a project that tasks can be made of."""

import ast
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from tfrl.autoinstall import tree
from tfrl.autoinstall.parts import is_test
from tfrl.feedback import static
from tfrl.tasks.patch_text import split_lines

_DEFINITION = re.compile(r"\bdef +(\w+)")
_SHORTEST_COPY = 60  # Without spaces. Shorter code recurs by chance, and a search for it gives nothing away.


@dataclass(frozen=True)
class Function:
    path: str
    name: str  # With its class.
    first: int  # Its lines, from 1, without decorators.
    last: int
    source: str
    body: str  # Without its docstring and spaces.


def functions_of(path: str, text: str) -> Iterator[Function]:
    """Those of the module and of its classes. One that is nested belongs to the function around it."""
    module, lines = static.parse(text), split_lines(text)
    if module is None or is_test(path) or re.search(r"\r(?!\n)", text):
        return

    def walk(node: ast.AST, prefix: str) -> Iterator[Function]:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, static.Function) and child.end_lineno:
                statements = child.body[ast.get_docstring(child) is not None :]
                if statements and statements[0].lineno > child.lineno:
                    source = "".join(lines[child.lineno - 1 : child.end_lineno])
                    body = squeezed("".join(lines[statements[0].lineno - 1 : child.end_lineno]))
                    yield Function(path, prefix + child.name, child.lineno, child.end_lineno, source, body)
            elif isinstance(child, ast.stmt | ast.ExceptHandler):
                yield from walk(child, f"{prefix}{child.name}." if isinstance(child, ast.ClassDef) else prefix)

    yield from walk(module, "")


def rewritten(text: str, changes: Iterable[tuple[Function, str]]) -> str:
    lines = split_lines(text)
    for function, source in sorted(changes, key=lambda change: -change[0].first):
        lines[function.first - 1 : function.last] = [source]
    return "".join(lines)


def without_copies(functions: list[Function], files: Mapping[str, str], venv: Path | None) -> list[Function]:
    """Leaves out those that an agent could read elsewhere: in the docs, a second file or a vendored package."""
    by_name: dict[str, list[Function]] = {}
    for function in functions:
        by_name.setdefault(function.name.rpartition(".")[2], []).append(function)
    copied = set()
    for path, text in (*files.items(), *_installed(venv)):
        if names := by_name.keys() & set(_DEFINITION.findall(text)):
            tight = squeezed(text)
            for function in (function for name in names for function in by_name[name]):
                if tight.count(_telling(function)) > (path == function.path):
                    copied.add(function)
    return [function for function in functions if function not in copied]


def unique_among(functions: list[Function], texts: Iterable[str]) -> list[Function]:
    """Those that occur only once in `texts`, which include their own files."""
    tight = "\n".join(map(squeezed, texts))
    return [function for function in functions if tight.count(_telling(function)) <= 1]


def _telling(function: Function) -> str:
    return function.body if len(function.body) >= _SHORTEST_COPY else squeezed(function.source)


def _installed(venv: Path | None) -> Iterator[tuple[str, str]]:
    for folder, _, names in os.walk(venv) if venv else ():
        code = (name for name in names if name.endswith((".py", "METADATA")) or folder == f"{venv}/bin")
        yield from (("", tree.text(Path(folder, name))) for name in code)


def squeezed(text: str) -> str:
    return "".join(text.split())
