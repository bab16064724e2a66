"""One table from the logical axes of arrays to the axes of a mesh. It serves weights, optimizer, batch and cache."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from tfrl.errors import InputError
from tfrl.model.architecture import Architecture
from tfrl.model.config import MeshShape

AXES: dict[str, tuple[str, ...]] = {
    "rows": ("data", "fsdp"),  # Of a batch.
    "embed": ("fsdp",),  # The side of a weight that meets the residual stream.
    "features": ("tensor",),  # The residual stream itself.
    "heads": ("tensor",),
    "mlp": ("tensor",),
    "vocab": ("tensor",),
    "experts": ("tensor", "fsdp"),
}
_NAMES = ("data", "fsdp", "tensor")
_host_size: ContextVar[int | None] = ContextVar("host_size", default=None)


@contextlib.contextmanager
def hosts_of(size: int | None) -> Iterator[None]:
    """Takes this process's devices for those of hosts with `size` each, in order to compile for those."""
    token = _host_size.set(size)
    try:
        yield
    finally:
        _host_size.reset(token)


def _host_of(device: Any) -> int:
    return device.id // size if (size := _host_size.get()) else device.process_index


def make_mesh(shape: MeshShape, architecture: Architecture, devices: Sequence[Any]) -> Mesh:
    """Host by host, so that a row of a batch belongs to one host."""
    devices = sorted(devices, key=lambda device: (_host_of(device), device.id))
    fsdp = shape.fsdp or max(len(devices) // (shape.data * shape.tensor), 1)
    if shape.data * fsdp * shape.tensor != len(devices):
        raise InputError(
            f"mesh: data={shape.data}, fsdp={shape.fsdp} and tensor={shape.tensor} do not multiply to the number of "
            f"devices, which is {len(devices)}. With fsdp=0, it takes those that the other two leave"
        )
    local = len(devices) // len({_host_of(device) for device in devices})
    if local % shape.tensor or architecture.head_groups % shape.tensor:
        raise InputError(
            f"mesh.tensor is {shape.tensor}. It must divide both a host's {local} devices and the model's "
            f"{architecture.head_groups} groups of key-value heads"
        )
    return Mesh(np.array(devices).reshape(shape.data, fsdp, shape.tensor), _NAMES)


def by_host(mesh: Mesh, architecture: Architecture) -> Mesh:
    """The same devices with a whole copy of the weights on each host, split by heads as far as that goes."""
    hosts = host_count(mesh)
    tensor = math.gcd(mesh.size // hosts, architecture.head_groups)
    return Mesh(mesh.devices.reshape(hosts, -1, tensor), _NAMES)


def of_host(mesh: Mesh, host: int) -> Mesh:
    """One host's part of a mesh from `by_host`."""
    return Mesh(mesh.devices[host : host + 1], _NAMES)


def host_count(mesh: Mesh | None) -> int:
    return len({_host_of(device) for device in mesh.devices.flat}) if mesh else 1


def ways(mesh: Mesh | None, axis: str) -> int:
    """Into how many parts a logical axis is split."""
    return math.prod(mesh.shape[name] for name in AXES[axis]) if mesh else 1


def named(mesh: Mesh, shape: Sequence[int], axes: Sequence[str | None] = ()) -> NamedSharding:
    """An axis stays whole if it has no name, if its length cannot be split evenly, or if an earlier one came first."""
    split: list[tuple[str, ...]] = []
    for length, axis in zip(shape, axes, strict=False):
        fits = axis and length % ways(mesh, axis) == 0 and not any(set(AXES[axis]) & set(each) for each in split)
        split.append(AXES[axis] if axis and fits else ())
    return NamedSharding(mesh, PartitionSpec(*(each or None for each in split)))


def constrain(mesh: Mesh | None, x: jax.Array, *axes: str | None) -> jax.Array:
    return jax.lax.with_sharding_constraint(x, named(mesh, x.shape, axes)) if mesh else x


def per_shard(mesh: Mesh | None, function: Callable[..., Any], axes: Sequence[Any], like: Sequence[int]) -> Any:
    """`function` on each device's own part of its arguments, whose axes are `axes`.

    It gives a tuple, whose arrays are split as the arguments at the places in `like` are.
    """
    if mesh is None:
        return function

    def mapped(*arguments: Any) -> Any:
        specs = tuple(
            named(mesh, argument.shape, names).spec if names else PartitionSpec()
            for argument, names in zip(arguments, axes, strict=True)
        )
        outputs = tuple(specs[place] for place in like)
        return jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=outputs, check_vma=False)(*arguments)

    return mapped


def place(shape: Sequence[int], sharding: NamedSharding, read: Callable[[Any], np.ndarray]) -> jax.Array:
    """Asks `read` for each of this host's shards, by its index into the whole."""
    return jax.make_array_from_callback(tuple(shape), sharding, read).block_until_ready()


def on_host(x: jax.Array | np.ndarray) -> np.ndarray:
    """The whole array. If other hosts have parts of it, they must all call this."""
    if not isinstance(x, jax.Array) or x.is_fully_addressable or x.is_fully_replicated:
        return np.asarray(x)
    assert isinstance(x.sharding, NamedSharding)
    return np.asarray(jax.device_put(x, NamedSharding(x.sharding.mesh, PartitionSpec())))
