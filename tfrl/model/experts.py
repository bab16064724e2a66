"""A mixture of experts: each token passes through the few MLPs that a router picks, and none is ever dropped."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec
from jaxtyping import Array, Float, Int

from tfrl.model import sharding
from tfrl.model.architecture import Experts
from tfrl.model.grouped import Form, Matrices, grouped
from tfrl.model.spec import Spec

Chosen = Int[Array, "tokens active"]
Routes = Int[Array, "sparse_layers rows tokens active"]
Mlps = tuple[Matrices, Matrices]
"""The experts' gate and up, and their down."""


def route(experts: Experts, logits: Float[Array, "tokens experts"]) -> tuple[Float[Array, "tokens active"], Chosen]:
    weight, chosen = jax.lax.top_k(jax.nn.softmax(logits.astype(jnp.float32)), experts.active)
    return weight / weight.sum(axis=-1, keepdims=True) if experts.normalized else weight, chosen


def mark(routes: Routes, position: Int[Any, "rows tokens"]) -> Int[Array, "rows tokens"]:
    """A hash, never 0, of the set of experts that a token got in one layer. Its position says in which."""
    picked = jnp.take_along_axis(routes, (position % len(routes))[None, ..., None], axis=0)[0].astype(jnp.uint32)
    spread = (picked + 1) * jnp.uint32(0x9E3779B1)
    spread = (spread ^ (spread >> 15)) * jnp.uint32(0x85EBCA6B)
    return (spread.sum(axis=-1) >> 16).astype(jnp.int32) + 1


def mix(
    model: Spec, matrices: Mlps, glu: Callable[..., Array], x: Array, weight: Array, chosen: Chosen, rows: int
) -> Float[Array, "tokens hidden"]:
    """On a mesh, a device applies its own experts to its own tokens, and the devices that share tokens add up.

    Those that have other tokens gather their experts, as FSDP does with any weight.
    """

    form = Form(model.operands, model.lora.scale if model.lora else None)

    def on_device(matrices: Mlps, first: Array, x: Array, weight: Array, chosen: Chosen) -> Array:
        count, active = len(matrices[0].kernel), chosen.shape[1]
        own = (chosen - first[0]).ravel()
        own = jnp.where((own >= 0) & (own < count), own, count)
        order, sizes = jnp.argsort(own), jnp.bincount(own, length=count + 1)[:count]
        ordered = jnp.repeat(x, active, axis=0).at[order].get(unique_indices=True)
        y = grouped(form, glu(*jnp.split(grouped(form, ordered, matrices[0], sizes), 2, axis=-1)), matrices[1], sizes)
        y = y.at[jnp.argsort(order)].get(unique_indices=True).reshape(len(x), active, -1)
        return (y * weight[..., None]).sum(axis=1).astype(x.dtype)[None]

    if (mesh := model.mesh) is None:
        return on_device(matrices, jnp.zeros(1, int), x, weight, chosen)[0]
    count = len(matrices[0].kernel)
    by_rows = sharding.AXES["rows"] if rows % sharding.ways(mesh, "rows") == 0 else ()
    free = [axis for axis in sharding.AXES["experts"] if axis not in by_rows]
    while count % (ways := math.prod(mesh.shape[axis] for axis in free)):
        free.pop()
    experts, tokens = tuple(free) or None, by_rows or None
    specs = (*[PartitionSpec(experts)] * 2, *[PartitionSpec(tokens)] * 3)
    mapped = jax.shard_map(
        on_device, mesh=mesh, in_specs=specs, out_specs=PartitionSpec(experts, tokens), check_vma=False
    )
    matrices = jax.tree.map(lambda matrix: matrix.astype(model.operands), matrices)  # So that half as much travels.
    return mapped(matrices, jnp.arange(0, count, count // ways), x, weight, chosen).sum(axis=0)
