"""A real emulator of Cloud Storage on loopback. With its variable set, no client looks for credentials."""

import itertools
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.servers import free_port
from tfrl import storage

_numbers = itertools.count()


@pytest.fixture(scope="session")
def emulator():
    port = free_port()
    command = [sys.executable, Path(__file__).with_name("emulator.py"), "start", "--host=127.0.0.1", f"--port={port}"]
    with subprocess.Popen([*command, "--in-memory", "--quiet", "--default-bucket=tests"]) as server:
        try:
            deadline = time.monotonic() + 60
            while True:
                assert server.poll() is None and time.monotonic() < deadline
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.05)
            os.environ["STORAGE_EMULATOR_HOST"] = f"http://127.0.0.1:{port}"  # It stays, as the clients do.
            yield
        finally:
            server.kill()


@pytest.fixture
def bucket(emulator):
    return storage.locate(f"gs://tests/{next(_numbers)}")
