"""Dense Qwen3: norms on queries and keys."""

from tfrl.model.architecture import Architecture
from tfrl.model.families import fields, qwen2

CLASS = "Qwen3ForCausalLM"
DEFAULTS = qwen2.DEFAULTS | {"head_dim": 128}


def read(config: fields.Config) -> Architecture:
    return qwen2.with_window(fields.decoder(config, qk_norm=True, **fields.attention_biases(config)), config)
