"""A Ray cluster on loopback: a head with no cores, and nodes that can be killed."""

import contextlib
import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.servers import free_port

# Ray then takes 127.0.0.1 for the machine's address, and reports to nobody.
ON_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
# Authentication is set up as the docs say.
_DOCS = (Path(__file__).parents[2] / "docs/sandbox.md").read_text().replace("SECRET", secrets.token_hex(32))
ON_LOOPBACK |= dict(re.findall(r"(RAY_AUTH_\w+)=(\w+)", "".join(re.findall(r"^export RAY.*", _DOCS, re.MULTILINE))))
# The command `ray`, but it lets a second node join though Ray is kept on loopback. It leaves out the head's API server,
# which would ask metadata servers and tell Ray's makers that reports are off.
_RAY = """
import types
from ray._private.node import Node
Node.start_api_server = lambda *_, **__: None
from ray.scripts import scripts
scripts.ray_constants = types.SimpleNamespace(**vars(scripts.ray_constants) | {"ENABLE_RAY_CLUSTER": True})
scripts.main()
"""


class Cluster:
    def __init__(self, **variables):
        self._variables = ON_LOOPBACK | variables
        self._folder, self._started, port = tempfile.mkdtemp(prefix="ray-"), [], free_port()
        self.address = f"127.0.0.1:{port}"
        head = ["--head", f"--port={port}", f"--temp-dir={self._folder}", "--include-dashboard=false"]
        self._start("--num-cpus=0", *head)

    def add_node(self):
        return self._start("--num-cpus=1", f"--address={self.address}")

    def kill(self, process):
        with contextlib.suppress(psutil.NoSuchProcess):
            for each in [*psutil.Process(process.pid).children(recursive=True), process]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    each.kill()
        process.wait()

    def close(self):
        for process in reversed(self._started):
            if process.returncode is None:
                self.kill(process)
        shutil.rmtree(self._folder, ignore_errors=True)

    def _start(self, *flags):
        command = [sys.executable, "-c", _RAY, "start", "--block", "--node-ip-address=127.0.0.1"]
        command += ["--num-gpus=0", f"--object-store-memory={80 << 20}", "--min-worker-port=0", "--max-worker-port=0"]
        command += ["--dashboard-agent-listen-port=0", *flags]
        log = Path(self._folder, f"{len(self._started)}.log")
        variables = self._variables | {"PYTHONUNBUFFERED": "1"}
        with log.open("w") as output:
            process = subprocess.Popen(command, env=os.environ | variables, stdout=output, stderr=output)
        self._started.append(process)
        deadline = time.monotonic() + 120
        while "Ray runtime started" not in (said := log.read_text()):
            assert process.poll() is None and time.monotonic() < deadline, said
            time.sleep(0.1)
        return process
