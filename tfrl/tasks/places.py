"""How the repository tools name and show a line, and where they change it. Their annotator shares these rules."""

import ast
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping

from tfrl.tasks.patch_text import split_lines

_WIDEST = 160  # Of a line that is shown.
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


def meant(name: str, paths: Iterable[str]) -> list[str]:
    """The paths that a name could mean: itself, or else those that end in it."""
    name = name.removeprefix("./")
    found = [path for path in paths if f"/{path}".endswith(f"/{name}")]
    return [name] if name in found else found


def short(path: str, paths: Iterable[str]) -> str:
    """The shortest end of a path that means it alone."""
    parts = path.split("/")
    rivals = [other for other in paths if other.endswith(parts[-1])]
    ends = ("/".join(parts[depth:]) for depth in reversed(range(len(parts))))
    return next((end for end in ends if meant(end, rivals) == [path]), path)


def clipped(text: str, width: int = _WIDEST) -> str:
    return text if len(text) <= width else f"{text[:width]}..."


def cited(path: str, line: int, files: Mapping[str, str]) -> str:
    """One line with its place, which the tools take as an argument."""
    text = "".join(split_lines(files.get(path, ""))[line - 1 : line])
    return f"{short(path, files)}:{line}: {clipped(text.strip())}".rstrip()


def listing(path: str, lines: Iterable[int], files: Mapping[str, str]) -> str:
    """Some lines of one file, numbered, without blank ones and the indentation that all share."""
    every = split_lines(files[path])
    shown = {n: every[n - 1].rstrip() for n in lines if 0 < n <= len(every) and every[n - 1].strip()}
    margin = min((len(text) - len(text.lstrip()) for text in shown.values()), default=0)
    return "\n".join([short(path, files), *(f"{n}: {clipped(text[margin:])}" for n, text in shown.items())])


def is_shown(observation: str, path: str, line: int, files: Mapping[str, str]) -> bool:
    """Whether an observation cites or lists this line as it is now."""
    name = short(path, files)
    rows = observation.replace(f"{path}:", f"{name}:").split("\n")
    citation = cited(path, line, files)
    listed = (f"{name}:{' '.join(row.split())}" for row in rows[1:] if rows[0] == name)
    return citation in rows or " ".join(citation.split()) in listed


def definitions(text: str) -> Iterator[tuple[str, Definition]]:
    """The functions and classes of a file, with their qualified names, outer ones first."""

    def walk(node: ast.AST, prefix: str) -> Iterator[tuple[str, Definition]]:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, Definition):
                yield prefix + child.name, child
                yield from walk(child, f"{prefix}{child.name}.")
            elif isinstance(child, ast.stmt | ast.ExceptHandler):
                yield from walk(child, prefix)

    return walk(module_of(text), "")


def module_of(text: str) -> ast.Module:
    """An empty one for what is not valid Python."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text.removeprefix("\ufeff").encode("utf-8", "replace").decode())
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ast.Module([], [])


def window(text: str, line: int, around: int) -> list[int]:
    """The lines around one, within its function and under that function's first line."""
    holders = [node for _, node in definitions(text) if node.lineno <= line <= (node.end_lineno or 0)]
    if not holders or isinstance(holders[-1], ast.ClassDef):
        return list(range(line - around, line + around + 1))
    first, last = holders[-1].lineno, holders[-1].end_lineno or line
    return sorted({first, *range(max(first, line - around), min(last, line + around) + 1)})


def after_imports(text: str) -> int:
    """How many lines the docstring and the first imports of a module take."""
    module, end = module_of(text), 0
    for position, statement in enumerate(module.body):
        is_docstring = position == 0 and ast.get_docstring(module) is not None
        if not (is_docstring or isinstance(statement, ast.Import | ast.ImportFrom)):
            decorators = getattr(statement, "decorator_list", ())
            return end or min(each.lineno for each in (statement, *decorators)) - 1
        end = statement.end_lineno or end
    return end


def replaced(line: str, old: str, new: str) -> list[str]:
    """What a line becomes for each occurrence of `old`, where one that stands alone wins over parts of longer tokens.

    Text that is removed takes a space after it along.
    """
    edges = [r"\w" if re.match(r"\w", end) else r"[-+*/<>=!%&|]" for end in (old[0], old[-1])]
    alone = list(re.finditer(rf"(?<!{edges[0]}){re.escape(old)}(?!{edges[1]})", line))
    results = []
    for found in alone or re.finditer(re.escape(old), line):
        before, after = line[: found.start()], line[found.end() :]
        spaced = not new and before[-1:] in ("", " ", "\t", "(", "[")
        results.append(before + new + (after.removeprefix(" ") if spaced else after))
    return results
