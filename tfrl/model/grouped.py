"""A product in which each group of neighbouring rows has a matrix of its own.

Only a TPU's compiler has a kernel for that. Elsewhere `ragged_dot` multiplies every row with every matrix, so a loop
takes one tile of one group at a time.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from tfrl.model import device
from tfrl.model.products import project, rounded, rows_of, storage, transposed

Sizes = Int[Array, " groups"]

_LEAST_TILE, _MOST_TILE = 8, 512


def grouped(
    x: Float[Array, "rows inputs"], kernels: Float[Array, "groups outputs inputs"], sizes: Sizes, operands: Any
) -> Float[Array, "rows outputs"]:
    """The groups lie in order from the first row on. Rows after the last give zeros, and cost next to nothing."""
    if not device.choices().ragged_dot:
        return _tiled(x, kernels, sizes, jnp.dtype(operands))
    used = jnp.arange(len(x))[:, None] < sizes.sum()
    y = jax.lax.ragged_dot(jnp.where(used, x, 0).astype(operands), kernels.astype(operands).mT, sizes)
    return jnp.where(used, y, 0).astype(x.dtype)


def _tile(rows: int, groups: int) -> int:
    """The mean size of a group, rounded up."""
    return min(-(-rows // (groups * _LEAST_TILE)) * _LEAST_TILE, _MOST_TILE)


_Visit = Callable[[Array, Array, Array, Bool[Array, "tile 1"], list[Array]], Array]


def _over_tiles(visit: _Visit, start: Array, sizes: Sizes, *arrays: Array) -> Array:
    """Folds `visit(result, group, first row, which rows are the group's, tiles of the arrays)`, in the rows' order."""
    tile = _tile(len(arrays[0]), len(sizes))
    counts = -(-sizes // tile)
    row_ends, tile_ends = jnp.cumsum(sizes), jnp.cumsum(counts)
    padded = [_as_stored(jnp.pad(x, ((0, tile), (0, 0)))) for x in arrays]

    def step(number: Array, result: Array) -> Array:
        group = (tile_ends <= number).sum()
        first = row_ends[group] - sizes[group] + tile * (number - tile_ends[group] + counts[group])
        tiles = [
            jax.lax.dynamic_slice_in_dim(p, first, tile).view(x.dtype) for p, x in zip(padded, arrays, strict=True)
        ]
        return visit(result, group, first, (first + jnp.arange(tile) < row_ends[group])[:, None], tiles)

    return jax.lax.fori_loop(0, tile_ends[-1], step, start)


def _as_stored(x: Array) -> Array:
    return x.view(storage(x.dtype))


def _by_rows(product: Callable[[Array, Array], Array], x: Array, kernels: Array, sizes: Sizes, width: int) -> Array:
    """A tile may reach into the next group, whose own tiles then overwrite those rows."""

    def visit(y: Array, group: Array, first: Array, own: Array, tiles: list[Array]) -> Array:
        # The barrier keeps XLA from moving a copy of all kernels, in another type, before the loop.
        rows = product(tiles[0], rows_of(*jax.lax.optimization_barrier((kernels, group))))
        return jax.lax.dynamic_update_slice_in_dim(y, _as_stored(jnp.where(own, rows, 0).astype(x.dtype)), first, 0)

    start = jnp.zeros((len(x) + _tile(len(x), len(sizes)), width), storage(x.dtype))
    return _over_tiles(visit, start, sizes, x)[: len(x)].view(x.dtype)


@functools.partial(jax.jit, static_argnames="operands")  # Traced once for all layers.
def _product(x: Array, kernels: Array, sizes: Sizes, operands: Any) -> Array:
    return _by_rows(lambda rows, kernel: project(rows, kernel, operands), x, kernels, sizes, kernels.shape[1])


@functools.partial(jax.jit, static_argnums=0)
def _backward(operands: Any, saved: tuple[Array, Array, Sizes], d_y: Array) -> tuple[Array, Array, None]:
    """The kernels' gradient has a loop to itself, which the compiler drops where they are frozen."""
    x, kernels, sizes = saved

    def dot(a: Array, b: Array) -> Array:
        return jnp.matmul(rounded(a, operands), rounded(b, operands), preferred_element_type=jnp.float32)

    def visit(total: Array, group: Array, first: Array, own: Array, tiles: list[Array]) -> Array:
        part = dot(transposed(jnp.where(own, tiles[0], 0), operands), tiles[1])
        return jax.lax.dynamic_update_index_in_dim(total, total[group] + part, group, 0)

    d_kernels = _over_tiles(visit, jnp.zeros(kernels.shape, jnp.float32), sizes, d_y, x)
    return _by_rows(dot, d_y, kernels, sizes, x.shape[1]), d_kernels.astype(kernels.dtype), None


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def _tiled(x: Array, kernels: Array, sizes: Sizes, operands: Any) -> Array:
    return _product(x, kernels, sizes, operands)


_tiled.defvjp(
    lambda x, kernels, sizes, operands: (_product(x, kernels, sizes, operands), (x, kernels, sizes)), _backward
)
