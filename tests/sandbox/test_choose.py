import asyncio
import subprocess
import sys

import pytest

from tfrl.errors import InputError, RunError
from tfrl.sandbox.choose import SandboxConfig, choose_backend, try_backends
from tfrl.sandbox.protocol import Limits


@pytest.mark.parametrize("backend", ["bubblewrap"], indirect=True)
def test_bubblewrap_comes_first_even_inside_an_event_loop(backend):
    async def choose():
        return choose_backend(SandboxConfig())

    assert asyncio.run(choose()).name == backend.name


@pytest.mark.parametrize("backend", ["landlock"], indirect=True)
def test_a_missing_or_refused_bubblewrap_gives_way_to_landlock(backend, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert try_backends() == {"bubblewrap": "bwrap is not installed", "landlock": ""}
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: no permission' >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    assert choose_backend(SandboxConfig()).name == backend.name
    with pytest.raises(RunError, match="bwrap: no permission"):
        choose_backend(SandboxConfig("bubblewrap"))


def test_without_a_sandbox_one_line_names_the_way_forward(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(RunError, match=r"Linux machine or VM.*--set=sandbox\.backend=unisolated") as error:
        choose_backend(SandboxConfig())
    assert "\n" not in str(error.value)


def test_running_without_isolation_warns_every_time(caplog):
    for _ in range(2):
        assert choose_backend(SandboxConfig("unisolated")).name == "unisolated"
    assert [record.levelname for record in caplog.records] == ["WARNING"] * 2


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"backend": "chroot"}, "backend"),
        ({"workers": -1}, "workers"),
        ({"limits": Limits(disk_mb=0)}, "disk_mb"),
        ({"limits": Limits(cpu_seconds=float("nan"))}, "cpu_seconds"),
    ],
)
def test_a_bad_setting_is_named(fields, named):
    with pytest.raises(InputError, match=named):
        SandboxConfig(**fields)


def test_the_sandbox_does_not_import_jax():
    script = "import sys, tfrl.sandbox.choose; print('jax' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script]) == b"False\n"
