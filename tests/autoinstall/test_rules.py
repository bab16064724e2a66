"""The installer that needs no model, on each kind of broken set-up."""

import dataclasses
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import projects
from tests.projects import FLAT, SHOP, TESTS
from tfrl.autoinstall import audit
from tfrl.autoinstall.config import LIMITS, InstallConfig
from tfrl.autoinstall.goal import dates_for, read_goal
from tfrl.autoinstall.rules import State, next_move
from tfrl.autoinstall.trial import Report
from tfrl.autoinstall.wheels import write_wheel
from tfrl.episode import Call
from tfrl.run.autoinstall import AutoinstallConfig

MARKERS = {"python_version": "3.11", "python_full_version": "3.11.9"}


def test_one_project_with_every_fault(install):
    optional = "\n\ndef test_optional():\n    import pytest\n\n    pytest.importorskip('yaml')\n"
    files = {
        "shop.py": SHOP.replace("import scale", "import old as scale"),
        "test_shop.py": TESTS + optional,
        "pytest.ini": "[pytest]\naddopts = --fast --failed-first\n",
    }
    record = install(files)
    assert (record["status"], len(record["passed"]), record["skipped"]) == ("ready", 3, [])
    assert {"rates==1.4", "pytest-fast==1.0", "pyyaml==6.0"} < set(record["packages"])


def test_a_package_is_installed_in_place_with_exact_versions(shop_environment):
    record = projects.stored(shop_environment)
    assert record["passed"] == ["tests/test_shop.py::test_price", "tests/test_shop.py::test_span"]
    assert (record["format_version"], record["editable"], record["built_by"]["installer"]) == (1, ["."], "rules")
    assert "rates==2.0" in record["packages"] and all("==" in package for package in record["packages"])


def test_a_version_that_does_not_help_is_taken_back(install):
    more = "".join(f"\n\ndef test_{n}():\n    pass\n" for n in range(3))
    record = install(FLAT | {"test_shop.py": f"{TESTS}{more}\n\ndef test_gone():\n    from rates import never\n"})
    assert (record["status"], record["failed"]) == ("ready", ["test_shop.py::test_gone"])
    assert any("rates<2" in action for action in record["actions"]) and "rates==2.0" in record["packages"]


@pytest.mark.skipif(not shutil.which("gcc"), reason="gcc is not installed.")
@pytest.mark.slow
def test_a_compiled_extension(install, tmp_path, wheel_folder):
    folder = projects.with_installed("setuptools", wheel_folder, tmp_path / "wheels")
    files = {
        "setup.py": "from setuptools import *\nsetup(name='quick', ext_modules=[Extension('quick._c', ['c.c'])])\n",
        "c.c": '#include <Python.h>\nstatic PyModuleDef m = {PyModuleDef_HEAD_INIT, "_c", "made in C"};\n'
        "PyMODINIT_FUNC PyInit__c(void) { return PyModule_Create(&m); }\n",
        "quick/__init__.py": "",
        "tests/test_c.py": "from quick import _c\n\ndef test_c():\n    assert _c.__doc__ == 'made in C'\n",
    }
    record = install(files, config=projects.offline(folder))
    assert (record["status"], record["passed"]) == ("ready", ["tests/test_c.py::test_c"])


def test_a_package_of_the_tests_that_fills_the_disk_keeps_no_other_out(install, tmp_path, wheel_folder):
    folder = shutil.copytree(wheel_folder, tmp_path / "wheels")
    write_wheel(folder, "torch", "1.0", {"torch.py": bytes(100 * 2**20)}, {})
    settings = InstallConfig(wheels=str(folder), repeats=2, limits=dataclasses.replace(LIMITS, disk_mb=150))
    record = install(FLAT | {"requirements-test.txt": "torch\nrates"}, config=AutoinstallConfig(install=settings))
    assert record["status"] == "ready" and not any("torch" in package for package in record["packages"])


def test_attempts_are_bounded(install):
    record = install(FLAT, attempts=1)
    assert len(record["actions"]) == 1
    assert record["reason"] == "only 0 of 2 tests pass: ModuleNotFoundError: No module named 'rates'"


def test_it_goes_further_back_where_an_older_version_helped_and_many_tests_still_fail():
    def step(packages, observation):
        return Call("install", {"packages": packages}), observation

    history = [
        step("rates", "0 passed, 9 failed.\nImportError: cannot import name 'old' (rates 2.1.5 is installed)"),
        step("'rates<2.1'", "7 passed, 2 failed.\nDeprecationWarning: 'old' will be removed"),
    ]
    assert next_move(read_goal(FLAT, "shop", MARKERS), history).call.args == {"packages": "'rates<2'"}


@pytest.mark.parametrize(
    ("module", "packages"),
    [
        ("shop.sdk", "shop-sdk"),
        ("vcr", "vcrpy"),
        ("google.rpc", "protobuf googleapis-common-protos"),
        ("shop.cart", None),
        ("conftest", None),
        ("test_utils", None),
        ("stubs", None),
    ],
)
def test_a_missing_module_is_asked_for_only_where_the_index_should_have_it(module, packages):
    goal = read_goal({"shop/cart/__init__.py": "", "tests/test_shop.py": TESTS}, "shop-cart", MARKERS)
    history = [(Call("test"), f"0 passed, 2 failed.\nModuleNotFoundError: No module named '{module}'")]
    assert next_move(goal, history).call.args.get("packages") == packages


