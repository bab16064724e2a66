"""This process's one connection to Ray, which lasts until it ends or asks for another cluster."""

import contextlib
import importlib
import logging
import os
import socket
import time
from collections.abc import Iterator
from typing import Any
from unittest import mock

import ray

from tfrl.errors import InputError, RunError

_log = logging.getLogger(__name__)

_ACCESS = "ray._private.authentication.authentication_utils"
_STORE_BYTES = 256 << 20  # Only messages pass through it.
_connected: str | None = None


def connect(address: str, wait_seconds: float, in_use: bool) -> None:
    """Without an address it starts a Ray on loopback, unless the program has connected to one by itself."""
    global _connected
    if ray.is_initialized():
        if address == (_connected or ""):
            if _connected is None:
                _require_token("The Ray of this program", _has_token_mode())
            return
        if in_use or _connected is None:
            raise InputError(f"sandbox.ray_address is {address!r}, but this process is using another Ray")
        ray.shutdown()
    _require_token("Ray in this process", _has_token_mode())
    if address:
        _await_head(address, wait_seconds)
    try:
        with contextlib.nullcontext({"address": address}) if address else _on_loopback() as options:
            ray.init(log_to_driver=False, logging_level=logging.ERROR, **options)
    except Exception as error:
        raise RunError(f"Cannot {f'join Ray at {address}' if address else 'start Ray'}: {error}") from error
    if address and _has_token_mode():
        try:
            _require_token(f"The Ray at {address}", _head_has_token_mode(wait_seconds))
        except BaseException:
            ray.shutdown()
            raise
    _connected = address


def _has_token_mode() -> bool:
    try:
        return bool(importlib.import_module(_ACCESS).is_token_auth_enabled())
    except ImportError:
        raise InputError(f"Ray {ray.__version__} has no authentication. Install 2.52 or later") from None


def _head_has_token_mode(seconds: float) -> bool:
    """An older head without it lets in a client that has a token. One with it lets in no node that has none."""
    # A lambda travels by value, so the head need not import tfrl.
    ask = ray.remote(lambda: importlib.import_module(_ACCESS).is_token_auth_enabled())
    try:
        on_head = ask.options(num_cpus=0, resources={"node:__internal_head__": 0.001})
        return bool(ray.get(on_head.remote(), timeout=max(seconds, 60)))
    except ray.exceptions.RayError as error:
        raise RunError(f"Cannot ask Ray's head whether it checks tokens: {error}") from error


def _require_token(which: str, has_it: bool) -> None:
    if has_it:
        return
    danger = f"{which} has no authentication, so whoever reaches its ports can run code as you"
    if os.environ.get("RAY_AUTH_MODE", "").lower() != "disabled":
        raise InputError(f"{danger}. Set RAY_AUTH_MODE=token on every machine, before Ray is started or imported")
    _log.warning("RAY_AUTH_MODE=disabled: %s.", danger)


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
