"""The optimizer's settings, and those of the losses that only the device sees."""

import math
from dataclasses import dataclass
from typing import Literal

from tfrl.errors import InputError


@dataclass(frozen=True)
class LearnConfig:
    """AdamW with a linear warm-up and an optional cosine decay."""

    learning_rate: float = 1e-5
    # Of the weights, in one step. Each takes its share of the step's micro-batches, and at least one of them.
    updates: int = 1
    warmup_steps: int = 0
    # After the warm-up; 0 keeps the rate constant. It is not the run's length, so extending a run changes no past rate.
    decay_steps: int = 0
    final_fraction: float = 0.1  # Of the learning rate, once the decay is over.
    b1: float = 0.9
    b2: float = 0.95
    weight_decay: float = 0.0
    max_grad_norm: float = 1.0  # 0 switches clipping off.
    clip_low: float = 0.2  # Importance ratios are clipped to [1 - clip_low, 1 + clip_high].
    clip_high: float = 0.2
    kl: Literal["forward", "reverse"] = "forward"  # Of distillation. Forward is KL(teacher || student).
    # Of the teacher's moving average, such as 0.05. The default keeps a frozen copy: distillation trains no context
    # with a hint in it, so a teacher that follows the student slowly unlearns how to read one.
    teacher_rate: float = 0.0
    remat: bool = False  # Recompute each layer in the backward pass, to save memory.
    logit_chunk: int = 128  # Entries of a row whose logits exist at once.

    def __post_init__(self) -> None:
        for name in ("learning_rate", "warmup_steps", "decay_steps", "weight_decay", "max_grad_norm", "clip_high"):
            if not 0 <= getattr(self, name) < math.inf:
                raise InputError(f"{name} is {getattr(self, name)}. Give a finite number of 0 or more.")
        for name in ("final_fraction", "clip_low", "teacher_rate"):
            if not 0 <= getattr(self, name) <= 1:
                raise InputError(f"{name} is {getattr(self, name)}. Give a number from 0 to 1.")
        for name in ("b1", "b2"):
            if not 0 <= getattr(self, name) < 1:
                raise InputError(f"{name} is {getattr(self, name)}. Give a number of at least 0 and below 1.")
        if self.kl not in ("forward", "reverse"):
            raise InputError(f"kl is {self.kl!r}. Use 'forward' or 'reverse'.")
        for name in ("updates", "logit_chunk"):
            if getattr(self, name) < 1:
                raise InputError(f"{name} is {getattr(self, name)}. Give 1 or more.")
