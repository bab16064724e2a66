import asyncio
import dataclasses
import functools
import threading
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from experiments.speed.cache import play
from tfrl.episode import ContextOverflow, Sampling
from tfrl.errors import InputError, RunError
from tfrl.model import device
from tfrl.model.architecture import Architecture
from tfrl.model.attention import tree_attention
from tfrl.model.config import Lora
from tfrl.model.transformer import Model
from tfrl.sample import forward
from tfrl.sample.engine import Engine, Request
from tfrl.sample.sampler import LocalSampler, SamplerConfig

KNOWN = 40
TILE = device.choices().prefill_windows[0].tile
MODEL = Model(Architecture("llama", 48, 32, 64, 2, 4, 2, 8, max_positions=640), known_ids=KNOWN)
CONFIG = SamplerConfig(slots=4, context=700, cache_tokens=704, prefill_tokens=32)
WARM = Sampling(max_tokens=6, temperature=0.6)


@functools.cache
def make_weights(model=MODEL, seed=0):
    random = np.random.default_rng(seed)

    def fill(leaf):
        values = random.normal(size=leaf.shape) * leaf.shape[0] ** -0.5 + (leaf.ndim == 1)
        return jnp.asarray(values.astype(leaf.dtype))

    return jax.tree.map(fill, jax.eval_shape(model.init, jax.random.key(0)))


def make_sampler(stop_ids=(), model=MODEL, config=CONFIG):
    sampler = LocalSampler(model, config, stop_ids)
    sampler.set_weights(make_weights(model), 0)
    return sampler


def text(length, seed=0):
    return tuple(np.random.default_rng(seed).integers(KNOWN, size=length).tolist())


def run(sampler, requests, **options):
    async def together():
        return await asyncio.wait_for(asyncio.gather(*(sampler.sample(*r) for r in requests), **options), 120)

    return asyncio.run(together())


@functools.partial(jax.jit, static_argnums=0)
def full_logits(model, weights, tokens):
    attend = tree_attention(jnp.full((1, len(tokens)), len(tokens)))
    return model.logits(weights, model.hidden(weights, tokens[None], jnp.arange(len(tokens))[None], attend))[0]


def plain_logprobs(ids, temperature, model=MODEL, weights=None):
    """What follows each of `ids`, from one pass without a cache."""
    padded = np.pad(ids, (0, model.architecture.max_positions - len(ids)))
    logits = np.asarray(full_logits(model, weights or make_weights(model), padded), np.float64)[: len(ids)]
    logits /= temperature or 1
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)


def assert_exact(context, sample, tolerance=1e-4, **options):
    table = plain_logprobs(context + sample.ids[:-1], sample.temperature, **options)[len(context) - 1 :]
    np.testing.assert_allclose(sample.logprobs, table[np.arange(len(table)), sample.ids], atol=tolerance)


@pytest.fixture(params=[1, 16])
def page_tokens(request, monkeypatch):
    choices = dataclasses.replace(device.choices(), page_tokens=request.param)
    monkeypatch.setattr(device, "choices", lambda: choices)
    return request.param


@pytest.mark.parametrize("length", [1, 2, 32, 33, 34, TILE - 2, 4 * TILE + 20])
def test_logprobs_equal_a_plain_pass_with_and_without_the_cache(length):
    sampler, context = make_sampler(), text(length)
    for key in range(2):
        (sample,) = run(sampler, [(context, (key,), WARM)])
        assert (len(sample.ids), sample.temperature, sample.stopped) == (6, 0.6, False)
        assert_exact(context, sample)
    assert sampler.stats.prefilled == sampler.stats.reused == length - 1


@pytest.mark.parametrize("seed", range(3))
def test_logprobs_stay_exact_when_branching_contexts_overflow_slots_and_cache(seed, page_tokens):
    random = np.random.default_rng(seed)
    sampler, known = make_sampler(stop_ids=(1, 2, 3)), [text(150, i) for i in range(6)]
    for wave in range(3):
        requests = []
        for member in range(14):
            stem = known[random.integers(len(known))]
            cut = random.choice([len(stem), random.integers(1, len(stem) + 1)])
            context = stem[:cut] + text(random.choice([0, 0, 5, 90]), random.integers(3))
            requests.append((context, (wave, member), Sampling(int(random.integers(1, 9)), random.choice([0, 0.6]))))
        for (context, _, _), sample in zip(requests, run(sampler, requests), strict=True):
            assert_exact(context, sample)
            known.append(context + sample.ids)
    assert sampler.stats.prefilled > CONFIG.cache_tokens
    assert sampler.stats.reused > CONFIG.cache_tokens


