"""Watches the calls that tests make to some functions, and tries each again with other arguments.

Every trial runs in a forked process, so the tests go on as if nothing had happened. The reference's run chooses the
calls, and later runs are told which it chose.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import hashlib
import inspect
import io
import os
import random
import signal
import sys
from collections import Counter
from json import dumps, loads
from os import fork, pipe, waitpid
from types import FrameType
from typing import Any, Callable, Iterator  # noqa: UP035

from tfrl.feedback.inside.values import Varier, describe, drained, is_stream

_FOLDER = os.path.dirname(os.path.abspath(__file__))
_ROOT = os.path.dirname(_FOLDER)
_CALLS, _CALLS_OF_A_TEST, _LOOKS = 60, 20, 1500  # For each function.
_VARIED, _VARIED_OF_A_PATH = 10, 2
_CALL_SECONDS, _FORK_SECONDS = 0.3, 15  # Of CPU, and of the clock.

with open(os.path.join(_FOLDER, "request.json")) as _file:
    _REQUEST = loads(_file.read())
_counts: Counter[object] = Counter()
_running: set[str] = set()  # "" while a call is being tried, when nothing is watched.


class _TooSlow(BaseException):
    pass


def watch(name: str) -> Callable[[Any], Any]:
    def decorate(function: Any) -> Any:
        @functools.wraps(function)
        def watched(*args: Any, **kwargs: Any) -> Any:
            if name in _running or "" in _running:
                return function(*args, **kwargs)
            _running.update(("", name))
            try:
                with contextlib.suppress(Exception):
                    _look(name, function, args, kwargs)
                _running.discard("")
                return function(*args, **kwargs)
            finally:
                _running.difference_update(("", name))

        return watched

    return decorate


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "backslashreplace")).hexdigest()[:12]


def _look(name: str, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    test, chosen = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" ")[0], _REQUEST["chosen"]
    _counts[name, test, "looks"] += 1
    if _counts[name, test, "looks"] > _LOOKS // (10 if test else 1):
        return
    given = _digest(name + describe([args, kwargs]))
    call = _digest(test + given)
    if chosen is None:
        has_room = _counts[name, test] < (_CALLS_OF_A_TEST if test else _CALLS) and _counts[name] < _CALLS
        if _counts[given] or not (has_room or (test in _REQUEST["failing"] and _counts[name, test] < 4)):
            return
    elif call not in chosen or _counts[call]:
        return
    _counts.update((given, call, name, (name, test)))
    reader, writer = pipe()
    child = fork()
    if not child:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.signal(signal.SIGPROF, _give_up)
            signal.alarm(_FORK_SECONDS)
            os.environ.pop("PYTEST_CURRENT_TEST", None)  # No fix may depend on it.
            for row in _trials(name, call, test, function, args, kwargs):
                os.write(writer, dumps(row).encode() + b"\n")
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader, "rb") as lines:
        rows = lines.read()
    waitpid(child, 0)
    first = loads(rows.partition(b"\n")[0])
    if first["variations"]:
        _counts.update(((name, "varied"), (name, first["path"]), (name, test, "varied")))
    with os.fdopen(os.open(os.path.join(_FOLDER, "rows"), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "wb") as out:
        out.write(rows)


def _give_up(number: int, frame: FrameType | None) -> None:
    raise _TooSlow


def _trials(
    name: str, call: str, test: str, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Iterator[dict[str, Any]]:
    """The call as it was made, and then its variations."""
    varier = Varier(call, _REQUEST["literals"], _constants(function))
    values = [iter(drained(each)) if is_stream(each) else each for each in (*args, *kwargs.values())]
    names, saved = list(kwargs), [varier.copy(value) for value in values]
    lines: set[int] = set()

    def trace(frame: FrameType, event: str, _: object) -> Any:
        if frame.f_code is not function.__code__:
            return None
        lines.add(frame.f_lineno)
        return trace

    def row(values: list[Any], names: list[str], tier: str) -> dict[str, Any]:
        keywords = dict(zip(names, values[len(args) :]))  # noqa: B905
        given = describe([[varier.copy(each) if is_stream(each) else iter(()) for each in values]], drain=True)
        given = _digest(given + describe([values[: len(args)], keywords]))
        came = _outcome(function, values[: len(args)], keywords, trace if tier == "own" else None)
        return {"function": name, "call": call, "given": given, "tier": tier, **came}

    own = row(values, names, "own")
    path = _digest(str(sorted(lines)))
    if _REQUEST["chosen"] is not None:
        count = _REQUEST["chosen"][call]
    else:
        count = _variations(name, test, path, len(describe(saved)))
        again = row([varier.copy(value) for value in saved], names, "own")
        if (again["result"], again["state"]) != (own["result"], own["state"]):
            # It depends on chance or on what it did before, or its arguments cannot be copied.
            count, own["end"] = 0, own["end"] if again["result"] == own["result"] else "unsteady"
    yield {**own, "path": path, "variations": count}
    defaults, seen, slow = _defaults(function, len(args), names), {own["given"]}, 2 * (own["end"] == "slow")
    for _ in range(count):
        if slow > 1:
            return
        extra = dict(varier.rng.sample(defaults, 1)) if defaults and varier.rng.random() < 0.25 else {}
        with contextlib.suppress(Exception):
            varied = varier.arguments([*saved, *extra.values()])
            tried = row(varied, [*names, *extra], "far" if varier.far else "near")
            slow += tried["end"] == "slow"
            if tried["given"] not in seen:
                seen.add(tried["given"])
                yield tried


def _variations(name: str, test: str, path: str, size: int) -> int:
    """Most go to the first few calls, and then to those that take a new path or belong to a failing test."""
    so_far = _counts[name, "varied"]
    shows_bug = test in _REQUEST["failing"] and not _counts[name, test, "varied"] and so_far < _VARIED + 4
    if not shows_bug and (so_far >= _VARIED or (so_far >= 4 and _counts[name, path] >= _VARIED_OF_A_PATH)):
        return 0
    return 12 if size > 3000 else 100 if so_far < 2 and size < 300 else 36


def _outcome(function: Any, args: list[Any], kwargs: dict[str, Any], trace: Any) -> dict[str, str]:
    random.seed(0)
    sys.stdout = printed = io.StringIO()
    try:
        signal.setitimer(signal.ITIMER_PROF, _CALL_SECONDS, _CALL_SECONDS)
        try:
            sys.settrace(trace)
            value = function(*args, **kwargs)
            value = _awaited(value) if inspect.iscoroutine(value) else drained(value) if is_stream(value) else value
            sys.settrace(None)
            end, result = "none" if value is None else "value", describe(value, drain=True)
        finally:
            sys.settrace(None)
            signal.setitimer(signal.ITIMER_PROF, 0)
    except (_TooSlow, MemoryError):
        end, result = "slow", ""
    except BaseException as error:
        end, result = "raised" if _is_deliberate(error) else "crashed", "!" + type(error).__name__
    state = describe([args, kwargs]) if end in ("none", "value") else ""
    output = printed.getvalue() and _digest(describe(printed.getvalue()))
    return {"end": end, "result": _digest(result), "state": _digest(state), "printed": output}


def _awaited(coroutine: Any) -> Any:
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise _TooSlow


def _is_deliberate(error: BaseException) -> bool:
    """Whether the project's own `raise` threw it. Any other error shows only that the arguments were not valid."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if last is None or isinstance(error, NotImplementedError):
        return False
    code = last.tb_frame.f_code
    ours = os.path.abspath(code.co_filename).startswith(_ROOT)
    return ours and code.co_code[last.tb_lasti] == dis.opmap["RAISE_VARARGS"]


def _defaults(function: Any, positional: int, names: list[str]) -> list[tuple[str, Any]]:
    parameters = list(inspect.signature(function).parameters.values())
    left = [each for n, each in enumerate(parameters) if n >= positional or each.kind == each.KEYWORD_ONLY]
    return [(each.name, each.default) for each in left if each.name not in names and type(each.default) in (bool, int)]


def _constants(function: Any) -> list[Any]:
    """The objects of the function's package whose identity may matter."""
    package = str(function.__module__).partition(".")[0]
    found = {}
    for name, module in sorted(sys.modules.items()):
        for key, value in sorted(vars(module).items()) if name.partition(".")[0] == package else ():
            ours = str(type(value).__module__).partition(".")[0] == package
            if (ours or type(value) is object) and not key.startswith("__"):
                found[id(value)] = value
    return list(found.values())
