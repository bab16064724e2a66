"""Nothing outlives a command, its cancellation or its owner."""

import asyncio
import os
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import tfrl
from tfrl.sandbox.protocol import Limits, SandboxError
from tfrl.sandbox.scratch import Scratch

pytestmark = pytest.mark.parametrize("backend", ["bubblewrap", "landlock", "unisolated"], indirect=True)


def test_background_processes_end_with_the_command(box, sleepers):
    assert box.bash(f"{sleepers.scattered} sleep 0.1; echo done").output == b"done\n"
    assert not sleepers.alive()


def test_cancelling_kills_the_tree(box, sleepers):
    asyncio.run(sleepers.cancel(box.sandbox.run(["bash", "-c", f"{sleepers.scattered} {sleepers.command}"])))
    assert box.bash("echo again").output == b"again\n"


def test_closing_kills_the_tree_and_removes_the_workspace(backend, box, sleepers):
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(box.bash, sleepers.command)
        sleepers.wait_for(1)
        box.close()
        assert not sleepers.alive()
        assert isinstance(running.exception(), SandboxError)
    assert not list(Path(backend.scratch.path).rglob("workspace"))
    with pytest.raises(SandboxError, match="closed"):
        box.bash("true")


@pytest.mark.parametrize("which", [0, -1], ids=["outermost", "innermost"])
def test_a_sandbox_killed_from_outside_is_an_error(box, sleepers, which):
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(box.bash, f"{sleepers.scattered} {sleepers.command}")
        sleepers.wait_for(4)
        ours = psutil.Process().children(recursive=True)
        chain = [one for one in reversed(sleepers.alive()[0].parents()) if one in ours and one.name() != "bash"]
        chain[which].kill()
        with pytest.raises(SandboxError, match="killed from outside"):
            running.result()
    assert not sleepers.alive()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_nothing_outlives_the_owner(backend, sleepers, number, tmp_path, monkeypatch):
    driver = f"""
import asyncio, signal
from tfrl.sandbox.choose import *
signal.signal(signal.SIGINT, signal.default_int_handler)
async def main():
    box = await choose_backend(SandboxConfig({backend.name!r})).open({{"a": b""}}, Limits())
    await box.run(["bash", "-c", {sleepers.scattered + sleepers.command!r}])
asyncio.run(main())
"""
    environ = {**os.environ, "TMPDIR": str(tmp_path), "PYTHONPATH": str(Path(tfrl.__file__).parents[1])}
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with subprocess.Popen([sys.executable, "-c", driver], env=environ, stderr=subprocess.DEVNULL) as owner:
        try:
            sleepers.wait_for(4)
            Scratch()
            assert list(tmp_path.rglob("a")), "A live owner's workspace was swept."
            descendants = psutil.Process(owner.pid).children(recursive=True)
        finally:
            owner.send_signal(number)
        owner.wait(20)
    sleepers.wait_for(0)
    for _ in range(400):
        if not (descendants := [one for one in descendants if _runs(one)]):
            break
        psutil.wait_procs(descendants, 0.05)
    assert not descendants
    assert bool(os.listdir(tmp_path)) == (number == signal.SIGKILL)
    Scratch()
    assert not os.listdir(tmp_path)


def _runs(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_workers_bound_the_commands_in_any_event_loop(backend):
    async def interval():
        box = await backend.open({}, Limits())
        result = await box.run(["bash", "-c", "date +%s%N; sleep 0.05; date +%s%N"])
        await box.close()
        return [int(line) for line in result.output.split()]

    async def several():
        return await asyncio.gather(*(interval() for _ in range(4)))

    descriptors = psutil.Process().num_fds()
    for _ in range(2):
        spans = asyncio.run(several())
        assert max(sum(start <= moment < end for start, end in spans) for moment, _ in spans) <= 2
    assert psutil.Process().num_fds() <= descriptors
