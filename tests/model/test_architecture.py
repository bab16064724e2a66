import math

import pytest

from tfrl.errors import InputError
from tfrl.model.families.table import architecture_from
from tfrl.model.layout import leaves
from tfrl.model.rope import Rope

CONFIG = {
    "model_type": "qwen2",
    "vocab_size": 100,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}


def test_both_spellings_of_rope_agree():
    scaling = {"factor": 4.0, "original_max_position_embeddings": 64}
    old = architecture_from(CONFIG | {"rope_theta": 500, "rope_scaling": {"type": "yarn", **scaling}})
    new = architecture_from(CONFIG | {"rope_parameters": {"rope_type": "yarn", "rope_theta": 500.0, **scaling}})
    assert {old} == {new}
    assert (old.rope.kind, old.rope.theta, old.rope.factor, old.rope.original_positions) == ("yarn", 500, 4, 64)


def test_yarn_lengthens_the_context():
    scaling = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}
    for stated in (32768, 131072):
        config = CONFIG | {"max_position_embeddings": stated, "rope_scaling": scaling}
        assert architecture_from(config).max_positions == 131072


def test_a_multimodal_gemma_states_only_what_differs_from_the_defaults():
    text = {"hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 34, "sliding_window": 1024}
    text |= {"rope_scaling": {"factor": 8.0, "rope_type": "linear"}}
    found = architecture_from({"model_type": "gemma3", "text_config": text})
    assert sum(math.prod(leaf.shape) for leaf in leaves(found)) == 3_880_263_168  # Gemma 3 4B's text model.
    assert [index for index, layer in enumerate(found.stack) if not layer.sliding] == [5, 11, 17, 23, 29]
    assert (found.rope.factor, found.rope.theta, found.sliding_rope) == (8, 1e6, Rope(theta=1e4))


@pytest.mark.parametrize(
    "window",
    [
        {"sliding_window": 4096, "use_sliding_window": False, "max_window_layers": 1},
        {"sliding_window": 4096, "use_sliding_window": True, "max_window_layers": 2},
        {"sliding_window": None, "use_sliding_window": True, "max_window_layers": 1},
    ],
)
def test_a_window_that_no_layer_uses_is_accepted(window):
    assert architecture_from(CONFIG | window) == architecture_from(CONFIG)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model_type": "gemma2", "architectures": ["Gemma2ForCausalLM"]}, "Gemma2ForCausalLM"),
        ({"model_type": "qwen3_5_moe", "text_config": {}}, "qwen3_5_moe"),
        ({"model_type": "mistral3", "text_config": {"model_type": "ministral3"}}, "ministral3"),
        ({"model_type": "gemma3", "text_config": {}, "quantization_config": {"bits": 4}}, "quantization_config"),
        ({"model_type": "gemma3_text", "final_logit_softcapping": 30.0}, "final_logit_softcapping"),
        ({"model_type": "gemma3_text", "use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ({"model_type": "qwen3_moe", "num_experts": 4}, "num_experts_per_tok"),
        ({"model_type": "qwen3_5_text", "layer_types": ["mamba"] * 2}, "mamba"),
        ({"model_type": "smollm3", "no_rope_layers": [1]}, "no_rope_layers"),
        ({"model_type": None}, "model_type None"),
        ({"architectures": ["Qwen2ForSequenceClassification"]}, "Qwen2ForSequenceClassification"),
        ({"layer_types": ["full_attention", "sliding_attention"]}, "use_sliding_window"),
        ({"layer_types": 3}, "layer_types"),
        ({"use_sliding_window": True, "max_window_layers": "all"}, "max_window_layers"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantization_config"),
        ({"hidden_act": "gelu"}, "gelu"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "dynamic"),
        ({"rope_parameters": {"rope_type": "longrope"}}, "longrope"),
        ({"rope_parameters": {"full_attention": {"rope_theta": 5}}}, "flat object"),
        ({"rope_scaling": {"rope_type": "llama3", "factor": 8}}, "low_freq_factor is missing"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"rope_interleaved": True}, "rope_interleaved"),
        ({"hidden_size": None}, "hidden_size is missing"),
        ({"num_hidden_layers": "2"}, "num_hidden_layers must be a positive integer"),
        ({"num_attention_heads": 0}, "num_attention_heads must be a positive integer"),
        ({"num_key_value_heads": 3}, "3 key-value heads"),
        ({"head_dim": 7}, "head_dim"),
        ({"tie_word_embeddings": "false"}, "tie_word_embeddings"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(change, cause):
    with pytest.raises(InputError, match=cause):
        architecture_from(CONFIG | change)
