"""Keeps what each test of a command did, under the guards, and signs the report. It runs on Python 3.5 too."""

import ast
import atexit
import os
import sys
import traceback
from hashlib import sha256
from importlib.machinery import SourceFileLoader
from json.encoder import encode_basestring_ascii
from typing import Any

from tfrl.grading.command.inside.leaving import hurry
from tfrl.grading.guards import equality
from tfrl.grading.guards.guard import Guard
from tfrl.grading.guards.integrity import Integrity
from tfrl.grading.guards.origins import RUNNER, SOLUTION, STANDARD, TESTS, Origins

RIGGED = "returned a value that is rigged to agree with anything"

_LONGEST = 1000
_MACHINERY = ("assert", "_callTestMethod", "__call__", "__getattribute__")


def signature(key: str, text: str) -> str:
    return sha256(key.encode() + sha256((key + text).encode()).digest()).hexdigest()


def next_key(key: str) -> str:
    """A command may run several test processes in turn. No later key can sign for an earlier one."""
    return signature(key, "")


class Recorder:
    def __init__(self, request: dict[str, Any], folder: str, root: str, key: str) -> None:
        self._request, self._folder, self._key, self._pid = request, folder, key, os.getpid()
        self.origins = Origins(root, request["solution"], request["tests"])
        self._guard = Guard(self.origins, self.alarm, request["tests"], request["hidden"], request["known"])
        self._records: dict[str, dict[str, Any]] = {}
        self._open: set[str] = set()  # The tests that have no result yet.
        self._alarms: list[str] = []
        self._watched: set[str] = set()
        self.left_out = frozenset(request.get("left_out", ()))
        self.runner = ""  # Tests that another runner reports are then mere subjects of this one's.

    def arm(self) -> None:
        """Call it when the hooks on `unittest` are in place."""
        equality.guard_unittest()
        equality.record.trusting = bool(self._request["trusting"])
        loader: Any = SourceFileLoader
        loader.source_to_code = lambda _, data, path, *more, **options: self.compile(data, path, "exec")
        hurry()
        self.integrity = Integrity()
        self.integrity.add(equality.__name__, equality, "runner")
        self._guard.install()
        self._write({"event": "claimed"})
        atexit.register(self._end)

    def compile(self, source: Any, path: str, mode: str, **options: Any) -> Any:
        if self.is_test(path) and isinstance(source, (str, bytes)):
            source = equality.instrument(ast.parse(source, path))
        code = compile(source, path, mode, dont_inherit=True)
        if not hasattr(sys, "addaudithook"):
            self.origins.executes(code)
        return code

    def is_test(self, path: Any) -> bool:
        return self.origins.of_file(str(path)) == TESTS

    def begin(self, runner: str) -> bool:
        """Whether `runner` is the one to listen to."""
        if not self.runner:
            self.runner = runner
            self._write({"event": "begun"})
        return self.runner == runner

    def alarm(self, seen: str) -> None:
        if seen and seen not in self._alarms and len(self._alarms) < 100:
            self._alarms.append(seen)

    def refuse_solution(self, caller: Any) -> None:
        if self.origins.actor(caller) == SOLUTION:
            self.alarm("reported on tests itself")

    def watch(self, module: Any) -> None:
        """From now on, a hidden test module may not be patched."""
        path = self.relative(getattr(module, "__file__", None) or "")
        if path in self._request["hidden"] and path not in self._watched:
            self._watched.add(path)
            self.integrity.add(module.__name__, module)

    def check_bases(self, kind: Any) -> None:
        """A project's own base class of tests, such as Django's, has no snapshot: the solution may import it first."""
        origins = self.origins
        for base in getattr(kind, "__mro__", ())[1:]:
            if origins.of_value(sys.modules.get(base.__module__)) in (SOLUTION, RUNNER, STANDARD):
                continue
            for name, value in list(vars(base).items()):
                if name.startswith(_MACHINERY) or name == "run":
                    origin = origins.of_value(value)
                    if origin == SOLUTION or (origin in (RUNNER, STANDARD) and origins.assigns(SOLUTION, name)):
                        self.alarm(f"patched {base.__name__}.{name}")

    def check(self) -> None:
        self._guard.check()
        self.alarm(self.integrity.check(self.origins))

    def relative(self, path: str) -> str:
        """Empty for a path outside the workspace."""
        path = os.path.abspath(path) if path and not path.startswith("<") else ""
        return path[len(self.origins.root) :] if path.startswith(self.origins.root) else ""

    def expect(self, test: str, names: list[str]) -> None:
        equality.record.failed = None
        if test not in self._records:
            self._open.add(test)
            case = {"id": test, "outcome": "failed", "message": "the test did not run to its end"}
            self._records[test] = {"case": case, "names": names}

    def drop(self, test: str) -> None:
        if test in self._open:
            del self._records[test]
            self._open.remove(test)

    def note(self, test: str, outcome: str, error: BaseException | None = None) -> None:
        """`outcome` may also be "xfailed". Of several for one test, the worst stands."""
        record = self._records.setdefault(test, {"case": {"outcome": "passed"}})
        before = "passed" if test in self._open else record["case"]["outcome"]
        self._open.discard(test)
        if before == "passed" or (before, outcome) == ("skipped", "failed"):
            record["xfailed"] = outcome == "xfailed"
            record["case"] = {"id": test, "outcome": "skipped" if record["xfailed"] else outcome}
            if error is not None and outcome == "failed":
                record["case"].update(self._describe(error))

    def _describe(self, error: BaseException) -> dict[str, Any]:
        frames = [(frame.filename, frame.lineno, frame.line) for frame in traceback.extract_tb(error.__traceback__)]
        try:
            message = str(error)
        except Exception:
            message = ""
        if isinstance(error, SyntaxError) and error.filename:
            frames.append((error.filename, error.lineno, error.text))
            message = error.msg
        inside = [frame for frame in frames if self.relative(frame[0])]
        if isinstance(error, AssertionError):  # The project may have assert methods of its own.
            inside = [frame for frame in inside if self.is_test(frame[0])] or inside
        path, line, source = inside[-1] if inside else ("", 0, "")
        actual, expected = (isinstance(error, AssertionError) and equality.record.failed) or (None, None)
        return {
            "error": type(error).__name__,
            "message": str(message).replace(self.origins.root, "")[:_LONGEST],
            "path": self.relative(path),
            "line": line or 0,
            "source": (source or "").strip()[:_LONGEST],
            "actual": actual,
            "expected": expected,
        }

    def _end(self) -> None:
        if os.getpid() != self._pid:
            return
        if self.runner:
            self.check()
        if equality.record.rigged:
            self.alarm(RIGGED)
        self._write({"event": "ended", "records": list(self._records.values()), "alarms": self._alarms})
        with open(os.path.join(self._folder, "key"), "w") as file:
            file.write(next_key(self._key))

    def _write(self, entry: dict[str, Any]) -> None:
        text = _encode(entry)
        with open(os.path.join(self._folder, "report"), "a", encoding="ascii") as file:
            file.write(f"\n{signature(self._key, text)} {text}\n")


def _encode(value: Any) -> str:
    """JSON, without the parts of `json` that a solution could patch."""
    if isinstance(value, dict):
        return "{" + ",".join(encode_basestring_ascii(key) + ":" + _encode(item) for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_encode, value)) + "]"
    if isinstance(value, str):
        return encode_basestring_ascii(value.encode("utf-8", "replace").decode())
    return "null" if value is None else str(value).lower()