@pytest.mark.usefixtures("own_programs")
def test_the_choices_for_an_accelerator_give_the_same_logprobs(monkeypatch):
    monkeypatch.setattr(device, "choices", lambda: device._ACCELERATOR)
    model = dataclasses.replace(MODEL, known_ids=KNOWN + 1)  # Another model, so that it is traced afresh.
    config = SamplerConfig(slots=64, context=700, cache_tokens=2000, prefill_tokens=256)
    requests = [(text(560, i % 2) + text(i, i), (i,), WARM) for i in range(36)]
    samples = run(make_sampler(model=model, config=config), requests)
    monkeypatch.undo()
    for (context, _, _), sample in zip(requests, samples, strict=True):
        assert_exact(context, sample, model=model)


@pytest.mark.parametrize(("prompts", "used"), [(2, [False, True]), (16, [True, False])])
def test_a_group_decodes_in_wide_windows_and_strangers_in_narrow_ones(prompts, used):
    config = dataclasses.replace(CONFIG, slots=16, cache_tokens=4096)
    requests = [(text(200, i % prompts), (i,), WARM) for i in range(16)]
    for (context, _, _), sample in zip(requests, run(make_sampler(config=config), requests), strict=True):
        assert_exact(context, sample)
    paths = sorted([*range(i % prompts * 200, i % prompts * 200 + 200), 4000 + i] for i in range(16))
    plan = forward.plan(MODEL, config, [forward.Run(path, [1]) for path in paths], np.zeros(4096, bool), True)
    assert [bool(windows.used_tiles) for windows in plan.reads] == used


def test_a_batch_larger_than_the_cache_is_served_in_parts():
    requests = [(text(300, i), (i,), Sampling(2 + 3 * i, 0.6)) for i in range(5)]
    for (context, _, limits), sample in zip(requests, run(make_sampler(), requests), strict=True):
        assert len(sample.ids) == limits.max_tokens
        assert_exact(context, sample)


def test_a_group_computes_its_prompt_once_and_a_turn_only_its_new_tokens(page_tokens):
    sampler, prompt = make_sampler(), text(100)
    samples = run(sampler, [(prompt, (member,), WARM) for member in range(8)])
    assert (sampler.stats.prefilled, sampler.stats.reused, sampler.stats.decoded) == (99, 7 * 99, 8 * 6)
    assert len({sample.ids for sample in samples}) == 8

    run(sampler, [(prompt + sample.ids + text(20, i), (i, 1), WARM) for i, sample in enumerate(samples)])
    assert sampler.stats.prefilled == 99 + 8 * 20
    assert sampler.stats.prefill_seconds > 0


def test_long_uneven_episodes_waste_few_pages_and_prefill_each_token_once(page_tokens):
    model = dataclasses.replace(MODEL, architecture=dataclasses.replace(MODEL.architecture, max_positions=900))
    found = play(model, make_weights())
    ratios = found["held_over_distinct"]
    assert len(ratios) == 30 and min(ratios) >= 1
    assert max(ratios) == 1 if page_tokens == 1 else max(ratios[6:]) <= 1.2  # Each episode has a page that is not full.
    assert 0.99 * found["given_tokens"] <= found["prefilled_tokens"] <= found["given_tokens"]


@pytest.mark.parametrize("may_join", [True, False])
def test_out_of_lock_step_a_request_is_answered_as_it_ends_and_the_next_joins_if_it_may(may_join):
    sampler, answered, long = make_sampler(), threading.Event(), Sampling(max_tokens=40)

    def wait_for_the_second():
        """Holds the batch until the short request's answer has led to another."""
        assert sampler.stats.decode_steps != 2 or answered.wait(60)
        return may_join

    async def twice():
        await sampler.sample(text(5), (0,), Sampling(max_tokens=2))
        asyncio.get_running_loop().call_soon(answered.set)
        return await sampler.sample(text(9), (1,), WARM)

    async def together():
        return await asyncio.gather(twice(), sampler.sample(text(7), (2,), long))

    sampler.may_join = wait_for_the_second
    for context, sample in zip((text(9), text(7)), asyncio.run(together()), strict=True):
        assert_exact(context, sample)
    assert sampler.stats.decode_steps == (40 if may_join else 46)


