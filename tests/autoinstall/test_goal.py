"""What is read from a project's files before anything is installed."""

import shutil
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfrl.autoinstall import pythons, steps
from tfrl.autoinstall.excuses import is_excused, needs_more_than_packages
from tfrl.autoinstall.goal import read_goal

MARKERS = {"python_version": "3.11", "python_full_version": "3.11.9"}
TEST = "def test_it():\n    pass\n"
PROJECT = '[project]\nname = "shop"\n'


def goal_of(files):
    return read_goal({"shop/__init__.py": "", "tests/test_it.py": TEST} | files, "shop", MARKERS)


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": PROJECT + 'optional-dependencies = {tests = ["mock"], docs = ["other"]}'},
        {"pyproject.toml": PROJECT + 'optional-dependencies = {test = ["shop[a]"], a = ["mock", "shop[test]"]}'},
        {"pyproject.toml": '[dependency-groups]\ntest = [{include-group = "a"}]\na = ["mock"]'},
        {"pyproject.toml": '[dependency-groups]\ndev = ["mock", "ruff", "old; python_version < \'3\'"]'},
        {"pyproject.toml": '[tool.poetry.group.test.dependencies]\nmock = "^4"'},
        {"pyproject.toml": '[dependency-groups]\npytest = ["pytest"]\ndev = ["mock", "torch"]'},
        {"tox.ini": "[ml]\ndeps =\n  numpy\n  other\n[testenv]\ndeps =\n  mock\n  gpu: {[ml]deps}"},
        {"setup.py": "NEEDS = ['mock']\nsetup(tests_require=NEEDS)"},
        {"setup.cfg": "[options.extras_require]\ntesting =\n  mock\n  pytest"},
        {"tox.ini": "[testenv]\ndeps =\n  -r{toxinidir}/needs.txt\n  pypy: cffi", "needs.txt": "mock # why"},
        {"tox.ini": "[a]\ndeps =\n  mock\n  {[testenv]deps}\n[testenv]\ndeps = {[a]deps}\n  {[gone]deps}"},
        {"requirements/tests.in": "mock", "requirements/tests.txt": "mock==1.0"},
        {"requirements-dev.txt": "\ufeffmock \\\r\n  --hash=sha256:00\r\n"},
        {"PKG-INFO": "Name: shop\nRequires-Dist: mock; extra == 'test'\n"},
    ],
)
def test_each_place_that_declares_what_tests_need(files):
    assert goal_of(files).testing == ("mock",)


def test_a_pytest_that_cannot_run_on_this_python_is_not_asked_for():
    assert goal_of({"requirements-test.txt": "pytest==3.6.1\nmock"}).testing == ("mock",)
    assert goal_of({"requirements-test.txt": "pytest<8"}).testing == ("pytest<8",)


def test_ci_names_the_package_of_a_module():
    files = {
        ".github/workflows/ci.yml": "- run: pip install -U python-rates",
        "tests/test_it.py": f"import rates\n{TEST}",
    }
    assert goal_of(files).optional == ("python-rates",)


def test_only_what_a_test_can_do_without_is_optional():
    test = (
        "try:\n    import one\nexcept ImportError:\n    pass\nimportorskip('two')\ndef test_it():\n    import written\n"
    )
    assert goal_of({"tests/test_it.py": test}).optional == ("one", "two")


@pytest.mark.parametrize(
    ("files", "targets"),
    [
        ({"tests/test_a.py": TEST, "examples/test_b.py": TEST}, ("tests",)),
        ({"shop/tests/test_a.py": TEST, "test_b.py": TEST}, ("shop/tests", "test_b.py")),
        ({"checks/price_tests.py": TEST}, ("checks/price_tests.py",)),
        ({"tests.py": TEST}, ("tests.py",)),
        ({"a/test_a.py": TEST, "b/test_b.py": TEST, "pytest.ini": "[pytest]\ntestpaths = b"}, ("b",)),
        ({"check_a.py": TEST, "setup.cfg": "[tool:pytest]\npython_files = check_*.py"}, ("check_a.py",)),
        ({"t1/test_a.py": TEST, "b/test_b.py": TEST, "pytest.ini": "[pytest]\ntestpaths = t?"}, ("t1/test_a.py",)),
        ({"tests/test_a.py": TEST, "docs/conftest.py": "pytest_collect_file = Sybil().pytest()"}, ("tests", "docs")),
        (
            dict.fromkeys(("a/__init__.py", "a/tools/__init__.py", "a/_vendor/__init__.py", "tools/__init__.py"), "")
            | dict.fromkeys(("a/tools/tests/test_a.py", "a/_vendor/test_b.py", "tools/test_c.py"), TEST),
            ("a/tools/tests",),
        ),
        ({"tests/test_a.py": TEST, "conftest.py": "def pytest_collect_file(parent): ..."}, (".",)),
        ({"shop.py": ""}, ()),
    ],
)
def test_where_the_tests_are(files, targets):
    assert read_goal(files, "shop", MARKERS).suite.targets == targets


