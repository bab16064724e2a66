import asyncio
import functools
import os
import shutil
import subprocess
import time

import psutil
import pytest

from tests.images import build_image
from tfrl.sandbox.choose import SandboxConfig, choose_backend, try_backends
from tfrl.sandbox.isolation import Bubblewrap, Landlock, Unisolated
from tfrl.sandbox.local import LocalBackend
from tfrl.sandbox.protocol import Limits

ISOLATIONS = {
    "bubblewrap": Bubblewrap(),
    "landlock": Landlock(),
    "old-landlock": Landlock(newest_abi=1),
    "unisolated": Unisolated(),
}
faults = functools.cache(try_backends)


class Blocking:
    """Calls a sandbox's methods, each in an event loop of its own."""

    def __init__(self, sandbox):
        self.sandbox = sandbox

    def __getattr__(self, name):
        return lambda *arguments: asyncio.run(getattr(self.sandbox, name)(*arguments))

    def bash(self, script):
        return self.run(["bash", "-c", script])

    def python(self, script):
        return self.run(["python", "-c", script])


@pytest.fixture(scope="module")
def podman():
    return choose_backend(SandboxConfig("podman", workers=2, image=build_image("tfrl-plain", {})))


@pytest.fixture(scope="module")
def docker(docker_socket):
    """Docker's client, with podman's service as its engine."""
    if not shutil.which("docker"):
        pytest.skip("docker is not installed.")
    image, settings = build_image("tfrl-plain", {}), docker_socket.with_name("containers.conf")
    settings.write_text('[containers]\ndefault_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]\n')
    command = ["podman", "--runtime=runc", "system", "service", "--time=600", f"unix://{docker_socket}"]
    with subprocess.Popen(command, env={**os.environ, "CONTAINERS_CONF": str(settings)}) as server:
        try:
            deadline = time.monotonic() + 30
            while not docker_socket.exists():
                assert server.poll() is None and time.monotonic() < deadline
                time.sleep(0.02)
            yield choose_backend(SandboxConfig("docker", workers=2, image=image))
        finally:
            server.terminate()


@pytest.fixture(params=["bubblewrap", "landlock"])
def backend(request):
    if request.param not in ISOLATIONS:
        return request.getfixturevalue(request.param)
    isolation = ISOLATIONS[request.param]
    if fault := faults().get(isolation.name):
        pytest.skip(fault)
    return LocalBackend(isolation, workers=2)


@pytest.fixture
def open_box(backend):
    boxes = []

    def open_box(files=None, **limits):
        boxes.append(Blocking(asyncio.run(backend.open(files or {}, Limits(**{"wall_seconds": 30, **limits})))))
        return boxes[-1]

    yield open_box
    for box in boxes:
        box.close()


@pytest.fixture
def box(open_box):
    return open_box()


class Sleepers:
    """A `sleep` command that can be told from any other on the machine, and that ends by itself."""

    def __init__(self):
        self.seconds = f"40.{os.getpid()}{time.monotonic_ns()}"
        self.command = f"sleep {self.seconds}"
        self.scattered = f"{self.command} & setsid {self.command} & (setsid bash -c '{self.command} &' &);"

    def alive(self):
        return [one for one in psutil.process_iter(["cmdline"]) if one.info["cmdline"] == ["sleep", self.seconds]]

    async def cancel(self, work):
        """Cancels `work` once it runs the scattered sleepers and one more, and checks that none is left."""
        task = asyncio.create_task(work)
        await asyncio.to_thread(self.wait_for, 4)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert not self.alive()

    def wait_for(self, count):
        deadline = time.monotonic() + 20
        while len(self.alive()) != count:
            assert time.monotonic() < deadline, f"{len(self.alive())} are running, not {count}"
            time.sleep(0.02)


@pytest.fixture
def sleepers():
    return Sleepers()
