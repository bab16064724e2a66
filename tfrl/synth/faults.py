"""The faults that can be put into one function. Each keeps the code valid, and all else as it was written."""

import functools
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import libcst as cst
from libcst.metadata import MetadataWrapper, PositionProvider

from tfrl.synth import slips
from tfrl.synth.functions import Function

Kind = Literal[
    "comparison",
    "arithmetic",
    "logic",
    "constant",
    "condition",
    "statement",
    "arguments",
    "variable",
    "deleted",
    "several",
    "name",
    "import",
    "attribute",
    "missing_argument",
]
KINDS: tuple[Kind, ...] = get_args(Kind)
# The easier kinds, each with the exception that must show its place.
SLIPS: dict[Kind, str] = {
    "name": "NameError",
    "import": "NameError",
    "attribute": "AttributeError",
    "missing_argument": "TypeError",
}

_COMPARISONS: dict[type, tuple[type, ...]] = {
    cst.LessThan: (cst.LessThanEqual, cst.GreaterThan),
    cst.LessThanEqual: (cst.LessThan, cst.GreaterThanEqual),
    cst.GreaterThan: (cst.GreaterThanEqual, cst.LessThan),
    cst.GreaterThanEqual: (cst.GreaterThan, cst.LessThanEqual),
    **{one: (other,) for pair in ((cst.Equal, cst.NotEqual), (cst.Is, cst.IsNot)) for one, other in (pair, pair[::-1])},
    cst.In: (cst.NotIn,),
    cst.NotIn: (cst.In,),
}
_ARITHMETIC: dict[type, tuple[type, ...]] = {
    cst.Add: (cst.Subtract,),
    cst.Subtract: (cst.Add,),
    cst.Multiply: (cst.Add, cst.FloorDivide),
    cst.Divide: (cst.FloorDivide, cst.Multiply),
    cst.FloorDivide: (cst.Divide, cst.Modulo),
    cst.Modulo: (cst.FloorDivide,),
    cst.AddAssign: (cst.SubtractAssign,),
    cst.SubtractAssign: (cst.AddAssign,),
    cst.BitOr: (cst.BitAnd,),
    cst.BitAnd: (cst.BitOr,),
    cst.LeftShift: (cst.RightShift,),
    cst.RightShift: (cst.LeftShift,),
}
_TEXT = (cst.BaseString, cst.List, cst.Tuple)  # Another operator on one of these could only raise.
_NOT_SWAPPED = ("isinstance", "issubclass", "getattr", "hasattr", "setattr", "super", "min", "max", "cast")
_WRAPPER = "if 1:\n"  # Makes an indented function a module.


@dataclass(frozen=True)
class Fault:
    kind: Kind
    function: Function
    line: int  # In the file, where its statement starts.
    site: Function  # The lines that change: the function's, or those of an import that it needs.
    source: Callable[[], str]  # What they become.


def _replaced(function: Function, module: cst.Module, old: cst.CSTNode, new: cst.CSTNode | None) -> str:
    changed = module.deep_remove(old) if new is None else module.deep_replace(old, new)
    assert isinstance(changed, cst.Module)
    return changed.code.partition("\n")[2] if function.source[0].isspace() else changed.code


def import_faults(function: Function, text: str) -> list[Fault]:
    """`text` is that of the function's file."""
    lost = slips.lost_imports(function, text)
    return [Fault("import", function, line, site, functools.partial(str, source)) for line, site, source in lost]


def faults_of(function: Function, rng: random.Random) -> list[Fault]:
    """One for each place where a fault fits. There are none where libcst cannot give the text back unchanged."""
    indented = function.source[0].isspace()
    wrapper = _WRAPPER.replace("\n", "\r\n") if "\r\n" in function.source else _WRAPPER
    text = wrapper * indented + function.source
    try:
        module = cst.parse_module(text)
        if module.code != text:
            return []
        positions = MetadataWrapper(module, unsafe_skip_copy=True).resolve(PositionProvider)
    except (cst.ParserSyntaxError, cst.CSTValidationError, RecursionError, UnicodeError):
        return []
    top = module.body[0]
    definition = top.body.body[0] if isinstance(top, cst.If) else top
    if not isinstance(definition, cst.FunctionDef) or not isinstance(definition.body, cst.IndentedBlock):
        return []
    names = [each.name.value for each in (*definition.params.params, *definition.params.kwonly_params)]
    names = [name for name in names if name not in ("self", "cls")]
    offset = function.first - 1 - indented

    def fault(kind: Kind, statement: cst.CSTNode, old: cst.CSTNode, new: cst.CSTNode | None) -> Fault:
        source = functools.partial(_replaced, function, module, old, new)
        return Fault(kind, function, positions[statement].start.line + offset, function, source)

    found = [
        fault(kind, statement, node, new)
        for statement, parent, node in _nodes(definition.body, definition.body)
        for kind, new in _changes(node, parent, names, rng)
    ]
    statements = definition.body.body
    kept = statements[:1] if definition.get_docstring() is not None else ()
    if len(statements) > len(kept) and function.last - positions[statements[len(kept)]].start.line - offset >= 2:
        empty = definition.body.with_changes(body=[*kept, cst.parse_statement("raise NotImplementedError")], footer=())
        found.append(fault("deleted", statements[len(kept)], definition.body, empty))
    return found