def test_the_tests_run_in_one_process_and_without_coverage():
    assert goal_of({"pytest.ini": "[pytest]\naddopts = -n auto --cov"}).suite.runner.endswith(" -n0 --no-cov")


NAMES = ("pyproject.toml", "setup.py", "setup.cfg", "tox.ini", "tox.toml", "PKG-INFO", "requirements.txt", "README.md")
LINES = (
    *("[project]", "[testenv]", "[options]", "[tool.pytest]", "[dependency-groups]", "[tool.poetry]", "[pytest]"),
    *("name = 3", "dependencies = 1", "test = [1]", "test = {a = 1}", "deps = -r requirements.txt", "testpaths = '['"),
    *("-r requirements.txt", "a; bad marker", "a; python_version ~= 'x'", "setup(name=name)", "name = name", "\0"),
    *("Requires-Dist: a; extra == 'test'", "Name: é", "pip install '", "pytest 'tests", "tool = 1", "project = 1"),
)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.dictionaries(st.sampled_from(NAMES), st.lists(st.sampled_from(LINES) | st.text(max_size=8)).map("\n".join)))
def test_no_file_is_too_odd_to_read(files):
    assert goal_of(files).suite.defined == {"tests/test_it.py": 1}


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text(st.characters(exclude_characters="\0"), max_size=6), min_size=1))
def test_an_install_holds_no_shell_code(words):
    step = steps.installing(words)
    assert steps.is_install(step) and not steps.is_install(f"{step}; touch a")


@pytest.mark.parametrize("word", ["./stub", "a @ file:///stub", "--find-links=.", "--target=.", "stub.whl"])
def test_what_may_come_from_elsewhere_than_the_index_is_not_plain(word):
    assert steps.are_plain([steps.installing(["-e", ".[test]", "a<2"])])
    assert not steps.are_plain([steps.installing([word])])


@pytest.mark.parametrize(
    ("files", "part", "plugins"),
    [
        ({"tests/test_a.py": f"async {TEST}"}, "-o asyncio_mode=auto", ("pytest-asyncio",)),
        ({"tests/__init__.py": "", "tests/test_a.py": f"import test_it\n{TEST}"}, "-o pythonpath=tests", ()),
        ({"tests/test_a.py": f"RED = '\\x1b[31m'\n{TEST}"}, "TERM=xterm python", ()),
        ({"tests/test_a.py": f"import qtpy\n{TEST}"}, "QT_QPA_PLATFORM=offscreen python", ()),
        (
            {"conftest.py": "pytest_plugins = ['shop.a']", "setup.cfg": "pytest11 =\n  own = shop.a"},
            "-p no:own",
            (),
        ),
        ({"tests/settings.py": "INSTALLED_APPS = []"}, "DJANGO_SETTINGS_MODULE=tests.settings", ("pytest-django",)),
        ({"tests/testshop.py": f"class A(TestCase):\n    {TEST}"}, "*_test.py'\"'\"' testshop.py", ()),
        ({"pytest.ini": "[pytest]\naddopts = --doctest-modules", "shop/a.py": "'>>> 1'"}, " tests shop", ()),
    ],
)
def test_what_the_tests_need_of_pytest_is_read_from_them(files, part, plugins):
    goal = goal_of(files)
    assert part in goal.suite.command and part not in goal_of({}).suite.command and goal.testing == plugins


def test_coroutines_of_another_library_are_left_to_it():
    assert "asyncio" not in goal_of({"tests/test_a.py": f"@pytest.mark.anyio\nasync {TEST}"}).suite.command


