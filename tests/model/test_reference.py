"""Logits against those of transformers, on the way in and after export."""

import json

import jax
import numpy as np
import pytest

from tfrl.model.config import Lora
from tfrl.model.export import export
from tfrl.model.hub import load, resolve
from tfrl.model.tiny import write_tiny_model

pytest.importorskip("peft")

import transformers

from experiments.models.reference import ours, save_random_model, theirs

TOKENS = np.random.default_rng(0).integers(0, 96, (2, 150))
STRETCH = {"factor": 4.0, "original_max_position_embeddings": 64}
LLAMA3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, **STRETCH}
YARN = {"rope_type": "yarn", **STRETCH}
TUNED_YARN = {**YARN, "beta_fast": 4, "beta_slow": 0.5, "mscale": 2.0, "mscale_all_dim": 0.5, "truncate": False}
TIED, WINDOW = {"tie_word_embeddings": True}, {"use_sliding_window": True, "sliding_window": 40}


def rope(**given):
    return {"rope_parameters": {"rope_type": "default", "rope_theta": 500.0, **given}}


# The model_type, its options, the stored type, and whether the config is spelt as transformers 4 did.
CASES = {
    "llama3-biases": ("llama", {"attention_bias": True, "mlp_bias": True, **rope(**LLAMA3)}, "float32", False),
    "llama-tied-linear": ("llama", TIED | rope(rope_type="linear", factor=3.0), "float16", True),
    "qwen2-yarn-window": ("qwen2", rope(**YARN) | WINDOW | {"max_window_layers": 1}, "bfloat16", True),
    "qwen3-biases": ("qwen3", {"head_dim": 16, "attention_bias": True, **rope(**TUNED_YARN)}, "float32", False),
    "qwen3_moe": ("qwen3_moe", {}, "float32", False),
    "qwen3_moe-fused-tied": ("qwen3_moe", {"norm_topk_prob": False, "mlp_only_layers": [0], **TIED}, "float32", False),
    "qwen3_5": ("qwen3_5", {}, "float32", False),
    "gemma3": ("gemma3", {}, "bfloat16", False),
    "mistral3": ("mistral3", {}, "float32", False),
    "smollm3": ("smollm3", {}, "float32", False),
}


def respell(folder):
    saved = json.loads((folder / "config.json").read_text())
    rope = saved.pop("rope_parameters")
    saved["rope_theta"], saved["torch_dtype"] = rope.pop("rope_theta"), saved.pop("dtype")
    saved["rope_scaling"] = {"type": rope.pop("rope_type"), **rope}
    del saved["layer_types" if "layer_types" in saved else "use_cache"]
    (folder / "config.json").write_text(json.dumps(saved))


def assert_agree(a, b, record_property, tolerance):
    difference = float(np.abs(np.asarray(a) - b).max())
    record_property("largest_difference", difference)
    assert difference < tolerance


def check_both_ways(source, tokens, lora, change, out, record_property, tolerance=1e-4, **options):
    model, weights = load(source, lora=lora)
    before = ours(model, weights, tokens)
    assert_agree(before, theirs(source.folder, tokens), record_property, tolerance)

    random = np.random.default_rng(0)
    trained, frozen = model.split(weights)
    trained = jax.tree.map(lambda x: np.asarray(x) + change * random.standard_normal(x.shape, "f4"), trained)
    weights = model.merge(trained, frozen)
    after = ours(model, weights, tokens)
    assert np.abs(np.asarray(after) - np.asarray(before)).max() > 0.1
    export(model, weights, source, out, dtype="float32", **options)
    # With the config's own dtype, so this also shows that it names the right one.
    assert_agree(after, theirs(out, tokens, dtype="auto"), record_property, tolerance)
    if lora:
        export(model, weights, source, out / "adapter", adapter_of=str(source.folder))
        assert_agree(after, theirs(out / "adapter", tokens, adapter=True), record_property, tolerance)


@pytest.mark.parametrize("case", CASES)
def test_small_models_agree_as_they_are_merged_and_with_an_adapter(case, tmp_path, record_property):
    kind, options, dtype, old_spelling = CASES[case]
    save_random_model(tmp_path / "in", kind, dtype, fused="fused" in case, **options)
    if old_spelling:
        respell(tmp_path / "in")
    source = resolve(str(tmp_path / "in"))
    assert (source.folder / "model.safetensors.index.json").exists()
    lora = Lora(2, 3.0, ("k_proj", "up_proj")) if "tied" in case else Lora(2, 3.0)
    check_both_ways(source, TOKENS, lora, 0.1, tmp_path / "out", record_property, shard_bytes=50_000)


def test_the_tiny_model_agrees_before_and_after_changing_every_weight(tmp_path, record_property):
    write_tiny_model(tmp_path / "in", "qwen2")
    check_both_ways(resolve(str(tmp_path / "in")), TOKENS, None, 0.05, tmp_path / "out", record_property)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    text = tokenizer.apply_chat_template([{"role": "user", "content": "test"}], tokenize=False)
    assert text == "<|im_start|>user\ntest<|im_end|>\n"


@pytest.mark.real_model
def test_smollm2_agrees_before_and_after_merging_lora(tmp_path, record_property):
    source = resolve("HuggingFaceTB/SmolLM2-135M-Instruct")
    chat = [{"role": "user", "content": "Fix this:\n\ndef add(a, b):\n    return a - b\n\nassert add(2, 3) == 5"}] * 4
    original = transformers.AutoTokenizer.from_pretrained(source.folder).apply_chat_template(chat)["input_ids"]
    assert len(original) > 128  # More than one tile.
    check_both_ways(source, np.array([original]), Lora(4, 8.0, ("v_proj",)), 0.01, tmp_path, record_property, 1e-3)
    assert transformers.AutoTokenizer.from_pretrained(tmp_path).apply_chat_template(chat)["input_ids"] == original
    assert (tmp_path / "generation_config.json").read_text() == (source.folder / "generation_config.json").read_text()
    (tmp_path / "model.safetensors").unlink()  # pytest would keep half a gigabyte for each of its last runs.
