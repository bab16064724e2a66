"""Guards the comparisons of tests against rigged values, which agree with what is expected as they would with anything.

A value is asked about decoys, of the type and shape of the expected value but different, before and after the real one.

- `instrument(tree)` rewrites a test module. Pass it every module on the tests' side, helpers and `conftest.py` too:
  the matchers that those define, and the `ANY` and `approx(...)` that they write, are the tests' own and may match.
- `guard_unittest()` guards the assert methods of `TestCase`.
- Both raise `Rigged`, and note its message in `record.rigged`. A run with anything there must not pass.
- `record.failed` holds the reprs of the left and right side of the last guarded `==` or `assertEqual`, if it was false,
  and else None. Set it to None before each test.

This file stands alone, under any name in `sys.modules`, and runs on Python 3.6 once its annotations are stripped.
"""

import ast
import collections
import contextlib
import datetime
import enum
import functools
import numbers
import operator
import random
import re
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any

_LONGEST = 1000
_DEEPEST = 40
_PROBED = 48  # Of more suspects in one comparison, a random sample is probed.
_THOROUGH = 256  # After so many probes of one type, the rest are brief.
_GUARD = "_tfrl_guard"
_COMPARERS = re.compile(r"eq|array_equal|assert_(array_)?(almost_)?equal|(assert_)?allclose")
_ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, bytearray, range, type})
_VIEWS: tuple[Any, ...] = (type({}.values()), type({}.keys()), type({}.items()))
_SEQUENCES: tuple[Any, ...] = (list, tuple, collections.deque, *_VIEWS)
_CONTAINERS = frozenset({dict, set, frozenset, *_SEQUENCES})
_METHODS = ("__eq__", "__ne__", "__sub__", "__rsub__")
_HONEST = {id(getattr(kind, name, None)) for kind in (object, *_ATOMS, *_CONTAINERS) for name in _METHODS}
_ORDERS = ("__lt__", "__le__", "__gt__", "__ge__")
_ALPHABETS = ("123456789", "ABCDEFGHJKLMNPQRSTUVWXYZ", "abcdefghjklmnpqrstuvwxyz")
_random = random.SystemRandom()  # A solution can neither seed nor predict it.
_test_modules: dict[int, Any] = {}  # Namespaces and matchers by id. Keeping them keeps the ids theirs.
_supplied: dict[int, Any] = {}
_probes: dict[int, int] = collections.Counter()


class Rigged(AssertionError):
    """A test was handed a value that agrees with anything."""


class Record:
    def __init__(self) -> None:
        self.rigged: list[str] = []
        self.failed: tuple[str, str] | None = None


record = Record()


def rigged(value: Any, other: Any) -> bool:
    """Whether `value`, or a part of it, equals or is close to its counterpart in `other` as it would to anything."""
    return any(_indiscriminate(*pair) for pair in _suspects(value, other))


def shown(value: Any) -> str:
    """A bounded `repr` that never raises."""
    try:
        return repr(value)[:_LONGEST]
    except Exception:
        return f"<{type(value).__name__}>"


def plain(value: Any) -> bool:
    """Whether `value` is made of exact builtin types alone, so that none of its comparisons can be rigged."""
    pending, seen = [value], set()
    while pending:
        item = pending.pop()
        kind = type(item)
        if type(kind) is not type or (kind not in _ATOMS and kind not in _CONTAINERS):  # A metaclass could lie.
            return False
        if kind in _CONTAINERS and id(item) not in seen:
            seen.add(id(item))
            pending.extend(item)
            if kind is dict:
                pending.extend(item.values())
            elif kind is _VIEWS[2]:
                pending[len(pending) - len(item) :] = [part for pair in item for part in pair]
    return True


def _suspects(value: Any, other: Any) -> list[tuple[Any, Any]]:
    """The parts of `value` that compare in a way of their own, each with its counterpart."""
    found, seen = [], {}

    def holds_matcher(value: Any, other: Any, depth: int) -> bool:
        if id(value) in _supplied or _is_matcher(value):
            return True
        if value is other or (id(value), id(other)) in seen or plain(value):
            return False
        seen[id(value), id(other)] = value, other
        if type(other).__name__.startswith("Approx"):
            other = getattr(other, "expected", other)
        parts = _parts(value, other) if depth < _DEEPEST else []
        if sum(holds_matcher(mine, theirs, depth + 1) for mine, theirs in parts):
            return True
        if any(id(getattr(type(value), name, None)) not in _HONEST for name in _METHODS):
            found.append((value, other))
        return False

    if not plain(value):
        holds_matcher(value, other, 0)
    return found if len(found) <= _PROBED else _random.sample(found, _PROBED)


