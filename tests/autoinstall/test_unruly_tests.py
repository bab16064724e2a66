"""Suites whose ids vary, whose imports are caught, or whose tests wait."""

import dataclasses

import pytest

from tests import projects
from tests.projects import FLAT, SHOP, TESTS
from tfrl.autoinstall import activity, examine, pace
from tfrl.autoinstall.record import Record
from tfrl.autoinstall.tally import tally
from tfrl.episode import CaseResult
from tfrl.run.synth import SynthConfig, synth
from tfrl.sandbox.choose import try_backends
from tfrl.tasks.files import read_tasks

RENAMED = """import os, pytest
from shop import price


@pytest.mark.parametrize("path", [os.urandom(8).hex(), os.urandom(8).hex()])
def test_price(path):
    assert [price(2, 3), price(9, 2), price(10, 2), price(10, 1), price(11, 2)] == [12, 36, 30, 20, 34]
"""
WAITING = """
import time

def test_waits():
    while True:
        try:
            time.sleep(1000)
        except Exception:
            pass


def test_waits_no_longer():
    pass


def test_cannot_be_stopped():
    while True:
        try:
            time.sleep(1000)
        except BaseException:
            pass


def test_refused():
    raise ConnectionRefusedError(111, "Connection refused")
"""


@pytest.fixture
def bubblewrap():
    """Landlock has no sockets, and no users of its own."""
    if cause := try_backends()["bubblewrap"]:
        pytest.skip(cause)


def hurried(wheel_folder, **settings):
    config = projects.offline(wheel_folder)
    return dataclasses.replace(config, install=dataclasses.replace(config.install, **settings))


def test_only_a_function_with_the_same_outcomes_in_each_run_is_renamed():
    def run(**outcomes):
        return [CaseResult(f"t.py::{name[0]}[{name[1]}]", outcome) for name, outcome in outcomes.items()]

    first = run(a1="passed", a2="failed", b1="passed", c1="passed", c2="failed")
    second = run(a3="failed", a4="passed", b2="failed", c1="failed", c2="passed")
    record = tally(Record(status="ready"), [first, second])
    assert (record.passed, record.failed, record.renamed) == (("t.py::a[1]",), ("t.py::a[2]",), ("t.py::a",))
    assert set(record.flaky) == {"t.py::b[1]", "t.py::b[2]", "t.py::c[1]", "t.py::c[2]"}


@pytest.mark.slowest
def test_tests_whose_ids_vary_are_kept_and_make_tasks(install, tmp_path):
    record = install(FLAT | {"test_shop.py": RENAMED})
    assert (len(record["passed"]), record["flaky"]) == (2, [])
    synth(record["folder"], tmp_path / "tasks.jsonl", 1, SynthConfig(kinds=("comparison",)))
    assert read_tasks(tmp_path / "tasks.jsonl")[0].fail_to_pass == ("test_shop.py::test_price",)


def test_an_import_that_was_caught_is_installed_and_a_test_that_waits_holds_up_no_other(
    install, wheel_folder, monkeypatch, capsys
):
    monkeypatch.setattr(activity, "_SECONDS_BETWEEN_LINES", 0.1)
    optional = "try:\n    from rates import scale\nexcept ImportError:\n    pass\nSCALE = scale\n"
    files = {"shop.py": SHOP.replace("from rates import scale\n", optional), "test_shop.py": TESTS + WAITING}
    record = install(files, config=hurried(wheel_folder, test_seconds=0.7))
    assert record["status"] == "ready" and len(record["passed"]) == 3 and "rates==2.0" in record["packages"]
    assert record["slow"] == ["test_shop.py::test_waits", "test_shop.py::test_cannot_be_stopped"]
    assert record["failed"] == ["test_shop.py::test_refused"]
    assert "out: trying the tests" in capsys.readouterr().err


