"""What is particular to the families, on token trees and in the sampler. `test_reference` has single paths."""

import asyncio
import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.learn.small import assert_close, perturbed
from tfrl.credit.tree import Forest, Tokens
from tfrl.episode import Sampling
from tfrl.learn.score import forward
from tfrl.model import delta_rule, device
from tfrl.model.experts import mark
from tfrl.model.grouped import Form, Matrices, grouped
from tfrl.model.hub import load, resolve
from tfrl.model.tiny import write_tiny_model
from tfrl.model.tree_recurrence import tree_recurrence
from tfrl.sample.config import SamplerConfig
from tfrl.sample.sampler import LocalSampler

FAMILIES = ("qwen3_moe", "qwen3_5_text", "gemma3_text")  # Mistral's and SmolLM3's layers are among theirs.
ROW = 300


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    @functools.cache
    def of(family):
        write_tiny_model(folder := tmp_path_factory.mktemp(family), family)
        model, weights = load(resolve(str(folder)))
        if model.architecture.delta_net:  # So that a state lasts for a hundred tokens.
            weights["params"]["layer_0"]["log_rate"] -= 4
        return model, perturbed(weights, 0)

    return of


def lay_out(paths, size):
    row, forest = Tokens.padding(1, size), Forest()
    for path in paths:
        forest.add(path)
    return row, forest.lay_out(Tokens(*(array[0] for array in row)))


@jax.jit(static_argnums=0)
def loss_and_gradient(model, weights, row, counts):
    """The second result has each token's log-probabilities and routes."""

    def loss(weights):
        hidden, routes = forward(model, weights, row, remat=True)
        logprobs = jax.nn.log_softmax(model.logits(weights, hidden))[0]
        return logprobs[:, 5] @ counts, (logprobs, None if routes is None else mark(routes, row.position)[0])

    return jax.value_and_grad(loss, has_aux=True)(weights)


def on_paths(model, weights, paths):
    row, places = lay_out(paths, ROW)
    counts = np.bincount(np.concatenate(list(places.values())), minlength=ROW).astype(np.float32)
    return loss_and_gradient(model, weights, row, counts)


def random_ids(seed, count):
    return tuple(np.random.default_rng(seed).integers(3, 300, count).tolist())


@pytest.mark.parametrize("family", FAMILIES)
def test_a_tree_has_the_loss_and_gradient_of_its_paths(loaded, family):
    trunk = random_ids(0, 140)
    paths = [trunk, random_ids(1, 20), *(trunk[:fork] + random_ids(fork, 25) for fork in (1, 50, 64, 135))]
    ((loss, _), gradient), alone = on_paths(*loaded(family), paths), [on_paths(*loaded(family), [p]) for p in paths]
    assert float(loss) == pytest.approx(sum(float(each[0][0]) for each in alone), rel=1e-5)
    assert_close(gradient, jax.tree.map(lambda *parts: sum(map(np.asarray, parts)), *(each[1] for each in alone)))


def converse(sampler, contexts, turns=3):
    """Each context with its sample. The contexts fork from each other, and grow by each action and an observation."""

    async def episode(number, context):
        played = []
        for turn in range(turns):
            sample = await sampler.sample(context, (number, turn), Sampling(max_tokens=3 + number % 4))
            played.append((context, sample))
            context += sample.ids + random_ids(turn, 5 + number)
        return played

    async def together():
        return await asyncio.gather(*(episode(*each) for each in enumerate(contexts)))

    return [pair for played in asyncio.run(together()) for pair in played]


def assert_agrees(model, weights, played):
    for context, sample in played:
        (_, (logprobs, marks)), _ = on_paths(model, weights, [context + sample.ids])
        places = len(context) - 1 + np.arange(len(sample.ids))
        np.testing.assert_allclose(sample.logprobs, np.asarray(logprobs)[places, sample.ids], atol=1e-4)
        assert sample.routes == (() if marks is None else tuple(np.asarray(marks)[places]))


TRUNK = random_ids(0, 170)
CONTEXTS = [TRUNK, TRUNK, TRUNK[:90], TRUNK[:1], TRUNK[:37] + random_ids(1, 80), TRUNK[:37] + random_ids(2, 3)]
SAMPLER = SamplerConfig(slots=4, context=256, cache_tokens=2048, prefill_tokens=96)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_sampler_agrees_with_the_learner(loaded, family):
    model, weights = loaded(family)
    sampler = LocalSampler(model, dataclasses.replace(SAMPLER, states=32), stop_ids=())
    sampler.set_weights(weights, 0)
    assert_agrees(model, weights, converse(sampler, CONTEXTS))
    observations = 2 * sum(5 + number for number in range(len(CONTEXTS)))
    assert sampler.stats.prefilled <= len(TRUNK) + 83 + observations + 37 * (family == "qwen3_5_text")


