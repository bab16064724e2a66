"""Limits hold for commands and for calls. Every excess is finite, so a broken limit fails a test and harms nothing."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tfrl.sandbox import cold
from tfrl.sandbox.protocol import Limits, Program, Result
from tfrl.sandbox.warden.broker import Broker

SHELL = Program((("shell", "import os, sys\ndef main(report): os.execvp('bash', ['bash', '-c', sys.stdin.read()])"),))
# A cold call is a command, and a container has no warm ones.
WAYS = "bubblewrap:command bubblewrap:warm landlock:command landlock:warm podman:command"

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


def ways(names):
    return pytest.mark.parametrize(("backend", "bash"), [name.split(":") for name in names.split()], indirect=True)


@pytest.fixture
def bash(request, backend, open_box):
    def bash(script, **limits):
        if request.param == "command":
            return open_box(**limits).bash(script)
        arguments = SHELL, {}, Limits(**{"wall_seconds": 30, **limits}), script.encode()
        return asyncio.run(backend.call(*arguments) if request.param == "warm" else cold.call(backend, *arguments))

    return bash


FORKS = "f() { if (($1)); then f $(($1 - 1)) & f $(($1 - 1)) & fi; sleep 9; }; f 6"
PLAIN = {
    "time": ({"cpu_seconds": 0.2}, "python -Sc 'import time\nwhile time.process_time() < 9: pass'"),
    "memory": ({"memory_mb": 64}, HOLD.format(128)),
    "processes": ({"processes": 8}, FORKS),
    "output": ({"flood_mb": 1}, "head -c 20000000 /dev/zero"),
    "disk": ({"disk_mb": 2}, "head -c 20000000 /dev/zero > $TMPDIR/big; sleep 9"),
}
LOCKED = "mkdir d; for i in 1 2 3; do head -c 1000000 /dev/zero > d/$i; done; chmod 0 d; sleep 9"
DISGUISED = {
    "time-in-turn": ({"cpu_seconds": 0.3}, f"for i in 1 2 3 4 5 6; do {SPIN}; done"),
    "time-of-orphans": ({"cpu_seconds": 0.3}, f"for i in 1 2 3; do (setsid {SPIN} &); done; sleep 9"),
    "time-waiting": ({"wall_seconds": 0.2}, "sleep 9"),
    "memory-divided": ({"memory_mb": 64}, f"for i in 1 2 3; do {HOLD.format(30)} & done; wait"),
    "memory-refused": ({}, "python -Sc 'bytearray(1 << 60)' || exit"),
    "memory-nameless": ({"memory_mb": 64}, f"python -Sc '{MEMFD}'"),
    "memory-mapped": ({"memory_mb": 64}, f"python -Sc '{SHARED}'"),
    "memory-headless": ({"memory_mb": 64}, f"python -Sc '{HEADLESS}'"),
    "processes-scattered": ({"processes": 8}, "for i in {1..30}; do setsid sleep 9 & done; sleep 9"),
    "processes-threads": ({"processes": 8}, f"python -Sc '{THREADS}'"),
    "disk-locked": ({"disk_mb": 2}, LOCKED),
    "disk-empty": ({"disk_mb": 2}, "touch {1..1000}; sleep 9"),
    "disk-nameless": ({"disk_mb": 2}, UNLINKED),
    "disk-temporary": ({"disk_mb": 2}, f"python -Sc '{TEMPORARY}' || exit"),
}


def assert_stopped(result, limit):
    assert (result.limit, result.exit_status) == (limit, 137), result.output[-300:]
    assert b"finished" not in result.output


@ways(f"{WAYS} docker:command")
def test_each_limit_stops_the_code_is_named_and_spares_a_neighbour(bash, sleepers):
    with ThreadPoolExecutor(1) as thread:
        # It would pass its own limits, were it charged for the others.
        quiet = thread.submit(bash, f"{sleepers.command}; echo alive", memory_mb=64, processes=8, disk_mb=2)
        try:
            sleepers.wait_for(1)
            for limit, (limits, script) in PLAIN.items():
                assert_stopped(bash(f"{script}; echo finished", **limits), limit)
            assert len(sleepers.alive()) == 1
        finally:
            for sleeper in sleepers.alive():
                sleeper.terminate()
    result = quiet.result()
    assert (result.limit, result.exit_status) == (None, 0) and result.output.endswith(b"alive\n")


@ways(WAYS)
@pytest.mark.parametrize("case", DISGUISED)
def test_a_disguised_excess_is_stopped_and_named(bash, case):
    limits, script = DISGUISED[case]
    assert_stopped(bash(f"{script}; echo finished", **limits), case.partition("-")[0])


@ways(WAYS)
def test_waiting_costs_no_cpu_time_and_shared_pages_count_once(bash):
    assert bash("sleep 0.4", cpu_seconds=0.2) == Result(0, b"")
    script = "import os, time; x = b'x' * (40 << 20); os.fork(); os.fork(); time.sleep(0.2)"
    assert bash(f'python -Sc "{script}"', memory_mb=100) == Result(0, b"")


@ways(f"{WAYS} bubblewrap:cold landlock:cold podman:cold docker:command")
def test_no_file_variable_or_server_of_the_host_is_in_reach(bash, tmp_path, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "private")
    (tmp_path / "outside").write_text("private")
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        result = bash(f"cat {tmp_path}/outside; env; echo > /dev/tcp/127.0.0.1/{server.getsockname()[1]}; echo tried")
        with pytest.raises(BlockingIOError):
            server.accept()
    assert b"private" not in result.output and result.output.endswith(b"tried\n")


@ways(f"{WAYS} bubblewrap:cold landlock:cold old-landlock:command old-landlock:warm old-landlock:cold")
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


def test_a_signal_to_every_process_would_be_refused():
    """It asks the broker for its verdict, and sends no signal."""
    with pytest.raises(ProcessLookupError):
        Broker(-1, [], mark=1)._check_signal(-1)