@pytest.mark.slowest
def test_a_project_s_own_wildcard_fails_no_test(install):
    wildcard = "\n\nclass Anything:\n    def __eq__(self, other):\n        return True\n"
    tests = "\n\ndef test_anything():\n    import shop\n\n    assert shop.Anything() == 5\n"
    record = install({"shop.py": SHOP + wildcard, "test_shop.py": TESTS + tests, "requirements.txt": "rates"})
    assert (len(record["passed"]), record["failed"]) == (3, [])


def test_under_bubblewrap_no_mixin_runs_and_a_client_without_a_server_is_excused(install, bubblewrap):
    tests = """import socket, sys, unittest

class TestBase:
    def test_it(self):
        self.assertEqual(self.value, 1)

if sys.platform:
    class TestOne(TestBase, unittest.TestCase):
        value = 1

def test_client():
    with socket.socket() as closed, socket.socket() as client:
        closed.bind(("127.0.0.1", 0))
        try:
            client.connect(closed.getsockname())
        except ConnectionError:
            raise RuntimeError("Sorry")

def test_swallows():
    sys.audit("socket.getaddrinfo", "shop.invalid", 80, 0, 0, 0)
    assert False
"""
    record = install({"test_a.py": tests})
    assert (record["status"], record["passed"]) == ("ready", ["test_a.py::TestOne::test_it"])
    assert len(record["failed"]) == 2 and len(record["actions"]) <= 2


def test_a_run_that_pytest_gives_up_has_its_cause(install):
    stopping = "import pytest\n\ndef pytest_runtestloop():\n    raise pytest.UsageError('bad setting')\n"
    skipped = "import pytest\n\npytest.skip(allow_module_level=True)\n"
    record = install({"conftest.py": stopping, "test_a.py": "def test_a():\n    pass\n", "test_b.py": skipped})
    assert record["status"] == "discarded" and record["reason"].endswith("bad setting")


def test_under_bubblewrap_tests_may_look_up_their_user_and_call_a_loader_by_keyword(install, bubblewrap):
    tests = """import importlib.machinery, os, pwd

def test_user():
    assert pwd.getpwuid(os.getuid()).pw_name == os.environ["USER"]

def test_loader():
    assert importlib.machinery.SourceFileLoader("a", "a.py").source_to_code(data=b"1", path="a.py")
"""
    assert len(install({"test_a.py": tests})["passed"]) == 2


def test_under_bubblewrap_a_server_that_several_tests_have_waited_for_is_given_up(install, bubblewrap):
    tests = """import socket, time, pytest

CLOSED = socket.socket()
CLOSED.bind(("127.0.0.1", 0))

@pytest.mark.parametrize("n", range(50))
def test_client(n):
    try:
        socket.create_connection(CLOSED.getsockname())
    except ConnectionError:
        time.sleep(0.4)
        raise

def test_other():
    pass
"""
    record = install({"test_a.py": tests})
    assert (record["status"], record["passed"]) == ("ready", ["test_a.py::test_other"]) and len(record["slow"]) >= 46


def test_what_needs_more_than_packages_does_not_discard_the_other_tests(install):
    tests = """import os, subprocess, pytest

@pytest.fixture
def cluster():
    raise RuntimeError("no cluster")

@pytest.mark.parametrize("number", range(10))
def test_passes(number): pass
def test_program(): subprocess.run(["no-such-encoder"])
def test_account(): os.environ["SHOP_TOKEN"]
def test_corpus(): raise LookupError("***\\nNo words.\\nUse the downloader.")
@pytest.mark.parametrize("number", range(3))
def test_database(cluster, number): pass
"""
    record = install({"test_a.py": tests})
    assert (record["status"], len(record["failed"])) == ("ready", 6)


@pytest.mark.parametrize(("conftest", "passed"), [("open('data/big.bin')", ["test_a.py::test_a"]), ("import gone", [])])
def test_a_conftest_that_lacks_its_data_is_left_out_and_one_that_lacks_a_package_is_not(install, conftest, passed):
    record = install({"conftest.py": conftest, "test_a.py": "def test_a():\n    pass\n"})
    assert (record["status"] == "ready", record["passed"]) == (bool(passed), passed)


