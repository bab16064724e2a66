"""A copy of a template reads and saves only what changed, and misses no change."""

import contextlib
import mmap
import os
import random
import shutil
import stat
import tempfile
from pathlib import Path

import pytest

from tfrl.sandbox import workspace
from tfrl.sandbox.protocol import Limits
from tfrl.sandbox.template import Copy, Template

NAMES = ["a", "b", "d", "d/a", "d/e", "d/e/a", "d/e/b", "f", "f/a", "new", "d/new"]


@pytest.fixture(params=[None, "/dev/shm"], ids=["disk", "tmpfs"])
def folder(request):
    if request.param and not os.access(request.param, os.W_OK):
        pytest.skip("There is no tmpfs to write to.")
    folder = tempfile.mkdtemp(dir=request.param)
    for name in ("template/d/e", "template/f", "root"):
        Path(folder, name).mkdir(parents=True)
    for name in ("a", "b", "d/a", "d/e/a", "d/e/b", "f/a"):
        Path(folder, "template", name).write_text(name)
    yield Path(folder)
    workspace.delete(folder)


def filled(folder):
    copy = Copy(str(folder / "root"), Template(str(folder / "template")))
    copy.fill()
    return copy


def state(root):
    found = {}
    for path in root.rglob("*"):
        status = path.lstat()
        content = stat.S_ISREG(status.st_mode) and path.read_bytes()
        found[path] = os.readlink(path) if path.is_symlink() else (status.st_mode, status.st_mtime_ns, content)
    return found


def rewrite_unseen(path, _):
    before = path.stat()
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[0] ^= 1
    if path.stat().st_mtime_ns != before.st_mtime_ns:
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


CHANGES = [
    rewrite_unseen,
    lambda path, other: path.write_text(other.name),
    lambda path, _: path.unlink(),
    lambda path, _: path.mkdir(),
    lambda path, _: path.chmod(0o700),
    lambda path, _: shutil.rmtree(path),
    lambda path, other: path.rename(other),
    lambda path, other: path.symlink_to(other),
    lambda path, other: path.hardlink_to(other),
]


@pytest.mark.parametrize("seed", range(8))
def test_any_changes_are_seen_and_undone(folder, seed):
    generator, root, copy, snapshots = random.Random(seed), folder / "root", filled(folder), []
    for step in range(25):
        for _ in range(generator.randrange(4)):
            with contextlib.suppress(OSError):
                generator.choice(CHANGES)(root / generator.choice(NAMES), root / generator.choice(NAMES))
        assert copy.files(Limits()) == workspace.files(str(root), Limits())
        saved = folder / str(step)
        saved.mkdir()
        snapshots.append((str(saved), copy.save(str(saved)), state(root)))
        if generator.random() < 0.5:
            *snapshot, expected = generator.choice(snapshots)
            copy.restore(*snapshot)
            assert state(root) == expected


def test_only_what_changed_is_saved_and_put_back(folder):
    root, copy = folder / "root", filled(folder)
    rewrite_unseen(root / "d/e/a", None)
    (folder / "saved").mkdir()
    tops = copy.save(str(folder / "saved"))
    assert workspace.files(str(folder / "saved"), Limits()) == {"d/e/a": b"e/e/a"}
    (root / "b").unlink()
    untouched = (root / "f/a").stat().st_ctime_ns
    copy.restore(str(folder / "saved"), tops)
    assert ((root / "b").read_text(), (root / "f/a").stat().st_ctime_ns) == ("b", untouched)
