"""Runs each part in a process of its own, so that it has the whole device, its own peak of memory and its own crash."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from tfrl import config as configs
from tfrl import outputs, storage
from tfrl.report.progress import Progress
from tfrl.run.bench.accelerator.config import AcceleratorConfig

_RESULT = outputs.document("a result of this benchmark", lambda found: found.keys() >= {"failed", "machine", "small"})
_ERROR_CHARS = 3000
_OF_TESTBED = ("steps", "episodes", "heldout_before", "heldout_after", "seconds", "error")
_ENOUGH_STEPS, _LEARNED = 12, 0.5  # On a CPU, the test bed has by then gone from none of its tasks to nearly all.


def bench_accelerator(config: AcceleratorConfig, out: str | Path = "accelerator.json") -> dict[str, Any]:
    """Writes the result to `out` after each part. A part that fails has an "error", and is named under "failed"."""
    configs.validate(config)
    began, out, names = time.monotonic(), outputs.claim(out, _RESULT), ("machine", *config.parts)
    result: dict[str, Any] = {"failed": []}
    with Progress(len(names), label="bench") as progress:
        for done, name in enumerate(names, start=1):
            seconds = min(config.seconds - (time.monotonic() - began), config.seconds / 2)
            result[name] = found = _run(name, config, seconds)
            if "error" in found:
                result["failed"].append(name)
            if config.small is None:
                config = replace(config, small=found.get("platform") == "cpu")
            result |= {"small": config.small, "seconds": time.monotonic() - began}
            storage.write_atomic(out, storage.to_json(result, indent=2))
            progress.update(done)
    return result | {"out": str(out)}


def _run(name: str, config: AcceleratorConfig, seconds: float) -> dict[str, Any]:
    if name != "testbed":
        threads = {"NPROC": "4"} if name == "kernels" else {}  # JAX's interpreter of TPU kernels deadlocks on one.
        return _python([f"{__package__}.parts", name, json.dumps(configs.to_json(config))], seconds, **threads)
    with tempfile.TemporaryDirectory(prefix="tfrl-bench-") as folder:
        flags = [f"--workdir={folder}", f"--set=steps={config.testbed_steps}", "--json"]
        found = _python(["tfrl", "train", "--recipe=testbed", *flags], seconds)
    if config.testbed_steps >= _ENOUGH_STEPS and found.get("heldout_after", 1) < _LEARNED:
        found["error"] = f"it solved under {_LEARNED:.0%} of the held-out tasks"
    return {name: found[name] for name in _OF_TESTBED if name in found}


def _python(module_and_arguments: list[str], seconds: float, **environ: str) -> dict[str, Any]:
    command = [sys.executable, "-P", "-m", *module_and_arguments]
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=max(seconds, 0), env=os.environ | environ
        )
    except subprocess.TimeoutExpired as late:
        said = (late.stderr or b"").decode(errors="replace").strip()[-_ERROR_CHARS:]
        return {"error": f"it did not end in {max(seconds, 0):.0f} s. Raise `seconds`", "stderr": said}
    said = done.stderr.strip()[-_ERROR_CHARS:]
    if done.returncode:
        return {"error": f"status {done.returncode}: {said}"}
    found = json.loads(done.stdout.splitlines()[-1])
    # A plug-in that fails to load only warns, and JAX takes the CPU.
    return found | {"stderr": said} if "platform" in found else found