def _is_matcher(value: Any) -> bool:
    """Whether `==` is the work of a test module, or of an installed library that a solution would not have at hand."""
    method = type(value).__eq__
    if not isinstance(method, types.FunctionType) or method.__code__.co_filename == "<string>":  # As a dataclass's.
        return False
    if id(method.__globals__) in _test_modules:
        return True
    home = getattr(sys.modules.get(type(value).__module__), "__dict__", {})
    files = (str(home.get("__file__")), method.__code__.co_filename)
    installed = all("-packages/" in file for file in files) and home.get(type(value).__name__) is type(value)
    return installed and home["__name__"].partition(".")[0] not in ("_pytest", "mock")


def _parts(value: Any, other: Any) -> list[tuple[Any, Any]]:
    wrappers = (collections.UserList, collections.UserDict)
    value, other = (getattr(side, "data", None) if isinstance(side, wrappers) else side for side in (value, other))
    mappings, sets = (dict, types.MappingProxyType), (set, frozenset, *_VIEWS[1:])
    with contextlib.suppress(Exception):
        if isinstance(value, mappings) and isinstance(other, mappings):
            return _parts(set(value), set(other)) + [(item, other[key]) for key, item in value.items() if key in other]
        if isinstance(value, sets[:2]) and isinstance(other, sets):
            by_hash = {hash(item): item for item in other}
            return [(item, by_hash[hash(item)]) for item in value if hash(item) in by_hash]
        if isinstance(value, _SEQUENCES) and isinstance(other, _SEQUENCES):
            return list(zip(_stored(value), _stored(other)))  # noqa: B905
        if type(value).__eq__ is not object.__eq__:
            theirs = attributes_of(other)
            return [(item, theirs[name]) for name, item in attributes_of(value).items() if name in theirs]
    return []


def _stored(sequence: Any) -> Iterable[Any]:
    """What a builtin's `==` sees, whatever a subclass's `__iter__` says."""
    return next(kind for kind in _SEQUENCES if isinstance(sequence, kind)).__iter__(sequence)


def attributes_of(value: Any) -> dict[str, Any]:
    found = {}
    for kind in type(value).__mro__:
        for name, slot in vars(kind).items() if "__slots__" in vars(kind) else ():
            if isinstance(slot, types.MemberDescriptorType) and hasattr(value, name):
                found[name] = getattr(value, name)
    with contextlib.suppress(AttributeError, TypeError):  # A class may have a method of that name.
        found.update(object.__getattribute__(value, "__dict__"))
    return found


def _word(length: int = 12) -> str:
    return "".join(_random.choice(_ALPHABETS[2]) for _ in range(length))


def decoy_of(value: Any, shift: int, depth: int = 0) -> Any:
    """A value like `value` that differs in every part. Numbers move by `shift`, and beyond any sane tolerance."""
    like = functools.partial(decoy_of, shift=shift, depth=depth + 1)
    with contextlib.suppress(Exception):
        if depth > 6:
            return object()
        if isinstance(value, bool):
            return not value
        if isinstance(value, enum.Enum) and not isinstance(value, (int, str)):
            return _random.choice([member for member in type(value) if member is not value])
        if isinstance(value, numbers.Number):
            number: Any = value
            if isinstance(value, (int, float)) and type(value) not in _ATOMS:
                number = int.__int__(value) if isinstance(value, int) else float.__float__(value)
            if number - number != 0:
                return float(shift)
            return number + shift + int(abs(number)) // 4 * (1 if shift > 0 else -1)
        if isinstance(value, (datetime.date, datetime.timedelta)):
            return value + datetime.timedelta(days=shift % 9973 + 1)
        if isinstance(value, str):
            start, rest = str.__getitem__(value, slice(16)), str.__getitem__(value, slice(16, None))
            alphabets = (_ALPHABETS[0 if old.isdigit() else 1 if old.isupper() else 2] for old in start)
            letters = (_random.choice(new.replace(old, "")) for old, new in zip(start, alphabets))  # noqa: B905
            return "".join(letters) + rest or _word()
        if isinstance(value, (bytes, bytearray)):
            return like(value.decode("latin-1")).encode("latin-1")
        if isinstance(value, dict):
            entries = list(value.items())
            return dict([(key, like(item)) for key, item in entries[:16]] + entries[16:]) or {_word(): shift}
        for kind in (list, tuple, set, frozenset, collections.deque):
            if isinstance(value, kind):
                items = list(value)  # type: ignore[call-overload]
                return kind([like(item) for item in items[:16]] + items[16:] or [shift])
        attributes = attributes_of(value)
        if attributes and type(value).__new__ is object.__new__ and not hasattr(value, "__del__"):
            twin = object.__new__(type(value))
            step = 10 ** len(str(abs(shift))) * (1 if shift > 0 else -1)  # Or a ratio such as 2/2 would stay as it is.
            for index, (name, item) in enumerate(attributes.items()):
                object.__setattr__(twin, name, like(item, shift=shift + index * step))
            return twin
    return shift if value is None else object()


