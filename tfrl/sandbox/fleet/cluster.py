"""This process's one connection to Ray, which lasts until it ends or asks for another cluster."""

import contextlib
import logging
import os
import socket
import time
from collections.abc import Iterator
from typing import Any
from unittest import mock

import ray

from tfrl.errors import InputError, RunError

_STORE_BYTES = 256 << 20  # Only messages pass through it.
_connected: str | None = None


def connect(address: str, wait_seconds: float, in_use: bool) -> None:
    """Without an address it starts a Ray on loopback, unless the program has connected to one by itself."""
    global _connected
    if ray.is_initialized():
        if address == (_connected or ""):
            return
        if in_use or _connected is None:
            raise InputError(f"sandbox.ray_address is {address!r}, but this process is using another Ray")
        ray.shutdown()
    if address:
        _await_head(address, wait_seconds)
    try:
        with contextlib.nullcontext({"address": address}) if address else _on_loopback() as options:
            ray.init(log_to_driver=False, logging_level=logging.ERROR, **options)
    except Exception as error:
        raise RunError(f"Cannot {f'join Ray at {address}' if address else 'start Ray'}: {error}") from error
    _connected = address


@contextlib.contextmanager
def _on_loopback() -> Iterator[dict[str, Any]]:
    """The options of a Ray that neither listens on the network nor calls out. Ray has no setting for either."""
    os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")  # For its processes.
    with (
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        # Even with the dashboard and the usage reports off, that server asks three clouds' metadata servers.
        mock.patch("ray._private.node.Node.start_api_server"),
    ):
        yield {"address": "local", "include_dashboard": False, "num_gpus": 0, "object_store_memory": _STORE_BYTES}


def _await_head(address: str, seconds: float) -> None:
    """Ray itself would try for many minutes."""
    host, _, port = address.rpartition(":")
    deadline = time.monotonic() + seconds
    while True:
        try:
            socket.create_connection((host, int(port)), timeout=min(seconds, 10)).close()
            return
        except OSError as error:
            if time.monotonic() > deadline:
                raise RunError(
                    f"Nothing answered at sandbox.ray_address={address} in sandbox.node_wait_seconds={seconds:g} "
                    f"({error}). Run `ray start --head` there"
                ) from error
            time.sleep(0.5)
