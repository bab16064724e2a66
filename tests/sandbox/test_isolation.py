"""Every probe aims at a file, a server or a process that the test itself made."""

import os
import shutil
import socket
import subprocess
import tempfile
import venv
from pathlib import Path

import pytest

import tfrl

pytestmark = pytest.mark.parametrize("backend", ["bubblewrap", "landlock", "old-landlock"], indirect=True)
IMPORT_PATH = str(Path(tfrl.__file__).parents[1])


@pytest.mark.parametrize(
    ("family", "kind", "address"),
    [
        ("AF_INET", "SOCK_STREAM", ("127.0.0.1", 0)),
        ("AF_INET", "SOCK_DGRAM", ("127.0.0.1", 0)),
        ("AF_UNIX", "SOCK_STREAM", "\0{}/abstract"),
        ("AF_UNIX", "SOCK_STREAM", "{}/path"),
        ("AF_UNIX", "SOCK_DGRAM", "{}/path"),
    ],
)
def test_a_server_on_the_host_hears_nothing(box, family, kind, address):
    with tempfile.TemporaryDirectory() as folder, socket.socket(getattr(socket, family), getattr(socket, kind)) as host:
        host.bind(address.format(folder) if isinstance(address, str) else address)
        host.setblocking(False)
        if kind == "SOCK_STREAM":
            host.listen()
        hear = (lambda: host.accept()[0].close()) if kind == "SOCK_STREAM" else (lambda: host.recv(1))
        script = f"""
from socket import *
for make in (socket, lambda *kind: socketpair(*kind)[0]):
    try:
        client = make({family}, {kind})
        client.connect({host.getsockname()!r})
        client.send(b"x")
    except OSError:
        pass
print("tried")
"""
        assert box.python(script).output == b"tried\n"
        with pytest.raises(BlockingIOError):
            hear()
        exec(script, {})  # The same script does reach it from outside.
        hear()


def test_host_files_and_other_sandboxes_are_out_of_reach(backend, open_box, tmp_path):
    outside = tmp_path / "outside.txt"
    outside.write_text("private")
    other = open_box({"theirs.txt": b"private"})
    (theirs,) = Path(backend.scratch.path).rglob("theirs.txt")
    box = open_box()
    for path in (outside, theirs):
        before = path.stat()
        result = box.bash(
            f"ln -s {path} link; ln {path} hard; cat {path} link hard; ls {path.parent} | sed s/^/private/;"
            f"echo x >> {path}; chmod 0 {path} link; touch -c {path} link; rm -f {path} link;"
            f"python -Sc 'import os; os.truncate(\"{path}\", 0)';"
            f"python -Sc 'import os; os.open(\"{path}\", os.O_TRUNC)'; echo tried"
        )
        assert b"private" not in result.output and result.output.endswith(b"tried\n")
        assert path.stat().st_ctime_ns == before.st_ctime_ns
        assert path.read_text() == "private"
    assert other.files() == {"theirs.txt": b"private"}


def test_a_thread_that_sets_its_scheduler_by_its_id_gets_no_error_and_no_effect(box):
    code = "import os; os.sched_setscheduler(os.getpid(), os.SCHED_BATCH, os.sched_param(0))"
    assert box.bash(f"python -Sc '{code}; print(os.sched_getscheduler(0))'").output == b"%d\n" % os.sched_getscheduler(
        0
    )


def test_another_process_cannot_be_read_signalled_or_limited(box):
    with subprocess.Popen([shutil.which("cat")], stdin=subprocess.PIPE, env={"TOKEN": "private"}) as decoy:
        assert b"private" not in box.bash(f"cat /proc/{decoy.pid}/environ").output
        assert box.bash(f"kill -9 {decoy.pid}").exit_status == 1
        assert box.python(f"import resource; resource.prlimit({decoy.pid}, 0, (1, 1))").exit_status == 1
        assert decoy.poll() is None


def test_no_variable_or_descriptor_is_inherited(box, monkeypatch, tmp_path):
    monkeypatch.setenv("API_TOKEN", "private")
    with open(tmp_path / "open", "w") as file:
        os.set_inheritable(file.fileno(), True)
        script = "import os; print(os.environ, [fd for fd in range(1024) if os.path.exists(f'/proc/self/fd/{fd}')])"
        output = box.python(script).output
    assert b"private" not in output
    assert output.endswith(b" [0, 1, 2]\n")


def test_a_command_has_no_capability(box):
    script = """
import ctypes, struct
sets = ctypes.create_string_buffer(b"x" * 24, 24)
print(ctypes.CDLL(None).capget(struct.pack("Ii", 0x20080522, 0), sets), any(sets.raw))
"""
    assert box.python(script).output == b"0 False\n"


def test_ordinary_work_is_not_hindered(open_box):
    box = open_box({"a.py": b"x = 1\n"})
    result = box.bash(
        "set -e; sed -i s/1/2/ a.py; printf '#!/bin/sh\\necho ran' > s; chmod +x s; ./s; touch -d @5 s; cp -p s t;"
        "stat -c '%a %Y' t; mkdir d; mv t d; awk '{print $3}' <(cat a.py) > /dev/stderr; mktemp > /dev/null;"
        "timeout 0.05 sleep 9 || echo $?; python -c 'import asyncio; asyncio.run(asyncio.sleep(0))'"
    )
    assert result.output == b"ran\n755 5\n2\n124\n"


def test_an_environment_is_read_only_and_its_checkout_is_hidden(backend, tmp_path):
    checkout = tmp_path / "checkout"
    venv.create(checkout / ".venv", symlinks=True)
    (checkout / "solution.py").write_text("private")
    (tmp_path / "key").write_text("private")
    (packages,) = checkout.glob(".venv/lib/*/site-packages")
    module = packages / "installed.py"
    module.write_text("print('imported')")
    (packages / "large").touch()
    os.truncate(packages / "large", 2**30)  # Sparse. The environment must not count towards the disk limit.
    before = module.stat()
    attempts = (
        f"cat {checkout}/solution.py {tmp_path}/key; echo >> {module}; chmod 0 {module}; touch {module} {packages}/new;"
        f"rm -f {module}; mv {checkout} {checkout}.moved"
    )
    driver = f"""
import asyncio
from tfrl.sandbox.isolation import *
from tfrl.sandbox.local import *
async def main():
    backend = LocalBackend({_source(backend)})
    box = await backend.open({{}}, Limits())
    for script in ({attempts!r}, "python -c 'import installed'"):
        result = await box.run(["bash", "-c", script])
        print(result.output.decode(), end=result.limit or "")
    result = await box.run(["bash", "-c", "echo > new"])
    print(result.limit or "", end="")
    program = Program((("p", "def main(report): import installed"),))
    for _ in range(2):  # Emptying a warm runner's /tmp must leave the environment, which may be mounted in it.
        print((await backend.call(program, {{}}, Limits(), b"")).output.decode(), end="")
asyncio.run(main())
"""
    environ = {**os.environ, "PYTHONPATH": IMPORT_PATH, "HOME": str(tmp_path)}
    output = subprocess.check_output([checkout / ".venv/bin/python", "-c", driver], env=environ, timeout=60)
    assert output.endswith(b"\n" + b"imported\n" * 3) and b"private" not in output
    assert module.stat().st_ctime_ns == before.st_ctime_ns
    assert sorted(os.listdir(packages)) == ["installed.py", "large"]


def _source(backend):
    return "Bubblewrap()" if backend.name == "bubblewrap" else repr(backend.isolation)
