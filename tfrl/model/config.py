"""The settings of a model. They need no JAX, so a recipe can be read without it."""

import math
from dataclasses import dataclass
from typing import Literal

from tfrl.errors import InputError

TINY = "tiny-random"
"""The name of a small random model that needs no download."""
Dtype = Literal["float32", "bfloat16"]
LORA_TARGETS = ("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj")


@dataclass(frozen=True)
class Lora:
    """Low-rank adapters (Hu et al., 2021): each target's matrix becomes `W + alpha / rank * A @ B`."""

    rank: int = 16
    alpha: float = 32.0
    targets: tuple[str, ...] = LORA_TARGETS

    def __post_init__(self) -> None:
        if self.rank < 1:
            raise InputError(f"LoRA's rank must be at least 1, not {self.rank}.")
        if not 0 < self.alpha < math.inf:
            raise InputError(f"LoRA's alpha must be a positive number, not {self.alpha}.")
        if not self.targets or not set(self.targets) <= set(LORA_TARGETS):
            raise InputError(f"LoRA's targets must be some of {', '.join(LORA_TARGETS)}, not {self.targets!r}.")

    @property
    def scale(self) -> float:
        return self.alpha / self.rank
