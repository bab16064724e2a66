"""A copy of this interpreter that runs the warden in any image, whatever Python and C library the image has.

It holds only the files that the warden loads, so mounting it shows a command none of the host's packages.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tfrl.sandbox import warden
from tfrl.sandbox.protocol import SandboxError

INSIDE = "/.tfrl"
FALLBACKS = f"{INSIDE}/fallbacks"  # Last on a command's PATH.

_IMPORT = "import sys; sys.path.append(sys.argv[1]); from tfrl.sandbox.warden import resident"
# The handle of the program is the head of the loader's list of libraries. Entry 7 of the auxiliary vector is the
# address of the loader itself.
_SURVEY = f"""{_IMPORT}
import ctypes, encodings.ascii, encodings.latin_1
modules = [getattr(module, "__file__", None) for module in sys.modules.values()]
modules += [getattr(module, "__cached__", None) for module in sys.modules.values()]
class Link(ctypes.Structure):
    pass
Link._fields_ = [("base", ctypes.c_ulong), ("name", ctypes.c_char_p), ("_", ctypes.c_void_p),
                 ("next", ctypes.POINTER(Link))]
program = ctypes.CDLL(None)
program.getauxval.restype = ctypes.c_ulong
link, libraries = ctypes.cast(program._handle, ctypes.POINTER(Link)), dict()
while link:
    libraries[link[0].base] = link[0].name.decode()
    link = link[0].next
loader = libraries.pop(program.getauxval(7))
import json, os
print(json.dumps([loader, list(libraries.values()), modules + [os.__file__], os.path.dirname(os.__file__)]))
"""


def build(folder: str) -> list[str]:
    """Fills an empty folder. Returns the command that starts the warden where the folder is mounted at `INSIDE`."""
    root = Path(folder)
    shutil.copytree(warden.__path__[0], root / "code/tfrl/sandbox/warden", ignore=shutil.ignore_patterns("__pycache__"))
    survey = [sys.executable, "-I", "-S", "-X", "utf8", "-c", _SURVEY, str(root / "code")]
    done = subprocess.run(survey, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise SandboxError(f"This Python cannot be copied into a container: {done.stderr.strip()[-300:]}")
    loader, libraries, modules, standard = json.loads(done.stdout)
    home = root / sys.platlibdir / os.path.basename(standard)
    copies = {root / "bin/python": sys.executable, root / "bin/loader": loader}
    copies |= {root / "lib" / os.path.basename(path): path for path in libraries if path not in modules}
    for path in filter(None, modules):
        if path.endswith(".so"):
            copies[home / "lib-dynload" / os.path.basename(path)] = path
        elif path.startswith(standard + "/"):
            copies[home / os.path.relpath(path, standard)] = path
    (home / "lib-dynload").mkdir(parents=True)
    for new, old in copies.items():
        if os.path.isabs(old) and os.path.exists(old):
            new.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(old, new)
    fallback = root / os.path.relpath(FALLBACKS, INSIDE) / "python"
    fallback.parent.mkdir()
    fallback.write_text('#!/bin/sh\nexec python3 "$@"\n')
    fallback.chmod(0o755)
    python = [f"{INSIDE}/bin/loader", "--library-path", f"{INSIDE}/lib", f"{INSIDE}/bin/python"]
    return [*python, "-I", "-S", "-B", "-X", "utf8", "-c", f"{_IMPORT}; resident.serve()", f"{INSIDE}/code"]