def _nodes(parent: cst.CSTNode, statement: cst.CSTNode) -> Iterator[tuple[cst.CSTNode, cst.CSTNode, cst.CSTNode]]:
    """Each node that runs, with its statement and its parent."""
    for node in parent.children:
        if not isinstance(node, cst.Annotation | cst.Decorator | cst.FormattedString | cst.Raise | cst.Assert):
            own = node if isinstance(node, cst.BaseStatement) else statement
            yield own, parent, node
            yield from _nodes(node, own)


def _changes(
    node: cst.CSTNode, parent: cst.CSTNode, names: Sequence[str], rng: random.Random
) -> Iterator[tuple[Kind, cst.CSTNode | None]]:
    if isinstance(node, cst.ComparisonTarget) and type(node.operator) in _COMPARISONS:
        yield "comparison", _with_operator(node, rng.choice(_COMPARISONS[type(node.operator)]))
    if isinstance(node, cst.BinaryOperation | cst.AugAssign) and type(node.operator) in _ARITHMETIC:
        sides = (node.left, node.right) if isinstance(node, cst.BinaryOperation) else (node.value,)
        if not any(map(_is_text, sides)):
            yield "arithmetic", _with_operator(node, rng.choice(_ARITHMETIC[type(node.operator)]))
    if isinstance(node, cst.BooleanOperation):
        yield "logic", _with_operator(node, cst.Or if isinstance(node.operator, cst.And) else cst.And)
    if isinstance(node, cst.Integer) and node.value.isdecimal():
        yield "constant", node.with_changes(value=str(abs(int(node.value) + rng.choice((-1, 1)))))
    if isinstance(node, cst.Name) and node.value in ("True", "False") and not isinstance(parent, cst.While):
        yield "constant", node.with_changes(value=str(node.value == "False"))
    if isinstance(parent, cst.If | cst.IfExp) and node is parent.test:
        if isinstance(node, cst.UnaryOperation) and isinstance(node.operator, cst.Not):
            yield (
                "condition",
                node.expression.with_changes(lpar=node.lpar, rpar=node.rpar) if node.lpar else node.expression,
            )
        elif isinstance(node, cst.Name | cst.Attribute | cst.Call | cst.Subscript) and not node.lpar:
            yield "condition", cst.UnaryOperation(cst.Not(), node)
    if isinstance(parent, cst.IndentedBlock) and len(parent.body) > 1 and _can_go(node):
        yield "statement", None
    if isinstance(node, cst.Call) and getattr(node.func, "value", "") not in _NOT_SWAPPED:
        plain = [n for n, argument in enumerate(node.args) if not argument.keyword and not argument.star]
        if len(plain) > 1 and not node.args[plain[0]].value.deep_equals(node.args[plain[1]].value):
            arguments, (one, other) = list(node.args), plain[:2]
            arguments[one] = node.args[one].with_changes(value=node.args[other].value)
            arguments[other] = node.args[other].with_changes(value=node.args[one].value)
            yield "arguments", node.with_changes(args=arguments)
    if isinstance(node, cst.Name) and node.value in names and len(names) > 1 and _is_read(node, parent):
        yield "variable", node.with_changes(value=rng.choice([name for name in names if name != node.value]))
    if isinstance(node, cst.Name) and _is_looked_up(node, parent) and (typed := slips.misspelt(node.value, rng)):
        yield "name", node.with_changes(value=typed)
    stored = isinstance(parent, cst.AssignTarget | cst.AnnAssign)
    if isinstance(node, cst.Attribute) and not stored and (name := slips.misremembered(node.attr.value, rng)):
        yield "attribute", node.with_changes(attr=cst.Name(name))
    if isinstance(node, cst.Call) and (shorter := slips.without_last_argument(node)):
        yield "missing_argument", shorter


def _is_text(node: cst.CSTNode) -> bool:
    return isinstance(node, _TEXT) or (isinstance(node, cst.BinaryOperation) and any(map(_is_text, node.children)))


def _with_operator(node: cst.CSTNode, operator: type) -> cst.CSTNode:
    old = node.operator  # type: ignore[attr-defined]
    spaces = {"whitespace_before": old.whitespace_before, "whitespace_after": old.whitespace_after}
    return node.with_changes(operator=operator(**spaces))


def _can_go(node: cst.CSTNode) -> bool:
    """A call, an update or a guard. Without a first assignment, a NameError would point at the place."""
    if isinstance(node, cst.If):
        return node.orelse is None and len(node.body.body) == 1
    if not isinstance(node, cst.SimpleStatementLine):
        return False
    first = node.body[0]
    if isinstance(first, cst.Assign):
        return isinstance(first.targets[0].target, cst.Attribute | cst.Subscript)
    return isinstance(first, cst.AugAssign) or (isinstance(first, cst.Expr) and isinstance(first.value, cst.Call))


def _is_read(node: cst.Name, parent: cst.CSTNode) -> bool:
    if isinstance(parent, cst.Arg | cst.Return | cst.Assign | cst.Index):
        return parent.value is node
    return isinstance(parent, cst.BinaryOperation | cst.Comparison | cst.ComparisonTarget)


def _is_looked_up(node: cst.Name, parent: cst.CSTNode) -> bool:
    called = isinstance(parent, cst.Call) and parent.func is node
    owns = isinstance(parent, cst.Attribute | cst.Subscript) and parent.value is node
    return called or owns or _is_read(node, parent)
