"""Which weights a model has: their shapes, their logical axes, and their names in a Hugging Face checkpoint."""

from dataclasses import dataclass
from typing import Literal

from tfrl.model.architecture import Architecture

Axes = tuple[str | None, ...]


@dataclass(frozen=True)
class Projection:
    """One matrix product of a layer. It fuses the linear maps of a checkpoint that read the same input."""

    block: str  # Where a checkpoint keeps the parts.
    inputs: int
    parts: tuple[tuple[str, int], ...]  # The name and width of each, in the order of the columns.
    bias: bool
    axes: tuple[str, str]  # Of its inputs and outputs.

    @property
    def outputs(self) -> int:
        return sum(width for _, width in self.parts)


@dataclass(frozen=True)
class Leaf:
    """One array of the base weights, and the tensors of a checkpoint that it is made of.

    They are joined along their first axis. A kernel stays [outputs, inputs], the layout in which a CPU can stream it
    past a few rows without packing it first.
    """

    path: tuple[str, ...]
    role: Literal["table", "scale", "kernel", "bias"]
    axes: Axes
    tensors: dict[str, tuple[int, ...]]

    @property
    def shape(self) -> tuple[int, ...]:
        shapes = list(self.tensors.values())
        return (sum(shape[0] for shape in shapes), *shapes[0][1:])


def projections(architecture: Architecture) -> dict[str, Projection]:
    a = architecture
    hidden, inner, q, kv = a.hidden_size, a.intermediate_size, a.heads * a.head_dim, a.kv_heads * a.head_dim
    qkv, gate_up = (("q_proj", q), ("k_proj", kv), ("v_proj", kv)), (("gate_proj", inner), ("up_proj", inner))
    return {
        "qkv": Projection("self_attn", hidden, qkv, a.qkv_bias, ("embed", "heads")),
        "out": Projection("self_attn", q, (("o_proj", hidden),), a.out_bias, ("heads", "embed")),
        "gate_up": Projection("mlp", hidden, gate_up, a.mlp_bias, ("embed", "mlp")),
        "down": Projection("mlp", inner, (("down_proj", hidden),), a.mlp_bias, ("mlp", "embed")),
    }


def leaves(architecture: Architecture) -> list[Leaf]:
    def table(name: str, tensor: str) -> Leaf:
        return Leaf((name,), "table", ("vocab", "embed"), {tensor: (architecture.vocab_size, architecture.hidden_size)})

    def norm(path: tuple[str, ...], module: str, width: int = architecture.hidden_size) -> Leaf:
        return Leaf(path, "scale", (None,), {f"{module}.weight": (width,)})

    found = [table("embedding", "model.embed_tokens.weight"), norm(("norm",), "model.norm")]
    if not architecture.tied_embeddings:
        found.append(table("head", "lm_head.weight"))
    for index in range(architecture.layers):
        layer, module = f"layer_{index}", f"model.layers.{index}"
        found.append(norm((layer, "attention_norm"), f"{module}.input_layernorm"))
        found.append(norm((layer, "mlp_norm"), f"{module}.post_attention_layernorm"))
        if architecture.qk_norm:
            found += [norm((layer, n), f"{module}.self_attn.{n}", architecture.head_dim) for n in ("q_norm", "k_norm")]
        for name, projection in projections(architecture).items():
            parts = {f"{module}.{projection.block}.{part}": width for part, width in projection.parts}
            kernels = {f"{part}.weight": (width, projection.inputs) for part, width in parts.items()}
            found.append(Leaf((layer, name, "kernel"), "kernel", projection.axes[::-1], dict(kernels)))
            if projection.bias:
                biases = {f"{part}.bias": (width,) for part, width in parts.items()}
                found.append(Leaf((layer, name, "bias"), "bias", projection.axes[1:], dict(biases)))
    return found
