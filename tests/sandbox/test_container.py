"""The container sandbox. The tests that are imported run here again, in podman."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.images import build_image, stale_names
from tests.sandbox.test_commands import (  # noqa: F401
    test_a_crash_is_a_result,
    test_large_input_neither_blocks_nor_must_be_read,
)
from tests.sandbox.test_environments import commit, put, start
from tests.sandbox.test_isolation import (  # noqa: F401
    IMPORT_PATH,
    test_a_command_has_no_capability,
    test_a_server_on_the_host_hears_nothing,
    test_another_process_cannot_be_read_signalled_or_limited,
    test_no_variable_or_descriptor_is_inherited,
    test_ordinary_work_is_not_hindered,
)
from tests.sandbox.test_lifetime import (  # noqa: F401
    test_background_processes_end_with_the_command,
    test_cancelling_kills_the_tree,
)
from tests.sandbox.test_workspace import test_a_snapshot_can_be_restored_again_and_again  # noqa: F401
from tfrl.errors import InputError, RunError
from tfrl.sandbox.choose import SandboxConfig, choose_backend
from tfrl.sandbox.protocol import Environment, Limits, Program, Result, SandboxError


@pytest.fixture
def backend(podman):
    return podman


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """An image whose project has moved on from the commit, and holds a virtual environment."""
    folder, empty = tmp_path_factory.mktemp("project"), tmp_path_factory.mktemp("empty")
    base = commit(folder, {"calc.py": "bug", "setup.py": "base"})
    commit(folder, {"calc.py": "answer"})
    put(folder, {"setup.py": "set up", ".venv/pyvenv.cfg": "", ".venv/activate": "export B=activated"})
    put(empty, {"python": ""})
    files = {"/testbed": folder, "/usr/local/bin/python": empty / "python"}  # No Python in it works.
    image = build_image("tfrl-project", files, ["A=image", "PYTHONHOME=/nowhere"])
    return Environment(image, "/testbed", base, activate=". .venv/activate")


def containers(sleepers):
    """The engine's client for the container in which the sleepers run, and that container's name."""
    conmon = next(one for one in sleepers.alive()[0].parents() if one.name() == "conmon").cmdline()
    name = conmon[conmon.index("-n") + 1]
    clients = [one for one in psutil.process_iter(["cmdline"]) if f"--name={name}" in (one.info["cmdline"] or ())]
    return clients, name


def wait_until_removed(name):
    deadline = time.monotonic() + 30
    while not subprocess.run(["podman", "container", "exists", name]).returncode:
        assert time.monotonic() < deadline, "The container is still there."
        time.sleep(0.1)


def test_an_image_goes_to_the_engine_under_any_backend(sandboxes, project):
    box = start(sandboxes, project, {"new": b""})
    result = box.bash("pwd; echo $A $B; ls -A; touch /new /.tfrl/new .venv/new 2>/dev/null || echo refused")
    assert result.output == b"/testbed\nimage activated\n.venv\ncalc.py\nnew\nsetup.py\nrefused\n"
    assert box.files() == {"calc.py": b"bug", "new": b"", "setup.py": b"set up"}
    snapshot = box.snapshot()
    box.bash("echo changed > calc.py")
    box.restore(snapshot)
    assert box.bash("cat calc.py").output == b"bug"
    box.close()


def test_what_is_missing_is_named(backend, project):
    for environment, message in [
        (Environment("tfrl-tests/absent:1"), "podman pull docker.io/tfrl-tests/absent:1"),
        (Environment("Not A Name"), "not the name of an image"),
        (Environment(project.image, "/absent"), "no folder /absent"),
        (Environment(project.image, "/testbed", "f" * 40), "no commit"),
        (Environment(project.image, "testbed"), "full path"),
        (Environment(project.image, python="python3"), "environment.activate"),
    ]:
        with pytest.raises(InputError, match=message):
            asyncio.run(backend.require(environment))


def test_a_missing_engine_is_the_machines_failure(sandboxes, monkeypatch, tmp_path):
    backend = choose_backend(SandboxConfig())
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(RunError, match="docker is not installed"):
        choose_backend(SandboxConfig("docker"))
    with pytest.raises(SandboxError, match="Install podman or Docker"):
        asyncio.run(backend.require(Environment("any")))


def test_a_program_is_called_in_the_image(backend):
    source = "import os, sys\ndef main(report): os.write(report, sys.executable.encode() + os.read(0, 9))"
    result = asyncio.run(backend.call(Program((("main", source),)), {}, Limits(), b"!"))
    assert result.report == b"/usr/local/bin/python!"


def test_neither_the_host_nor_the_warden_is_in_reach(box, tmp_path):
    (tmp_path / "outside").write_text("private")
    script = f"cat {tmp_path}/outside /proc/1/environ /proc/$PPID/environ; echo > /proc/1/fd/1; echo > /proc/$PPID/fd/1"
    assert box.bash(f"({script}) 2>/dev/null; find /.tfrl -name site-packages").output == b""
    assert box.bash("kill -9 $PPID 1 2>/dev/null; kill -STOP $PPID 2>/dev/null; exit 3") == Result(3, b"")
    assert box.run(["cat"], bytes(range(256))).output == bytes(range(256))


def test_one_commands_use_is_not_charged_to_the_next(open_box):
    box = open_box(memory_mb=64, disk_mb=2)
    assert box.python("import time; x = b'x' * (128 << 20); time.sleep(9)").limit == "memory"
    assert box.bash("true") == Result(0, b"")
    assert box.bash("head -c 5000000 /dev/zero > /dev/shm/big; sleep 9").limit == "disk"


@pytest.mark.parametrize("victim", ["client", "container"])
def test_a_container_killed_from_outside_is_an_error(box, sleepers, victim):
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(box.bash, sleepers.command)
        sleepers.wait_for(1)
        clients, name = containers(sleepers)
        if victim == "container":
            subprocess.run(["podman", "kill", name], check=True, stdout=subprocess.DEVNULL)
        else:
            for client in clients:
                client.kill()
        with pytest.raises(SandboxError, match="killed from outside"):
            running.result()
    assert not sleepers.alive()
    wait_until_removed(name)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_no_container_outlives_the_owner(backend, sleepers, number):
    driver = f"""
