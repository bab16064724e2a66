"""Limits hold for commands and for calls. Every excess is finite, so a broken limit fails a test and harms nothing."""

import asyncio
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tfrl.sandbox import cold
from tfrl.sandbox.protocol import Limits, Program, Result

SHELL = Program((("shell", "import os, sys\ndef main(report): os.execvp('bash', ['bash', '-c', sys.stdin.read()])"),))
every_way = pytest.mark.parametrize("bash", ["command", "warm", "cold"], indirect=True)

SPIN = "python -Sc 'import time\nwhile time.process_time() < 0.15: pass'"
HOLD = "python -Sc 'import time; x = b\"x\" * ({} << 20); time.sleep(9)'"
THREADS = "import threading, time\nfor _ in range(20): threading.Thread(target=time.sleep, args=[9]).start()"
UNLINKED = 'for fd in 3 4 5; do eval "exec $fd>f"; rm f; head -c 1500000 /dev/zero >&$fd; done; sleep 9'
MEMFD = 'import os, time\nfor _ in range(4): os.write(os.memfd_create("m"), bytes(30 << 20))\ntime.sleep(9)'
SHARED = """import mmap, time
kept = [mmap.mmap(-1, 30 << 20) for _ in range(4)]
for memory in kept:
    memory.write(bytes(30 << 20))
    memory.madvise(mmap.MADV_DONTNEED)
time.sleep(9)"""
HEADLESS = """import _thread, ctypes, time
grow = lambda: [time.sleep(0.05), b"x" * (128 << 20), time.sleep(9), print("finished", flush=True)]
_thread.start_new_thread(grow, ())
ctypes.CDLL(None).syscall(60 if __import__("os").uname().machine == "x86_64" else 93, 0)"""
TEMPORARY = 'import os\nfd = os.open(".", os.O_TMPFILE | os.O_WRONLY)\nfor _ in range(20): os.write(fd, bytes(1 << 20))'


@pytest.fixture(params=["command", "warm"])  # A cold call is a command.
def bash(request, backend, open_box):
    def bash(script, **limits):
        if request.param == "command":
            return open_box(**limits).bash(script)
        arguments = SHELL, {}, Limits(**{"wall_seconds": 30, **limits}), script.encode()
        return asyncio.run(backend.call(*arguments) if request.param == "warm" else cold.call(backend, *arguments))

    return bash


