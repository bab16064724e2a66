"""Decoding with JAX's paged-attention kernels, which read each sequence's pages where they lie.

Both kernels take the pool's own layout, and both can be interpreted, so tests compare them with `windows` on any
machine. JAX's ragged kernel for a TPU could also prefill, but it needs another layout and cannot be interpreted.
"""

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int

from tfrl.model import device
from tfrl.model.device import KERNEL_PAGE, PagedKernel

_STRIDE = 128  # Of a table's width, in pages: a multiple of what either kernel divides it into.
_GPU_TILE_BYTES = 2**14  # Of keys. With the values and two stages, that fits the shared memory of any GPU since Ampere.
_TPU_TILE_PAGES = 32
_TPU_TABLE = 2**17  # Entries, which must fit scalar memory.


class Pages(NamedTuple):
    """What each token of a pass attends to. Padding reads one token of the first sequence."""

    table: Int[np.ndarray, "tokens pages"]
    lengths: Int[np.ndarray, " tokens"]


def can_decode(head_dim: int, slots: int, context: int) -> bool:
    """Whether this device has a kernel for these sizes."""
    kernel = device.choices().paged_kernel
    if kernel == "tpu":
        return head_dim % 128 == 0 and slots * _width(context) <= _TPU_TABLE
    return kernel == "gpu" and head_dim in (16, 32, 64, 128, 256)


def plan(paths: Sequence[Sequence[int]], size: int, context: int) -> Pages:
    table, lengths = np.full((size, _width(context)), paths[0][0] // KERNEL_PAGE, np.int32), np.ones(size, np.int32)
    for row, path in enumerate(paths):
        pages = np.asarray(path[::KERNEL_PAGE]) // KERNEL_PAGE
        table[row, : len(pages)], lengths[row] = pages, len(path)
    return Pages(table, lengths)


def attention(
    kernel: PagedKernel | None,
    q: Float[Array, "tokens heads head_dim"],
    keys: Float[Array, "kv_heads blocks head_dim"],
    values: Float[Array, "kv_heads blocks head_dim"],
    pages: Pages,
) -> Float[Array, "tokens heads head_dim"]:
    """A CPU interprets the kernel."""
    head_dim = q.shape[-1]
    keys, values = (blocks.reshape(len(blocks), -1, KERNEL_PAGE, head_dim) for blocks in (keys, values))
    attend = _on_tpu if kernel == "tpu" else _on_gpu
    return attend((q * head_dim**-0.5).astype(keys.dtype), keys, values, *pages, interpret=device.backend() == "cpu")


def _on_gpu(q: Array, keys: Array, values: Array, table: Any, lengths: Any, interpret: bool) -> Array:
    from jax.experimental.pallas.ops.gpu.paged_attention import paged_attention

    pages = min(max(_GPU_TILE_BYTES // (keys.shape[2] * keys.shape[3] * keys.dtype.itemsize), 1), 8)
    return paged_attention(q, keys, values, table, lengths, pages_per_compute_block=pages, interpret=interpret)


def _on_tpu(q: Array, keys: Array, values: Array, table: Any, lengths: Any, interpret: bool) -> Array:
    from jax.experimental.pallas import tpu as pltpu
    from jax.experimental.pallas.ops.tpu.paged_attention import paged_attention

    with pltpu.force_tpu_interpret_mode() if interpret else contextlib.nullcontext():
        return paged_attention(q, keys, values, lengths, table, pages_per_compute_block=_TPU_TILE_PAGES)


def _width(context: int) -> int:
    return -(-context // (_STRIDE * KERNEL_PAGE)) * _STRIDE
