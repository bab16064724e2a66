"""A tiny random model, for the `smoke` recipe and for testing extensions without a download.

Purely random weights would never give an action that parses, so these have a prior. Two features of the embeddings
say whether a token is a command (`test` or `submit`) or not. No layer writes to them, and the head reads from them
the probabilities below. Everything else is noise, which depends on the context and on positions.
"""

from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from tfrl.chat.tiny import write_tiny_tokenizer
from tfrl.errors import InputError
from tfrl.model.architecture import Architecture
from tfrl.model.families.table import FAMILIES, architecture_from
from tfrl.model.folder import CONFIG, WEIGHTS, write_json, write_tensors
from tfrl.model.layout import leaves

_WORDS = ("test", "submit", "<|im_end|>")
# Roughly the probability of each word. So each command, alone in its turn, is about a fifth of all actions.
_AFTER_OTHER = (0.27, 0.27, 0.08)
_AFTER_COMMAND = (0.01, 0.01, 0.75)
_MARK = 4.0  # The size of the two features, where the others have a deviation of 1.
_NOISE = 0.5  # The deviation of the other tokens' logits.
_SETTINGS: dict[str, dict[str, object]] = {  # So that two small layers show what is particular to a family.
    "qwen3_moe": {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 32, "norm_topk_prob": True},
    "qwen3_5_text": {
        "full_attention_interval": 2,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 12,
    },
    "gemma3_text": {"sliding_window": 8, "sliding_window_pattern": 2, "query_pre_attn_scalar": 24},
    "mistral": {"sliding_window": 8},
    "smollm3": {"no_rope_layer_interval": 2},
}


def write_tiny_model(folder: Path, family: str = "llama", seed: int = 0) -> None:
    """Writes a two-layer model with its tokenizer, in Hugging Face's format."""
    if family not in FAMILIES:
        raise InputError(f"The family must be one of {', '.join(FAMILIES)}, not {family!r}.")
    folder.mkdir(parents=True, exist_ok=True)
    write_tiny_tokenizer(folder)
    ids = Tokenizer.from_file(str(folder / "tokenizer.json")).get_vocab()
    known_ids, words = len(ids), [ids[word] for word in _WORDS]
    config = {
        "architectures": [FAMILIES[family].CLASS],
        "model_type": family,
        "dtype": "float32",
        "vocab_size": (known_ids // 16 + 1) * 16,
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 16,
        "max_position_embeddings": 2048,
        "rope_theta": 10_000.0,
        "tie_word_embeddings": False,
        "bos_token_id": None,
        "eos_token_id": words[-1],
        **_SETTINGS.get(family, {}),
    }
    tensors = _random_tensors(architecture_from(config), np.random.default_rng(seed))
    _add_prior(tensors, words, known_ids)
    write_json(folder / CONFIG, config)
    write_tensors(folder / WEIGHTS, {name: x.astype(np.float32) for name, x in tensors.items()})


def _random_tensors(architecture: Architecture, random: np.random.Generator) -> dict[str, np.ndarray]:
    tensors = {}
    for leaf in leaves(architecture):
        for name, shape in leaf.tensors.items():
            deviation = {"table": 1.0, "kernel": shape[-1] ** -0.5, "bias": 0.1, "scale": 0.0}[leaf.role]
            tensors[name] = random.normal(float(leaf.role == "scale"), deviation, shape)
    return tensors


def _add_prior(tensors: dict[str, np.ndarray], words: list[int], known_ids: int) -> None:
    for name, tensor in tensors.items():
        if name.endswith(("o_proj.weight", "out_proj.weight", "down_proj.weight")):
            tensor *= 0.3  # The embedding stays most of the state, whose size the final norm divides by.
            tensor[:2] = 0

    embedding, head = tensors["model.embed_tokens.weight"], tensors["lm_head.weight"]
    width = embedding.shape[1]
    embedding[:, 2:] /= embedding[:, 2:].std(axis=1, keepdims=True)
    embedding[:, :2] = _MARK, 0
    embedding[words[:2], :2] = 0, _MARK

    head *= _NOISE / np.sqrt(width)
    head[:, :2] = 0
    head[words] *= 0.2
    mark = _MARK / np.sqrt(1.05 + _MARK**2 / width)  # After the final norm. The layers add about 5% of variance.
    others = (known_ids - len(words)) * np.exp(_NOISE**2 / 2)
    for feature, chances in enumerate((_AFTER_OTHER, _AFTER_COMMAND)):
        head[words, feature] = np.log(others * np.array(chances) / (1 - sum(chances))) / mark
