"""Qwen3's mixtures of experts, Qwen3-Coder among them."""

from tfrl.errors import InputError
from tfrl.model.architecture import Architecture, Experts, Layer
from tfrl.model.families import fields

CLASS = "Qwen3MoeForCausalLM"
DEFAULTS = {
    "intermediate_size": 6144,
    "num_key_value_heads": 4,
    "max_position_embeddings": 32768,
    "sliding_window": 4096,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 768,
    "decoder_sparse_step": 1,
}


def read(config: fields.Config) -> Architecture:
    experts = Experts(
        count=fields.number(config, "num_local_experts" if "num_local_experts" in config else "num_experts", int),
        active=fields.number(config, "num_experts_per_tok", int),
        width=fields.number(config, "moe_intermediate_size", int),
        normalized=fields.flag(config, "norm_topk_prob"),
    )
    model = fields.decoder(config, qk_norm=True, experts=experts, **fields.attention_biases(config))
    if not isinstance(named := config.get("mlp_only_layers") or [], list):
        raise InputError(f"mlp_only_layers must be a list, not {named!r}.")
    dense, sliding = fields.all_but_every(config, "decoder_sparse_step", model.layers), fields.has_window(config)
    layers = [Layer(sliding, sparse=not (dense[index] or index in named)) for index in range(model.layers)]
    return fields.with_layers(model, layers, config)
