"""Each way of attending that the device has, against dense attention in float32."""

import functools
import timeit
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from tfrl.model import device
from tfrl.model.attention import tree_attention
from tfrl.model.attention_kernel import kernel_attention
from tfrl.sample import paged, windows
from tfrl.sample.cache import PrefixCache

_HEADS, _KV_HEADS, _HEAD_DIM = 12, 2, 128
_TOLERANCE = 0.03  # Of the largest value. bfloat16 gives about 0.005, and a wrong mask or page about 1.


def check_kernels(small: bool | None) -> dict[str, Any]:
    """A CPU interprets every kernel. An accelerator runs its own."""
    choices, on_cpu = device.choices(), device.backend() == "cpu"
    checks = {
        "tree_loops": functools.partial(_tree, tree_attention),
        "decode_windows": functools.partial(_decode, None),
    }
    if on_cpu or choices.attention_kernel:
        checks["tree_tpu"] = functools.partial(_tree, kernel_attention)
    for kernel in device.paged_kernels():
        if on_cpu or choices.paged_kernel == kernel:
            checks[f"decode_paged_{kernel}"] = functools.partial(_decode, kernel)
    found: dict[str, Any] = {}
    for name, check in checks.items():
        try:
            found[name] = check(small)
        except Exception as error:  # The compiler's words are what is wanted, and the other kernels may still run.
            found[name] = {"matches": False, "raised": f"{type(error).__name__}: {error}"[:3000]}
    wrong = [name for name in checks if not found[name]["matches"]]
    return found | ({"error": f"{', '.join(wrong)} did not match the reference"} if wrong else {})


def _tree(attention: Callable[..., Any], small: bool | None) -> dict[str, Any]:
    """Values and gradients on a prompt with eight branches."""
    tokens = 256 if small else 4096
    index = np.arange(tokens)
    ends = np.where(index < tokens // 2, tokens, (index // (tokens // 16) + 1) * (tokens // 16))[None]
    given = [_normal(seed, 1, tokens, heads) for seed, heads in enumerate((_HEADS, _KV_HEADS, _KV_HEADS, _HEADS))]

    def with_gradients(attend: Callable[..., Array], *arrays: Array) -> tuple[Array, ...]:
        out, backward = jax.vjp(attend, *arrays[:3])
        return out, *backward(arrays[3])

    def ours(ends: Array, *arrays: Array) -> tuple[Array, ...]:
        return with_gradients(functools.partial(attention(ends, device.choices().attention_block), 0), *arrays)

    dense = functools.partial(jax.nn.dot_product_attention, mask=(index <= index[:, None]) & (index[:, None] < ends))
    return _compare(ours, [ends, *given], functools.partial(with_gradients, dense), given)


def _decode(kernel: Any, small: bool | None) -> dict[str, Any]:
    """One token for each of some sequences of uneven lengths, in groups that share a prompt."""
    rows, context = (4, 128) if small else (32, 4096)
    cache = PrefixCache(rows * context // device.KERNEL_PAGE, device.KERNEL_PAGE)
    random = np.random.default_rng(0)
    paths: list[list[int]] = [[] for _ in range(rows)]
    for row, path in enumerate(paths):
        tokens = [row // 4] * (context // 3) + [row + rows] * int(random.integers(1, context // 2))
        cache.extend(path, tokens, lambda *_: None)
    paths.sort()
    q = _normal(0, rows, _HEADS)
    keys, values = (_normal(seed, _KV_HEADS, rows * context) for seed in (1, 2))
    table = np.stack([np.pad(path, (0, context - len(path))) for path in paths])
    lengths = np.array([len(path) for path in paths], np.int32)

    def dense(q: Array, keys: Array, values: Array) -> Array:
        k, v = (jnp.moveaxis(blocks[:, table], 0, 2) for blocks in (keys, values))
        return jax.nn.dot_product_attention(q[:, None], k, v, key_value_seq_lengths=lengths)[:, 0]

    if kernel:
        return _compare(
            functools.partial(paged.attention, kernel),
            [q, keys, values, paged.plan(paths, rows, context)],
            dense,
            [q, keys, values],
        )
    reads = windows.plan(paths, [1] * rows, rows, device.choices().decode_windows, rows * context, context)
    return _compare(windows.attention, [q, keys, values, reads], dense, [q, keys, values])


def _normal(seed: int, *shape: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal((*shape, _HEAD_DIM), np.float32).astype(jnp.bfloat16)


def _compare(ours: Callable[..., Any], given: list[Any], dense: Callable[..., Any], plain: list[Any]) -> dict[str, Any]:
    with jax.default_matmul_precision("highest"):
        expected = jax.device_get(jax.tree.leaves(jax.jit(dense)(*(x.astype(np.float32) for x in plain))))
    program, given = jax.jit(ours), jax.device_put(given)
    found = [np.asarray(x, np.float32) for x in jax.tree.leaves(program(*given))]
    error = np.max([np.abs(x - y).max() / np.abs(y).max() for x, y in zip(found, expected, strict=True)])
    seconds = min(timeit.repeat(lambda: jax.block_until_ready(program(*given)), number=1, repeat=3))
    return {"matches": bool(error < _TOLERANCE), "relative_error": float(error), "seconds": seconds}
