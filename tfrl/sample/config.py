"""The settings of the sampler. They need no JAX, so a recipe can be read without it."""

import dataclasses
from dataclasses import dataclass

from tfrl.errors import InputError


@dataclass(frozen=True)
class SamplerConfig:
    """The sampler's sizes. They change its speed and memory, and only the rounding of its results."""

    slots: int = 16  # Distinct sequences decoded at once.
    context: int = 2048  # The longest context plus action. The model's own limit holds too.
    cache_tokens: int = 16384  # Each takes a key and a value in every layer.
    prefill_tokens: int = 128  # Tokens of context computed at once.

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            if not isinstance(value, int) or value < 1:
                raise InputError(f"The sampler's {name} must be a whole number of at least 1, not {value!r}.")
        if self.cache_tokens < self.context:
            raise InputError(
                f"The sampler's cache_tokens ({self.cache_tokens}) cannot hold one context ({self.context})."
                " Raise cache_tokens or lower context."
            )
