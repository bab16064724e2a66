import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfrl.model.attention import tree_attention

ROWS, TOKENS, HEADS, KV_HEADS, DIM = 2, 21, 6, 2, 4


@st.composite
def forests(draw):
    """Each token's path from its root, for tokens laid out depth first."""
    paths, path = [], []
    for token in range(TOKENS):
        climb = draw(st.just(0) | st.integers(0, len(path)))
        path = [*path[: len(path) - climb], token]
        paths.append(path)
    return paths


def subtree_ends(paths):
    return [1 + max(path[-1] for path in paths if token in path) for token in range(len(paths))]


def inputs(seed):
    random = np.random.default_rng(seed)
    return [random.normal(size=(ROWS, TOKENS, n, DIM)).astype("f4") for n in (HEADS, KV_HEADS, KV_HEADS, HEADS)]


@jax.jit(static_argnums=0)
def on_tree(block, ends, q, k, v, d_out):
    out, backward = jax.vjp(lambda *qkv: tree_attention(ends, block)(0, *qkv), q, k, v)
    return out, *backward(d_out)


@jax.jit
def path_by_path(paths, lengths, q, k, v, d_out):
    """Gathers each token's path into a sequence of its own, for JAX's causal attention."""

    def attend(*qkv):
        gathered = (x[jnp.arange(ROWS)[:, None, None], paths].reshape(ROWS * TOKENS, TOKENS, -1, DIM) for x in qkv)
        out = jax.nn.dot_product_attention(*gathered, is_causal=True)
        return out[jnp.arange(ROWS * TOKENS), lengths.ravel() - 1].reshape(q.shape)

    out, backward = jax.vjp(attend, q, k, v)
    return out, *backward(d_out)


@pytest.mark.parametrize("block", [4, 128])
@settings(derandomize=True, deadline=None, max_examples=40)
@given(rows=st.tuples(forests(), forests()), seed=st.integers(0, 99))
def test_values_and_gradients_equal_those_of_each_path_alone(block, rows, seed):
    paths = np.array([[path + [0] * (TOKENS - len(path)) for path in row] for row in rows])
    lengths = np.array([[len(path) for path in row] for row in rows])
    actual = on_tree(block, np.array([subtree_ends(row) for row in rows]), *inputs(seed))
    for ours, theirs in zip(actual, path_by_path(paths, lengths, *inputs(seed)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(row=forests(), neighbours=st.tuples(forests(), forests()))
def test_the_shape_of_another_row_changes_no_bit(row, neighbours):
    first, second = (on_tree(4, np.array([subtree_ends(row), subtree_ends(n)]), *inputs(0)) for n in neighbours)
    for a, b in zip(first, second, strict=True):
        np.testing.assert_array_equal(a[0], b[0])


def test_rounded_operands_change_values_and_gradients_by_their_rounding_alone():
    ends, (q, k, v, d_out) = np.full((ROWS, TOKENS), TOKENS), inputs(0)
    out, backward = jax.vjp(lambda *qkv: tree_attention(ends, 4, "bfloat16")(0, *qkv), q, k, v)
    for ours, exact in zip((out, *backward(d_out)), on_tree(4, ends, q, k, v, d_out), strict=True):
        assert ours.dtype == jnp.float32 and 1e-4 < np.linalg.norm(ours - exact) / np.linalg.norm(exact) < 0.01


def test_padding_attends_to_itself():
    q, k, v, d_out = inputs(0)
    out, *_ = on_tree(4, np.tile(np.arange(TOKENS) + 1, (ROWS, 1)), q, k, v, d_out)
    np.testing.assert_allclose(out, v.repeat(HEADS // KV_HEADS, axis=2), atol=1e-6)


def test_huge_scores_stay_finite():
    q, k, v, d_out = inputs(0)
    assert all(np.isfinite(x).all() for x in on_tree(4, np.full((ROWS, TOKENS), TOKENS), 100 * q, 100 * k, v, d_out))


def test_a_long_row_never_holds_a_square_of_tokens():
    tokens = 16_384
    q, kv = (jax.ShapeDtypeStruct((1, tokens, heads, 16), jnp.float32) for heads in (4, 2))
    compiled = on_tree.lower(128, jax.ShapeDtypeStruct((1, tokens), jnp.int32), q, kv, kv, q).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < tokens**2 / 4
