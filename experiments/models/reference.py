"""Small random models that transformers builds, and their logits there and here."""

import warnings
from pathlib import Path
from typing import Any

import jax
import numpy as np
import peft
import torch
import transformers

from tfrl.chat.tiny import write_tiny_tokenizer
from tfrl.credit.tree import Tokens
from tfrl.learn.score import forward
from tfrl.model.transformer import Model, Weights

_SHARED = {
    "vocab_size": 352,
    "hidden_size": 48,
    "intermediate_size": 80,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
    "rms_norm_eps": 1e-2,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
_GEMMA_ROPES = {
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 500.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
}
FAMILIES: dict[str, dict[str, Any]] = {
    "qwen3_moe": {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 24, "norm_topk_prob": True},
    "qwen3_5_text": {
        "head_dim": 16,
        "layer_types": ["linear_attention", "full_attention"],
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 12,
    },
    "gemma3_text": {
        "head_dim": 16,
        "query_pre_attn_scalar": 12,
        "sliding_window": 20,
        "layer_types": ["sliding_attention", "full_attention"],
        "rope_parameters": _GEMMA_ROPES,
    },
    "mistral": {"sliding_window": 20, "head_dim": 16},
    "smollm3": {"no_rope_layer_interval": 2},
}
_VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
WRAPPERS: dict[str, tuple[str, dict[str, Any]]] = {
    "qwen3_5": (
        "qwen3_5_text",
        {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "out_hidden_size": 48, "num_heads": 2},
    ),
    "gemma3": ("gemma3_text", _VISION),
    "mistral3": ("mistral", _VISION | {"model_type": "pixtral"}),
}


def save_random_model(folder: Path, kind: str, dtype: str = "float32", fused: bool = False, **options: Any) -> None:
    """`kind` is a model_type. `fused` keeps a layer's experts in two tensors."""
    family, vision = WRAPPERS.get(kind, (kind, None))
    settings = _SHARED | FAMILIES.get(family, {}) | options
    if vision:
        settings = {"text_config": {"model_type": family, **settings}, "vision_config": dict(vision)}
    config = transformers.AutoConfig.for_model(kind, **settings)
    torch.manual_seed(0)
    model = _auto(config).from_config(config)
    for name, parameter in model.named_parameters():
        mean = -3.0 if "A_log" in name else float("norm" in name and parameter.mean() > 0.5)  # States last for long.
        parameter.data.normal_(mean, 0.2)
    model.to(getattr(torch, dtype)).save_pretrained(folder, max_shard_size="80KB", save_original_format=not fused)
    write_tiny_tokenizer(folder)


def _auto(config: Any) -> Any:
    return (
        transformers.AutoModelForImageTextToText if config.model_type in WRAPPERS else transformers.AutoModelForCausalLM
    )


@jax.jit(static_argnums=0)
def ours(model: Model, weights: Weights, ids: np.ndarray) -> jax.Array:
    position = np.broadcast_to(np.arange(ids.shape[1]), ids.shape)
    return model.logits(
        weights, forward(model, weights, Tokens(ids, position, np.full(ids.shape, ids.shape[1]))).hidden
    )


def theirs(folder: Path, ids: np.ndarray, adapter: bool = False, dtype: str = "float32") -> np.ndarray:
    """An `adapter` finds its own base."""
    if adapter:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", ".*missing adapter keys")
            causal = peft.PeftConfig.from_pretrained(str(folder)).task_type
            model = (peft.AutoPeftModelForCausalLM if causal else peft.AutoPeftModel).from_pretrained(
                folder, dtype=dtype
            )
    else:
        auto = _auto(transformers.AutoConfig.from_pretrained(folder))
        model, report = auto.from_pretrained(folder, output_loading_info=True, dtype=dtype)
        assert not any(report.values()), report
    with torch.no_grad():
        return np.asarray(model(torch.tensor(ids)).logits)
