"""Container images for tests, made from this machine's own programs, since tests reach no registry."""

import contextlib
import fcntl
import functools
import hashlib
import importlib.metadata
import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import pytest

from tfrl.sandbox.engine import Engine

_PROGRAMS = """awk basename bash cat chmod cp cut date dirname du echo env false find git grep head id ln ls mkdir
mkfifo mktemp mv printf pwd readlink realpath rm rmdir sed setsid sh sleep sort stat tail tee test timeout touch tr true
truncate uname wc xargs yes"""
_PYTEST = ("pytest", "pluggy", "iniconfig", "packaging", "pygments")
_UNUSED = {"__pycache__", "site-packages", "test", "idlelib", "tkinter", "turtledemo", "ensurepip", "lib2to3"}
SITE_PACKAGES = f"/usr/local/lib/python3.{sys.version_info.minor}/site-packages"
# Holds the name that the tests gave an image. A user's own image lacks it, or inherits it with another name in it.
_LABEL = "tfrl_test_name"
_KEPT_SECONDS = 6 * 3600  # Other runs of the tests may still use recent images.

podman_fault = functools.cache(Engine("podman").fault)


def build_image(name: str, folders: Mapping[str, str | os.PathLike[str]], env: Sequence[str] = ()) -> str:
    """An image with bash, the common tools, git, and Python with pytest. Skips the test where podman does not work.

    `folders` maps paths in the image to folders or files on this machine, and `env` holds `NAME=value` settings.
    Returns the image's name: `name` itself if it has a tag, and else one whose tag is a hash of the content.
    """
    if fault := podman_fault():
        pytest.skip(fault)
    if not (folders or env or ":" in name):
        return _base_image()
    entries = [entry for inside, host in folders.items() for entry in _tree(inside, os.fspath(host))]
    digest = hashlib.sha256(repr((_base_image(), env)).encode())
    for inside, host in entries:
        content = os.readlink(host).encode() if os.path.islink(host) else b""
        content = content or (Path(host).read_bytes() if os.path.isfile(host) else b"")
        digest.update(repr((inside, os.lstat(host).st_mode, len(content))).encode() + content)
    stamp = digest.hexdigest()[:16]
    image = name if ":" in name else f"localhost/{name}:{stamp}"
    with _locked():
        present = json.loads(_podman("image", "inspect", image, check=False) or "[]")
        labels = (present[0]["Labels"] or {}) if present else {}
        if present and labels.get(_LABEL) != image:
            pytest.skip(f"The tests need the name {image}, and would replace an image that they did not build.")
        if labels.get("tfrl_test") != stamp:
            if present:
                _podman("rmi", "--no-prune", image, check=False)
            with tempfile.TemporaryDirectory() as context:
                _pack(dict(entries), f"{context}/files.tar")
                lines = [f"FROM {_base_image()}", f"LABEL tfrl_test={stamp} {_LABEL}={image}"]
                lines += [*(f"ENV {setting}" for setting in env), *(["ADD files.tar /"] if entries else [])]
                Path(context, "Containerfile").write_text("\n".join(lines))
                _podman("build", "--pull-never", "--layers=false", "--network=none", f"--tag={image}", context)
    return image


def stale_names(listing: Sequence[Mapping], now: float) -> list[str]:
    """Of what `podman images` lists, the names that the tests gave to images long ago, the newest first."""
    old = sorted((one for one in listing if one["Created"] < now - _KEPT_SECONDS), key=lambda one: -one["Created"])
    given = [((one.get("Labels") or {}).get(_LABEL), one.get("Names") or ()) for one in old]
    return list(dict.fromkeys(name for name, names in given if name and {name, f"localhost/{name}"} & set(names)))


