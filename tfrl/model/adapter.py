"""A model's LoRA as the two files that peft and vLLM read."""

from collections.abc import Iterator
from pathlib import Path

import jax.numpy as jnp
import numpy as np

from tfrl.chat.folder import read_json
from tfrl.model import folder as files
from tfrl.model.families.table import is_wrapper
from tfrl.model.layout import projections
from tfrl.model.transformer import Model, Weights

_WEIGHTS = "adapter_model.safetensors"
_MLP = ("gate_proj", "up_proj", "down_proj")


def write_adapter(model: Model, weights: Weights, source: Path, out: Path, dtype: str | None, base: str) -> None:
    """In float32, unless a `dtype` is given. `base` is the name of the model that it adapts."""
    assert model.lora
    wrapped = is_wrapper(described := read_json(source / files.CONFIG))
    body, tensors, targets = "model.language_model." if wrapped else "model.", dict[str, np.ndarray](), set[str]()
    for module, a, b in _adapters(model, weights["lora"]):
        name = f"base_model.model.{body}{module.removeprefix('model.')}"
        tensors |= {f"{name}.lora_A.weight": a.T, f"{name}.lora_B.weight": b.T}
        targets.add(module.rpartition(".")[2])
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": base,
        "r": model.lora.rank,
        "lora_alpha": model.lora.alpha,
        "target_modules": sorted(targets),
        "exclude_modules": r"(?!.*language_model\.).*" if wrapped else None,  # Its vision tower has the same names.
        "bias": "none",
        "inference_mode": True,
    }
    if wrapped and described["model_type"] != "gemma3" and (classes := described.get("architectures")):
        # As a causal language model, transformers would open only the text model, whose modules have other names.
        config |= {
            "task_type": None,
            "auto_mapping": {"base_model_class": classes[0], "parent_library": "transformers"},
        }
    files.write_json(out / files.ADAPTER_CONFIG, config)
    files.write_tensors(out / _WEIGHTS, {name: x.astype(jnp.dtype(dtype or "float32")) for name, x in tensors.items()})


def _adapters(model: Model, trained: Weights) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """By module. peft reads all three of an expert's or none, so one that was not trained is zeros."""
    assert model.lora
    whole_mlp = model.architecture.experts and any(map(model.lora.adapts, _MLP))
    for index, layer in enumerate(model.architecture.stack):
        for name, p in projections(model.architecture, layer).items():
            own, blocks, rank = trained.get(f"layer_{index}", {}).get(name, {}), p.blocks(index), model.lora.rank
            for part, width in p.parts:
                if part in own or (whole_mlp and part in _MLP):
                    shapes = {"a": (len(blocks), p.inputs, rank), "b": (len(blocks), rank, width)}
                    a, b = (np.reshape(own[part][x], s) if part in own else np.zeros(s) for x, s in shapes.items())
                    yield from zip((f"{block}.{part}" for block in blocks), np.asarray(a), np.asarray(b), strict=True)
