"""The easier faults: slips of the pen, whose exception is raised where they are."""

import ast
import keyword
import random
from collections.abc import Iterator

import libcst as cst

from tfrl.feedback import static
from tfrl.synth.functions import Function
from tfrl.tasks.patch_text import split_lines

_SHORTEST_NAME = 4
# What the same method is called in another language, or on another type.
_CONFUSED = {
    "append": "add",
    "add": "append",
    "extend": "concat",
    "items": "iteritems",
    "strip": "trim",
    "index": "indexOf",
    "lower": "lowercase",
    "upper": "uppercase",
    "startswith": "starts_with",
    "endswith": "ends_with",
}


def misspelt(name: str, rng: random.Random) -> str | None:
    """With two letters swapped, or one left out or doubled."""
    places = [n for n in range(1, len(name) - 1) if name[n : n + 2].isalpha() and name[n] != name[n + 1]]
    if len(name) < _SHORTEST_NAME or not places or name in ("None", "True", "False"):
        return None
    n = rng.choice(places)
    typed = name[:n] + rng.choice((name[n + 1] + name[n], name[n + 1], name[n] + name[n : n + 2])) + name[n + 2 :]
    return None if keyword.iskeyword(typed) else typed


def misremembered(attribute: str, rng: random.Random) -> str | None:
    """With or without its underscores or its plural, or as it is called elsewhere."""
    if attribute.startswith("__") or len(attribute) < _SHORTEST_NAME - 1:
        return None
    names = {
        _CONFUSED.get(attribute, attribute),
        attribute.removeprefix("_"),
        attribute[0] + attribute[1:].replace("_", ""),
        attribute[:-1] if attribute.endswith("s") else attribute + "s" * attribute[-1].islower(),
    }
    names = {name for name in names - {attribute} if name.isidentifier() and not keyword.iskeyword(name)}
    return rng.choice(sorted(names)) if names else None


def without_last_argument(call: cst.Call) -> cst.Call | None:
    """Where it is a plain name or attribute, passed by position."""
    if not call.args or any(each.keyword or each.star for each in call.args):
        return None
    *kept, last = call.args
    if not isinstance(last.value, cst.Name | cst.Attribute):
        return None
    if kept:
        kept[-1] = kept[-1].with_changes(comma=last.comma, whitespace_after_arg=last.whitespace_after_arg)
    return call.with_changes(args=kept)


def lost_imports(function: Function, text: str) -> Iterator[tuple[int, Function, str]]:
    """For each imported name that the function uses: a line that needs it, its import, and that import without it.

    The module still loads, since nothing outside a function's body needs the name.
    """
    module, lines = static.parse(text), split_lines(text)
    if module is None:
        return
    at_load = {node.id for node in _run_at_load(module) if isinstance(node, ast.Name)}
    used: dict[str, int] = {}
    for top in module.body:
        if top.lineno <= function.last and function.first <= (top.end_lineno or 0):
            for node in ast.walk(top):
                if isinstance(node, ast.Name) and function.first < node.lineno <= function.last:
                    used.setdefault(node.id, node.lineno)
    for statement in module.body:
        if not isinstance(statement, ast.Import | ast.ImportFrom) or statement.col_offset:
            continue
        first, last = statement.lineno, statement.end_lineno or statement.lineno
        source = "".join(lines[first - 1 : last])
        for position, alias in enumerate(statement.names):
            name = alias.asname or alias.name.partition(".")[0]
            if name in used and name not in at_load and ";" not in source:
                yield used[name], Function(function.path, name, first, last, source, ""), _without(source, position)


def _run_at_load(node: ast.AST) -> Iterator[ast.AST]:
    body = node.body if isinstance(node, static.Function) else ()
    for child in ast.iter_child_nodes(node):
        if child not in body:
            yield child
            yield from _run_at_load(child)


def _without(source: str, position: int) -> str:
    module = cst.parse_module(source)
    statement = cst.ensure_type(module.body[0], cst.SimpleStatementLine).body[0]
    assert isinstance(statement, cst.Import | cst.ImportFrom) and not isinstance(statement.names, cst.ImportStar)
    names = list(statement.names)
    lost = names.pop(position)
    if not names:
        return ""
    if position == len(names):
        names[-1] = names[-1].with_changes(comma=lost.comma)
    return cst.ensure_type(module.deep_replace(statement, statement.with_changes(names=names)), cst.Module).code
