"""Passes the learner's weights to the sampler: a whole copy on each host, rounded as the model would round them."""

import dataclasses
import functools

import jax
import jax.numpy as jnp

from tfrl.model import sharding
from tfrl.model.transformer import Model, Weights


def sampling_model(model: Model, host: int) -> Model:
    """The model on one host's devices."""
    if model.mesh is None:
        return model
    return dataclasses.replace(model, mesh=sharding.of_host(sharding.by_host(model.mesh, model.architecture), host))


def needs_copy(model: Model, weights: Weights) -> bool:
    """Otherwise the sampler can read the learner's own arrays, until an update consumes them."""
    return bool(model.mesh) or any(leaf.dtype != _dtype(model, leaf) for leaf in jax.tree.leaves(weights))


def hand_over(model: Model, weights: Weights, host: int) -> Weights:
    """A copy of all weights, the trained ones or the frozen ones. On a mesh, every host must call this."""
    if model.mesh is None:
        return jax.tree.map(lambda leaf: jnp.array(leaf, _dtype(model, leaf), copy=True), weights)

    def own(spread: jax.Array, where: jax.sharding.NamedSharding) -> jax.Array:
        shards = [shard.data for shard in spread.addressable_shards]
        return jax.make_array_from_single_device_arrays(spread.shape, where, shards)

    return jax.tree.map(own, spread_to_hosts(model, weights), sampling_model(model, host).shardings(weights))


def shapes(model: Model, weights: Weights, host: int) -> Weights:
    """Of what `hand_over` gives."""
    cast = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, _dtype(model, leaf)), weights)
    if model.mesh is None:
        return cast
    return jax.tree.map(lambda x, where: x.update(sharding=where), cast, sampling_model(model, host).shardings(weights))


@functools.partial(jax.jit, static_argnames="model")
def spread_to_hosts(model: Model, weights: Weights) -> Weights:
    assert model.mesh
    by_host = dataclasses.replace(model, mesh=sharding.by_host(model.mesh, model.architecture))
    cast = jax.tree.map(lambda leaf: jnp.array(leaf, _dtype(model, leaf), copy=True), weights)
    # Cast first, so that half as much travels.
    cast = jax.lax.optimization_barrier(jax.lax.with_sharding_constraint(cast, model.shardings(weights)))
    return jax.lax.with_sharding_constraint(cast, by_host.shardings(weights))


def _dtype(model: Model, leaf: jax.Array) -> jnp.dtype:
    """The model rounds a matrix before it uses it, but not a norm's scale."""
    return jnp.dtype(model.operands) if leaf.ndim > 1 else leaf.dtype