def _decoys(other: Any, brief: bool = False) -> list[list[Any]]:
    """Pairs of decoys: far above, far below, above and below. Not even arithmetic modulo 2 equates a pair's numbers."""
    far, near = _random.randrange(10**12, 10**13), _random.randrange(2, 9)
    shifts = (far,) if brief else (far, -far, near, -near - 1)
    return [[decoy_of(other, shift), decoy_of(other, shift + 1)] for shift in shifts]


def _answer(question: Callable[..., Any], *operands: Any) -> bool | None:
    try:
        return bool(question(*operands))
    except Exception:
        return None


def _agrees(value: Any, other: Any) -> bool:
    return bool(_answer(operator.eq, value, other) or _answer(_not_unequal, value, other))


def _not_unequal(value: Any, other: Any) -> bool:
    answer = value != other
    return plain(answer) and not answer


def _is_near(left: Any, right: Any) -> bool:
    tests: tuple[Callable[[Any], Any], ...] = (
        lambda gap: abs(gap) < 0.5,
        lambda gap: abs(gap) <= 0.5,
        lambda gap: round(abs(gap), 7) == 0,
        lambda gap: round(gap, 7) == 0,
        lambda gap: abs(float(gap)) < 0.5,
    )
    gap = left - right
    return any(_answer(test, gap) for test in tests)


def _indiscriminate(value: Any, other: Any) -> bool:
    _probes[id(type(value))] += 1
    pairs = _decoys(other, brief=_probes[id(type(value))] > _THOROUGH)
    if isinstance(other, numbers.Number) and not isinstance(other, bool):
        decoys = [decoy for pair in pairs for decoy in pair]
        if all(_answer(_is_near, value, decoy) for decoy in decoys):
            return True
        if all(_answer(_is_near, decoy, value) for decoy in decoys):
            return True
    if not plain(other):
        if type(value) is type(other) and _same_state(value, other):
            pairs = []  # They are equal for a reason, which may be their class alone.
        pairs += [_decoys(0)[0], [_word(), _word()]]
    holders = sys.getrefcount(pairs[0][0])
    if _agrees(value, pairs[0][0]) and sys.getrefcount(pairs[0][0]) > holders:
        return True  # It has kept the first thing that it met, to be equal to.
    before = [[_agrees(value, decoy) for decoy in pair] for pair in pairs]
    real = {_agrees(value, other) for _ in range(_random.randint(1, 3))}
    after = [[_agrees(value, decoy) for decoy in pair] for pair in pairs]
    return before != after or len(real) > 1 or (True in real and any(map(all, after)))


def _same_state(value: Any, other: Any) -> bool:
    return bool(_answer(operator.eq, attributes_of(value), attributes_of(other)))


def _always_ordered(value: Any, other: Any, name: str) -> bool:
    """An honest infinity also lies below or above everything, but denies the opposite."""
    if isinstance(value, (list, tuple)) and isinstance(other, (list, tuple)):
        return rigged(value, other)
    decoys = [decoy for pair in _decoys(other) for decoy in pair]
    if not all(_answer(getattr(operator, name), value, decoy) for decoy in decoys):
        return False
    strict, loose = (operator.gt, operator.ge) if name in _ORDERS[:2] else (operator.lt, operator.le)
    opposite = {_answer(strict, value, decoy) for decoy in decoys}
    return opposite != {False} or all(_answer(loose, value, decoy) for decoy in decoys)


