"""A Ray cluster on loopback: a head with no cores, and nodes that can be killed."""

import contextlib
import os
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


class Cluster:
    def __init__(self):
        self._folder, self._started, port = tempfile.mkdtemp(prefix="ray-"), [], free_port()
        self.address = f"127.0.0.1:{port}"
        head = ["--head", f"--port={port}", f"--temp-dir={self._folder}", "--include-dashboard=false"]
        # Without this file in its home, a head asks metadata servers which cloud it is in.
        Path(self._folder, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        self._start("--num-cpus=0", *head, HOME=self._folder)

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

    def _start(self, *flags, **variables):
        command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", "--node-ip-address=127.0.0.1"]
        command += ["--num-gpus=0", f"--object-store-memory={80 << 20}", "--min-worker-port=0", "--max-worker-port=0"]
        command += ["--dashboard-agent-listen-port=0", *flags]
        log = Path(self._folder, f"{len(self._started)}.log")
        variables |= ON_LOOPBACK | {"PYTHONUNBUFFERED": "1"}
        with log.open("w") as output:
            process = subprocess.Popen(command, env=os.environ | variables, stdout=output, stderr=output)
        self._started.append(process)
        deadline = time.monotonic() + 120
        while "Ray runtime started" not in (said := log.read_text()):
            assert process.poll() is None and time.monotonic() < deadline, said
            time.sleep(0.1)
        return process
