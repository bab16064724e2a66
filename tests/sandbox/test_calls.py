"""A warm call equals a cold one, and leaves nothing for the next."""

import asyncio
import dataclasses
import gc
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import tfrl
from tfrl.sandbox import cold
from tfrl.sandbox.local import LocalBackend
from tfrl.sandbox.protocol import Limits, PathError, Program, Result, SandboxError

everywhere = pytest.mark.parametrize("backend", ["bubblewrap", "landlock", "old-landlock"], indirect=True)
EXECUTE = Program(
    (
        ("first", "import os, random\nIMPORTED_IN, NOTES = os.getpid(), []"),
        ("second", "import first, sys\ndef main(report): exec(sys.stdin.read(), {**vars(first), 'report': report})"),
    )
)
SEALED = dataclasses.replace(EXECUTE, sealed=True)


def warm(backend, script, program=EXECUTE, files=None, **limits):
    return asyncio.run(backend.call(program, files or {}, Limits(**limits), script.encode()))


def plain(backend, script, program=EXECUTE, files=None, **limits):
    return asyncio.run(cold.call(backend, program, files or {}, Limits(**limits), script.encode()))


@pytest.fixture
def runners():
    """Finds the process that forks, for each runner that this test started. Other tests' backends may still be warm."""
    earlier = set(psutil.Process().children(recursive=True))

    def runners():
        ours = [one for one in set(psutil.Process().children(recursive=True)) - earlier if _is_runner(one)]
        return sorted((one for one in ours if one.parent() not in [*ours, *earlier]), key=lambda one: one.pid)

    return runners


def _is_runner(process):
    try:
        return process.cmdline()[1:] == list(cold.runner()[1:])
    except psutil.Error:
        return False


INTERPRETER = """
import site, sys
print(sys.path, sys.flags, sys.executable, site.getsitepackages(), hash("a"), sorted(os.environ), os.umask(0))
"""
PROCESS = """
import resource, signal, sys, traceback
print(sorted(sys.modules), len(traceback.extract_stack()), os.getsid(0) == os.getpid(), os.get_inheritable(report))
print([resource.getrlimit(limit) for limit in (resource.RLIMIT_CPU, resource.RLIMIT_FSIZE, resource.RLIMIT_NOFILE)])
print([signal.getsignal(number) for number in range(1, 32)], os.listdir("."), os.stat(".").st_mode)
print([fd for fd in range(99) if os.path.exists(f"/proc/self/fd/{fd}")])
"""
HONEST = """
import asyncio, shutil, subprocess, tempfile, threading
thread = threading.Thread(target=print, args=["thread"])
thread.start(), thread.join(), asyncio.run(asyncio.sleep(0))
with tempfile.TemporaryDirectory() as folder:
    shutil.move(shutil.copy("d/a", folder), "moved")
with subprocess.Popen(["sleep", "9"]) as child:
    child.kill()
print(child.returncode, subprocess.check_output(["cat", "moved"]))
"""


@everywhere
def test_a_warm_call_equals_a_cold_one(backend):
    for script, limits, expected in (
        ("os.write(report, b'r'); print(os.path.basename(os.getcwd()))", {}, Result(0, b"workspace\n", None, b"r")),
        ("os.write(report, b'r'); os.abort()", {}, Result(134, b"", None, b"r")),
        ("os.write(report, b'r'); __import__('time').sleep(9)", {"wall_seconds": 1}, Result(137, b"", "time", b"r")),
        ("for _ in range(20): os.write(report, bytes(1 << 20))", {}, Result(137, b"", "output", bytes(16 << 20))),
        ("os.write(report, bytes(1 << 21))", {"disk_mb": 1}, Result(0, b"", None, bytes(1 << 21))),
        ("raise SystemExit(4)" + " " * 300_000, {}, Result(4, b"")),
        (HONEST, {}, Result(0, b"thread\n-9 b'a'\n")),
        ("os.rename('d/a', 'moved')", {}, None),
        ("1 / 0", {}, None),
        (PROCESS, {"cpu_seconds": 7}, None),
    ):
        files = {"d/a": b"a", "ctypes.py": b"raise SystemExit('shadowed')"}
        result = warm(backend, script, files=files, **limits)
        assert result == plain(backend, script, files=files, **limits) == (expected or result)
    assert warm(backend, "print(IMPORTED_IN == os.getpid())").output == b"False\n"