@pytest.mark.parametrize("page_tokens", [1, 16])
def test_states_that_were_evicted_are_computed_again(loaded, page_tokens, monkeypatch):
    choices = dataclasses.replace(device.choices(), page_tokens=page_tokens)
    monkeypatch.setattr(device, "choices", lambda: choices)
    model, weights = loaded("qwen3_5_text")
    sampler = LocalSampler(model, dataclasses.replace(SAMPLER, states=8, cache_tokens=512), stop_ids=())
    sampler.set_weights(weights, 0)
    assert_agrees(model, weights, converse(sampler, CONTEXTS * 2))


def token_by_token(inputs, taps, parents):
    def step(carry, token):
        (states, tails), (own, parent, x, log_decay, beta) = carry, token
        window = jnp.concatenate([tails[parent], x[..., None]], axis=-1)
        convolved = delta_rule.Inputs((window * taps).sum(axis=-1)[None], log_decay[None], beta[None])
        state, out = delta_rule.advance(states[parent], convolved)
        return (states.at[own].set(state), tails.at[own].set(window[..., 1:])), out[0]

    start = jnp.zeros((len(parents) + 1, 1, 2, 3, 2)), jnp.zeros((len(parents) + 1, 1, 10, 2))
    return jax.lax.scan(step, start, (jnp.arange(len(parents)), parents, *(each[0] for each in inputs)))[1][None]


@jax.jit
def both_recurrences(row, parents):
    random = np.random.default_rng(0)
    x, taps, d_out = (random.standard_normal(s, "f4") for s in [(1, 30, 1, 10), (1, 10, 3), (1, 30, 1, 2, 2)])
    inputs = delta_rule.Inputs(x, -random.random((1, 30, 1, 2), "f4") / 4, random.random((1, 30, 1, 2), "f4"))
    chunked = functools.partial(tree_recurrence, position=row.position, subtree_end=row.subtree_end, key_dim=3, size=4)
    results = [jax.vjp(each, inputs, taps) for each in (chunked, functools.partial(token_by_token, parents=parents))]
    return [(out, backward(d_out)) for out, backward in results]


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.integers(0, 8).map(lambda up: max(up - 4, 0) ** 2), min_size=29, max_size=29))
def test_a_state_flows_down_each_branch_of_any_forest(climbs):
    paths = [(0,)]
    for token, up in enumerate(climbs, 1):
        paths.append((*paths[-1][: max(len(paths[-1]) - up, 0)], token))
    parents = np.array([path[-2] if path[1:] else -1 for path in paths])
    assert_close(*both_recurrences(lay_out(paths, 30)[0], parents))


@pytest.mark.parametrize(
    ("target", "dtype", "scale"), [("cpu", "float32", 2.0), ("cpu", "bfloat16", None), ("tpu", "float32", 2.0)]
)
def test_a_grouped_product_is_each_groups_own(target, dtype, scale):
    random, shapes = np.random.default_rng(0), ((40, 5), (4, 6, 5), (4, 5, 2), (4, 2, 3), (40, 6))
    x, kernel, a, b, d_y = (jnp.asarray(random.integers(-2, 3, shape), dtype) for shape in shapes)

    def ours(sizes, x, trained):
        matrices = Matrices(kernel, (None, trained)) if scale else Matrices(trained, (None,))
        return grouped(Form(dtype, scale), x, matrices, sizes)

    def dense(sizes, x, trained):
        member = jax.nn.one_hot(jnp.searchsorted(jnp.cumsum(sizes), jnp.arange(40), "right"), 4, dtype=dtype)
        merged = kernel.at[:, 3:].add(scale * (trained["a"] @ trained["b"]).mT) if scale else trained
        return jnp.einsum("ti,tg,goi->to", x, member, merged)

    @jax.jit
    def both(sizes):
        found = (jax.vjp(functools.partial(f, sizes), x, {"a": a, "b": b} if scale else kernel) for f in (ours, dense))
        return [(y, backward(d_y)) for y, backward in found]

    for sizes in ([10, 10, 10, 10], [0, 40, 0, 0], [17, 0, 1, 3], [0, 0, 0, 0]):
        with device.compiling_for(target):
            jax.tree.map(np.testing.assert_array_equal, *both(np.array(sizes)))
