import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from tfrl.errors import InputError
from tfrl.model import device
from tfrl.model.attention import tree_attention
from tfrl.model.config import Lora
from tfrl.model.hub import load, resolve
from tfrl.model.tiny import write_tiny_model
from tfrl.model.transformer import Model

# A prompt of three tokens with two branches of two, a second tree of three, and padding.
TOKENS = np.array([[5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 0]])
POSITION = np.array([[0, 1, 2, 3, 4, 3, 4, 0, 1, 2, 0]])
END = np.array([[7, 7, 7, 5, 5, 7, 7, 10, 10, 10, 11]])
LORA = Lora(2, 4.0, ("q_proj", "v_proj", "down_proj"))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    write_tiny_model(folder, "qwen3")
    return resolve(str(folder))


@jax.jit(static_argnums=0)
def logits(model, weights, tokens=TOKENS, position=POSITION, end=END):
    return model.logits(weights, model.hidden(weights, tokens, position, tree_attention(end, block=4)))


@jax.jit(static_argnums=(0, 3))
def gradient(model, trained, frozen, remat):
    def loss(trained):
        weights = model.merge(trained, frozen)
        hidden = model.hidden(weights, TOKENS, POSITION, tree_attention(END, block=4), remat)
        return jax.nn.log_softmax(model.logits(weights, hidden))[..., 3].sum()

    return flatten_dict(jax.grad(loss)(trained))


def test_a_branch_equals_its_path_alone(source):
    model, weights = load(source)
    packed = logits(model, weights, TOKENS, POSITION, END)[0]
    for path in ([0, 1, 2, 3, 4], [0, 1, 2, 5, 6], [7, 8, 9]):
        tokens = np.zeros_like(TOKENS)
        tokens[0, : len(path)] = TOKENS[0, path]
        alone = logits(model, weights, tokens, np.arange(11)[None], np.full_like(END, 11))[0]
        np.testing.assert_allclose(packed[np.array(path)], alone[: len(path)], atol=1e-5)


def test_a_token_moves_its_descendants_and_nothing_else(source):
    model, weights = load(source)
    before = logits(model, weights, TOKENS, POSITION, END)
    for index, end in enumerate(END[0]):
        tokens = TOKENS.copy()
        tokens[0, index] = 99
        moved = (logits(model, weights, tokens, POSITION, END) != before).any(axis=-1)[0]
        assert np.flatnonzero(moved).tolist() == list(range(index, end))


def test_attend_is_a_plain_closure_called_once_a_layer(source):
    model, weights = load(source)
    kept = []

    def attend(layer, q, k, v):
        kept.append((layer, k))
        return q

    @jax.jit
    def keys(weights):
        model.hidden(weights, TOKENS, POSITION, attend)
        return [k for _, k in kept]

    assert [k.shape for k in keys(weights)] == [(1, 11, 2, 16)] * 2
    assert [layer for layer, _ in kept] == [0, 1]


def test_ids_that_the_tokenizer_lacks_have_no_probability(source):
    model, weights = load(source, known_ids=300)
    hidden = np.random.default_rng(0).normal(size=(3, 64))
    masked = np.asarray(model.logits(weights, hidden))
    whole = dataclasses.replace(model, known_ids=None).logits(weights, hidden)
    np.testing.assert_array_equal(masked[:, :300], whole[:, :300])
    assert np.isfinite(masked).all()
    assert (masked[:, 300:] < -1e8).all()


def test_tied_logits_do_not_copy_the_embeddings(source):
    architecture = dataclasses.replace(load(source)[0].architecture, vocab_size=50_000, tied_embeddings=True)
    model = Model(architecture, known_ids=49_990)
    weights = jax.eval_shape(model.init, jax.random.key(0))
    compiled = jax.jit(model.logits).lower(weights, np.zeros((16, 1, 64), "f4")).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 50_000 * 64 * 4 / 2


def test_new_adapters_change_nothing_and_alone_are_trained(source):
    model, weights = load(source, lora=LORA)
    np.testing.assert_allclose(
        logits(model, weights, TOKENS, POSITION, END), logits(*load(source), TOKENS, POSITION, END), atol=1e-5
    )
    moved = {path for path, value in gradient(model, *model.split(weights), False).items() if np.any(value)}
    assert moved == {path for path in flatten_dict(weights) if path[-1] == "b"}
    assert {path[3] for path in moved} == set(LORA.targets)