@functools.cache
def _base_image() -> str:
    """The layer that all images share."""
    stamp = hashlib.sha256(Path(__file__).read_bytes() + f"{sys.version} {pytest.__version__}".encode()).hexdigest()
    image = f"localhost/tfrl-test-base:{stamp[:16]}"
    with _locked():
        # Earlier builds would fill the disk. Removed by name and without force, one stays if it has another user.
        for name in stale_names(json.loads(_podman("images", "--format=json")), time.time()):
            _podman("rmi", "--no-prune", name, check=False)
        if not _podman("images", "--quiet", image):
            with tempfile.NamedTemporaryFile(suffix=".tar") as archive:
                _pack(_base(), archive.name, {"bin": "usr/bin", "usr/local/bin/python3": "python"})
                changes = "--change=ENV PATH=/usr/local/bin:/usr/bin:/bin", f"--change=LABEL {_LABEL}={image}"
                _podman("import", *changes, archive.name, image)
    return image


@contextlib.contextmanager
def _locked() -> Iterator[None]:
    with open(Path(tempfile.gettempdir(), f"tfrl-test-image-{os.getuid()}.lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _podman(*arguments: str, check: bool = True) -> str:
    done = subprocess.run(["podman", *arguments], capture_output=True, text=True, timeout=300)
    assert not (check and done.returncode), done.stderr
    return done.stdout.strip()


def _pack(files: Mapping[str, str], archive: str, links: Mapping[str, str] | None = None) -> None:
    with tarfile.open(archive, "w", format=tarfile.GNU_FORMAT) as tar:
        for inside, host in files.items():
            tar.add(host, inside.lstrip("/"), recursive=False, filter=_owned_by_root)
        for link, target in (links or {}).items():
            member = tarfile.TarInfo(link)
            member.type, member.linkname = tarfile.SYMTYPE, target
            tar.addfile(member)


def _owned_by_root(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    return member


def _base() -> dict[str, str]:
    """The files of every image, by their path in it."""
    files = {f"/usr/bin/{name}": shutil.which(name, path="/usr/bin:/bin") or name for name in _PROGRAMS.split()}
    files |= {"/usr/local/bin/python": sys.executable, "/usr/local/bin/pytest": _launcher().name}
    for inside, host in _tree(os.path.dirname(SITE_PACKAGES), sysconfig.get_path("stdlib"), _UNUSED):
        if os.path.isfile(host) and not re.search(r"/config-3|/_?(tkinter|test|xx)[^/]*\.so$|sitecustomize", inside):
            files[inside] = host
            if os.path.exists(cached := importlib.util.cache_from_source(host)):
                files[importlib.util.cache_from_source(inside)] = cached
    for name in _PYTEST:
        for file in importlib.metadata.files(name) or ():
            if ".." not in file.parts and "lexers/__pycache__" not in str(file) and os.path.exists(file.locate()):
                files[f"{SITE_PACKAGES}/{file}"] = str(file.locate())
    # Debian's Python looks for packages in another folder.
    if sys.base_prefix == "/usr":
        files[f"{os.path.dirname(SITE_PACKAGES)}/sitecustomize.py"] = _customizer().name
    binaries = [host for inside, host in files.items() if "/bin/" in inside or inside.endswith(".so")]
    listing = subprocess.run(["ldd", *binaries], capture_output=True, text=True).stdout
    for library in re.findall(r"(/\S+) \(0x", listing):
        files[library if "/ld-" in library else f"/usr/lib/{os.path.basename(library)}"] = library
    files |= dict(_tree("/usr/lib/locale/C.utf8", "/usr/lib/locale/C.utf8"))
    return {inside: os.path.realpath(host) for inside, host in files.items() if os.path.exists(host)}


def _script(text: str):
    file = tempfile.NamedTemporaryFile("w")  # noqa: SIM115  It lasts as long as the cache that holds it.
    file.write(text)
    file.flush()
    os.chmod(file.name, 0o755)
    return file


@functools.cache
def _launcher():
    return _script("#!/usr/local/bin/python\nimport sys, pytest\nsys.exit(pytest.main())\n")


@functools.cache
def _customizer():
    return _script(f"import site\nsite.addsitedir({SITE_PACKAGES!r})\n")


def _tree(inside: str, host: str, unused: set[str] | frozenset[str] = frozenset()) -> Iterator[tuple[str, str]]:
    yield inside, host
    if os.path.isdir(host) and not os.path.islink(host):
        for name in sorted(set(os.listdir(host)) - unused):
            yield from _tree(f"{inside}/{name}", os.path.join(host, name), unused)
