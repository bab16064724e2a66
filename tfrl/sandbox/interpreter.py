"""What a sandbox may see of the host: an interpreter, its packages, and the system's programs."""

import glob
import os
import shlex
import site
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tfrl.sandbox import copies, sealed
from tfrl.sandbox.pythons import base_parts, find_python, links_of, own_python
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
    "UV_NO_SYNC": "1",  # `uv run` would build a copied project again, which needs the network.
    "NPM_CONFIG_GLOBALCONFIG": os.devnull,
    "SYSTEM_WGETRC": os.devnull,
}

FIXED = {
    "USER": "agent",
    "SHELL": "/bin/bash",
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

# Both scripts run in any version of Python. An editable install is a line of a `.pth` file, or a finder's mapping.
IMPORT_PLACES = """
import glob, json, os, sys
places = sys.path[1:]
for file in [file for place in places for file in glob.glob(os.path.join(place, "*.pth")) if os.access(file, os.R_OK)]:
    lines = [line.strip() for line in open(file, "rb").read().decode("utf-8", "replace").splitlines()]
    lines = [line for line in lines if line and not line.startswith(("#", "import ", "import\\t"))]
    places += [os.path.normpath(os.path.join(os.path.dirname(file), line)) for line in lines]
finders = [module for name, module in sys.modules.items() if name.startswith("__editable__")]
places += [os.path.dirname(path) for finder in finders for path in getattr(finder, "MAPPING", {}).values()]
print("\\n" + json.dumps(places))
"""
OWN_PYTHON = "TFRL_OWN_PYTHON"
_REDIRECT = f"""
def redirect(originals, roots, first):
    import os, sys
    if os.path.realpath(sys.prefix) == os.environ.get("{OWN_PYTHON}"):
        return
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
    executable: str
    covered: tuple[str, ...] = ()  # Within `readable`, and yet closed, since they may hold a copy of the project.


def find_interpreter(scratch: str, python: str = "", extra: Sequence[str] = ()) -> Interpreter:
    """If no program beside the interpreter is called `python`, puts one in `scratch`.

    The paths in `extra` become readable too, and their `bin` folders go on the PATH.
    """
    found = find_python(python) if python else own_python()
    executable = found.executable
    tools = [path if os.path.basename(path) == "bin" else os.path.join(path, "bin") for path in extra]
    folders = [os.path.dirname(executable), *filter(os.path.isdir, tools), "/usr/bin", "/bin"]
    paths = [*extra, *(path for pattern in _SYSTEM for path in glob.glob(pattern))]
    paths += found.parts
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
        paths += base_parts()
    paths += [*links_of(executable), *links_of(sys.executable)]
    return Interpreter(outermost(paths), environ, executable)


def keep_to_workspace(
    interpreter: Interpreter, python: str, places: Sequence[str], folder: str, template: str
) -> tuple[str, tuple[str, ...]]:
    """Returns a `sitecustomize`, for a folder beside the workspace, that imports the project from there and not from
    `folder`, and the paths that hold other copies of it. `places` are where the interpreter imports from."""
    readable, seal = interpreter.readable, sealed.read(python)
    originals = [path for path in dict.fromkeys(places) if within(os.path.realpath(path), [folder])]
    originals = [path for path in originals if not within(os.path.realpath(path), readable)]
    roots = list(seal.roots if seal else dict.fromkeys(os.path.relpath(os.path.realpath(p), folder) for p in originals))
    if not (roots or seal):
        roots = ["src" if os.path.isdir(os.path.join(template, "src")) else "."]
    ours = {name: f"{template}/{root}/{name}" for root in roots for name in copies.modules(f"{template}/{root}")}
    names, folders = list(ours), copies.package_folders(readable)
    used = [os.path.realpath(path) for path in places]
    own = [path for path in folders if (within(path, [os.path.realpath(python)]) if seal else path in used)]
    others = [path for path in folders if path not in own]
    if seal:  # Its tests were verified with its packages first, so a name alone proves nothing.
        alike = [(path, name) for path in own for name in names if os.path.exists(f"{path}/{name}")]
        alike = [(path, name) for path, name in alike if copies.resembles(ours[name], f"{path}/{name}")]
        shadowed = [copy for path, name in alike for copy in copies.installed(path, [name])]
        closed = others
    else:  # Its commands may use the other interpreters too.
        shadowed = [copy for path in folders for copy in copies.installed(path, names)]
        closed = [copy for path in others for copy in copies.vendored(path, names)]
    # Last, as an editable install has it, the workspace shadows no package. It must shadow a copy of the project.
    customizer = _REDIRECT % (ascii(originals), ascii(roots), bool(shadowed))
    return customizer, tuple(copies.visible([*shadowed, *closed, *copies.bundled(readable, names)], readable))


def outermost(paths: Iterable[str]) -> tuple[str, ...]:
    present = {form for path in paths if os.path.exists(path) for form in (path, os.path.realpath(path))}
    return tuple(sorted(path for path in present if not within(path, present - {path})))
