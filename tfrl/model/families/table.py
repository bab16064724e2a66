"""Finds a config's family.

A family has its class in transformers as `CLASS`, the values of fields that a config may leave out as `DEFAULTS`, and
`read`.
"""

from collections.abc import Mapping
from typing import Any

from tfrl.errors import InputError
from tfrl.model.architecture import Architecture
from tfrl.model.families import gemma3, llama, mistral, qwen2, qwen3, qwen3_5, qwen3_moe, smollm3

FAMILIES: dict[str, Any] = {
    "llama": llama,
    "qwen2": qwen2,
    "qwen3": qwen3,
    "qwen3_moe": qwen3_moe,
    "qwen3_5_text": qwen3_5,
    "gemma3_text": gemma3,
    "mistral": mistral,
    "smollm3": smollm3,
}
_WRAPPERS = {"gemma3": "gemma3_text", "qwen3_5": "qwen3_5_text", "mistral3": "mistral"}
"""Multimodal models, of which only the text model is computed."""


def is_wrapper(config: Mapping[str, Any]) -> bool:
    return str(config.get("model_type")) in _WRAPPERS and isinstance(config.get("text_config"), Mapping)


def architecture_from(config: Mapping[str, Any]) -> Architecture:
    """Reads the spellings of transformers 4 and 5."""
    if config.get("quantization_config"):
        raise InputError("Quantized weights (quantization_config) are not supported. Use the unquantized model.")
    if is_wrapper(config):
        outer = {name: config[name] for name in ("tie_word_embeddings",) if config.get(name) is not None}
        config = {"model_type": _WRAPPERS[config["model_type"]], **config["text_config"], **outer}
    name, classes = config.get("model_type"), config.get("architectures")
    family = FAMILIES.get(str(name))
    if family is None or classes not in (None, [], [family.CLASS]):
        raise InputError(
            f"The architecture {classes or name} (model_type {name!r}) is not supported. Use a causal language model "
            f"whose model_type is one of {', '.join([*FAMILIES, *_WRAPPERS])}."
        )
    architecture: Architecture = family.read({**family.DEFAULTS, **config})
    return architecture
