"""A pytest plug-in that notes why tests fail or are skipped, and where modules come from. It runs on Python 3.6 too.

It serves to diagnose. Which tests pass is for the recorder to say.
"""

import ast
import atexit
import errno
import functools
import glob
import json
import linecache
import os
import re
import sys
from os import access  # Tests replace the functions of `os.path`.
from typing import Any

_PID, _ROOT = os.getpid(), os.getcwd()
_PATH = re.compile(re.escape(_ROOT) + r"/(\w[\w./-]*\w)")
_TEST = re.compile(r"[/_](conf)?tests?[/_.]")
_LONGEST_CHAIN, _UNREACHED = 20, (errno.ECONNREFUSED, errno.ENETUNREACH)
_outcomes: "dict[str, str]" = {}
_errors: "list[tuple[str, str, str]]" = []  # The test, what was raised, and the module that may be to blame.
_skips: "list[str]" = []
_collected: "list[str]" = []
_unprepared: "list[str]" = []  # Tests whose fixture raised, and files whose own code did.
_hosts: "list[str]" = []  # Other machines that the running test asked for. It may swallow the error.


def pytest_collectreport(report: Any) -> None:
    if not report.passed:
        _note(report)


def pytest_collection_finish(session: Any) -> None:
    _collected.extend(item.nodeid for item in session.items)


def pytest_runtest_logstart() -> None:
    _hosts.clear()


pytest_collectstart = pytest_runtest_logstart


def pytest_runtest_logreport(report: Any) -> None:
    if report.when == "call" or not report.passed:
        _note(report)


def pytest_exception_interact(call: Any, report: Any) -> None:
    error = call.excinfo.value if call.excinfo else None
    while type(error).__name__ in ("CollectError", "ConftestImportFailure") and _cause(error):
        error = _cause(error)
    if type(error).__name__ == "FixtureLookupError":
        _errors.append((report.nodeid, "fixture {!r} not found".format(getattr(error, "argname", "")), ""))
    elif error is not None:
        lines = [line.strip() for line in str(error).splitlines() if re.search(r"\w", line)]
        text = "{}: {}".format(type(error).__name__, (lines or [""])[0])
        if is_unanswered(error) or (_hosts and not isinstance(error, (ImportError, NameError, SyntaxError))):
            text = f"{text[:120]} (no server answers)"
        elif any(re.search(r"\b[Dd]ownload", line) for line in lines[1:]):
            text = f"{text[:120]} (wants a download)"
        elif _is_the_tests_own(error):
            gone = [path for path in _PATH.findall(str(error)) if not access(f"{_ROOT}/{path}", os.F_OK)]
            text = f"{text[:120]} (wants the data in {gone[0]})" if gone else text
        lacking = _caught_import(error)
        text = f"{text[:120]} (No module named {lacking!r})" if lacking else text
        if call.when == "setup" or (call.when == "collect" and _is_the_tests_own(error)):
            _unprepared.append(report.nodeid)
        _errors.append((report.nodeid, text[:500], "" if lacking else _suspect(error)))


def _is_the_tests_own(error: BaseException) -> bool:
    """Whether a test or its helper raised it, and not for want of a module."""
    path = _origin(error)
    is_test = path.startswith(_ROOT + "/") and "-packages/" not in path and _TEST.search(path[len(_ROOT) :])
    return bool(is_test) and not isinstance(_cause(error), ImportError)


def _origin(error: BaseException) -> str:
    traceback, path = error.__traceback__, ""
    while traceback:
        path, traceback = traceback.tb_frame.f_code.co_filename, traceback.tb_next
    return path


def _hear(event: str, given: Any) -> None:
    if event == "socket.getaddrinfo" and re.search(r"\.[a-z]", str(given[0])):
        _hosts.append(given[0])


def is_unanswered(error: Any) -> bool:
    """Whether it arose from a host or a port that cannot be reached. Clients wrap that in errors of their own."""
    for _ in range(_LONGEST_CHAIN):
        if isinstance(error, OSError) and (type(error).__name__ == "gaierror" or error.errno in _UNREACHED):
            return True
        error = None if error is None else _cause(error)
    return False