def test_the_seed_draws_the_adapters(source):
    a, again, other = (load(source, lora=LORA, seed=s)[1]["lora"]["layer_0"]["qkv"]["q_proj"]["a"] for s in (0, 0, 1))
    assert np.array_equal(a, again)
    assert not np.array_equal(a, other)


def test_remat_keeps_the_gradient(source):
    model, weights = load(source)
    plain, again = (gradient(model, *model.split(weights), remat) for remat in (False, True))
    for path, value in plain.items():
        assert np.any(value), path
        np.testing.assert_allclose(again[path], value, atol=1e-4)


def test_mixed_precision_moves_each_gradient_by_a_few_percent_at_most(source):
    model, weights = load(source)
    plain, mixed = (gradient(each, weights, {}, False) for each in (model, model.with_precision("mixed")))
    for path, value in plain.items():
        assert 0 < np.linalg.norm(mixed[path] - value) < 0.05 * np.linalg.norm(value), path


def test_with_remat_memory_holds_about_one_layer(source):
    model = Model(dataclasses.replace(load(source)[0].architecture, layers=6, intermediate_size=4096))
    weights, row = jax.eval_shape(model.init, jax.random.key(0)), np.zeros((1, 2048), np.int32)

    def loss(weights, row):
        return model.hidden(weights, row, row, lambda layer, q, k, v: q, remat=True).std()

    compiled = jax.jit(jax.grad(loss), compiler_options=device.compiler_options()).lower(weights, row).compile()
    gate = 2048 * 4096 * 4
    assert compiled.memory_analysis().temp_size_in_bytes < 12 * gate  # Holding every layer takes over 25.


def test_bfloat16_is_close(source):
    model, weights = load(source, dtype="bfloat16")
    exact = dataclasses.replace(model, dtype="float32")
    rounded = np.asarray(logits(model, weights, TOKENS, POSITION, END))
    assert rounded.dtype == np.float32
    assert 0 < np.abs(rounded - logits(exact, weights, TOKENS, POSITION, END)).max() < 0.1
    ours, theirs = (gradient(m, *m.split(weights), True) for m in (model, exact))
    for path, value in theirs.items():
        assert ours[path].dtype == np.float32
        assert np.linalg.norm(ours[path] - value) < 0.1 * np.linalg.norm(value), path


@pytest.mark.parametrize("lora", [None, LORA])
def test_loading_init_and_axes_give_one_tree(source, lora):
    model, weights = load(source, dtype="bfloat16", lora=lora)
    shapes = jax.eval_shape(model.init, jax.random.key(0))
    assert jax.tree.all(jax.tree.map(lambda a, b: (a.shape, a.dtype) == (b.shape, b.dtype), weights, shapes))
    assert jax.tree.all(jax.tree.map(lambda a, axes: a.ndim == len(axes), weights, model.axes()))
    trained, frozen = model.split(weights)
    assert {x.dtype.name for x in jax.tree.leaves(trained)} == {"float32"}
    assert {x.dtype.name for x in jax.tree.leaves(frozen)} == ({"bfloat16"} if lora else set())
    assert jax.tree.all(jax.tree.map(lambda a, b: a is b, weights, model.merge(trained, frozen)))


def test_random_weights_give_logits_of_a_sensible_size(source):
    model, _ = load(source)
    assert 0.5 < jnp.std(logits(model, model.init(jax.random.key(0)), TOKENS, POSITION, END)) < 2


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda a: Lora(rank=0), "rank"),
        (lambda a: Lora(alpha=float("nan")), "alpha"),
        (lambda a: Lora(targets=("query",)), "q_proj.*query"),
        (lambda a: Lora(targets=()), "targets"),
        (lambda a: Model(a, "float16"), "float16"),
        (lambda a: Model(a, known_ids=10**6), "tokenizer has 1000000"),
    ],
)
def test_bad_settings_are_refused(source, make, cause):
    with pytest.raises(InputError, match=cause):
        make(load(source)[0].architecture)
