"""Dense Qwen3.5: three layers of linear attention to each one of gated attention.

Its RoPE has a position for each axis of an image. For text they are equal, which gives plain RoPE.
"""

from dataclasses import replace

from tfrl.model.architecture import Architecture, DeltaNet, Layer
from tfrl.model.families import fields

CLASS = "Qwen3_5ForCausalLM"
_DELTA_NET = {  # In the order of its fields.
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_conv_kernel_dim": 4,
}
DEFAULTS = {
    "num_key_value_heads": 4,
    "head_dim": 256,
    "max_position_embeddings": 32768,
    "partial_rotary_factor": 0.25,
    "full_attention_interval": 4,
    **_DELTA_NET,
}


def read(config: fields.Config) -> Architecture:
    fields.require(config, "attn_output_gate", True)
    biases = fields.attention_biases(config)
    model = fields.decoder(config, partly_rotary=True, qk_norm=True, gated_attention=True, norm_offset=1.0, **biases)
    usual = fields.all_but_every(config, "full_attention_interval", model.layers)
    layers = [Layer(recurrent=each) for each in fields.layers_that_are("linear_attention", config, usual)]
    delta_net = DeltaNet(*(fields.number(config, name, int) for name in _DELTA_NET))
    return fields.with_layers(replace(model, delta_net=delta_net), layers, config)