@pytest.mark.parametrize(
    ("metadata", "chosen"),
    [
        ("", [""]),
        ("Requires-Python: >=3.98", ["newer"]),
        ("Requires-Python: <3.10", ["3.9"]),
        ("Requires-Python: ><", [""]),
        ("Classifier: Programming Language :: Python :: 3.6", ["", "3.8"]),
    ],
)
def test_which_pythons_suit_a_project(monkeypatch, metadata, chosen):
    monkeypatch.setattr(pythons, "installed", lambda: {(3, 8): "3.8", (3, 9): "3.9", (3, 98): "newer"})
    assert pythons.suited({"PKG-INFO": metadata}) == chosen


def test_an_interpreter_that_does_not_start_is_passed_over(tmp_path, monkeypatch):
    (tmp_path / "python3.97").symlink_to(shutil.which("false"))
    (tmp_path / "python3.98").symlink_to(sys.executable)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert pythons.installed().keys() & {(3, 97), (3, 98)} == {(3, 98)}


@pytest.mark.parametrize(
    ("error", "excused"),
    [
        ("ModuleNotFoundError: No module named 'tests.data'", True),
        ("ModuleNotFoundError: No module named 'utils'", True),
        ("ImportError: attempted relative import with no known parent package", True),
        ("FileNotFoundError: [Errno 2] No such file or directory: '/workspace/fixtures/a.json'", True),
        ("DataSourceError: /workspace/tests/a.geojson: No such file or directory", True),
        ("PermissionError: [Errno 1] Operation not permitted", True),
        ("ModuleNotFoundError: No module named 'shop.built'", False),
        ("ModuleNotFoundError: No module named 'common'", False),
        ("FileNotFoundError: [Errno 2] No such file or directory: 'ffmpeg'", False),
        ("FileNotFoundError: [Errno 2] No such file or directory: '/usr/lib/a.so'", False),
        ("PermissionError: [Errno 1] Operation not permitted: 'a.txt'", False),
    ],
)
def test_which_failures_no_install_could_mend(error, excused):
    files = {"tests/test_a.py": f"import utils\nimport common\n{TEST}", "shop/a.py": "import common"}
    assert is_excused(goal_of(files), error) == excused


@pytest.mark.parametrize(
    ("error", "in_own_fixture", "needs_more"),
    [
        ("FileNotFoundError: [Errno 2] No such file or directory: 'ffmpeg'", False, True),
        ("ImportError: libGL.so.1: cannot open shared object file: No such file or directory", False, True),
        ("DriverError: dlopen() failed: sqlite_driver: cannot open shared object file", False, True),
        ("ImportError: /workspace/shop/_c.so: cannot open shared object file", False, False),
        ("OSError: _shop.so: cannot open shared object file", False, False),
        ("KeyError: 'SHOP_TOKEN'", False, True),
        ("ClusterError: pg_ctl init exited with status 1", True, True),
        ("FileNotFoundError: [Errno 2] No such file or directory: 'shop'", False, False),
        ("ImportError: libshop.so: cannot open shared object file", False, False),
        ("AttributeError: module 'rates' has no attribute 'load'", True, False),
        ("PydanticImportError: `BaseSettings` has been moved", True, False),
        ("fixture 'mocker' not found", True, False),
        ("AssertionError: assert 'credentials' == 'kept'", False, False),
        ("Failed: DID NOT RAISE <class 'shop.InvalidCredentials'>", False, False),
        ("KeyError: 'price'", False, False),
        ("ImportError: cannot import name 'Client' from 'conn'", False, True),
        ("ImportError: cannot import name 'load' from 'rates'", False, False),
    ],
)
def test_which_failures_seem_to_need_more_than_packages(error, in_own_fixture, needs_more):
    goal = goal_of({"shop/a.py": "import rates", "tests/test_a.py": f"import conn, rates\n{TEST}"})
    assert needs_more_than_packages(goal, error, in_own_fixture) == needs_more


def test_a_module_that_is_named_for_a_library_does_not_hide_it():
    files = {
        "shop/redis.py": "import redis\nimport compat",
        "shop/compat.py": "",
        "shop/django/__init__.py": "",
        "examples/flask/app.py": "",
        "tests/stub.py": "",
        "pyproject.toml": PROJECT + 'optional-dependencies = {more = ["redis", "flask"]}',
    }
    goal = goal_of(files)
    assert goal.optional == ("redis",)
    assert set(goal.local) & {"redis", "compat", "django", "flask", "stub", "shop"} == {"compat", "stub", "shop"}