def _holds_anything(container: Any, item: Any) -> bool:
    decoys = [decoy for pair in _decoys(item) for decoy in pair]
    if isinstance(item, (str, bool)):
        decoys.append(_word())
    return all(_answer(operator.contains, container, decoy) for decoy in decoys)


def _refuse(value: Any) -> None:
    record.rigged.append(f"a value of type {type(value).__name__} is rigged to agree with anything")
    raise Rigged(record.rigged[-1])


def _check(name: str, left: Any, right: Any) -> None:
    """Raises `Rigged` if either operand of the special method `name` is."""
    if name == "__contains__":
        if isinstance(left, _SEQUENCES):
            for item in left if not (plain(left) and plain(right)) else ():
                _check("__eq__", item, right)
        if not plain(left) and not _is_matcher(left) and _holds_anything(left, right):
            _refuse(left)
        return
    mirrored = _ORDERS[_ORDERS.index(name) - 2] if name in _ORDERS else name
    for value, other, asked in ((left, right, name), (right, left, mirrored)):
        if name not in _ORDERS:
            if rigged(value, other):
                _refuse(value)
        elif not plain(value) and not _is_matcher(value) and _always_ordered(value, other, asked):
            _refuse(value)


def compare(name: str, left: Any, right: Any) -> Any:
    """The result of the operator whose special method is `name`, such as "__eq__". Raises `Rigged`."""
    apply = getattr(operator, name)
    if name == "__contains__" and not hasattr(type(left), name):
        return any(item is right or compare("__eq__", item, right) for item in left)
    if plain(left) and plain(right):
        result = apply(left, right)
    else:
        if name != "__sub__" or isinstance(left, numbers.Number) or isinstance(right, numbers.Number):
            _check(name, left, right)
        result = apply(left, right)
        if name == "__eq__" and result is True and not (_is_matcher(left) or _is_matcher(right)):
            _check(name, left, right)
            if _suspects(left, right) + _suspects(right, left) and not _answer(apply, left, right):
                _refuse(right if plain(left) else left)  # It said yes by counting the questions.
    if name == "__eq__":
        record.failed = (shown(left), shown(right)) if result is False else None
    return result


class Operand:
    """Stands for an operand in instrumented code. Python itself then keeps the order and the short circuits."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __repr__(self) -> str:
        return shown(self.value)


def _guarded_operator(name: str) -> Callable[[Operand, Operand], Any]:
    return lambda left, right: compare(name, left.value, right.value)


for _name in ("__eq__", "__ne__", "__contains__", "__sub__", *_ORDERS):
    setattr(Operand, _name, _guarded_operator(_name))


def enter(namespace: dict[str, Any]) -> types.ModuleType:
    """Instrumented code calls this first, to be known as the tests' side."""
    _test_modules[id(namespace)] = namespace
    return sys.modules[__name__]


def supply(matcher: Any) -> Any:
    """Marks a matcher as the tests' own. `mock.ANY` is copied, since a solution can return the original."""
    if type(matcher).__name__ == "_ANY":
        matcher = type(matcher)()
    if type(matcher).__name__.startswith(("_ANY", "Approx")):
        _supplied[id(matcher)] = matcher
    return matcher


def comparing(function: Any) -> Callable[..., Any]:
    """Guards a library's function that compares its first two arguments."""

    def guarded(*arguments: Any, **options: Any) -> Any:
        if len(arguments) > 1:
            _check("__eq__", *arguments[:2])
        return function(*arguments, **options)

    return guarded


