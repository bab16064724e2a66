"""What this machine can do."""

import contextlib
import importlib.metadata
import platform
from typing import Any

import jax
import psutil

import tfrl
from tfrl.errors import InputError, RunError
from tfrl.run.preflight import working_backend
from tfrl.sandbox.choose import SandboxConfig, try_backends, try_engines


def doctor() -> dict[str, Any]:
    """`sandbox` names the backend that a run would choose. Where there is none, `advice` says what to do."""
    try:
        sandbox, advice = working_backend(SandboxConfig()).name, None
    except (InputError, RunError) as error:
        sandbox, advice = None, str(error)
    versions = {"tfrl": tfrl.__version__, "jax": jax.__version__, "python": platform.python_version()}
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        versions["ray"] = importlib.metadata.version("ray")  # All machines of a fleet need the same.
    return {
        "devices": [f"{device.platform}:{device.id} ({device.device_kind})" for device in jax.devices()],
        "sandbox": sandbox,
        "advice": advice,
        "backends": {name: problem or "works" for name, problem in try_backends().items()},
        "engines": {name: problem or "works" for name, problem in try_engines().items()},
        "cores": psutil.cpu_count(),
        "memory_bytes": psutil.virtual_memory().total,
        "versions": versions,
    }