def test_a_lookup_in_one_file_excuses_no_failed_import_in_another(install):
    asking = "import sys\nsys.audit('socket.getaddrinfo', 'shop.invalid', 80, 0, 0, 0)\ndef test_a(): pass\n"
    record = install({"test_a.py": asking, "test_b.py": "from json import gone\ndef test_b(): pass\n"})
    assert record["status"] == "discarded" and "no server" not in record["reason"]


def test_a_handler_that_waits_for_a_thread_at_the_exit_holds_up_no_run(install):
    tests = """import atexit, threading

def test_client():
    thread = threading.Thread(target=threading.Event().wait)
    thread.start()
    atexit.register(thread.join)
"""
    assert install({"test_a.py": tests})["passed"] == ["test_a.py::test_client"]


@pytest.mark.parametrize(("fails", "slow"), [(False, []), (True, ["test_a.py::test_b"])])
def test_failing_tests_use_up_a_run_sooner_than_quick_passes(install, monkeypatch, fails, slow):
    monkeypatch.setattr(examine, "_DELAY_SHARE", 0.001)
    tests = f"import time\ndef test_a():\n    time.sleep(0.7)\n    assert not {fails}\ndef test_b(): pass\n"
    assert install({"test_a.py": "def test_0(): pass\n" + tests})["slow"] == slow


def test_a_run_skips_its_last_tests_before_its_limit_would_end_it(install, monkeypatch):
    monkeypatch.setattr(pace, "_OF_THE_LIMIT", -1.0)
    record = install({"test_a.py": "def test_a(): pass\n"})
    assert (record["reason"], record["slow"]) == ("every test is skipped or too slow", ["test_a.py::test_a"])


PASSING = "import os, pytest\n@pytest.mark.parametrize('n', range(10))\ndef test_passes(n): pass\n"
RECORDED = """@pytest.mark.parametrize("n", range(9))
def test_recorded(n):
    raise RuntimeError(f"Invalid recording {os.path.abspath('tests/recordings')}")
"""


def test_data_that_a_release_left_out_discards_nothing_whatever_is_raised_for_it(install):
    loading = "FIRST = [][0]\n" + "".join(f"def test_{n}(): pass\n" for n in range(9))
    assert install({"tests/test_a.py": PASSING + RECORDED, "tests/test_b.py": loading})["status"] == "ready"


def test_the_reason_for_a_discard_names_a_failure_that_has_no_excuse(install):
    wrong = "@pytest.mark.parametrize('n', range(5))\ndef test_wrong(n): raise ValueError(os.path.abspath('tests'))\n"
    reason = install({"tests/test_a.py": PASSING + RECORDED + wrong})["reason"]
    assert reason.startswith("only 10 of 15 tests pass: ValueError: /") and reason.endswith("/workspace/tests")


@pytest.mark.parametrize(
    ("module", "test"),
    [
        ("raise RuntimeError('shop is not built')", "import shop\n" + "def test_a(): pass\n" * 3),
        ("def save(path): raise ValueError(path)", RECORDED.replace("raise RuntimeError", "import shop; shop.save")),
    ],
)
def test_what_the_project_s_own_code_raises_has_no_such_excuse(install, module, test):
    files = {"shop.py": module, "tests/test_a.py": PASSING, "tests/test_b.py": f"import os, pytest\n{test}"}
    assert install(files)["status"] == "discarded"


def test_an_optional_package_that_only_subtests_want_is_kept(install):
    tests = """import unittest, pytest

class TestIt(unittest.TestCase):
    def test_it(self):
        with self.subTest():
            pytest.importorskip("rates")

def test_other(): pass
"""
    record = install({"test_a.py": tests})
    assert "rates==2.0" in record["packages"] and len(record["passed"]) == 2


def test_an_error_within_pytest_has_its_cause(install):
    record = install(
        {"pytest.ini": "[pytest]\nshop_mode = a\nfilterwarnings = error", "test_a.py": "def test_a(): pass"}
    )
    assert "Unknown config option: shop_mode" in record["reason"]