def test_a_program_runs_as_under_an_ordinary_python(backend, box):
    assert warm(backend, INTERPRETER) == box.python("import os, sys; del sys.path[0]" + INTERPRETER)


def test_what_an_import_prints_or_raises_is_part_of_each_result(backend):
    noisy = Program((("noisy", "print('imported')\ndef main(report): print('called')"),))
    assert [warm(backend, "", noisy) for _ in range(2)] == [Result(0, b"imported\ncalled\n")] * 2
    result = warm(backend, "", Program((("broken", "import no_such_module"),)))
    assert result.exit_status == 1 and result.output.endswith(b"No module named 'no_such_module'\n")
    with pytest.raises(PathError):
        warm(backend, "", noisy, {"a": b"", "../b": b""})
    assert not list(Path(backend.scratch.path).rglob("a"))


@everywhere
def test_an_import_that_uses_temporary_files_stays_warm(backend):
    source = """
import contextlib, os, tempfile
with tempfile.NamedTemporaryFile() as file, contextlib.suppress(PermissionError):
    os.chmod(file.name, 0o600)
IMPORTED_IN = os.getpid()
def main(report): print(IMPORTED_IN == os.getpid())
"""
    assert warm(backend, "", Program((("p", source),)), wall_seconds=20) == Result(0, b"False\n")


MULTIPROCESSING = b"""
import multiprocessing
from multiprocessing import shared_memory
if __name__ == "__main__":
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(pool.map(abs, [-1, -2]))
    memory = shared_memory.SharedMemory(create=True, size=1)
    print(multiprocessing.Value("i", 3).value, shared_memory.SharedMemory(memory.name).size)
    memory.unlink()
"""


def test_multiprocessing_works(backend):
    result = warm(backend, "os.system('python a.py')", files={"a.py": MULTIPROCESSING})
    assert result == Result(0, b"[1, 2]\n[1, 2]\n3 1\n")


def test_shared_memory_is_private(backend, open_box, tmp_path):
    (tmp_path / "outside").write_text("private")
    name = f"/dev/shm/test-{os.getpid()}"
    first, second = open_box(), open_box()
    assert first.python(f"import os; os.open({name!r}, os.O_RDWR | os.O_CREAT | os.O_EXCL)") == Result(0, b"")
    assert not os.path.exists(name)
    reopen = "import os; os.open({!r}, os.O_RDWR | os.O_NOFOLLOW)".format
    assert [box.python(reopen(name)).exit_status for box in (first, second)] == [0, 1]
    first.bash(f"ln -s {tmp_path}/outside $TMPDIR/../shm/link")
    for path in ("/dev/shm/link", f"/dev/shm/../..{tmp_path}/outside"):
        assert first.python(reopen(path)).exit_status == 1


LOOK = """
import socket
folders = [".", os.environ["TMPDIR"], "/dev/shm" if os.getcwd() == "/workspace" else "../shm"]
for folder in folders:
    status = os.stat(folder)
    print(os.listdir(folder), status.st_mode, status.st_size, status.st_mtime > 9, os.listxattr(folder))
print(NOTES, os.environ.get("NOTE"), os.umask(0), os.nice(0))
if os.getcwd() == "/workspace":
    socket.socket().bind(("127.0.0.1", 5000))
    print(os.stat("/dev/pts").st_mode, open("/proc/net/dev").read())
"""


@pytest.mark.parametrize(
    "script",
    [
        "NOTES.append(1); os.environ['NOTE'] = '1'; os.umask(7); os.nice(1)",
        "for folder in folders: open(folder + '/a', 'w'); os.utime(folder, (1, 1)); os.chmod(folder, 0o1500)",
        "for number in range(300): open(f'{number:099}', 'w')",
        "os.setxattr('.', 'user.note', b'1')",
        "os.chmod('/dev/pts', 0o700)",
        "s = socket.create_server(('127.0.0.1', 5000)); c = socket.create_connection(s.getsockname()); s.accept()",
    ],
    ids=["memory", "folders", "size", "attribute", "terminals", "port"],
)
def test_nothing_passes_to_the_next_call(backend, script):
    before = warm(backend, LOOK)
    assert before.exit_status == 0
    warm(backend, "\n".join([*LOOK.splitlines()[:3], script]))
    assert warm(backend, LOOK) == before


