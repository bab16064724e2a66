"""What a sandbox may see of the host: an interpreter, its packages, and the system's programs."""

import glob
import json
import os
import shlex
import site
import subprocess
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tfrl.errors import InputError
from tfrl.sandbox import sealed
from tfrl.sandbox.workspace import within

# Not the whole of /usr, since containers keep checkouts in /usr/src, nor the whole of a prefix, which may be a
# checkout or a home folder.
_SYSTEM = (
    *("/bin", "/lib", "/lib64", "/usr/bin", "/usr/lib", "/usr/lib64", "/usr/libexec", "/usr/local/lib"),
    *("/usr/share/zoneinfo", "/usr/share/cmake*", "/etc/alternatives", "/etc/ld.so.cache", "/etc/mime.types"),
    "/etc/python3*",  # Debian's `sitecustomize`.
    # What the system's compilers and runtimes read.
    *("/usr/include", "/usr/share/nodejs", "/etc/ssl/openssl.cnf", "/usr/share/java", "/etc/java*", "/usr/share/perl*"),
    *("/etc/perl", "/usr/share/git-core", "/usr/share/misc", "/usr/share/file", "/etc/magic", "/usr/share/terminfo"),
    # Under Landlock a closed file still exists, and a program that finds one expects to read it.
    *("/etc/*[-_]release", "/etc/*[-_]version", "/etc/timezone", "/etc/localtime", "/etc/inputrc", "/etc/terminfo"),
    *("/etc/httpd/mime.types", "/etc/httpd/conf/mime.types", "/etc/apache*/mime.types", "/usr/local/etc/mime.types"),
    *("/etc/protocols", "/etc/services", "/etc/mailcap", "/etc/crypto-policies", "/usr/share/crypto-policies"),
)
# The machine's own settings for these tools may hold credentials, so they stay closed, and are not looked for.
_NO_SETTINGS = {
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ATTR_NOSYSTEM": "1",
    "PIP_CONFIG_FILE": os.devnull,
    "UV_NO_SYSTEM_CONFIG": "1",
    "NPM_CONFIG_GLOBALCONFIG": os.devnull,
    "SYSTEM_WGETRC": os.devnull,
}
_IN_PREFIX = ("bin", "lib", "lib64", "pyvenv.cfg")

FIXED = {
    "USER": "agent",
    "TERM": "dumb",
    "TZ": "UTC",
    "LANG": "C.UTF-8",
    "LC_ALL": "C.UTF-8",
    "PYTHONHASHSEED": "0",
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTHONUNBUFFERED": "1",  # Output and errors keep their order, and survive a limit.
    "OMP_NUM_THREADS": "1",  # Threads count as processes, and NumPy would start one for each core.
    "OPENBLAS_NUM_THREADS": "1",
}

# Both scripts run in any version of Python. An editable install is an entry of `sys.path`, or a finder's mapping.
_DESCRIBE = """
import json, os, sys
prefixes = [getattr(sys, name, sys.prefix) for name in ("prefix", "base_prefix", "base_exec_prefix", "real_prefix")]
finders = [module for name, module in sys.modules.items() if name.startswith("__editable__")]
mapped = [os.path.dirname(path) for finder in finders for path in getattr(finder, "MAPPING", {}).values()]
print("\\n" + json.dumps([sys.executable, prefixes, sys.path[1:] + mapped]))
"""
_REDIRECT = """
def redirect(originals, roots, first):
    import os, sys
    sys.path[:] = [path for path in sys.path if path not in originals]
    packages = [index for index, path in enumerate(sys.path) if path.endswith("-packages")]
    index = packages[0] if first and packages else len(sys.path)
    workspace = os.path.join(os.path.dirname(os.path.dirname(__file__)), "workspace")
    sys.path[index:index] = [os.path.normpath(os.path.join(workspace, root)) for root in roots]
redirect(%s, %s, %s)
"""


@dataclass(frozen=True)
class Interpreter:
    readable: tuple[str, ...]  # None lies within another.
    environ: dict[str, str]
    covered: tuple[str, ...] = ()  # Folders of other interpreters' packages, which may hold a copy of the project.


@dataclass(frozen=True)
class Description:
    executable: str
    prefixes: list[str]
    imports_from: list[str]


