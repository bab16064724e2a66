"""Samples from a random model and trains it, on one device."""

import dataclasses
from typing import Any

import jax

from tfrl.chat.template import Chat
from tfrl.credit.config import BatchShape
from tfrl.learn.config import LearnConfig
from tfrl.model import device, hub
from tfrl.model.config import TINY, Dtype, Lora
from tfrl.model.transformer import Model
from tfrl.run.bench import meters
from tfrl.run.bench.accelerator.config import AcceleratorConfig
from tfrl.run.bench.accelerator.sizes import sizes
from tfrl.run.bench.step import StepConfig, Steps
from tfrl.sample.config import SamplerConfig

_LARGEST_GAP = 0.2  # Of the mean log-probability. Rounding to bfloat16 gives about a tenth of this.
_BYTES_FOR_ALL_WEIGHTS = 44e9  # With less, as on a v5e or a v6e, adapters are trained.


def measure_model(given: AcceleratorConfig) -> dict[str, Any]:
    """The peak of arithmetic is the best rate that a large product reaches on this device, in the model's dtype."""
    architecture, work = sizes(given.small)
    dtype: Dtype = "float32" if device.backend() == "cpu" else "bfloat16"
    memory = jax.local_devices()[0].memory_stats() or {}
    lora = Lora(rank=64) if memory.get("bytes_limit", _BYTES_FOR_ALL_WEIGHTS) < _BYTES_FOR_ALL_WEIGHTS else None
    model, length = Model(architecture, dtype, lora), work.prompt_tokens + work.completion_tokens
    config = StepConfig(
        sampler=SamplerConfig(
            work.completions, length, work.completions * length, work.prompt_tokens, given.paged_kernel
        ),
        batch=BatchShape(row_tokens=work.prompt_tokens + work.group_size * work.completion_tokens),
        learn=LearnConfig(remat=bool(lora), logit_chunk=min(512, work.group_size * work.completion_tokens)),
    )
    rate = meters.matmul_rate(1024 if given.small else 8192, dtype)
    # The tiny tokenizer's ids are among the model's, and only the prompts are made of them.
    bench = Steps(config, work, model, model.init(jax.random.key(0)), Chat.load(hub.resolve(TINY).folder))
    row = bench.measure(given.steps)
    tokens, decoding = work.completions * work.completion_tokens, row["sampling_seconds"] - row["prefill_seconds"]
    used = (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
    return {
        "parameters": sum(x.size for x in jax.tree.leaves(jax.eval_shape(model.init, jax.random.key(0))["params"])),
        "dtype": dtype,
        "trained": "adapters" if lora else "all weights",
        **dataclasses.asdict(work),
        **row,
        **({} if row["logprob_gap"] < _LARGEST_GAP else {"error": "the sampler and the learner disagree"}),
        "sampled_tokens_per_second": tokens / row["sampling_seconds"],
        "decoded_tokens_per_second": tokens / decoding,
        "prefilled_tokens_per_second": work.prompts * work.prompt_tokens / row["prefill_seconds"],
        "trained_tokens_per_second": tokens / row["update_seconds"],
        "matmul_flops_per_second": rate,
        # Frozen weights need no gradient, which saves a third of the arithmetic.
        "update_share_of_matmul": row["update_flops"] * (2 / 3 if lora else 1) / row["update_seconds"] / rate,
        "peak_bytes": used or meters.peak_bytes(),
    }
