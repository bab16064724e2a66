"""Results and output. Every excess is finite, so a broken limit fails a test and harms nothing."""

import resource
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfrl.errors import InputError
from tfrl.sandbox.protocol import Result
from tfrl.sandbox.warden.output import Output

everywhere = pytest.mark.parametrize("backend", ["bubblewrap", "landlock", "unisolated"], indirect=True)


@everywhere
def test_status_and_both_streams_come_back(box):
    assert box.run(["bash", "-c", "cat; echo b >&2; echo c; exit 3"], b"a\n") == Result(3, b"a\nb\nc\n")


@everywhere
def test_the_host_path_is_masked(box):
    assert box.bash("pwd; echo $TMPDIR; realpath x").output == b"/workspace\n/tmp\n/workspace/x\n"


def test_large_input_neither_blocks_nor_must_be_read(box):
    assert box.run(["wc", "-c"], bytes(3_000_000)).output == b"3000000\n"
    assert box.run(["true"], bytes(3_000_000)) == Result(0, b"")


def test_a_command_that_cannot_start_is_a_result(open_box):
    box = open_box({"plain": b""})
    assert box.run(["no-such-program"]) == Result(127, b"no-such-program: command not found\n")
    for argv in (["./plain"], ["echo", "\0"], ["echo", "\ud800"], ["echo", "x" * 3_000_000]):
        assert box.run(argv).exit_status == 126
    with pytest.raises(InputError):
        box.run("ls -l")


def test_a_crash_is_a_result(box):
    assert box.bash("kill -9 $$") == Result(137, b"")
    assert box.bash("kill -9 0") == Result(137, b"")
    assert box.python("import ctypes; ctypes.string_at(0)") == Result(139, b"")
    assert box.bash("yes | head -1") == Result(0, b"y\n")
    assert box.files() == {}


def test_the_environment_is_fixed(open_box):
    script = "import sys, time, a; print(hash('a'), time.tzname[0], sys.stdout.encoding, sys.flags.hash_randomization)"
    first, second = open_box({"a.py": b""}), open_box({"a.py": b""})
    assert first.python(script) == second.python(script)
    assert first.python(script).output.endswith(b" UTC utf-8 0\n")
    assert first.files() == {"a.py": b""}


def test_pytest_runs(open_box):
    box = open_box({"test_a.py": b"def test_a(tmp_path):\n    (tmp_path / 'x').touch()\n"})
    assert b"1 passed" in box.bash("PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python -m pytest -q").output


def test_tmp_is_private_and_lasts(open_box):
    first, second = open_box(), open_box()
    first.bash("echo kept > $TMPDIR/kept.txt")
    assert first.bash("cat $TMPDIR/kept.txt").output == b"kept\n"
    assert second.bash("ls $TMPDIR/kept.txt").exit_status == 2


def test_a_full_workspace_can_be_cleaned(open_box):
    box = open_box(disk_mb=1)
    assert box.bash("head -c 1500000 /dev/zero > big").limit == "disk"
    assert box.bash("ls") == Result(0, b"big\n")
    assert box.bash("rm big; truncate -s 1T sparse").limit == "disk"
    assert box.bash("echo fine") == Result(0, b"fine\n")


def test_100_mb_of_invalid_utf8_is_cut_in_bounded_memory(open_box):
    box = open_box(output_bytes=1000)
    script = (
        "import os\nos.write(1, b'start')\nfor _ in range(1000): os.write(1, b'ok\\xff\\xc3' * 25_000)\nprint('end')"
    )
    children = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    tracemalloc.start()
    result = box.python(script)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result.exit_status, result.limit) == (0, None)
    head, tail = result.output.split(b"\n[... 99999009 bytes cut ...]\n")
    assert head.startswith(b"startok\xff") and tail.endswith(b"\xc3end\n") and len(head + tail) == 1000
    assert peak < 5_000_000
    # A child's peak starts from this process's own.
    floor = max(children, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    assert resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss < floor + 20_000


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([b"/host", b"a", b"\xff", b"/h", b"\n"])), st.integers(1, 9), st.integers(1, 40))
def test_output_does_not_depend_on_how_it_arrives(pieces, step, keep):
    stream, output = b"".join(pieces), Output(keep, b"/host")
    for start in range(0, len(stream), step):
        output.add(stream[start : start + step])
    whole = stream.replace(b"/host", b"")
    cut, half = len(whole) - keep, keep // 2
    marked = whole[:half] + b"\n[... %d bytes cut ...]\n" % cut + whole[half + cut :]
    assert output.finish() == (marked if cut > 0 else whole)