def test_each_call_draws_other_random_numbers(backend):
    assert len({warm(backend, "print(random.random())").output for _ in range(3)}) == 3


@pytest.mark.parametrize("backend", ["bubblewrap"], indirect=True)
def test_a_later_call_finds_nothing_of_an_earlier_one_in_its_memory(backend):
    search = """
import re
pattern, found = re.compile(b"[s]ecret-[0-9]"), 0
with open("/proc/self/mem", "rb", 0) as memory:
    for line in open("/proc/self/maps").readlines():
        start, end = (int(address, 16) for address in line.split()[0].split("-"))
        if line.split()[1] == "rw-p":
            found += len(pattern.findall(os.pread(memory.fileno(), end - start, start)))
print(found > 0)
"""
    script = "os.write(report, b'secret-1'); print(open('a').read())" + search
    assert warm(backend, script, files={"a": b"secret-2"}).output == b"secret-2\nTrue\n"
    assert warm(backend, search).output == b"False\n"


PRY = """
import ctypes
libc, buffer = ctypes.CDLL(None), ctypes.create_string_buffer(1)
def opens(path):
    try:
        return os.open(path, os.O_WRONLY) > 0
    except OSError:
        return False
def pry(pid):
    span = (ctypes.c_size_t * 2)(ctypes.addressof(buffer), 1)
    print(
        any([opens(f"/proc/{pid}/mem"), opens(f"/proc/{pid}/fd/1")]),
        libc.process_vm_readv(pid, span, *map(ctypes.c_long, (1, ctypes.addressof(span), 1, 0))) == 1,
        libc.syscall(438, os.pidfd_open(pid), 1, 0) > 0,  # pidfd_getfd
    )
"""


@pytest.mark.parametrize("call", [warm, plain])
def test_a_sealed_program_is_closed_to_its_descendants(backend, call):
    script = PRY + "if os.fork(): os.wait()\nelse: pry(os.getppid())"
    assert call(backend, script, SEALED).output == b"False False False\n"
    assert call(backend, script).output.startswith(b"True ")


@pytest.mark.parametrize("call", [warm, plain])
def test_the_forks_of_a_sealed_program_cannot_hide_their_files(backend, call):
    script = """
import ctypes, time
if not os.fork():
    print(ctypes.CDLL(None).prctl(4, 0))
    for _ in range(3):
        os.write(os.open(".", os.O_TMPFILE | os.O_WRONLY), bytes(1_500_000))
time.sleep(9)
"""
    assert call(backend, script, SEALED, disk_mb=2) == Result(137, b"-1\n", "disk")


@everywhere
def test_a_call_cannot_touch_the_process_that_it_was_forked_from(backend):
    script = f"""{PRY}
import resource, signal
assert os.getppid() == IMPORTED_IN
pry(IMPORTED_IN)
for attempt in (
    lambda: os.kill(IMPORTED_IN, signal.SIGKILL),
    lambda: os.killpg(IMPORTED_IN, signal.SIGSTOP),
    lambda: signal.pidfd_send_signal(os.pidfd_open(IMPORTED_IN), signal.SIGKILL),
    lambda: resource.prlimit(IMPORTED_IN, resource.RLIMIT_AS, (1, 1)),
    lambda: os.setpriority(os.PRIO_PROCESS, IMPORTED_IN, 9),
):
    try:
        attempt()
        print("done")
    except OSError:
        pass
"""
    assert [warm(backend, script) for _ in range(2)] == [Result(0, b"False False False\n")] * 2


def test_no_process_outlives_its_call_or_its_cancellation(backend, sleepers):
    assert warm(backend, f"os.system({sleepers.scattered + 'sleep 0.1'!r})") == Result(0, b"")
    assert not sleepers.alive()

    request = f"os.system({sleepers.scattered + sleepers.command!r})".encode()
    asyncio.run(sleepers.cancel(backend.call(EXECUTE, {}, Limits(), request)))
    assert warm(backend, "print(1)").output == b"1\n"


