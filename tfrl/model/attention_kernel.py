"""Tree attention as Pallas kernels for a TPU: one forward, one for the queries' gradient, one for the keys'.

They compute what `attention` does, and read `subtree_end` a block at a time, so no mask is ever stored. A tile that the
tree rules out is neither fetched nor computed. Tiles are laid out as [keys, queries], and queries as [head_dim,
tokens]: a figure for each query is then a row, which a TPU stores densely, where it would pad a column 128 times.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jaxtyping import Array, Int

from tfrl.model.attention import HIDDEN, Attend, Keys, Queries, ends_by_block

_LANES = 128
Ref = Any


class _Plan(NamedTuple):
    """The tiles to visit, as flat tables for scalar memory. A block's list repeats its last, which fetches nothing."""

    keys: Int[Array, " rows*blocks*blocks"]  # For each block of queries, the blocks of keys that it sees, ...
    seen: Int[Array, " rows*blocks"]  # ... which are this many.
    last: Int[Array, " rows*blocks"]  # For each block of keys, the last block of queries that sees it.
    subtree_end: Int[Array, "rows 1 tokens 1"]


def kernel_attention(subtree_end: Int[Array, "rows tokens"], block: int = 512) -> Attend:
    """`block` is a multiple of 128. On any device but a TPU, the kernels are interpreted."""
    rows, tokens = subtree_end.shape
    block = min(block, -(-tokens // _LANES) * _LANES)
    end = ends_by_block(subtree_end, block)
    index, last = jnp.arange(end.shape[1]), (end.max(axis=2) - 1) // block
    visible = (index <= index[:, None]) & (index[:, None] <= last[:, None, :])
    seen = visible.sum(axis=2)
    keys = jnp.where(index < seen[..., None], jnp.argsort(~visible, axis=2, stable=True), index[:, None])
    plan = _Plan(keys.ravel(), seen.ravel(), last.ravel(), end.reshape(rows, 1, -1, 1))
    return lambda layer, q, k, v: _attend(q, k, v, plan)


@jax.jit  # Traced once for all layers.
def _attend(q: Queries, k: Keys, v: Keys, plan: _Plan) -> Queries:
    tokens = q.shape[1]
    q, k, v = (jnp.pad(x, ((0, 0), (0, plan.subtree_end.shape[2] - tokens), (0, 0), (0, 0))) for x in (q, k, v))
    out = _tiled(q.transpose(0, 2, 3, 1), k.swapaxes(1, 2), v.swapaxes(1, 2), plan)
    return out.transpose(0, 3, 1, 2)[:, :tokens]


class _Grid:
    """The shapes of one call, and the block that each step of its grid reads.

    By queries, the grid is (row, head, block of queries, tile). By keys, it is (row, head of keys, block of keys,
    tile), where the tiles go through the blocks of queries once for each head that shares the keys.
    """

    def __init__(self, q: Array, k: Array, plan: _Plan, by_keys: bool = False) -> None:
        rows, heads, self.head_dim, tokens = q.shape
        self.blocks, self._group = len(plan.seen) // rows, heads // k.shape[1]
        self.block, self._plan, self._by_keys = tokens // self.blocks, plan, by_keys
        self._shape = rows, heads, self.blocks, self.blocks
        if by_keys:
            self._shape = rows, k.shape[1], self.blocks, self._group * self.blocks

    def tile(self, row: Any, head: Any, own: Any, step: Any, keys: Ref, seen: Ref, last: Ref) -> tuple[Any, ...]:
        """The head of queries, the head of keys, the block of queries, the block of keys, and whether it is needed."""
        at = row * self.blocks + own
        if self._by_keys:
            i = own + jax.lax.rem(step, self.blocks)
            return (
                head * self._group + jax.lax.div(step, self.blocks),
                head,
                jnp.minimum(i, last[at]),
                own,
                i <= last[at],
            )
        return head, jax.lax.div(head, self._group), own, keys[at * self.blocks + step], step < seen[at]

    def of_queries(self, height: int) -> pl.BlockSpec:
        def index(row: Any, *rest: Any) -> tuple[Any, ...]:
            head, _, i, _, _ = self.tile(row, *rest)
            return row, head, 0, i

        return pl.BlockSpec((None, None, height, self.block), index)

    def of_keys(self, width: int, has_heads: bool = True) -> pl.BlockSpec:
        def index(row: Any, *rest: Any) -> tuple[Any, ...]:
            _, head, _, j, _ = self.tile(row, *rest)
            return row, head if has_heads else 0, j, 0

        return pl.BlockSpec((None, None, self.block, width), index)

    def call(
        self,
        visit: Callable[..., list[Array]],
        sums: dict[str, tuple[tuple[int, int], float]],
        finish: Callable[..., list[Array]],
        outputs: list[Array | jax.ShapeDtypeStruct],
        q: Array,
        k: Array,
        v: Array,
        *by_query: Array,
    ) -> list[Array]:
        """Folds `visit(scores, q, k, v, *by_query, **sums)` over a block's tiles, and stores `finish(**sums)`.

        `sums` has each one's shape and first value.
        """

        def kernel(keys: Ref, seen: Ref, last: Ref, end: Ref, *refs: Ref) -> None:
            inputs, stored, held = refs[: 3 + len(by_query)], refs[3 + len(by_query) : -len(sums)], refs[-len(sums) :]
            row, head, own, step = map(pl.program_id, range(4))
            _, _, i, j, needed = self.tile(row, head, own, step, keys, seen, last)

            def current() -> dict[str, Array]:
                return {name: ref[...] for name, ref in zip(sums, held, strict=True)}

            @pl.when(step == 0)
            def _start() -> None:
                for ref, (shape, value) in zip(held, sums.values(), strict=True):
                    ref[...] = jnp.full(shape, value, jnp.float32)

            @pl.when(needed)
            def _visit() -> None:
                values = [ref[...] for ref in inputs]
                scores = _scores(values[0], values[1], end[...], i, j)
                for ref, value in zip(held, visit(scores, *values, **current()), strict=True):
                    ref[...] = value

            @pl.when(step == self._shape[3] - 1)
            def _store() -> None:
                for ref, value in zip(stored, finish(**current()), strict=True):
                    ref[...] = value.astype(ref.dtype)

        spec = pltpu.PrefetchScalarGridSpec(
            num_scalar_prefetch=3,
            grid=self._shape,
            in_specs=[
                self.of_keys(1, has_heads=False),
                self.of_queries(self.head_dim),
                *[self.of_keys(self.head_dim)] * 2,
                *(self.of_queries(x.shape[2]) for x in by_query),
            ],
            out_specs=[self.of_keys(x.shape[3]) if self._by_keys else self.of_queries(x.shape[2]) for x in outputs],
            scratch_shapes=[pltpu.VMEM(shape, jnp.float32) for shape, _ in sums.values()],
        )
        call = functools.partial(
            pl.pallas_call,
            kernel,
            [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in outputs],
            grid_spec=spec,
            compiler_params=pltpu.CompilerParams(dimension_semantics=("parallel", "parallel", "parallel", "arbitrary")),
        )
        return jax.lax.platform_dependent(*self._plan, q, k, v, *by_query, tpu=call(), default=call(interpret=True))


def _product(a: Array, b: Array, axes: tuple[int, int]) -> Array:
    """Sums over one axis of each, in the narrower of their types."""
    dtype = min(a.dtype, b.dtype, key=lambda dtype: dtype.itemsize)
    contract = (axes[:1], axes[1:]), ((), ())
    return jax.lax.dot_general(a.astype(dtype), b.astype(dtype), contract, preferred_element_type=jnp.float32)


def _scores(q: Array, k: Array, end: Array, i: Array, j: Array) -> Array:
    block, head_dim = k.shape
    key = j * block + jax.lax.broadcasted_iota(jnp.int32, (block, block), 0)
    query = i * block + jax.lax.broadcasted_iota(jnp.int32, (block, block), 1)
    return jnp.where((key <= query) & (query < end), _product(k, q, (1, 0)) * head_dim**-0.5, HIDDEN)


_Saved = tuple[Array, Array, Array, _Plan, Array, Array]


def _forward(q: Array, k: Array, v: Array, plan: _Plan) -> tuple[Array, _Saved]:
    def visit(scores: Array, q: Array, k: Array, v: Array, out: Array, peak: Array, total: Array) -> list[Array]:
        new_peak = jnp.maximum(peak, scores.max(axis=0, keepdims=True))
        weight, decay = jnp.exp(scores - new_peak), jnp.exp(peak - new_peak)
        return [decay * out + _product(v, weight, (0, 0)), new_peak, decay * total + weight.sum(axis=0, keepdims=True)]

    def finish(out: Array, peak: Array, total: Array) -> list[Array]:
        return [out / total, peak + jnp.log(total)]

    grid = _Grid(q, k, plan)
    row, for_each_query = (1, grid.block), jax.ShapeDtypeStruct((*q.shape[:2], 1, q.shape[3]), jnp.float32)
    sums = {"out": ((grid.head_dim, grid.block), 0.0), "peak": (row, HIDDEN / 2), "total": (row, 0.0)}
    out, log_total = grid.call(visit, sums, finish, [q, for_each_query], q, k, v)
    return out, (q, k, v, plan, out, log_total)


def _backward(saved: _Saved, d_out: Array) -> tuple[Array, Array, Array, None]:
    q, k, v, plan, out, log_total = saved
    given = q, k, v, d_out, log_total, jnp.sum(out.astype(jnp.float32) * d_out, axis=2, keepdims=True)

    def gradients(scores: Array, v: Array, d_out: Array, log_total: Array, baseline: Array) -> tuple[Array, Array]:
        weight = jnp.exp(scores - log_total)
        return weight, weight * (_product(v, d_out, (1, 0)) - baseline) * v.shape[1] ** -0.5

    def to_queries(scores: Array, q: Array, k: Array, *rest: Array, d_q: Array) -> list[Array]:
        return [d_q + _product(k, gradients(scores, *rest)[1], (0, 0))]

    def to_keys(scores: Array, q: Array, k: Array, v: Array, d_out: Array, *rest: Array, **sums: Array) -> list[Array]:
        weight, d_scores = gradients(scores, v, d_out, *rest)
        return [sums["d_k"] + _product(d_scores, q, (1, 1)), sums["d_v"] + _product(weight, d_out, (1, 1))]

    def as_they_are(**sums: Array) -> list[Array]:
        return list(sums.values())

    grid = _Grid(q, k, plan)
    (d_q,) = grid.call(to_queries, {"d_q": ((grid.head_dim, grid.block), 0.0)}, as_they_are, [q], *given)
    sums = dict.fromkeys(("d_k", "d_v"), ((grid.block, grid.head_dim), 0.0))
    d_k, d_v = _Grid(q, k, plan, by_keys=True).call(to_keys, sums, as_they_are, [k, v], *given)
    return d_q, d_k, d_v, None


@jax.custom_vjp
def _tiled(q: Array, k: Array, v: Array, plan: _Plan) -> Array:
    return _forward(q, k, v, plan)[0]


_tiled.defvjp(_forward, _backward)
