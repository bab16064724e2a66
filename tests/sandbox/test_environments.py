"""Environments without an image: a project's folder, another interpreter, a toolchain."""

import asyncio
import gc
import glob
import os
import shutil
import subprocess
import tempfile
import venv
from pathlib import Path

import pytest

from tests.sandbox.conftest import Blocking
from tfrl.errors import InputError
from tfrl.sandbox import project, sites
from tfrl.sandbox.once import Once
from tfrl.sandbox.protocol import Environment, Limits

once = pytest.mark.parametrize("backend", ["landlock"], indirect=True)


def put(folder, files):
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)


def git(folder, *arguments, author="a"):
    command = ["git", "-c", f"user.name={author}", "-c", "user.email=a@example.com", *arguments]
    return subprocess.check_output(command, cwd=folder, text=True).strip()


def commit(folder, files, author="a"):
    put(folder, files)
    git(folder, "init", "-q")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "A change", author=author)
    return git(folder, "rev-parse", "HEAD")


def exported(folder, revision, set_up):
    with tempfile.TemporaryDirectory() as target:
        project.export(str(folder), revision, target, set_up)
        paths = [path for path in Path(target).rglob("*") if path.is_file() or not any(path.iterdir())]
        return {str(path.relative_to(target)): path.is_file() and path.read_text() for path in paths}


def start(backend, environment, files=None, **limits):
    return Blocking(asyncio.run(backend.open(files or {}, Limits(**limits), environment)))


@pytest.mark.parametrize("set_up", [False, True])
def test_nothing_of_a_later_commit_is_copied(tmp_path, set_up):
    ignored = "*.so\nbuild/\ndist/\n*.orig\n__pycache__/\n.venv/\nvendor/\ngenerated.py\n"
    first = {".gitignore": ignored, "calc.py": "bug", "old.py": "old", "data/sample.pyc": "tracked", "x": "file"}
    base = commit(tmp_path, first)
    for path in ("old.py", "x"):
        (tmp_path / path).unlink()
    commit(tmp_path, {"calc.py": "answer", "new/test_calc.py": "answer", "x/y": "answer"})
    products = {"fast.so": "built", "calc.egg-info/PKG-INFO": "built", "generated.py": "built"}
    litter = "build/lib/calc.py __pycache__/calc.pyc calc.py.orig dist/calc.whl vendor/calc.py vendor/.git/packed"
    put(tmp_path, products | dict.fromkeys([*litter.split(), ".venv/pyvenv.cfg", "fix.patch"], "answer"))
    git(tmp_path, "clone", "-q", "--bare", ".", "vendor/mirror")
    assert exported(tmp_path, base, set_up) == first | products


def test_edits_are_set_up_in_an_image_and_work_in_progress_elsewhere(tmp_path):
    base = commit(tmp_path, {"a": "base", "b": "base"})
    commit(tmp_path, {"a": "committed"}, author="SWE-bench")
    put(tmp_path, {"b": "edited", "c": "new"})
    as_it_is = {"a": "committed", "b": "edited", "c": "new"}
    assert exported(tmp_path, base, set_up=True) == as_it_is
    assert exported(tmp_path, "", set_up=False) == as_it_is
    assert exported(tmp_path, base, set_up=False) == {"a": "base", "b": "base"}


def test_submodules_and_subfolders_are_taken_at_their_commit(tmp_path):
    commit(tmp_path / "part/sub", {"inner": "old"})
    base = commit(tmp_path, {"part/a": "old", "outside": "old"})
    commit(tmp_path / "part/sub", {"inner": "new", "later": "new"})
    commit(tmp_path, {"part/a": "new"})
    assert exported(tmp_path / "part", base, set_up=False) == {"a": "old", "sub/inner": "old"}


@once
def test_a_patched_source_is_newer_than_its_products_and_python_is_as_old_as_before(backend, tmp_path):
    put(tmp_path, dict.fromkeys(("a/bug.py", "b/fine.py", "fast.c", "fast.o", "other.c"), ""))
    os.utime(tmp_path / "fast.o", (10**9, 10**9))
    environment, times = Environment(folder=str(tmp_path)), "stat -c %y a a/bug.py b fast.c"
    assert start(backend, environment, {"a/bug.py": b"1"}).bash(times) == start(backend, environment).bash(times)
    box = start(backend, environment, {"fast.c": b"1"})
    assert box.bash("stat -c %Y fast.o; stat -c %y *.c */*.py | uniq | wc -l").output == b"1000000000\n1\n"


@once
def test_a_workspace_keeps_modes_and_links_and_takes_files_over_them(backend, tmp_path):
    put(tmp_path, {"run": "#!/bin/sh\necho ran $NAME", "gone": ""})
    (tmp_path / "run").chmod(0o755)
    (tmp_path / "link").symlink_to("run")
    base = commit(tmp_path, {"set-up": 'export NAME="with $# arguments"'})
    environment = Environment(folder=str(tmp_path), commit=base, activate="source ./set-up; cat")
    box = start(backend, environment, {"gone/now": b"", "gone": None})
    assert box.run(["./link", "a b"]).output == b"ran with 0 arguments\n"
    assert box.run(["cat"], b"input").output == b"input"
    assert list(box.files()) == ["gone/now", "run", "set-up"]