import asyncio, signal
from tfrl.sandbox.choose import *
signal.signal(signal.SIGINT, signal.default_int_handler)
async def main():
    box = await LocalBackend(Unisolated()).open({{}}, Limits(), Environment({backend.image!r}))
    await box.run(["bash", "-c", {sleepers.scattered + sleepers.command!r}])
from tfrl.sandbox.isolation import Unisolated
asyncio.run(main())
"""
    environ = {**os.environ, "PYTHONPATH": IMPORT_PATH}
    with subprocess.Popen([sys.executable, "-c", driver], env=environ, stderr=subprocess.DEVNULL) as owner:
        try:
            sleepers.wait_for(4)
            clients, name = containers(sleepers)
        finally:
            owner.send_signal(number)
    sleepers.wait_for(0)
    wait_until_removed(name)
    _, alive = psutil.wait_procs(clients, 10)
    assert all(one.status() == psutil.STATUS_ZOMBIE for one in alive)


def test_the_docker_client_copies_a_project_and_names_a_missing_image(docker, project):
    with pytest.raises(InputError, match="docker pull tfrl-tests/absent"):
        asyncio.run(docker.require(Environment("tfrl-tests/absent")))
    box = start(docker, project)
    assert box.bash("cat calc.py") == Result(0, b"bug")
    box.close()


def test_the_tests_remove_only_old_images_of_their_own():
    def listed(names, label, created=0):
        return {"Names": names, "Labels": label and {"tfrl_test_name": label}, "Created": created}

    listing = [
        listed(["localhost/base:1"], "localhost/base:1"),
        listed(["localhost/a/b:latest", "localhost/kept:1"], "a/b:latest", created=1),
        listed(["localhost/recent:1"], "localhost/recent:1", created=99_000),
        listed(["localhost/derived:1"], "localhost/base:1"),
        listed(["localhost/tfrl-test-base:theirs"], None),
        listed(None, "localhost/moved:1"),
    ]
    assert stale_names(listing, now=100_000) == ["a/b:latest", "localhost/base:1"]