def test_equal_sequences_share_a_slot_and_greedy_takes_the_likeliest(page_tokens):
    sampler, context = make_sampler(), text(10)
    samples = run(sampler, [(context, (member,), Sampling(5, 0.0)) for member in range(11)])
    assert sampler.stats.decode_steps == 5
    assert len(set(samples)) == 1
    assert samples[0].ids == tuple(plain_logprobs(context + samples[0].ids, 1)[9:-1].argmax(-1))
    assert_exact(context, samples[0])


def test_finished_slots_are_refilled():
    sampler = make_sampler()
    run(sampler, [(text(5, i), (i,), Sampling(length)) for i, length in enumerate([9, 1, 1, 1, 9, 1, 1, 9])])
    assert sampler.stats.decode_steps == 10


def test_new_weights_leave_no_stale_cache():
    sampler, request = make_sampler(), (text(50), (0,), WARM)
    (old,) = run(sampler, [request])
    sampler.set_weights(make_weights(seed=1), 7)
    (new,) = run(sampler, [request])
    assert (old.version, new.version, sampler.stats.reused) == (0, 7, 0)
    assert_exact(request[0], new, weights=make_weights(seed=1))


def test_what_old_weights_left_in_the_pool_is_never_read(page_tokens):
    sampler = make_sampler()
    run(sampler, [(text(5), (0,), WARM)])
    sampler.set_weights(make_weights(), 1)
    sampler._engine._pool = jax.tree.map(lambda blocks: blocks * np.nan, sampler._engine._pool)
    requests = [((KNOWN,), (0,), WARM), (text(50), (1,), WARM)]
    for (context, _, _), sample in zip(requests, run(sampler, requests), strict=True):
        assert_exact(context, sample)


def test_release_lets_go_of_the_weights():
    sampler, weights = make_sampler(), jax.tree.map(jnp.copy, make_weights())
    embedding = weakref.ref(weights["params"]["embedding"])
    sampler.set_weights(weights, 1)
    run(sampler, [(text(5), (0,), WARM)])
    del weights
    sampler.release()
    assert embedding() is None
    with pytest.raises(RunError, match="set_weights"):
        run(sampler, [(text(5), (0,), WARM)])


def test_one_key_repeats_and_every_part_of_it_matters():
    keys = [(0,) * 6, (0,) * 5, (2**32 - 1,) * 6, *(tuple(int(i == j) for j in range(6)) for i in range(6))]
    requests = [(text(5), key, Sampling(12)) for key in keys]
    samples = run(make_sampler(), requests)
    assert len({sample.ids for sample in samples}) == len(keys)
    assert [run(make_sampler(), [request])[0].ids for request in requests] == [sample.ids for sample in samples]


