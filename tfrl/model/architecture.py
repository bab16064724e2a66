"""The shape of a model. `families` reads it from a Hugging Face `config.json`."""

import math
from dataclasses import dataclass, field
from typing import Literal

from tfrl.errors import InputError
from tfrl.model.rope import Rope


@dataclass(frozen=True)
class Layer:
    """What may differ between the layers of one model."""

    sliding: bool = False  # A token attends only to the last `window` tokens of its path, itself included.
    rotary: bool = True
    recurrent: bool = False  # It has the delta net in place of attention.
    sparse: bool = False  # It has the experts in place of one MLP.


@dataclass(frozen=True)
class Experts:
    count: int
    active: int  # For each token.
    width: int
    normalized: bool  # Whether the weights of the active ones are scaled to add up to 1.

    def __post_init__(self) -> None:
        if self.active > self.count:
            raise InputError(f"num_experts_per_tok is {self.active}, but there are only {self.count} experts.")


@dataclass(frozen=True)
class DeltaNet:
    """Linear attention by the gated delta rule (Yang et al., 2024), after a short convolution."""

    key_heads: int
    value_heads: int
    key_dim: int
    value_dim: int
    taps: int

    def __post_init__(self) -> None:
        if self.value_heads % self.key_heads:
            raise InputError(f"{self.value_heads} linear value heads cannot share {self.key_heads} key heads evenly.")

    @property
    def group(self) -> int:
        """The value heads that share a key head."""
        return self.value_heads // self.key_heads

    @property
    def channels(self) -> int:
        """Of one key head: its query, its key and its group's values."""
        return 2 * self.key_dim + self.group * self.value_dim


@dataclass(frozen=True)
class Architecture:
    """All that the computation depends on, apart from the weights."""

    family: str
    vocab_size: int
    hidden_size: int
    intermediate_size: int
    layers: int
    heads: int
    kv_heads: int
    head_dim: int
    max_positions: int
    rope: Rope = field(default_factory=Rope)
    norm_epsilon: float = 1e-6
    qkv_bias: bool = False
    out_bias: bool = False
    mlp_bias: bool = False
    qk_norm: bool = False
    tied_embeddings: bool = False

    pattern: tuple[Layer, ...] = (Layer(),)  # It repeats over the layers.
    window: int = 0
    sliding_rope: Rope | None = None  # Where the sliding layers have their own.
    experts: Experts | None = None
    delta_net: DeltaNet | None = None
    activation: Literal["silu", "gelu"] = "silu"
    norm_offset: float = 0.0  # Added to the stored scale of a norm.
    norms_outputs: bool = False  # Those of attention and the MLP, before they join the residual stream.
    gated_attention: bool = False
    embedding_scale: float = 1.0
    query_scale: float = 1.0  # Beside the usual 1 / sqrt(head_dim).

    def __post_init__(self) -> None:
        if self.heads % self.kv_heads:
            raise InputError(f"{self.heads} attention heads cannot share {self.kv_heads} key-value heads evenly.")
        if (turned := self.rope.turned(self.head_dim)) < 2 or turned % 2:
            raise InputError(f"RoPE turns pairs of features, but has {turned} of a head_dim of {self.head_dim}.")

    @property
    def stack(self) -> tuple[Layer, ...]:
        """Every layer, in order."""
        return tuple(self.pattern[index % len(self.pattern)] for index in range(self.layers))

    @property
    def head_groups(self) -> int:
        """Into how many equal parts the heads of every layer can be split."""
        return math.gcd(self.kv_heads, self.delta_net.key_heads if self.delta_net else 0)

    def window_of(self, layer: Layer) -> int:
        """0 for none."""
        return self.window if layer.sliding else 0

    def rope_of(self, layer: Layer) -> Rope | None:
        if layer.recurrent or not layer.rotary:
            return None
        return (self.sliding_rope if layer.sliding else None) or self.rope