@pytest.mark.parametrize(
    ("limit", "limits", "script"),
    [
        ("time", {"cpu_seconds": 0.3}, f"for i in 1 2 3 4 5 6; do {SPIN}; done"),
        ("time", {"cpu_seconds": 0.3}, f"for i in 1 2 3; do (setsid {SPIN} &); done; sleep 9"),
        ("time", {"wall_seconds": 0.2}, "sleep 9"),
        ("memory", {"memory_mb": 64}, HOLD.format(128)),
        ("memory", {"memory_mb": 64}, f"for i in 1 2 3; do {HOLD.format(30)} & done; wait"),
        ("memory", {}, "python -Sc 'bytearray(1 << 60)' || exit"),
        ("memory", {"memory_mb": 64}, f"python -Sc '{MEMFD}'"),
        ("memory", {"memory_mb": 64}, f"python -Sc '{SHARED}'"),
        ("memory", {"memory_mb": 64}, f"python -Sc '{HEADLESS}'"),
        ("processes", {"processes": 8}, "for i in {1..30}; do setsid sleep 9 & done; sleep 9"),
        ("processes", {"processes": 8}, "f() { if (($1)); then f $(($1 - 1)) & f $(($1 - 1)) & fi; sleep 9; }; f 6"),
        ("processes", {"processes": 8}, f"python -Sc '{THREADS}'"),
        ("disk", {"disk_mb": 2}, "head -c 20000000 /dev/zero > $TMPDIR/big; sleep 9"),
        (
            "disk",
            {"disk_mb": 2},
            "mkdir d; for i in 1 2 3; do head -c 1000000 /dev/zero > d/$i; done; chmod 0 d; sleep 9",
        ),
        ("disk", {"disk_mb": 2}, "touch {1..1000}; sleep 9"),
        ("disk", {"disk_mb": 2}, UNLINKED),
        ("disk", {"disk_mb": 2}, f"python -Sc '{TEMPORARY}' || exit"),
        ("output", {"flood_mb": 1}, "head -c 20000000 /dev/zero"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_a_limit_stops_the_code_and_is_named(bash, limit, limits, script):
    result = bash(f"{script}; echo finished", **limits)
    assert (result.limit, result.exit_status) == (limit, 137)
    assert b"finished" not in result.output
    assert bash("ls") == Result(0, b"")


def test_waiting_costs_no_cpu_time_and_shared_pages_count_once(bash):
    assert bash("sleep 0.4", cpu_seconds=0.2) == Result(0, b"")
    script = "import os, time; x = b'x' * (40 << 20); os.fork(); os.fork(); time.sleep(0.2)"
    assert bash(f'python -Sc "{script}"', memory_mb=100) == Result(0, b"")


@pytest.mark.parametrize(
    ("limit", "script"),
    [
        ("processes", "f() { if (($1)); then f $(($1 - 1)) & f $(($1 - 1)) & fi; sleep 9; }; f 6"),
        ("memory", HOLD.format(128)),
    ],
    ids=["processes", "memory"],
)
def test_a_neighbour_is_not_disturbed(backend, sleepers, limit, script):
    limits = Limits(processes=8, memory_mb=64)

    async def both():
        quiet = asyncio.create_task(backend.call(SHELL, {}, limits, f"{sleepers.command}; echo alive".encode()))
        await asyncio.to_thread(sleepers.wait_for, 1)
        loud = await backend.call(SHELL, {}, limits, script.encode())
        sleepers.alive()[0].terminate()
        return loud, await quiet

    loud, quiet = asyncio.run(both())
    assert (loud.limit, quiet.limit, quiet.exit_status) == (limit, None, 0)
    assert quiet.output.endswith(b"alive\n")


@every_way
def test_no_file_variable_or_server_of_the_host_is_in_reach(bash, tmp_path, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "private")
    (tmp_path / "outside").write_text("private")
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        result = bash(f"cat {tmp_path}/outside; env; echo > /dev/tcp/127.0.0.1/{server.getsockname()[1]}; echo tried")
        with pytest.raises(BlockingIOError):
            server.accept()
    assert b"private" not in result.output and result.output.endswith(b"tried\n")


@every_way
@pytest.mark.parametrize("backend", ["bubblewrap", "landlock", "old-landlock"], indirect=True)
def test_what_code_does_to_its_sandbox_is_no_failure_of_the_machine(bash):
    deep = 'import os\nfor _ in range(1500): os.mkdir("d"); os.chdir("d")'
    for script in (
        "for signal in KILL INT TERM STOP; do kill -$signal $PPID; done",
        "exec 0<&- 1>&- 2>&- 3>&-",
        "mkdir -p d/e; touch d/e/f $TMPDIR/f; chmod 0 d/e d $TMPDIR .",
        "here=$PWD; cd ..; rmdir $here $TMPDIR; mv $here moved",
        f"python -Sc '{deep}'",
    ):
        result = bash(f"{script}; exit 3")
        assert (result.exit_status, result.limit) == (3, None)
    assert bash("touch a $TMPDIR/b; ls") == Result(0, b"a\n")


@pytest.mark.skipif(os.getuid() != 0, reason="The other tests run without root already.")
def test_limits_hold_without_root():
    tests = Path(__file__).parent
    chosen = "neighbour or in_reach or sealed or multiprocessing or nothing_passes"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", f"({chosen}) and not old-"]
    nobody = {"user": 65534, "group": 65534, "extra_groups": [], "env": {"PATH": os.environ["PATH"]}, "cwd": "/"}
    try:
        subprocess.run([sys.executable, "-c", f"open({__file__!r})"], check=True, capture_output=True, **nobody)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("Only root can reach this interpreter or this checkout.")
    done = subprocess.run([*command, __file__, tests / "test_calls.py"], capture_output=True, text=True, **nobody)
    assert done.returncode == 0, done.stdout + done.stderr
