"""Mistral: Llama, with any window in every layer."""

from tfrl.model.architecture import Architecture, Layer
from tfrl.model.families import fields

CLASS = "MistralForCausalLM"
DEFAULTS = {"num_key_value_heads": 8, "max_position_embeddings": 131072, "sliding_window": 4096}


def read(config: fields.Config) -> Architecture:
    """With `layer_types`, it is what transformers loads as Ministral."""
    model = fields.decoder(config)
    sliding = fields.layers_that_are(fields.SLIDING, config, [config["sliding_window"] is not None] * model.layers)
    return fields.with_layers(model, [Layer(sliding=each) for each in sliding], config)
