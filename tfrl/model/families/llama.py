"""Llama 2 and 3, and SmolLM2."""

from tfrl.model.architecture import Architecture
from tfrl.model.families import fields

CLASS = "LlamaForCausalLM"
DEFAULTS = {"max_position_embeddings": 2048}


def read(config: fields.Config) -> Architecture:
    return fields.decoder(config, mlp_bias=fields.flag(config, "mlp_bias"), **fields.attention_biases(config))
