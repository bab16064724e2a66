"""From a topology's name to devices that programs can be compiled for, though not run on."""

import importlib.util
import os
import re
from dataclasses import dataclass
from typing import Any

import jax
from jax.experimental import topologies

from tfrl.errors import InputError
from tfrl.model.config import GPU_SHARE

_USABLE_GIB = {"v4": 30.75, "v5e": 15.75, "v5p": 95.74, "v6e": 31.24}  # As the compiler's own refusals give them.
_GPU_STAND_IN = "v5p:2x2x1"  # Its chips are large, so the compiler takes no extra steps to save memory.
# With these, the TPU library asks no metadata server about its machine, and shares that machine with other processes.
_NO_HARDWARE = {
    "TPU_SKIP_MDS_QUERY": "1",
    "TPU_ACCELERATOR_TYPE": "v5litepod-4",
    "TPU_WORKER_HOSTNAMES": "localhost",
    "TPU_WORKER_ID": "0",
    "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
}


@dataclass(frozen=True)
class Target:
    backend: str  # Whose choices the programs make.
    devices: tuple[Any, ...]
    limit_bytes: int  # Of one device.


def find_target(topology: str) -> Target:
    """A TPU slice such as `v5e:8x8`, or one GPU with its memory in GiB, such as `gpu:24`."""
    if gpu := re.fullmatch(r"gpu:([1-9]\d{0,2})", topology):
        return Target("gpu", _devices(_GPU_STAND_IN)[:1], int(GPU_SHARE * int(gpu[1]) * 2**30))
    tpu = re.fullmatch(r"(\w+):[1-9]\d?(x[1-9]\d?){1,2}", topology)
    if not tpu or tpu[1] not in _USABLE_GIB:
        raise InputError(
            f"the topology {topology!r} is not known. Give a TPU ({', '.join(_USABLE_GIB)}) with its shape, such as "
            "v5e:4x4 or v5p:2x2x2, or a GPU with its GiB of memory, such as gpu:24"
        )
    return Target("tpu", _devices(topology), int(_USABLE_GIB[tpu[1]] * 2**30))


def _devices(topology: str) -> tuple[Any, ...]:
    if importlib.util.find_spec("libtpu") is None:
        raise InputError("compile needs the TPU compiler, which runs on any x86-64 Linux. Install tfrl's extra `tpu`")
    for name, value in _NO_HARDWARE.items():
        os.environ.setdefault(name, value)
    try:
        return tuple(topologies.get_topology_desc(topology, "tpu").devices)
    except jax.errors.JaxRuntimeError as error:
        raise InputError(f"there is no TPU slice {topology}: {str(error).splitlines()[0]}") from None
