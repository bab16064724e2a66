import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfrl.sandbox import workspace
from tfrl.sandbox.protocol import Limits, PathError, SandboxError


def test_files_go_in_and_come_out(open_box):
    box = open_box({"b/c.txt": b"\xff", "b.txt": b"1", "gone": b""})
    box.write("./a/new.txt", b"2")
    box.remove("gone")
    box.remove("never/there")
    assert list(box.files().items()) == [("a/new.txt", b"2"), ("b.txt", b"1"), ("b/c.txt", b"\xff")]
    assert box.bash("cat a/new.txt; chmod +x b.txt").output == b"2"
    box.write("b.txt", b"#!/bin/sh\necho ran")
    assert box.run(["./b.txt"]).output == b"ran\n"
    with pytest.raises(FileNotFoundError) as error:
        box.read("no/file")
    assert error.value.filename == "no/file"


def test_a_snapshot_can_be_restored_again_and_again(open_box):
    box = open_box({"a": b"1", "d/b": b"2"})
    box.bash("chmod 751 a; touch -d @7 a d; ln -s a link; ln d/b hard; mkdir empty")
    listing = "stat -c '%n %a %h %F' * d/*; stat -c %Y a d; cat link"
    before, snapshot = box.bash(listing), box.snapshot()
    for _ in range(2):
        box.bash("echo changed >> a; rm -r d link; touch new $TMPDIR/new")
        box.restore(snapshot)
        assert box.bash(listing) == before
        assert box.bash("ls $TMPDIR/new").exit_status == 2
    box.discard(snapshot)
    with pytest.raises(SandboxError, match="no snapshot"):
        box.restore(snapshot)
    assert box.files() == {"a": b"1", "d/b": b"2", "hard": b"2"}


def test_hostile_files_neither_hang_nor_lead_outside(backend, box, tmp_path):
    (tmp_path / "outside").write_text("private")
    made = box.python(f"""
import os
os.symlink("{tmp_path}/outside", "link")
os.symlink("{tmp_path}", "folder")
os.symlink("loop", "loop")
os.mkfifo("fifo")
with open("sparse", "wb") as file:
    file.seek(100 << 20)
    file.write(b"end")
    file.truncate(200 << 20)
open(b"\\xff", "w").close()
open("new\\nline", "w").close()
os.mkdir("locked")
open("locked/file", "w").write("in")
root = os.open(".", os.O_RDONLY)
for _ in range(1500):
    os.mkdir("deep")
    os.chdir("deep")
open("bottom", "w").close()
os.fchdir(root)
for path in ("locked/file", "locked", "."):
    os.chmod(path, 0)
""")
    assert (made.exit_status, made.output) == (0, b"")
    box.restore(box.snapshot())
    files = box.files()
    assert b"limits.file_bytes" in files.pop("sparse")
    assert files == {"locked/file": b"in", "new\nline": b""}
    for path in (
        "link",
        "folder/outside",
        "loop",
        "loop/x",
        "fifo",
        "fifo/x",
        "locked",
        "\udcff",
        "deep/" * 1500 + "x",
    ):
        for operation in (box.read, box.remove, lambda path: box.write(path, b"x")):
            with pytest.raises(PathError):
                operation(path)
    with pytest.raises(PathError, match="limit"):
        box.read("sparse")
    box.write("locked/file", b"new")
    assert box.read("locked/file") == b"new"
    result = box.bash("stat -c '%a' locked; stat -c %s sparse; tail -c +104857601 sparse | head -c 3; du -m sparse")
    assert result.output.split()[:2] == [b"0", b"209715200"]
    assert int(result.output.split()[2].removeprefix(b"end")) < 5
    box.close()
    assert set(os.listdir(backend.scratch.path)) <= {"bin"}
    assert (tmp_path / "outside").read_text() == "private"


def test_a_workspace_removed_from_outside_is_an_error(backend, box):
    workspace.clear(backend.scratch.path)
    for operation in (lambda: box.read("a"), lambda: box.bash("true"), box.files):
        with pytest.raises(SandboxError):
            operation()


def test_a_bad_path_leaves_no_workspace(backend, open_box):
    with pytest.raises(PathError, match="leaves the workspace"):
        open_box({"../x": b""})
    assert set(os.listdir(backend.scratch.path)) <= {"bin"}


def test_files_returns_no_more_than_the_disk_limit(tmp_path):
    for name in "abcd":
        with open(tmp_path / name, "wb") as file:
            file.truncate(1 << 20)
    assert list(workspace.files(str(tmp_path), Limits(disk_mb=2))) == ["a", "b"]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["a", "é", "/", "a/", ".", "..", "../", "\0", "\ud800", "x" * 200]), max_size=5))
def test_any_path_is_stored_inside_or_refused(pieces):
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, *"123456")
        root.mkdir(parents=True)
        path = "".join(pieces)
        path = folder + path if path.startswith("/") else path
        try:
            workspace.write(str(root), path, b"x")
        except PathError:
            expected = []
        else:
            expected = [Path(os.path.normpath(root / path))]
            assert root in expected[0].parents
            assert workspace.read(str(root), path, Limits()) == b"x"
        assert [found for found in Path(folder).rglob("*") if found.is_file()] == expected