def test_a_module_that_no_package_is_named_for_is_looked_for_among_the_projects():
    goal = read_goal(FLAT | {"requirements-all.txt": "ratesio-live-feed\nother"}, "shop", MARKERS)
    history = [
        (Call("test"), "0 passed, 2 failed.\nModuleNotFoundError: No module named 'rates_live'"),
        (Call("install", {"packages": "rates-live"}), "The install failed."),
    ]
    assert next_move(goal, history).call.args == {"packages": "--only-binary=:all: ratesio-live-feed"}


def test_so_is_a_fixture_that_no_plug_in_is_named_for():
    goal = read_goal(FLAT | {"requirements-all.txt": "respx\nrespxish\nother"}, "shop", MARKERS)
    history = [
        (Call("test"), "1 passed, 2 failed.\nfixture 'respx_mock' not found"),
        (Call("install", {"packages": "pytest-respx"}), "The install failed."),
    ]
    assert next_move(goal, history).call.args == {"packages": "--only-binary=:all: respx"}


def test_an_older_runner_is_taken_back_if_it_only_keeps_tests_from_being_counted():
    history = [
        (Call("test"), "0 passed, 9 failed.\nAssertionError: no"),
        (Call("install", {"packages": "'pytest<7'"}), "0 passed, 2 failed.\nAssertionError: no"),
    ]
    assert State.after(history).fruitless() == [("pytest<7",)]


def test_where_no_test_runs_a_package_of_the_project_that_the_error_asks_for_is_installed():
    goal = read_goal(FLAT | {"README.md": "pip install pyqt5"}, "shop", MARKERS)
    history = [(Call("test"), "0 passed, 2 failed.\npytest-qt requires either PySide6 or PyQt5 installed.")]
    assert next_move(goal, history).call.args == {"packages": "--only-binary=:all: pyqt5"}


def test_so_is_a_binding_of_qt_where_none_is_named():
    history = [(Call("test"), "0 passed, 2 failed.\nqtpy.QtBindingsNotFoundError: No Qt bindings could be found")]
    assert next_move(read_goal(FLAT, "shop", MARKERS), history).call.args == {"packages": "--only-binary=:all: pyside6"}


def test_so_is_one_that_the_code_tries_to_import():
    goal = read_goal(FLAT | {"shop.py": "try:\n    import rates\nexcept ImportError:\n    pass"}, "shop", MARKERS)
    history = [(Call("test"), "1 passed, 2 failed.\nRuntimeError: the 'rates' module is required")]
    assert next_move(goal, history).call.args == {"packages": "--only-binary=:all: rates"}


def test_the_packages_of_the_projects_day_are_tried_before_older_runners():
    goal = dataclasses.replace(read_goal(FLAT, "shop", MARKERS), dates=dates_for("2024-05-01", MARKERS))
    history = [(Call("test"), seen := "1 passed, 9 failed.\nValueError: no")]
    while (call := next_move(goal, history).call).tool == "install":
        history.append((call, seen))
    asked = [call.args["packages"].split()[0] for call, _ in history[1:]]
    assert asked == ["--exclude-newer=2024-05-01", "--exclude-newer=2023-01-31"] and call.tool == "undo"
    assert next_move(goal, [*history, (call, "Undid 2.")]).call.tool == "submit"


@pytest.mark.slowest
def test_packages_of_an_earlier_day_replace_the_newer_ones_of_the_index(install):
    test = "import packaging\n\ndef test_old():\n    assert int(packaging.__version__.partition('.')[0]) < 26\n"
    record = install({"test_it.py": test}, config=AutoinstallConfig(install=InstallConfig(repeats=2)))
    assert record["status"] == "ready" and "--exclude-newer" in record["steps"][-1]


def test_a_namespace_that_other_packages_declare_too_is_no_copy():
    init = "# A licence.\n" * 50 + "__path__ = __import__('pkgutil').extend_path(__path__, __name__)\n"
    files = {"shop/__init__.py": init, "shop/cart.py": SHOP}
    goal = read_goal(files, "shop-cart", MARKERS)
    assert not audit.imported_copy(goal, files, {"shop": "../site-packages/shop/__init__.py"})
    assert audit.imported_copy(goal, files, {"shop.cart": "../site-packages/shop/cart.py"})


def test_a_test_may_replace_what_finds_paths(install):
    replacing = "\n\ndef test_paths(monkeypatch):\n    monkeypatch.setattr('os.path.relpath', None)\n"
    assert len(install(FLAT | {"test_shop.py": TESTS + replacing})["passed"]) == 3


PROBLEMS = st.sampled_from(
    [
        "ModuleNotFoundError: No module named 'one'",
        "ImportError: cannot import name 'x' from 'two' (two 3.1 is installed)",
        "TypeError: bad (pluggy 1.6.0 is installed)",
        "unrecognized arguments: --cov=shop -n4",
        "fixture 'mocker' not found",
        "Skipped: could not import 'yaml'",
        "AssertionError: no",
    ]
)
REPORTS = st.builds(Report, *[st.integers(0, 3)] * 3, st.lists(PROBLEMS, max_size=3).map(tuple))


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.data(), st.booleans())
def test_whatever_happens_it_never_repeats_an_install_and_comes_to_an_end(data, is_package):
    goal, history = read_goal(projects.packaged("rates") if is_package else FLAT, "shop", MARKERS), []
    while (call := next_move(goal, history).call).tool != "submit":
        assert len(history) < 60 and not (call.tool == "install" and call in [earlier for earlier, _ in history])
        failed = call.tool == "install" and data.draw(st.booleans())
        seen = f"Undid {call.args['count']}." if call.tool == "undo" else str(data.draw(REPORTS))
        history.append((call, "The install failed.\nerror: one was not found" if failed else seen))
