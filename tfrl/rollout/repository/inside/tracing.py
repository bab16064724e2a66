"""A pytest plug-in that notes how each test ends, and the lines that it runs. It runs on Python 3.6 too."""

import builtins
import difflib
import json
import os
import re
import sys
from typing import Any

import pytest

_ROOT = os.environ["TFRL_ROOT"] + "/"
_MOST_EVENTS = 20_000  # Of one test. The rest of it runs at full speed.
_LONGEST = 1000

_cases: "dict[str, dict[str, Any]]" = {}
_lines: "dict[str, dict[tuple[str, int], None]]" = {}  # Of each test, in the order in which it first ran them.
_untraced: "set[str]" = set()


def _tracer(lines: "dict[tuple[str, int], None]") -> Any:
    left = _MOST_EVENTS

    def trace(frame: Any, event: str, _: Any) -> Any:
        nonlocal left
        path = frame.f_code.co_filename
        if event == "line":
            lines[path, frame.f_lineno] = None
            left -= 1
            if not left:
                sys.settrace(None)
        return trace if path.startswith(_ROOT) and path not in _untraced else None

    return trace


def pytest_collection_modifyitems(items: Any) -> None:
    tests = (item for item in items if not hasattr(item, "dtest"))  # A doctest lies in the code itself.
    _untraced.update(str(getattr(item, "path", None) or item.fspath) for item in tests)


@pytest.hookimpl(hookwrapper=True, trylast=True)
def pytest_runtest_call(item: Any) -> Any:
    before = sys.gettrace()
    sys.settrace(_tracer(_lines.setdefault(item.nodeid, {})))
    yield
    sys.settrace(before)


pytest_runtest_setup = pytest_runtest_call


def pytest_runtest_logreport(report: Any) -> None:
    if (report.when == "call" or not report.passed) and _cases.get(report.nodeid, {}).get("outcome") != "failed":
        _cases[report.nodeid] = {"outcome": report.outcome if report.passed or report.skipped else "failed"}


def pytest_exception_interact(call: Any, report: Any) -> None:
    error = call.excinfo.value
    if call.when == "collect" and type(error).__name__ == "CollectError":
        error = error.__cause__ or error
    if "error" not in _cases.get(report.nodeid, {}):
        _cases[report.nodeid] = _describe(error)


def _describe(error: BaseException) -> "dict[str, Any]":
    path, line, frame, trace = "", 0, None, error.__traceback__
    while trace:
        frame = trace.tb_frame
        if frame.f_code.co_filename.startswith(_ROOT):
            path, line = frame.f_code.co_filename, trace.tb_lineno or 0
        trace = trace.tb_next
    try:
        message = str(error)[:_LONGEST] + _nearest(error, frame)
    except Exception:
        message = ""
    if isinstance(error, SyntaxError) and str(error.filename).startswith(_ROOT):
        path, line, message = str(error.filename), error.lineno or 0, error.msg
    message = message.replace(_ROOT, "").encode("utf-8", "replace").decode()
    return {
        "outcome": "failed",
        "error": type(error).__name__,
        "message": message,
        "path": path[len(_ROOT) :],
        "line": line,
    }


def _nearest(error: BaseException, frame: Any) -> str:
    """What Python itself adds from 3.10 on, though only where it prints a traceback."""
    name, known = "", []
    quoted = re.search(r"'(\w+)'", str(error))
    if type(error) is NameError and frame and quoted:
        name, known = quoted.group(1), [*frame.f_locals, *frame.f_globals, *vars(builtins)]
    elif isinstance(error, AttributeError) and getattr(error, "obj", None) is not None:
        name, known = error.name or "", dir(error.obj)
    near = difflib.get_close_matches(name, [each for each in known if each != name], n=1, cutoff=0.74)
    return f". Did you mean: '{near[0]}'?" if near else ""


def pytest_sessionfinish() -> None:
    """Each line that a failing test ran is written with how many tests that ran it failed, and passed."""
    counts: dict[tuple[str, int], list[int]] = {}
    for column, outcome in enumerate(("failed", "passed")):
        for test, lines in _lines.items():
            for line in lines if _cases.get(test, {}).get("outcome") == outcome else ():
                if outcome == "failed" or line in counts:
                    counts.setdefault(line, [0, 0])[column] += 1
    coverage = [[path[len(_ROOT) :], line, *count] for (path, line), count in counts.items() if line]
    with open(_ROOT + ".tfrl-tests.json", "w") as file:
        json.dump({"cases": [dict(case, id=test) for test, case in _cases.items()], "coverage": coverage}, file)
