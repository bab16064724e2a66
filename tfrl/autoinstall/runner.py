"""How pytest is to be called for a project's tests: its options, its plug-ins and the variables that it gets."""

import posixpath
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence

from tfrl.autoinstall.declared import Files, ini, prose, toml, words
from tfrl.autoinstall.parts import imported_neighbours, is_test, own_modules

_DJANGO = re.compile(r"""(?:DJANGO_SETTINGS_MODULE["']?]?\s*[=:,]\s*|--(?:settings|ds)[= ])["']?([\w.]+)""")
_RUNS_COROUTINES = re.compile(r"mark\.asyncio|asyncio.mode|anyio|trio|tornado|twisted|aiohttp|pytest_pyfunc_call")
_SCRIPT = re.compile(r"tox\.(ini|toml)|pyproject\.toml|(tests?/)?(manage|run_?tests|noxfile)\.py")
_BASES = re.compile(r"^[ \t]*class \w+\(([^()]*,[^()]*)\)", re.MULTILINE)
_PLAIN_CLASS = re.compile(r"^class (Test\w+)(?:\((?:object)?\))?:", re.MULTILINE)
_QT = re.compile(r"^(from|import) (qtpy|PyQt\d|PySide\d)|\bqtbot\b", re.MULTILINE)
_ESCAPE_CODE = re.compile(r"\\(x1[bB]|033|u001[bB])\[")
# One failure must not hide the other tests, and their order must not change. Tracebacks are slow, and go unread.
_OPTIONS = ("--continue-on-collection-errors", "--maxfail=0", "--tb=no", "-p", "no:randomly")
_CACHE = ("-o", "cache_dir=$TMPDIR/pytest-cache")  # pytest expands it.


def runner_for(files: Files, tests: Sequence[str], more: Sequence[str]) -> tuple[str, tuple[str, ...]]:
    """The command with `more` options and without the tests, and the plug-ins that it needs."""
    settings = pytest_settings(files)
    own, variables, plugins = listed(settings.get("addopts")), [], []
    options = [*_OPTIONS, *(() if any("no:cacheprovider" in option for option in own) else _CACHE), *more]
    if any(option.startswith(("-n", "--numprocesses")) for option in own):
        options.append("-n0")  # What xdist's workers run could not be watched.
    if any(option.startswith("--cov") for option in own):
        options.append("--no-cov")  # It is slow, and may demand a share of lines.
    options += (f"--deselect={name}::" for name in _mixins(files, tests))
    options += (word for name in _loaded_twice(files) for word in ("-p", f"no:{name}"))
    folders = [*listed(settings.get("python_paths")), *_with_plain_imports(files, tests)]
    if folders and "pythonpath" not in settings:
        options += ["-o", f"pythonpath={shlex.join(folders)}"]
    if "asyncio_mode" not in settings and _has_bare_coroutines(files, tests):
        options += ["-o", "asyncio_mode=auto"]
        plugins.append("pytest-asyncio")
    if "DJANGO_SETTINGS_MODULE" in settings:
        plugins.append("pytest-django")
    elif module := _django_settings(files):
        plugins.append("pytest-django")
        variables.append(f"DJANGO_SETTINGS_MODULE={module}")
    if any(_ESCAPE_CODE.search(files[path]) for path in tests):
        variables.append("TERM=xterm")  # A sandbox's terminal is dumb, and libraries then write no colours.
    if any(_QT.search(files[path]) for path in tests):
        variables.append("QT_QPA_PLATFORM=offscreen")
    return " ".join([*variables, shlex.join(["python", "-m", "pytest", *options])]), tuple(plugins)


def pytest_settings(files: Files) -> dict[str, object]:
    """From the first file that has any, in pytest's own order."""
    own = toml(files, "pyproject.toml", "tool", "pytest")
    tables = (
        toml(files, "pytest.toml", "pytest"),
        *(ini(files, path).get("pytest") for path in ("pytest.ini", ".pytest.ini")),
        own.get("ini_options", own) if isinstance(own, dict) else None,
        ini(files, "tox.ini").get("pytest"),
        ini(files, "setup.cfg").get("tool:pytest"),
    )
    return next((dict(table) for table in tables if table and isinstance(table, dict)), {})


def listed(value: object) -> list[str]:
    return words(value) if isinstance(value, str) else [str(item) for item in value] if isinstance(value, list) else []


def _with_plain_imports(files: Files, tests: Iterable[str]) -> list[str]:
    """Packages of tests that import their neighbours by name alone."""
    tops = {*own_modules(files), *sys.stdlib_module_names}
    folders = {posixpath.dirname(path) for path in tests if imported_neighbours(files, path) - tops}
    return sorted(folder for folder in folders if f"{folder}/__init__.py" in files)


def _mixins(files: Files, tests: Sequence[str]) -> Iterator[str]:
    """Classes whose tests are meant to run only in the `TestCase`s that derive from them. pytest would run them too."""
    derived = (bases for path in tests for bases in _BASES.findall(files[path]) if "TestCase" in bases)
    mixed_in = {name for bases in derived for name in re.findall(r"\w+", bases)}
    plain = mixed_in.intersection(name for path in tests for name in _PLAIN_CLASS.findall(files[path]))
    for path in tests:
        if "self.assert" in files[path] or "TestCase" in files[path]:
            defined_or_imported = re.findall(r"(?m)(?:^class |^from .* import .*?)\b(Test\w+)", files[path])
            yield from (f"{path}::{name}" for name in sorted(plain.intersection(defined_or_imported)))


def _loaded_twice(files: Files) -> list[str]:
    """The project's own plug-ins that a `conftest.py` loads too. pytest refuses the second time, under another name."""
    conftests = (text for path, text in files.items() if posixpath.basename(path) == "conftest.py")
    lists = (found for text in conftests for found in re.findall(r"(?m)^pytest_plugins\b([^\])]*)", text))
    modules = {module for found in lists for module in re.findall(r"""["']([\w.]+)["']""", found)}
    declared = (files.get(path, "").partition("pytest11")[2] for path in ("pyproject.toml", "setup.cfg", "setup.py"))
    entries = (entry for text in declared for entry in re.findall(r"""([\w.-]+)["']? *= *["']?([\w.]+)""", text))
    return [name for name, module in entries if module in modules and name != module]


def _has_bare_coroutines(files: Files, tests: Iterable[str]) -> bool:
    """Whether tests are coroutines, and nothing says what is to run them."""
    texts = [
        text for path, text in files.items() if is_test(path) or re.search(r"\.(toml|ini|cfg|txt)$|setup.py", path)
    ]
    is_async = any(re.search(r"(?m)^async def test", files[path]) for path in tests)
    return is_async and not any(map(_RUNS_COROUTINES.search, texts))


def _django_settings(files: Files) -> str:
    """The module that the project's own commands name, or else the one among its tests."""
    if any("settings.configure(" in text for path, text in files.items() if path.endswith("conftest.py")):
        return ""
    scripts = (text for path, text in files.items() if _SCRIPT.fullmatch(path))
    named = [module for text in (*scripts, *prose(files)) for module in _DJANGO.findall(text)]
    found = (path for path, text in files.items() if is_test(path) and re.search(r"^INSTALLED_APPS\b", text, re.M))
    named += [path.removesuffix(".py").removesuffix("/__init__").replace("/", ".") for path in sorted(found, key=len)]
    paths = {module: module.replace(".", "/") for module in named if re.fullmatch(r"[\w.]+", module)}
    return next((name for name, path in paths.items() if {f"{path}.py", f"{path}/__init__.py"} & files.keys()), "")
