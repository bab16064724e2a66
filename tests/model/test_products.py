import dataclasses
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tfrl.model import device, products
from tfrl.model.architecture import Architecture
from tfrl.model.config import Lora
from tfrl.model.transformer import Model

WIDE = Model(Architecture("llama", 48, 512, 64, 1, 4, 2, 8, max_positions=64))


def to_bfloat16(x):
    return np.asarray(jnp.asarray(x, jnp.bfloat16), np.float64)


@pytest.mark.parametrize("tokens", [3, 40])
@pytest.mark.parametrize("product", [products.project, lambda *given: products.by_output(*given).T])
def test_operands_and_cotangents_are_rounded_and_sums_are_not(product, tokens):
    random = np.random.default_rng(tokens)
    x, kernel, d_out = (random.normal(size=shape).astype("f4") for shape in ((tokens, 96), (56, 96), (tokens, 56)))

    @jax.jit
    def with_gradients(x, kernel, d_out):
        out, backward = jax.vjp(lambda x, kernel: product(x, kernel, "bfloat16"), x, kernel)
        return out, *backward(d_out)

    found = with_gradients(x, kernel, d_out)
    x, kernel, d_out = map(to_bfloat16, (x, kernel, d_out))
    for ours, exact in zip(found, (x @ kernel.T, d_out @ kernel, d_out.T @ x), strict=True):
        assert ours.dtype == jnp.float32
        np.testing.assert_allclose(ours, exact, atol=1e-4)


@pytest.mark.skipif(not device.multiplies_bfloat16(), reason="the processor has no bfloat16 instructions")
def test_all_three_products_of_a_gradient_reach_the_processor_in_bfloat16():
    def loss(x, kernel):
        return jnp.sin(products.project(x, kernel, "bfloat16")).sum()

    gradient = jax.jit(jax.grad(loss, (0, 1)), compiler_options=device.compiler_options("bfloat16"))
    text = gradient.lower(np.ones((256, 128), "f4"), np.ones((384, 128), "f4")).compile().as_text()
    dtypes = dict(re.findall(r"%(\S+) = (\w+)\[", text))
    assert [dtypes[name] for name in re.findall(r" dot\(%([^,]+),", text)] == ["bf16"] * 3


def test_rows_are_read_without_a_copy_of_the_table():
    table = jnp.arange(4000 * 64).reshape(4000, 64).astype(jnp.bfloat16)
    compiled = jax.jit(products.rows_of).lower(table, index := np.array([7, 3999])).compile()
    assert np.array_equal(compiled(table, index), table[index])
    assert compiled.memory_analysis().temp_size_in_bytes < table.nbytes / 10


@pytest.mark.parametrize("instructions", [False, True])
def test_auto_is_mixed_only_where_it_gains(monkeypatch, instructions):
    monkeypatch.setattr(device, "multiplies_bfloat16", lambda: instructions)
    narrow = dataclasses.replace(WIDE, architecture=dataclasses.replace(WIDE.architecture, hidden_size=256))
    on_mesh = dataclasses.replace(WIDE, mesh=jax.sharding.Mesh(jax.devices()[:1], ("data",)))
    assert [model.with_precision("auto").mixed for model in (WIDE, narrow, on_mesh)] == [instructions, False, False]
    assert narrow.with_precision("mixed").mixed and not WIDE.with_precision("float32").mixed
    assert not dataclasses.replace(WIDE, dtype="bfloat16").with_precision("mixed").mixed


def test_trained_weights_stay_in_float32_and_a_frozen_base_is_rounded():
    for lora, frozen_dtypes in ((None, set()), (Lora(2), {"bfloat16"})):
        model = dataclasses.replace(WIDE, lora=lora, mixed=True)
        parts = model.split(jax.eval_shape(model.init, jax.random.key(0)))
        assert [{leaf.dtype.name for leaf in jax.tree.leaves(part)} for part in parts] == [{"float32"}, frozen_dtypes]