def test_the_order_of_arrival_changes_no_bit(page_tokens):
    requests = [(text(60, i % 3) + text(11 * i, i), (i // 2,), Sampling(3 + i, 0.6)) for i in range(12)]

    async def arrive(order):
        sampler = make_sampler()

        async def late(i, turns):
            for _ in range(turns):
                await asyncio.sleep(0)
            return i, await sampler.sample(*requests[i])

        return [dict(await asyncio.gather(*(late(i, n % 3) for n, i in enumerate(order)))) for _ in range(2)]

    results = [asyncio.run(arrive(np.random.default_rng(seed).permutation(12))) for seed in range(3)]
    assert results[0] == results[1] == results[2]


def test_frequencies_match_the_model_and_padding_ids_are_never_sampled():
    context, count = text(8), 2000
    samples = run(make_sampler(), [(context, (i,), Sampling(1, 2.0)) for i in range(count)])
    counts = np.bincount([sample.ids[0] for sample in samples], minlength=48)
    expected = count * np.exp(plain_logprobs(context, 2.0)[-1, :KNOWN])
    assert not counts[KNOWN:].any()
    assert ((counts[:KNOWN] - expected) ** 2 / expected).sum() < 72  # Chi-squared, 39 degrees, p = 0.001.


def test_each_stop_token_ends_a_turn_and_is_included():
    stops = {0, 7, 21}
    samples = run(make_sampler(stops), [((*text(5), 7), (i,), Sampling(10, 2.0)) for i in range(60)])
    assert {sample.ids[-1] for sample in samples if sample.stopped} == stops
    assert any(not sample.stopped for sample in samples)
    for sample in samples:
        assert stops.isdisjoint(sample.ids[:-1])
        assert sample.stopped == (sample.ids[-1] in stops)
        assert sample.stopped or len(sample.ids) == 10
        assert len(sample.logprobs) == len(sample.ids)


def test_the_window_ends_an_action_and_a_full_one_overflows():
    sampler = make_sampler()
    assert sampler.context_limit == 640
    last, full = run(sampler, [(text(639), (0,), WARM), (text(640), (0,), WARM)], return_exceptions=True)
    assert (len(last.ids), last.stopped) == (1, False)
    assert isinstance(full, ContextOverflow)


def test_one_sequence_may_fill_the_whole_cache(page_tokens):
    sampler = make_sampler(config=SamplerConfig(slots=1, context=20, cache_tokens=20, prefill_tokens=7))
    requests = [(text(12, i % 2), (i,), Sampling(50, 0.6)) for i in range(3)]
    for (context, _, _), sample in zip(requests, run(sampler, requests), strict=True):
        assert len(sample.ids) == 8
        assert_exact(context, sample)


def test_nothing_compiles_for_a_new_length_or_batch_size():
    sampler = make_sampler()
    run(sampler, [(text(5), (0,), WARM)])
    compiled = forward.prefill._cache_size(), forward.decode._cache_size()
    run(sampler, [(text(90 * i + 1, i), (i,), WARM) for i in range(7)])
    assert (forward.prefill._cache_size(), forward.decode._cache_size()) == compiled


@pytest.mark.parametrize("function", [forward.prefill, forward.decode, forward.copy_page])
def test_a_pass_makes_no_copy_of_the_pool(function):
    blocks = 2**16
    config = SamplerConfig(slots=4, cache_tokens=blocks, prefill_tokens=4)
    pool = forward.pool_shapes(MODEL, config)
    plan = forward.plan(MODEL, config, [forward.Run([0], [0])], np.zeros(blocks, bool), function is forward.decode)
    arguments = (pool, 16, 0, 1, 5) if function is forward.copy_page else (make_weights(), pool, plan)
    memory = function.lower(MODEL, *arguments).compile().memory_analysis()
    one_array = pool[0][0].size * 4
    assert memory.alias_size_in_bytes == 4 * one_array
    assert memory.temp_size_in_bytes < one_array / 4


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.15)])
@pytest.mark.usefixtures("own_programs")
def test_adapters_reach_the_sampler(dtype, tolerance):
    model, context = dataclasses.replace(MODEL, dtype=dtype, lora=Lora(rank=4, alpha=2.0)), text(40)
    (sample,) = run(make_sampler(model=model), [(context, (0,), WARM)])
    assert_exact(context, sample, tolerance, model=model)
    without = {"params": jax.tree.map(lambda x: x.astype("float32"), make_weights(model)["params"])}
    with pytest.raises(AssertionError):
        assert_exact(context, sample, tolerance, weights=without)


def test_logits_that_are_not_finite_fail_every_caller_and_spoil_nothing():
    params = make_weights()["params"]
    sampler = make_sampler()
    # Token 47 only pads the vocabulary, so the other contexts never meet it.
    sampler.set_weights({"params": params | {"embedding": params["embedding"].at[47].set(np.nan)}}, 3)
    errors = run(sampler, [((*text(20), 47, 1), (0,), WARM), (text(30), (1,), Sampling(4, 0))], return_exceptions=True)
    assert all(isinstance(error, RunError) and "not finite at version 3" in str(error) for error in errors)
    assert_exact(text(30), run(sampler, [(text(30), (1,), WARM)])[0])


def test_a_failure_of_the_device_reaches_the_callers_and_spoils_nothing(monkeypatch):
    sampler, prefill = make_sampler(), forward.prefill

    def fail(*args):
        prefill(*args)
        raise MemoryError

    with monkeypatch.context() as patch:
        patch.setattr(forward, "prefill", fail)
        errors = run(sampler, [(text(50), (i,), WARM) for i in range(2)], return_exceptions=True)
    assert all(isinstance(error, MemoryError) for error in errors)
    assert_exact(text(50), run(sampler, [(text(50), (0,), WARM)])[0])


