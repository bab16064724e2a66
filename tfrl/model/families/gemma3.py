"""Gemma 3: five sliding layers to each full one, with a RoPE for either kind, and norms on both sides of each block."""

from collections.abc import Mapping
from dataclasses import replace

from tfrl.errors import InputError
from tfrl.model.architecture import Architecture, Layer
from tfrl.model.families import fields

CLASS = "Gemma3ForCausalLM"
# The configs of the multimodal models give only what differs from these.
DEFAULTS = {
    "vocab_size": 262208,
    "hidden_size": 2304,
    "intermediate_size": 9216,
    "num_hidden_layers": 26,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "max_position_embeddings": 131072,
    "tie_word_embeddings": True,
    "query_pre_attn_scalar": 256,
    "sliding_window": 4096,
    "sliding_window_pattern": 6,
    "rope_theta": 1e6,
    "rope_local_base_freq": 1e4,
}


def read(config: fields.Config) -> Architecture:
    fields.require(config, "hidden_activation", "gelu_pytorch_tanh")
    fields.require(config, "use_bidirectional_attention", False)
    fields.require(config, "attn_logit_softcapping")
    fields.require(config, "final_logit_softcapping")
    ropes = config.get("rope_parameters") or {}
    if not isinstance(ropes, Mapping) or not set(ropes) <= {fields.FULL, fields.SLIDING}:
        raise InputError(f"rope_parameters must have an object for each kind of layer, not {ropes!r}.")
    local = {"rope_theta": config["rope_local_base_freq"], "rope_scaling": None}
    model = fields.decoder(
        {**config, "rope_parameters": ropes.get(fields.FULL)},
        sliding_rope=fields.rope({**config, **local, "rope_parameters": ropes.get(fields.SLIDING)}),
        activation="gelu",
        qk_norm=True,
        norm_offset=1.0,
        norms_outputs=True,
        **fields.attention_biases(config),
    )
    query_scale = (model.head_dim / fields.number(config, "query_pre_attn_scalar", float)) ** 0.5
    model = replace(model, embedding_scale=model.hidden_size**0.5, query_scale=query_scale)
    usual = fields.all_but_every(config, "sliding_window_pattern", model.layers)
    layers = [Layer(sliding=each) for each in fields.layers_that_are(fields.SLIDING, config, usual)]
    return fields.with_layers(model, layers, config)
