"""The choices that differ between a CPU and an accelerator, all in one place. None changes more than rounding."""

from dataclasses import dataclass

import jax


@dataclass(frozen=True)
class Choices:
    few_rows: int  # Up to this many tokens are multiplied as `kernel @ x.T`, which streams the kernel unpacked.
    attention_block: int  # The side of a tile of the learner's attention.
    # The sampler's tokens attend in windows, each to the blocks that its own tokens see. A narrow window forms fewer
    # scores that are then masked, and a wide one reads a shared prefix fewer times.
    decode_window: int
    prefill_window: int
    cache_tile: int  # Blocks of the cache that a window reads at once.


_CPU = Choices(few_rows=32, attention_block=128, decode_window=8, prefill_window=32, cache_tile=128)
_ACCELERATOR = Choices(few_rows=0, attention_block=512, decode_window=32, prefill_window=128, cache_tile=512)


def choices() -> Choices:
    return _CPU if jax.default_backend() == "cpu" else _ACCELERATOR


def compiler_options(remat: bool) -> dict[str, str]:
    """For `jax.jit`. Without them, JAX 0.10 on a CPU recomputes all layers before it frees any."""
    if remat and jax.default_backend() == "cpu" and jax.__version_info__ < (0, 12):
        return {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
    return {}