class Gate:
    """Holds the device's thread in its first pass of one kind."""

    def __init__(self, monkeypatch, name):
        self.reached, self.opened = threading.Event(), threading.Event()
        function = getattr(forward, name)

        def gated(*args):
            self.reached.set()
            assert self.opened.wait(60)
            return function(*args)

        monkeypatch.setattr(forward, name, gated)

    async def wait(self):
        assert await asyncio.to_thread(self.reached.wait, 60)


def test_the_loop_runs_during_a_batch_and_later_requests_form_the_next(monkeypatch):
    sampler, gate = make_sampler(), Gate(monkeypatch, "decode")

    async def main():
        tasks = [asyncio.create_task(sampler.sample(text(9), (0,), WARM))]
        await gate.wait()
        for i in range(1, 4):
            tasks.append(asyncio.create_task(sampler.sample(text(9, i), (i,), WARM)))
            await asyncio.sleep(0.01)
        gate.opened.set()
        return await asyncio.gather(*tasks)

    for i, sample in enumerate(asyncio.run(main())):
        assert_exact(text(9, i), sample)
    assert sampler.stats.decode_steps == 2 * WARM.max_tokens


def test_a_cancelled_request_stops_and_its_neighbour_goes_on(monkeypatch):
    sampler, gate = make_sampler(), Gate(monkeypatch, "decode")

    async def main():
        doomed = asyncio.create_task(sampler.sample(text(9), (0,), Sampling(500)))
        other = asyncio.create_task(sampler.sample(text(9), (1,), WARM))
        await gate.wait()
        doomed.cancel()
        with pytest.raises(asyncio.CancelledError):
            await doomed
        gate.opened.set()
        return await other

    assert_exact(text(9), asyncio.run(main()))
    assert sampler.stats.decoded == 1 + WARM.max_tokens


def test_a_loop_that_ends_during_a_prefill_leaves_the_sampler_usable(monkeypatch):
    sampler, gate = make_sampler(), Gate(monkeypatch, "prefill")

    async def caller():
        try:
            await sampler.sample(text(200), (0,), WARM)
        finally:
            gate.opened.set()

    async def main():
        task = asyncio.create_task(caller())
        await gate.wait()
        return task

    assert asyncio.run(main()).cancelled()
    assert (sampler.stats.prefilled, sampler.stats.decoded) == (CONFIG.prefill_tokens, 0)
    assert_exact(text(200), run(sampler, [(text(200), (0,), WARM)])[0])


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (((), (0,), WARM), "empty"),
        (((1, 48), (0,), WARM), "tokenizer"),
        (((-1,), (0,), WARM), "tokenizer"),
        (((1,), (2**32,), WARM), "key"),
        (((1,), (-1,), WARM), "key"),
        (((1,), (0,), Sampling(max_tokens=0)), "max_tokens"),
        (((1,), (0,), Sampling(temperature=-1)), "temperature"),
        (((1,), (0,), Sampling(temperature=float("nan"))), "temperature"),
        (((1,), (0,), Sampling(top_p=0)), "top_p"),
    ],
)
def test_a_bad_request_is_refused_alone(bad, message):
    error, sample = run(make_sampler(), [bad, (text(5), (1,), WARM)], return_exceptions=True)
    assert isinstance(error, InputError) and message in str(error)
    assert len(sample.ids) == WARM.max_tokens


@pytest.mark.parametrize("fields", [{"slots": 0}, {"prefill_tokens": 1.5}, {"context": -1}, {"cache_tokens": 100}])
def test_a_bad_config_is_refused_by_name(fields):
    with pytest.raises(InputError, match=next(iter(fields))):
        SamplerConfig(**fields)


def test_a_stream_of_short_requests_does_not_starve_a_long_one():
    engine = Engine(MODEL, CONFIG, ())
    engine.set_weights(make_weights(), 0)
    long = Request(text(5), (0,), Sampling(20))

    def more():
        step = engine.stats.decode_steps
        return [Request(text(5, 2 * step + i), (step, i), Sampling(2)) for i in range(2)] * (step < 200 and not done())

    def done():
        return engine.has_ended(long)

    engine.run([long], more)
    assert len(long.ids) == 20 and engine.stats.decode_steps < 60 and not long.path