@pytest.mark.parametrize("layout", [".", "src"])
@pytest.mark.parametrize("install", ["path", "finder", "copy"])
def test_code_is_imported_from_the_workspace(backend, tmp_path, layout, install):
    put(tmp_path, {f"{layout}/calc/__init__.py": "print('original')"})
    venv.create(tmp_path / ".venv", symlinks=True)
    (packages,) = tmp_path.glob(".venv/lib/*/site-packages")
    finder = f"MAPPING = {{'calc': {str(tmp_path / layout / 'calc')!r}}}"
    installed = {
        "path": {"calc.pth": str(tmp_path / layout)},
        "finder": {"calc.pth": "import __editable___calc", "__editable___calc.py": finder},
        "copy": {"calc/__init__.py": "print('installed')"},
    }
    put(packages, {"dependency.py": "", **installed[install]})
    environment = Environment(folder=str(tmp_path), python=str(tmp_path / ".venv"))
    box = start(backend, environment, {f"{layout}/calc/__init__.py": b"print(__file__)"})
    result = box.bash(f"cat {tmp_path}/{layout}/calc/* 2>/dev/null; cd $TMPDIR; python -c 'import dependency, calc'")
    assert result.output.decode() == os.path.normpath(f"/workspace/{layout}/calc/__init__.py") + "\n"
    assert list(box.files()) == [os.path.normpath(f"{layout}/calc/__init__.py")]


def test_a_readable_folder_is_read_only_and_on_the_path(backend, tmp_path):
    put(tmp_path, {"tools/bin/tool": "#!/bin/sh\necho ran", "secret": "private"})
    (tmp_path / "tools/bin/tool").chmod(0o755)
    box = start(backend, Environment(readable=(str(tmp_path / "tools"),)))
    assert box.bash(f"tool; (cat {tmp_path}/secret; touch {tmp_path}/tools/new) 2>/dev/null").output == b"ran\n"
    assert os.listdir(tmp_path / "tools") == ["bin"]


@pytest.mark.parametrize(
    ("program", "source", "script"),
    [
        ("gcc", '#include <stdio.h>\nint main() { printf("%d\\n", 6 * 7); }', "gcc -x c source && ./a.out"),
        ("node", "console.log(6 * 7)", "node source"),
        (
            "javac",
            "class A { public static void main(String[] a) { System.out.println(6 * 7); } }",
            "mv source A.java; javac A.java && java A",
        ),
    ],
    ids=["c", "javascript", "java"],
)
def test_the_system_toolchains_work(open_box, program, source, script):
    if not shutil.which(program, path="/usr/bin"):
        pytest.skip(f"{program} is not installed.")
    assert open_box({"source": source.encode()}).bash(script).output == b"42\n"


@pytest.mark.parametrize(
    "script",
    [
        "git init -q; git add a; echo 2 > a; git diff --stat >/dev/null",
        "python -m pip config list >/dev/null; python -c 'from pip._vendor import distro; distro.info()'",
        "python -c 'import mimetypes, psutil; mimetypes.init(); psutil.virtual_memory()'",
    ],
    ids=["git", "pip", "python"],
)
def test_programs_do_not_trip_over_the_machines_settings(open_box, script):
    result = open_box({"a": b"1"}).bash(f"set -e; {script}")
    assert (result.exit_status, result.output) == (0, b"")


def test_a_readable_file_or_link_may_lie_directly_in_tmp(backend, tmp_path):
    put(tmp_path, {"a": "linked"})
    with tempfile.NamedTemporaryFile("w", dir="/tmp") as file:
        Path(file.name).write_text("plain ")
        os.symlink(tmp_path, link := file.name + "-link")
        try:
            box = start(backend, Environment(readable=(file.name, link)))
            assert [box.bash(f"cat {file.name} {link}/a").output for _ in range(2)] == [b"plain linked"] * 2
        finally:
            os.unlink(link)


@once
def test_the_disk_limit_counts_what_a_command_adds(backend, tmp_path):
    put(tmp_path, dict.fromkeys("abcde", "x" * 1000000))
    box = start(backend, Environment(folder=str(tmp_path)), disk_mb=2)
    assert box.bash("cp a f").limit is None
    assert list(box.files()) == list("abcdef")
    assert box.bash("cp a g; cp a h; cp a i").limit == "disk"


@once
def test_what_is_missing_is_named(backend, tmp_path):
    commit(tmp_path, {"a": ""})
    for environment, message in [
        (Environment(folder=str(tmp_path / "no")), "no folder .*Clone"),
        (Environment(folder=str(tmp_path), commit="f" * 40), "no commit .*git fetch"),
        (Environment(folder=str(tmp_path), commit="--all"), "no commit"),
        (Environment(commit="main"), "no environment.folder"),
        (Environment(python=str(tmp_path)), "cannot run .*venv"),
        (Environment(python="/bin/true"), "does not answer as Python"),
        (Environment(readable=(str(tmp_path / "no"),)), "Install it"),
        (Environment(folder=str(tmp_path), readable=(str(tmp_path.parent),)), "would show"),
    ]:
        for attempt in (backend.require(environment), backend.open({}, Limits(), environment)):
            with pytest.raises(InputError, match=message):
                asyncio.run(attempt)


def test_a_site_is_made_once_and_old_ones_are_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    made = []

    def make(environment):
        made.append(environment.folder)
        return sites.Scratch()

    async def ask(names):
        await asyncio.gather(*(cache.get(Environment(folder=name)) for name in names))

    cache = Once(make, 2)
    for names in ("aaaa", "bb", "a", "c", "a", "b"):
        asyncio.run(ask(names))
    assert made == list("abcb")
    gc.collect()
    assert len(glob.glob(f"{tmp_path}/*")) == 2