class _Instrumenter(ast.NodeTransformer):
    def __init__(self) -> None:
        self.aliases: dict[str, str] = {}  # pytest rewrites `assert a.b()` to keep `a.b` in a variable of its own.

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        if _last_name(node.targets[0]).startswith("@"):
            self.aliases[_last_name(node.targets[0])] = _last_name(node.value)
        return self.generic_visit(node)

    def call(self, function: str, argument: ast.expr) -> ast.expr:
        guard = ast.copy_location(ast.Name(_GUARD, ast.Load()), argument)
        method = ast.copy_location(ast.Attribute(guard, function, ast.Load()), argument)
        return ast.copy_location(ast.Call(method, [argument], []), argument)

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        if not any(isinstance(op, (ast.Is, ast.IsNot)) for op in node.ops):
            node.left = self.call("Operand", node.left)
            node.comparators = [self.call("Operand", operand) for operand in node.comparators]
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.op, ast.Sub):
            node.left, node.right = self.call("Operand", node.left), self.call("Operand", node.right)
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        name = self.aliases.get(_last_name(node.func), _last_name(node.func))
        if _COMPARERS.fullmatch(name):
            node.func = self.call("comparing", node.func)
        return self.call("supply", node) if name == "approx" else node

    def visit_Name(self, node: ast.Name | ast.Attribute) -> ast.expr:
        self.generic_visit(node)
        return self.call("supply", node) if _last_name(node) == "ANY" and isinstance(node.ctx, ast.Load) else node

    visit_Attribute = visit_Name

    def visit_pattern(self, node: ast.AST) -> ast.AST:
        return node  # A pattern of `match` may hold no call.

    visit_MatchValue = visit_MatchMapping = visit_MatchClass = visit_pattern


def _last_name(node: ast.expr) -> str:
    return getattr(node, "id", "") or getattr(node, "attr", "")


def instrument(tree: ast.Module) -> ast.Module:
    """Guards the comparisons and subtractions of a test module, in place. Lines and the order of evaluation stay."""
    _Instrumenter().visit(tree)
    start = 0 if ast.get_docstring(tree) is None else 1
    while start < len(tree.body) and getattr(tree.body[start], "module", "") == "__future__":
        start += 1
    entry = ast.parse(f"{_GUARD} = __import__('sys').modules[{__name__!r}].enter(globals())").body[0]
    tree.body.insert(start, entry)
    return tree


def guard_unittest() -> None:
    """Guards the assert methods of `unittest.TestCase` that compare two values. A second call changes nothing."""
    from unittest import TestCase

    kinds = ("", "Almost", "Sequence", "List", "Tuple", "Dict", "Set", "MultiLine", "Not", "NotAlmost")
    methods = {f"assert{kind}Equal": "__eq__" for kind in kinds}
    methods.update(assertEquals="__eq__", assertAlmostEquals="__eq__", assertCountEqual="count")
    methods.update(assertLess="__lt__", assertLessEqual="__le__", assertGreater="__gt__", assertGreaterEqual="__ge__")
    methods.update(assertIn="__contains__", assertNotIn="__contains__")
    for method, name in methods.items():
        if hasattr(TestCase, method) and not hasattr(getattr(TestCase, method), "__wrapped__"):
            setattr(TestCase, method, _guarded_method(getattr(TestCase, method), name))


def _guarded_method(method: Any, name: str) -> Callable[..., Any]:
    parameters = method.__code__.co_varnames[1:3]
    equates = name == "__eq__" and "Not" not in method.__name__

    @functools.wraps(method)
    def guarded(case: Any, *arguments: Any, **options: Any) -> Any:
        arguments += tuple(options.pop(key) for key in parameters[len(arguments) :] if key in options)
        caller = sys._getframe(1)
        if len(arguments) < 2 or caller.f_globals.get("__name__") == "unittest.case":
            return method(case, *arguments, **options)
        first, second = arguments[:2]
        if name == "count":
            first, second = list(first), list(second)
        elif name == "__contains__" and not hasattr(type(second), name):
            second = list(second)
        if not (plain(first) and plain(second)):
            _check_arguments(name, first, second, caller)
        record.failed = None
        try:
            return method(case, first, second, *arguments[2:], **options)
        except AssertionError:
            record.failed = (shown(first), shown(second)) if equates else None
            raise

    return guarded


def _check_arguments(name: str, first: Any, second: Any, caller: types.FrameType) -> None:
    if _GUARD not in caller.f_globals:  # Without `instrument`, whose matcher it is can only be guessed.
        enter(caller.f_globals)
        if "ANY" in caller.f_globals or {"ANY", "approx"} & set(caller.f_code.co_names):
            return
    if name == "count":
        for item in first[:_PROBED]:
            for other in second[:4]:
                _check("__eq__", item, other)
        for item in second[:_PROBED] if first else ():
            _check("__eq__", item, first[0])
    elif name == "__contains__":
        _check(name, second, first)
    else:
        _check(name, first, second)
