"""Settings of the whole process, mostly to make JAX faster. A command may make them, where a library should not."""

import contextlib
import importlib.util
import os
import platform
import sys

from tfrl import storage
from tfrl.model.config import GPU_SHARE

_CACHE_BYTES = 2**30
HUGE_PAGES = "glibc.malloc.hugetlb"
# Only the first arena can hold a large block without mapping it afresh.
KEEP_MEMORY = f"glibc.malloc.arena_max=1:glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold={2**40}:"


def keep_compilations() -> None:
    """Turns on JAX's persistent cache, unless the user has placed it. It must come before JAX is imported."""
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    with contextlib.suppress(OSError, RuntimeError):  # With no home to write to, everything is compiled each time.
        folder = storage.cache_folder() / "compiled"
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
            os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_CACHE_BYTES))


def take_most_of_a_gpu() -> None:
    """JAX would leave a quarter of its memory unused. It must come before JAX is imported."""
    if "XLA_CLIENT_MEM_FRACTION" not in os.environ:
        os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", str(GPU_SHARE))


def reserve_standard_output() -> None:
    """Leaves it to `sys.stdout`. What native code prints, as JAX's collectives do, goes to standard error."""
    with contextlib.suppress(OSError):
        own = os.dup(1)
        os.dup2(2, 1)
        sys.stdout = os.fdopen(own, "w", encoding=sys.stdout.encoding, errors=sys.stdout.errors)


def restart_with_tuned_malloc(trains: bool = True) -> None:
    """On a CPU, XLA frees gigabytes after each update, and fresh pages are slow. glibc reads options only at start."""
    options = os.environ.get("GLIBC_TUNABLES", "")
    if HUGE_PAGES in options:
        os.environ["GLIBC_TUNABLES"] = options.removeprefix(KEEP_MEMORY)  # Children give their memory back.
    elif platform.libc_ver()[0] == "glibc" and not sys.gettrace():
        keeps = trains and not any(map(importlib.util.find_spec, ("jax_plugins", "libtpu")))
        tuned = f"{KEEP_MEMORY * keeps}{HUGE_PAGES}=1:{options}".rstrip(":")  # The last of a name holds.
        with contextlib.suppress(OSError):
            os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {"GLIBC_TUNABLES": tuned})