def describe(python: str) -> Description:
    """Asks an interpreter, or the one in a virtual environment, about itself. "" is the running one."""
    if not python:
        return Description(sys.executable, [sys.prefix, sys.base_prefix, sys.base_exec_prefix], [])
    if seal := sealed.read(python):
        if not os.path.exists(seal.base):
            raise InputError(f"environment.python: {python} needs {seal.base}. Rebuild it with `tfrl autoinstall`.")
        return Description(f"{python}/bin/python", [python, *describe(seal.base).prefixes], [])
    program = python
    if os.path.isdir(python):
        program = f"{python}/bin/python3" if os.path.exists(f"{python}/bin/python3") else f"{python}/bin/python"
    try:
        return _ask(program)
    except (OSError, ValueError, IndexError, subprocess.SubprocessError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it does not answer as Python does"
        raise InputError(
            f"environment.python: cannot run {program} ({cause}). Name an interpreter or a virtual environment, "
            "such as one made by `python -m venv`."
        ) from error


def find_interpreter(scratch: str, python: str = "", extra: Sequence[str] = ()) -> Interpreter:
    """If no program beside the interpreter is called `python`, puts one in `scratch`.

    The paths in `extra` become readable too, and their `bin` folders go on the PATH.
    """
    found = describe(python)
    executable = found.executable
    tools = [path if os.path.basename(path) == "bin" else os.path.join(path, "bin") for path in extra]
    folders = [os.path.dirname(executable), *filter(os.path.isdir, tools), "/usr/bin", "/bin"]
    paths = [*extra, *(path for pattern in _SYSTEM for path in glob.glob(pattern))]
    paths += [os.path.join(prefix, name) for prefix in found.prefixes for name in _IN_PREFIX]
    paths += [python] if sealed.read(python) else []  # It holds nothing else.
    if os.path.realpath(os.path.join(folders[0], "python")) != os.path.realpath(executable):
        shim = Path(scratch, "bin", "python")
        shim.parent.mkdir()
        shim.write_text(f'#!/bin/sh\nexec {shlex.quote(executable)} "$@"\n')
        shim.chmod(0o755)
        folders.insert(0, str(shim.parent))
        paths.append(str(shim.parent))
    environ = {"PATH": ":".join(dict.fromkeys(folders)), **FIXED, **_NO_SETTINGS}
    if not python and site.ENABLE_USER_SITE and site.getusersitepackages() in sys.path:
        paths.append(site.getusersitepackages())
        environ["PYTHONUSERBASE"] = site.getuserbase()
    if python:  # The warden runs on this one.
        paths += [
            os.path.join(prefix, name) for prefix in (sys.base_prefix, sys.base_exec_prefix) for name in _IN_PREFIX
        ]
        paths.append(os.path.join(sys.prefix, "pyvenv.cfg"))
    for link in {executable, sys.executable}:
        paths.append(link)
        while os.path.islink(link):
            link = os.path.normpath(os.path.join(os.path.realpath(os.path.dirname(link)), os.readlink(link)))
            paths.append(link)
    readable = outermost(paths)
    return Interpreter(readable, environ, _other_packages(python, readable) if sealed.read(python) else ())


def redirect_imports(interpreter: Interpreter, python: str, folder: str, template: str) -> str:
    """A `sitecustomize`, for a folder beside the workspace, that imports the project from it and not from `folder`."""
    if seal := sealed.read(python):
        return _REDIRECT % ([], ascii(list(seal.roots)), False)
    places = describe(python or sys.executable).imports_from
    originals = [path for path in places if within(os.path.realpath(path), [folder])]
    originals = [path for path in originals if not within(os.path.realpath(path), interpreter.readable)]
    roots = [os.path.relpath(os.path.realpath(path), folder) for path in originals]
    roots = list(dict.fromkeys(roots)) or ["src" if os.path.isdir(os.path.join(template, "src")) else "."]
    # Last, as an editable install has it, the workspace shadows no package. It must shadow a copy of the project.
    names = {name for root in roots for name in _modules(os.path.join(template, root))} - {"tests", "test", "setup.py"}
    first = any(names & _modules(place) for place in places if place.endswith("-packages"))
    return _REDIRECT % (ascii(originals), ascii(roots), first)


def _other_packages(venv: str, readable: Sequence[str]) -> tuple[str, ...]:
    libraries = [path for path in readable if os.path.realpath(path) == path and not within(path, [venv])]
    found = (place for path in libraries for place in glob.glob(f"{glob.escape(path)}/python*/*-packages"))
    return tuple(sorted({os.path.realpath(place) for place in found if within(os.path.realpath(place), libraries)}))


def _ask(program: str) -> Description:
    command = [program, "-E", "-s", "-B", "-c", _DESCRIBE]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, cwd="/", timeout=60, check=True)
    return Description(*json.loads(done.stdout.splitlines()[-1]))


def _modules(folder: str) -> set[str]:
    names = os.listdir(folder) if os.path.isdir(folder) else []
    return {name for name in names if name.endswith(".py") or os.path.exists(f"{folder}/{name}/__init__.py")}


def outermost(paths: Iterable[str]) -> tuple[str, ...]:
    present = {form for path in paths if os.path.exists(path) for form in (path, os.path.realpath(path))}
    return tuple(sorted(path for path in present if not within(path, present - {path})))
