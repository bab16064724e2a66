import json
import math
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfrl import storage
from tfrl.errors import InputError, RunError

OWNER = """
import os, sys
from tfrl import storage
with storage.lock(sys.argv[1]):
    if os.fork() == 0:
        print("locked", flush=True)
    sys.stdin.read()
"""


def strict_json(data):
    return json.loads(data.decode("ascii"), parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))


def test_write_atomic_creates_folders_and_replaces(tmp_path):
    path = tmp_path / "a" / "b"
    storage.write_atomic(path, b"old")
    storage.write_atomic(path, b"new")
    assert storage.read(path) == b"new"
    assert storage.names(path.parent) == ["b"]


def test_a_full_disk_leaves_the_old_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    storage.write_atomic(tmp_path / "file", b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(RunError, match="file: No space left"):
        storage.write_atomic(tmp_path / "file", b"new")
    assert storage.read(tmp_path / "file") == b"old"
    assert storage.names(tmp_path) == ["file"]


@pytest.mark.parametrize("url", ["gs://", "gs://bucket/run#1", Path("s3://bucket/run"), "s3://bucket"])
def test_other_urls_are_refused(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for use in (storage.require_empty, storage.read, lambda path: storage.write_atomic(path, b"")):
        with pytest.raises(InputError, match="neither a local path nor gs://"):
            use(url)
    assert storage.names(tmp_path) == []
    assert storage.locate("runs/12:30/a") == Path("runs/12:30/a")


def test_a_live_owner_is_named_and_a_dead_one_never_blocks(tmp_path):
    command = [sys.executable, "-c", OWNER, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        assert owner.stdout.readline() == b"locked\n"
        with pytest.raises(InputError, match=f"in use by process {owner.pid}"), storage.lock(tmp_path):
            pass
        owner.send_signal(signal.SIGKILL)
        owner.wait()
        # The owner's forked child lives until its input closes.
        with storage.lock(tmp_path), pytest.raises(InputError, match=f"process {os.getpid()}"), storage.lock(tmp_path):
            pass


def test_the_lock_is_freed_by_an_error_which_passes_through(tmp_path):
    for _ in range(2):
        with pytest.raises(FileNotFoundError), storage.lock(tmp_path):
            (tmp_path / "missing").read_text()


def test_require_space_looks_at_the_disk_of_a_folder_still_to_be_made(tmp_path):
    storage.require_space(tmp_path / "a" / "b", 1)
    with pytest.raises(RunError, match=r"needs 1000000000\.00 GB"):
        storage.require_space(tmp_path / "a" / "b", 10**18)
    assert storage.names(tmp_path) == []


def test_require_empty(tmp_path):
    storage.require_empty(tmp_path / "new")
    (tmp_path / "model-1.safetensors").touch()
    storage.require_empty(tmp_path, ours=["model-*.safetensors"])
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(InputError, match=r"other files \(thesis.tex\)"):
        storage.require_empty(tmp_path, ours=["model-*.safetensors"])
    for path in (tmp_path / "thesis.tex", tmp_path / "thesis.tex" / "inside"):
        with pytest.raises(InputError, match=r"thesis\.tex is a file"):
            storage.require_empty(path)


texts = st.lists(st.sampled_from(["\0", "\ud800", "\udfff ", '"', "\\", "NaN", "-Infinity", "\n", "é", "😀"])).map(
    " ".join
)
values = st.recursive(
    st.none() | st.integers() | st.floats(allow_nan=False) | st.just(-math.inf) | texts,
    lambda inner: st.lists(inner) | st.dictionaries(texts, inner),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(values)
def test_any_value_is_one_line_of_valid_json_and_comes_back(value):
    data = storage.to_json([value, math.inf])
    assert data.count(b"\n") == 1
    assert strict_json(data) == storage.from_json(data, "here") == [value, math.inf]


def test_nan_becomes_null_and_array_scalars_become_numbers():
    assert strict_json(storage.to_json([math.nan, np.float32("nan"), np.int32(3), "NaN"])) == [None, None, 3, "NaN"]


@pytest.mark.parametrize("data", [b"", b'{"a": ', b"\xff\xfe\xfd"])
def test_bad_json_names_its_source(data):
    with pytest.raises(InputError, match=r"a\.json is not valid JSON"):
        storage.from_json(data, "a.json")


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.sampled_from([0, 1, 7, 16383, 16384, 40000]), min_size=1, max_size=6))
def test_lines_backwards_gives_whole_lines_and_their_ends(tmp_path_factory, lengths):
    path = tmp_path_factory.getbasetemp() / "lines"
    lines = [bytes([65 + number]) * length + b"\n" for number, length in enumerate(lengths)]
    path.write_bytes(b"".join(lines)[:-1])
    expected = [(line, len(b"".join(lines[: number + 1]))) for number, line in enumerate(lines[:-1])]
    assert list(storage.lines_backwards(path)) == expected[::-1]
