"""The settings of the sampler. They need no JAX, so a recipe can be read without it."""

from dataclasses import dataclass

from tfrl.bounds import Bounded, Count, Natural
from tfrl.errors import InputError


@dataclass(frozen=True)
class SamplerConfig(Bounded):
    """The sampler's sizes. They change its speed and memory, and only the rounding of its results."""

    slots: Count = 16  # Distinct sequences decoded at once.
    context: Count = 2048  # The longest context plus action. The model's own limit holds too.
    cache_tokens: Count = 16384  # Each takes a key and a value in every layer.
    prefill_tokens: Count = 128  # Tokens of context computed at once.
    paged_kernel: bool = True  # Decodes with JAX's paged attention, where the accelerator and the model allow.
    # With linear attention: how many states are kept, at best twice the episodes that run at once. 0 is 4 a slot.
    states: Natural = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.cache_tokens < self.context:
            raise InputError(
                f"The sampler's cache_tokens ({self.cache_tokens}) cannot hold one context ({self.context})."
                " Raise cache_tokens or lower context."
            )
        if self.state_count < 2 * self.slots:
            raise InputError(f"The sampler's {self.slots} slots need two states each, and it has {self.states}.")

    @property
    def state_count(self) -> int:
        return self.states or 4 * self.slots
