"""Facts about Python's ecosystem: which package gives a module, a pytest option, a setting or a fixture."""

import re
import sys
import tomllib
from collections.abc import Iterable
from importlib import resources

from packaging.utils import canonicalize_name

MISSING = re.compile(r"(?:No module named|could not import) '?(\w+)")

_PACKAGES: dict[str, str] = tomllib.loads(resources.files(__package__).joinpath("packages.toml").read_text())
# By the first word of an option, a setting, a mark or a fixture. Any other is taken for `pytest-WORD`.
_PLUGINS = {
    **dict.fromkeys(("n", "numprocesses", "dist", "maxprocesses", "looponfailroots", "worker"), "pytest-xdist"),
    **dict.fromkeys(("mocker", "mock"), "pytest-mock"),
    **dict.fromkeys(("ds", "django", "db", "rf", "settings"), "pytest-django"),
    **dict.fromkeys(("reruns", "flaky"), "pytest-rerunfailures"),
    **dict.fromkeys(("socket", "disable", "allow"), "pytest-socket"),
    "no": "pytest-cov",
    "event": "pytest-asyncio",
    "freezer": "pytest-freezer",
    "httpx": "pytest-httpx",
    "hypothesis": "hypothesis",
    "fs": "pyfakefs",
    "snapshot": "syrupy",
    "requests": "requests-mock",
    "anyio": "anyio",
    "xdoctest": "xdoctest",
    "nbval": "nbval",
    "typeguard": "typeguard",
    "faker": "faker",
    "doctest": "pytest-doctestplus",
    "file": "pytest-regressions",
    "data": "pytest-regressions",
    "time": "time-machine",
    "random": "pytest-random-order",
    "remote": "pytest-remotedata",
}
# They check, build or publish a project, or change how its tests are run, and no test needs them.
_TOOLS = re.compile(
    r"(flake8|sphinx|mkdocs|tox|types|pre-commit|pylint|sphinxcontrib|pallets-sphinx|readme|myst|hatch|poetry)(-.*)?"
    r"|.*-stubs|black|ruff|isort|mypy|pyright|pytype|ty|pyrefly|yapf|autopep8|pep8|pycodestyle|pydocstyle|pyflakes|doc8"
    r"|bandit|safety|codespell|coveralls|codecov|python-coveralls|twine|build|wheel|pip|pip-tools|uv|nox|flit|pdm|furo"
    r"|bump.*version|towncrier|check-manifest|ipython|ipdb|jupyter.*|notebook|invoke|cibuildwheel|reno|nose|codacy.*"
    r"|pytest-(runner|sugar|randomly|random-order|watch|flake8|pep8|flakes|black|mypy|ruff|checkdocs|enabler|perf)"
    r"|pytest-pythonpath"  # It stops a pytest that has the same built in.
)
_LARGE = re.compile(r"torch.*|tensorflow.*|jax(lib)?|cupy.*|pyspark|ray|pyqt\d|pyside\d?|wxpython|mxnet|keras|nvidia.*")
_OF_TESTS = re.compile(
    r"conftest|tests?_\w+|testing|testutils?|helpers?|utils?|common|fixtures|base|context|support|src"
    r"|stubs|mocks|fakes|factories|dummy\w*"
)
_OTHER_PYTHONS = frozenset(
    re.findall(
        r"\w+",
        "StringIO cStringIO cPickle ConfigParser Queue HTMLParser urlparse urllib2 httplib Tkinter thread commands "
        "dummy_thread copy_reg htmlentitydefs Cookie cookielib BaseHTTPServer SocketServer xmlrpclib UserDict sets "
        "java org clr System js pyodide win32api win32con annotationlib compression imp asyncore asynchat test tests",
    )
)


def package_of(module: str, declared: Iterable[str] = ()) -> str:
    """What to install for a top-level module, or "" if no index should have it. `declared` names are tried first."""
    own = canonicalize_name(module)
    known = _PACKAGES.get(module, own)
    if module not in _PACKAGES and (module in sys.stdlib_module_names or module in _OTHER_PYTHONS or module[0] == "_"):
        return ""
    if is_helper(module) and own not in declared:
        return ""
    spellings = (known, own, f"py{own}", f"python-{own}", f"{own}-py", f"{own}-python", f"{own}3", f"{own}2")
    return next((name for name in spellings if name in declared), known)


def package_of_part(module: str) -> str:
    """For a module in a namespace that several packages share, such as `google.rpc`. "" if none is known."""
    return _PACKAGES.get(module, "")


def resembling(name: str, declared: Iterable[str]) -> list[str]:
    """The others that have each of its words, as grpcio-health-checking has those of grpc-health."""
    if name.startswith("pytest-"):  # A library may bring its own plug-in.
        return [each for each in declared if name[7:] in each.split("-") and each != name and not is_large(each)]
    return [each for each in declared if each != name and all(word in each for word in name.split("-"))]


def plugin_of(word: str) -> str:
    first = re.split(r"[-_=]", word.lstrip("-").lower())[0]
    return _PLUGINS.get(first.rstrip("0123456789") if first.startswith("n") else first, f"pytest-{first}")


def is_helper(module: str) -> bool:
    """Of tests. If it is missing, a release left it out, and the index has at best a stranger's."""
    return bool(_OF_TESTS.fullmatch(module))


def is_tool(name: str) -> bool:
    return bool(_TOOLS.fullmatch(name))


def is_large(name: str) -> bool:
    """Gigabytes, which are not fetched merely for a test that is skipped without them."""
    return bool(_LARGE.fullmatch(name))
