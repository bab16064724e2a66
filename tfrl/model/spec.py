"""What a model computes, in which types, and on which devices."""

from dataclasses import dataclass

import jax
from jaxtyping import Array

from tfrl.errors import InputError
from tfrl.model import sharding
from tfrl.model.architecture import Architecture
from tfrl.model.config import Dtype, Lora


@dataclass(frozen=True)
class Spec:
    architecture: Architecture
    dtype: Dtype = "float32"  # Of the computation. Trained weights are float32 either way.
    lora: Lora | None = None
    known_ids: int | None = None  # How many ids the tokenizer has. The rest only pad the vocabulary.
    mesh: jax.sharding.Mesh | None = None  # None computes on one device.
    mixed: bool = False  # Products take operands rounded to bfloat16, as is a frozen base. Activations stay in `dtype`.
    frozen: bool = False  # Nothing of it is trained.

    def __post_init__(self) -> None:
        if self.dtype not in ("float32", "bfloat16"):
            raise InputError(f"A model's dtype must be float32 or bfloat16, not {self.dtype!r}.")
        if self.known_ids is not None and not 0 < self.known_ids <= self.architecture.vocab_size:
            raise InputError(
                f"The tokenizer has {self.known_ids} ids, but the model has embeddings for "
                f"{self.architecture.vocab_size}. Use the tokenizer that the model was trained with."
            )

    @property
    def operands(self) -> Dtype:
        """What a matrix of weights is rounded to before it is used."""
        return "bfloat16" if self.mixed else self.dtype

    @property
    def base_dtype(self) -> Dtype:
        """How the base is stored. Small updates vanish in bfloat16, so only a frozen base is kept in it."""
        return self.operands if self.lora or self.frozen else "float32"

    def constrain(self, x: Array, *axes: str | None) -> Array:
        """Tells the compiler how `x` lies on the mesh, if there is one."""
        return sharding.constrain(self.mesh, x, *axes)
