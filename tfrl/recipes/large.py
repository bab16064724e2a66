"""The built-in recipes for accelerators. Their sizes are checked by `tfrl compile`, and their rates are not tuned."""

from dataclasses import replace

from tfrl.credit.config import BatchShape, CreditConfig
from tfrl.episode import Sampling
from tfrl.learn.config import LearnConfig
from tfrl.model.config import Hosts, Lora, MeshShape
from tfrl.rollout.config import RolloutConfig
from tfrl.run.config import RunConfig
from tfrl.sample.config import SamplerConfig


def qwen2_1_5b_gpu() -> RunConfig:
    """Feedback and LoRA, for one GPU of 24 GB.

    All weights with their gradient and AdamW would take 25 GB.
    """
    return RunConfig(
        model="Qwen/Qwen2.5-1.5B-Instruct",
        tasks="tasks.jsonl",
        steps=200,
        checkpoint_every=10,
        eval_every=50,
        dtype="bfloat16",
        lora=Lora(rank=64, alpha=128.0),
        groups=8,
        group_size=4,
        rollout=RolloutConfig(syntax="json", max_steps=20, sampling=Sampling(max_tokens=1024)),
        sampler=SamplerConfig(slots=32, context=8192, cache_tokens=262144, prefill_tokens=1024),
        credit=CreditConfig(step_penalty=0.1, step_bonus=0.1, distill=0.5, retry=1.0),
        batch=BatchShape(row_tokens=8192),
        learn=LearnConfig(learning_rate=5e-5, warmup_steps=5, remat=True, logit_chunk=512),
    )


def qwen3_8b_lora_gpu() -> RunConfig:
    """Feedback and LoRA, for one GPU of 48 GB."""
    config = qwen2_1_5b_gpu()
    return replace(
        config,
        model="Qwen/Qwen3-8B",
        lora=Lora(rank=32, alpha=64.0),
        rollout=replace(config.rollout, max_steps=30),
        sampler=replace(config.sampler, context=16384, cache_tokens=131072),
        batch=BatchShape(row_tokens=16384),
    )


def qwen3_8b_pod() -> RunConfig:
    """All weights and a teacher, for a v5e of 64 chips or a v6e of 32. A step's 64 episodes may each fill a row."""
    config = qwen3_8b_lora_gpu()
    return replace(
        config,
        steps=1000,
        lora=None,
        mesh=MeshShape(tensor=4),
        hosts=Hosts(),
        groups=16,  # At least one for each host.
        sampler=replace(config.sampler, slots=64),
        learn=replace(config.learn, learning_rate=2e-6, warmup_steps=10, logit_chunk=1024),
    )


def qwen3_30b_a3b_pod() -> RunConfig:
    """A mixture of experts with LoRA on each expert, for a v6e of 64 chips. Each host holds a whole copy."""
    return replace(
        qwen3_8b_pod(),
        model="Qwen/Qwen3-30B-A3B",
        lora=Lora(rank=8, alpha=16.0),
        learn=qwen3_8b_lora_gpu().learn,
    )
