"""A pytest plug-in that keeps one test from holding up the rest. It runs on Python 3.6 too.

It stops a test that takes too long or asks for a server that others have waited for,
and skips those for which the run has no time left.
"""

import contextlib
import json
import os
import signal
import sys
from os import pread, times  # Tests replace `open`, and the clocks of `time`.
from typing import Any

import pytest
from tfrl_leaving import hurry  # `pace.plant` puts it beside this file.

_FOLDER, _ROOT, _PID = os.path.dirname(os.path.abspath(__file__)), os.getcwd(), os.getpid()
_BEFORE_HASTE = 2  # Once so many tests have waited in vain, the next that waits gets a tenth of the time.
_ALARMS = 5  # A test that catches so many is not to be stopped.
_IN_VAIN, _WAIT_SECONDS = 3, 0.3  # A server is given up once so many tests have waited so long for it.
_QUICK_SECONDS = 1.0  # So much of a test that passes is no delay.
_IMPORTS = 3  # How many times longer a file may take to load.

with open(os.path.join(_FOLDER, "patience.json")) as _file:
    _request = json.load(_file)
_stuck: "list[str]" = []
_idle: "list[str]" = []
_late: "list[str]" = []


class TookTooLong(BaseException):
    """A loop that retries on any `Exception` lets it through."""


def _clock() -> float:
    """It stands still while this process waits for a core, so that a busy machine makes no test slow."""
    try:
        return times().elapsed - int(pread(_waits, 100, 0).split()[1]) / 1e9
    except (OSError, ValueError, IndexError):
        return times().elapsed


try:
    _waits = os.open("/proc/self/schedstat", os.O_RDONLY)
except OSError:
    _waits = -1
_began, _wall = _clock(), times().elapsed
hurry()


def _name(node: Any) -> str:
    path = str(getattr(node, "path", None) or node.fspath)  # Tests replace the functions of `os.path` too.
    path = path[len(_ROOT) + 1 :] if path.startswith(_ROOT + "/") else path
    return "::".join([path, *node.nodeid.split("::", 1)[1:]])


def _write(gave_up: bool = False) -> None:
    with open(os.path.join(_FOLDER, "pace.json"), "w") as file:
        json.dump({"stuck": _stuck, "late": _late, "gave_up": gave_up}, file)


@contextlib.contextmanager
def _timed(name: str, seconds: float, hasty: bool) -> Any:
    began, worked = _clock(), sum(times()[:4])
    alarms: "list[float]" = []

    def alarm(*_: Any) -> None:
        spent = _clock() - began
        idle = sum(times()[:4]) - worked < 0.05 * spent
        if spent < 0.9 * (seconds / 10 if hasty and idle else seconds):
            return
        if name not in _stuck:
            _stuck.append(name)
            _idle.extend([name] * idle)
        alarms.append(spent)
        if len(alarms) > _ALARMS:
            _stuck[-1] = name.partition("[")[0]  # The next run may have other ids for its cases.
            _write(gave_up=True)
            os._exit(1)
        raise TookTooLong("the test was stopped")

    # A project's own time-out, such as pytest-timeout's, is put back afterwards.
    handler = signal.signal(signal.SIGALRM, alarm)
    timer = signal.setitimer(signal.ITIMER_REAL, seconds / 10 if hasty else seconds, seconds / 10)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, signal.SIG_DFL if handler is None else handler)


def _phase(item: Any) -> Any:
    return _timed(_name(item), _request["test"], len(_idle) >= _BEFORE_HASTE)


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report(collector: Any) -> Any:
    with contextlib.ExitStack() as stack:
        if isinstance(collector, pytest.Module):
            stack.enter_context(_timed(_name(collector), _IMPORTS * _request["test"], False))
        yield


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: Any, items: "list[Any]") -> None:
    left_out = set(_request["left_out"])
    dropped = {item for item in items if left_out & {_name(item), _name(item).partition("[")[0]}}
    if dropped:
        items[:] = [item for item in items if item not in dropped]
        config.hook.pytest_deselected(items=list(dropped))


class _Deadline:
    def __init__(self) -> None:
        self._delay, self._last = 0.0, _began

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: Any) -> None:
        self._last = _clock()
        spent = {"run": self._last - _began, "delay": self._delay, "wall": times().elapsed - _wall}
        spent["cpu"] = sum(times()[:4])
        if any(seconds > _request[name] for name, seconds in spent.items()):
            _late.append(_name(item))
            pytest.skip("the run has no time left")

    def pytest_runtest_logreport(self, report: Any) -> None:
        before, self._last = self._last, _clock()
        self._delay += max(self._last - before - _QUICK_SECONDS * report.passed, 0)


class _Servers:
    """Clients try again after a pause, so hundreds of tests may each wait a little for the same missing server."""

    def __init__(self) -> None:
        self._waits: "dict[str, int]" = {}
        self._asked: "set[str]" = set()
        self._test, self._listens = "", False

    def pytest_runtest_setup(self, item: Any) -> None:
        self._test, self._asked = _name(item), set()

    def pytest_exception_interact(self, call: Any) -> None:
        waited = call.when != "collect" and call.stop - call.start > _WAIT_SECONDS
        if waited and sys.modules["tfrl_probe"].is_unanswered(call.excinfo.value):
            self._waits.update({server: self._waits.get(server, 0) + 1 for server in self._asked})
            if not self._listens:
                self._listens = True
                sys.addaudithook(self._hear)

    def _hear(self, event: str, given: Any) -> None:
        if event in ("socket.connect", "socket.getaddrinfo") and os.getpid() == _PID:
            server = repr(given[1] if event == "socket.connect" else given[:2])
            self._asked.add(server)
            if self._waits.get(server, 0) >= _IN_VAIN:
                _stuck.extend({self._test}.difference(_stuck))
                raise TookTooLong("the test's server does not answer")


def pytest_configure(config: Any) -> None:
    if hasattr(sys, "addaudithook") and "tfrl_probe" in sys.modules:
        config.pluginmanager.register(_Servers())
    config.pluginmanager.register(_Deadline())


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_setup(item: Any) -> Any:
    with _phase(item):
        yield


pytest_runtest_call = pytest_runtest_teardown = pytest_runtest_setup


def pytest_unconfigure() -> None:
    if os.getpid() == _PID:
        _write()
