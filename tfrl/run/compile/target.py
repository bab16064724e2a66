"""From a topology's name to devices that programs can be compiled for, though not run on."""

import contextlib
import importlib.util
import math
import os
import re
from dataclasses import dataclass
from typing import Any

import jax
from jax.experimental import topologies

from tfrl.errors import InputError
from tfrl.model.config import GPU_SHARE

# A chip's GiB as Google lists them, less up to one that is left to the runtime.
_TPU_GIB = {"v4": 31.75, "v5e": 15.75, "v5p": 94.75, "v6e": 31.0}
_CHIPS_A_HOST = 4
_MOST_SIMULATED = 512
# With these, the TPU library asks no metadata server about its machine.
_NO_HARDWARE = {
    "TPU_SKIP_MDS_QUERY": "1",
    "TPU_ACCELERATOR_TYPE": "v5litepod-4",
    "TPU_WORKER_HOSTNAMES": "localhost",
    "TPU_WORKER_ID": "0",
}


@dataclass(frozen=True)
class Target:
    devices: tuple[Any, ...]
    limit_bytes: int  # Of one device.
    simulated: bool  # CPU devices stand in for them, and the CPU's compiler for theirs.

    @property
    def host_size(self) -> int | None:
        """Simulated devices do not know their hosts."""
        return _CHIPS_A_HOST if self.simulated else None


def find_target(topology: str) -> Target:
    """A TPU slice such as `v5e:8x8`, or one GPU with its memory in GiB, such as `gpu:24`."""
    if gpu := re.fullmatch(r"gpu:([1-9]\d{0,2})", topology):
        return Target(_simulate(1), int(GPU_SHARE * int(gpu[1]) * 2**30), simulated=True)
    tpu = re.fullmatch(r"(\w+):([1-9]\d?(?:x[1-9]\d?){1,2})", topology)
    sides = [int(side) for side in tpu[2].split("x")] if tpu else []
    chips = math.prod(sides)
    if not tpu or tpu[1] not in _TPU_GIB or (chips > 1 and chips % _CHIPS_A_HOST):
        raise InputError(
            f"the topology {topology!r} is not known. Give a TPU ({', '.join(_TPU_GIB)}) with its shape, such as "
            "v5e:4x4 or v5p:2x2x2, or a GPU with its GiB of memory, such as gpu:24"
        )
    limit = int(_TPU_GIB[tpu[1]] * 2**30)
    if importlib.util.find_spec("libtpu") is None:
        return Target(_simulate(chips), limit, simulated=True)
    for name, value in _NO_HARDWARE.items():
        os.environ.setdefault(name, value)
    try:
        return Target(tuple(topologies.get_topology_desc(topology, "tpu").devices), limit, simulated=False)
    except jax.errors.JaxRuntimeError as error:
        raise InputError(f"there is no TPU slice {topology}: {str(error).splitlines()[0]}") from None


def _simulate(count: int) -> tuple[Any, ...]:
    if count > _MOST_SIMULATED:
        raise InputError(f"more than {_MOST_SIMULATED} chips need the TPU compiler. Install tfrl's extra `tpu`")
    with contextlib.suppress(RuntimeError):  # JAX has started, and may have enough.
        jax.config.update("jax_num_cpu_devices", count)
    if len(devices := jax.devices("cpu")) < count:
        raise InputError(f"JAX has started with {len(devices)} CPU devices, and {count} are needed. Use a new process")
    return tuple(devices[:count])