def _caught_import(error: BaseException) -> str:
    """The module whose failed import the project caught, if that left a name of the failing line unset or None."""
    if not isinstance(error, NameError) and "'NoneType'" not in str(error):
        return ""
    paths: "list[str]" = []
    traceback, line = error.__traceback__, ""
    while traceback:
        paths.insert(0, traceback.tb_frame.f_code.co_filename)
        line, traceback = linecache.getline(paths[0], traceback.tb_lineno), traceback.tb_next
    names = re.findall(r"name '(\w+)'", str(error)) if isinstance(error, NameError) else re.findall(r"\w+", line)
    for path in [*paths, *_files().values()]:  # One module may make the optional imports of all.
        path = os.path.join(_ROOT, path)
        if path.endswith(".py") and os.path.normpath(path).startswith(_ROOT + "/") and "-packages/" not in path:
            for name, module in _guarded(path):
                if name in names and module not in sys.modules:
                    return module
    return ""


@functools.lru_cache(maxsize=None)  # noqa: UP033
def _guarded(path: str) -> "list[tuple[str, str]]":
    """The names that a file's `try` blocks bind, each with a top-level module that the block imports."""
    try:
        tree = ast.parse("".join(linecache.getlines(path)))
    except (SyntaxError, ValueError):
        return []
    found = []
    for block in (node for node in ast.walk(tree) if isinstance(node, ast.Try) and node.handlers):
        modules: "list[str]" = []
        for node in (node for statement in block.body + block.orelse for node in ast.walk(statement)):
            names = []
            if isinstance(node, ast.Import):
                modules += [alias.name for alias in node.names]
                names = [alias.asname or alias.name.partition(".")[0] for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                modules += [node.module or ""] * (not node.level)
                names = [alias.asname or alias.name for alias in node.names]
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                names = [node.id]
            found += [(name, module.partition(".")[0]) for name in names for module in modules]
    return found


def _cause(error: Any) -> Any:
    return error.__cause__ or error.__context__


def _note(report: Any) -> None:
    if report.failed or _outcomes.get(report.nodeid) not in ("failed", "skipped"):  # A subtest's outcome stands.
        _outcomes[report.nodeid] = report.outcome
    if report.skipped and isinstance(report.longrepr, tuple):
        _skips.append(str(report.longrepr[-1])[:300])


def _suspect(error: BaseException) -> str:
    """The module that lacks a name, or else the installed one in which the error arose."""
    if isinstance(error, ImportError):
        return "" if isinstance(error, ModuleNotFoundError) and "." not in (error.name or "") else error.name or ""
    if isinstance(error, AttributeError) and hasattr(error, "obj") and error.obj is not None:
        owner = error.obj if isinstance(error.obj, type) else type(error.obj)
        return str(getattr(error.obj, "__name__", "") if owner is type(sys) else owner.__module__)
    found = re.search(r"-packages/(\w+)", _origin(error))
    return found.group(1) if found and not isinstance(error, AssertionError) else ""


def _owners() -> "dict[str, str]":
    """For each installed top-level module, the name and version of its package."""
    found = {}
    for record in sorted(glob.glob(os.path.join(glob.escape(sys.prefix), "lib/*/site-packages/*.dist-info/RECORD"))):
        package = os.path.basename(os.path.dirname(record))[: -len(".dist-info")].replace("-", " ")
        with open(record, errors="replace") as file:
            found.update(dict.fromkeys(re.findall(r"^(\w+)(?:/[^,]*)?\.(?:py|.*so),", file.read(), re.M), package))
    return found


def _files() -> "dict[str, str]":
    files = {}
    for name, module in list(sys.modules.items()):
        path = getattr(module, "__dict__", {}).get("__file__") if type(module) is type(sys) else None
        if isinstance(path, str):
            files[name] = os.path.relpath(os.path.realpath(path), os.path.realpath(_ROOT))
    return files


def _write() -> None:
    if os.getpid() != _PID:
        return
    with open(os.path.join(_ROOT, ".tfrl-probe.json"), "w") as file:
        outcomes = {**dict.fromkeys(_collected, "failed"), **_outcomes}  # pytest may stop before a test's turn.
        notes = {"outcomes": outcomes, "errors": _errors, "unprepared": _unprepared, "skips": _skips}
        json.dump({**notes, "files": _files(), "owners": _owners()}, file)


atexit.register(_write)
if hasattr(sys, "addaudithook"):
    sys.addaudithook(_hear)
