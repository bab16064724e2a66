import os
import subprocess
import sys

import pytest

from tfrl.cli import process

COMPILE = """
from tfrl.cli import process
process.keep_compilations()
import jax
hits = []
jax.monitoring.register_event_listener(lambda event, **_: hits.append(event.endswith("cache_hits")))
print(jax.jit(lambda x: x * 3)(2), any(hits))
"""
RESTART = """
import os, sys
from tfrl.cli import process
process.restart_with_tuned_malloc()
print(os.environ["GLIBC_TUNABLES"], sys.argv[1:])
"""


def output(program, *arguments, **variables):
    kept = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    done = subprocess.run([sys.executable, "-c", program, *arguments], env=kept | variables, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    return done.stdout.decode().strip()


def test_a_second_process_loads_what_the_first_compiled(tmp_path):
    variables = {"XDG_CACHE_HOME": str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    assert [output(COMPILE, **variables) for _ in range(2)] == ["6 False", "6 True"]
    assert list(tmp_path.glob("tfrl/compiled/*-cache"))


def test_the_users_cache_stays_and_an_impossible_one_is_left_off(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "mine")
    process.keep_compilations()
    assert os.environ["JAX_COMPILATION_CACHE_DIR"] == "mine"
    (tmp_path / "file").touch()
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    process.keep_compilations()
    assert "JAX_COMPILATION_CACHE_DIR" not in os.environ


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("", "glibc.malloc.hugetlb=1"),
        ("glibc.malloc.check=0", "glibc.malloc.hugetlb=1:glibc.malloc.check=0"),
        ("glibc.malloc.hugetlb=0", "glibc.malloc.hugetlb=0"),
    ],
)
def test_a_restart_keeps_the_arguments_and_the_users_options(given, expected):
    assert output(RESTART, "a b", "--c", GLIBC_TUNABLES=given) == f"{expected} ['a b', '--c']"


def test_only_a_trainer_without_an_accelerator_keeps_what_it_frees(tmp_path):
    program = """
import sys
from tfrl.cli import process
process.restart_with_tuned_malloc(sys.argv[1] == "train")
block = bytearray(b"x") * 2**27
del block
print(int(open("/proc/self/statm").read().split()[1]) * 4096 > 2**27)
"""
    assert [output(program, command, GLIBC_TUNABLES="") for command in ("train", "eval")] == ["True", "False"]
    (tmp_path / "jax_plugins").mkdir()
    assert output(program, "train", GLIBC_TUNABLES="", PYTHONPATH=str(tmp_path)) == "False"
