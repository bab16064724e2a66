"""SmolLM3: Llama, with no RoPE in every fourth layer."""

from tfrl.model.architecture import Architecture, Layer
from tfrl.model.families import fields, llama

CLASS = "SmolLM3ForCausalLM"
DEFAULTS = {
    "num_key_value_heads": 4,
    "max_position_embeddings": 32768,
    "rope_theta": 2e6,
    "tie_word_embeddings": True,
    "no_rope_layer_interval": 4,
}


def read(config: fields.Config) -> Architecture:
    model = llama.read(config)
    usual = fields.all_but_every(config, "no_rope_layer_interval", model.layers)
    rotary = fields.per_layer(config, "no_rope_layers", (0, 1), usual)  # Despite its name, 1 is a layer with RoPE.
    windowed = [fields.has_window(config) and not each for each in rotary]
    sliding = fields.layers_that_are(fields.SLIDING, config, windowed)
    return fields.with_layers(model, list(map(Layer, sliding, map(bool, rotary))), config)