@pytest.mark.parametrize("generations", [0, 1], ids=["runner", "warden"])
def test_a_kill_from_outside_fails_one_call_at_most(backend, runners, sleepers, generations):
    def kill():
        (runner,) = runners()
        outermost = next(one for one in runner.parents() if one.ppid() == os.getpid())
        [runner, *runner.parents()][generations].kill()
        return outermost

    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(warm, backend, f"os.system({sleepers.scattered + sleepers.command!r})")
        sleepers.wait_for(4)
        kill()
        with pytest.raises(SandboxError, match="killed from outside"):
            running.result()
    assert not sleepers.alive()
    assert warm(backend, "print(1)").output == b"1\n"
    outermost, deadline = kill(), time.monotonic() + 60
    while not os.waitid(os.P_PID, outermost.pid, os.WEXITED | os.WNOWAIT | os.WNOHANG):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    assert warm(backend, "print(2)").output == b"2\n"


def test_runners_are_bounded_and_end_with_their_backend(backend, runners):
    own = LocalBackend(backend.isolation, workers=1)
    for number in range(6):
        assert warm(own, "", Program((("p", f"def main(report): print({number})"),))).output == b"%d\n" % number
    assert len(alive := runners()) == 4
    scratch = own.scratch.path
    del own
    gc.collect()
    assert not psutil.wait_procs(alive, 20)[1] and not os.path.exists(scratch)


def test_runners_end_with_a_killed_owner(backend, sleepers, tmp_path):
    driver = f"""
import asyncio
from tfrl.sandbox.choose import SandboxConfig, choose_backend
from tfrl.sandbox.protocol import Limits, Program
backend = choose_backend(SandboxConfig({backend.name!r}))
for script in ("true", {sleepers.scattered + sleepers.command!r}):
    program = Program((("p", f"import os\\ndef main(report): os.system({{script!r}})"),))
    asyncio.run(backend.call(program, {{}}, Limits(), b""))
"""
    environ = {**os.environ, "TMPDIR": str(tmp_path), "PYTHONPATH": str(Path(tfrl.__file__).parents[1])}
    with subprocess.Popen([sys.executable, "-c", driver], env=environ) as owner:
        try:
            sleepers.wait_for(4)
            descendants = psutil.Process(owner.pid).children(recursive=True)
        finally:
            owner.send_signal(signal.SIGKILL)
    for _ in range(400):
        if not (descendants := [one for one in descendants if _runs(one)]):
            break
        psutil.wait_procs(descendants, 0.05)
    assert not descendants


def _runs(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_calls_from_any_thread_respect_the_workers_and_leak_nothing(backend, runners):
    async def several(count, script):
        calls = (backend.call(EXECUTE, {"d/a": b"%d" % n}, Limits(), script.encode()) for n in range(count))
        return [result.output for result in await asyncio.gather(*calls)]

    def census():
        wardens = [runner.parent() for runner in runners()]
        readable = wardens if os.getuid() == 0 else []
        files = sorted(Path(backend.scratch.path).rglob("*"))
        return wardens, [one.num_fds() for one in readable], files, threading.active_count()

    script = "import time; print(time.time()); time.sleep(0.2); print(time.time())"
    spans = [[float(line) for line in output.split()] for output in asyncio.run(several(4, script))]
    assert max(sum(start <= moment < end for start, end in spans) for moment, _ in spans) <= 2
    before, descriptors = census(), psutil.Process().num_fds()
    with ThreadPoolExecutor(2) as threads:
        outputs = list(threads.map(asyncio.run, [several(100, "print(open('d/a').read())") for _ in range(3)]))
    assert outputs == [[b"%d\n" % number for number in range(100)]] * 3
    assert census() == before and len(before[0]) == 2
    assert psutil.Process().num_fds() <= descriptors  # A collection may close some of an earlier test's.
    assert all(len(runner.children(recursive=True)) <= 1 for runner in runners())
