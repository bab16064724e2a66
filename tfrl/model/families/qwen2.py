"""Qwen2 and Qwen2.5: biases on queries, keys and values."""

from tfrl.errors import InputError
from tfrl.model.architecture import Architecture, Layer
from tfrl.model.families import fields

CLASS = "Qwen2ForCausalLM"
DEFAULTS = {"max_position_embeddings": 32768, "sliding_window": 4096, "max_window_layers": 28}


def read(config: fields.Config) -> Architecture:
    return with_window(fields.decoder(config, qkv_bias=True), config)


def with_window(model: Architecture, config: fields.Config) -> Architecture:
    """The layers from `max_window_layers` on slide."""
    first = config["max_window_layers"] if fields.has_window(config) else model.layers
    if not isinstance(first, int):
        raise InputError(f"max_window_layers must be an integer, not {first!r}.")
    sliding = fields.layers_that_are(fields.SLIDING, config, [index >= first for index in range(model.layers)])
    if any(sliding) and not fields.has_window(config):
        raise InputError("layer_types has a sliding layer, but use_sliding_window or sliding_window switches it off.")
    return fields.with_layers(model, [Layer(sliding=each) for each in sliding], config)
