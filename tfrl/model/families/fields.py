"""Reads and checks the fields of a `config.json` that families share."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tfrl.errors import InputError
from tfrl.model.architecture import Architecture, Layer
from tfrl.model.rope import Rope

Config = Mapping[str, Any]
FULL, SLIDING = "full_attention", "sliding_attention"

_MOST_LAYERS = 1024


def decoder(config: Config, partly_rotary: bool = False, **more: Any) -> Architecture:
    """A model like Llama, but for `more`."""
    if "activation" not in more:
        require(config, "hidden_act", "silu", "swish")
    require(config, "rope_interleaved", False)
    hidden_size, heads = number(config, "hidden_size", int), number(config, "num_attention_heads", int)
    turning, positions = rope(config), number(config, "max_position_embeddings", int)
    if turning.share > 1 or (turning.share < 1 and not partly_rotary):
        raise InputError(f"partial_rotary_factor {turning.share} is not supported in this family.")
    if turning.kind == "yarn":  # Qwen's instructions for YaRN leave max_position_embeddings as it was.
        positions = max(positions, int(turning.factor * turning.original_positions))
    if (layers := number(config, "num_hidden_layers", int)) > _MOST_LAYERS:
        raise InputError(f"num_hidden_layers is {layers}, and at most {_MOST_LAYERS} are supported.")
    return Architecture(
        family=config["model_type"],
        vocab_size=number(config, "vocab_size", int),
        hidden_size=hidden_size,
        intermediate_size=number(config, "intermediate_size", int),
        layers=layers,
        heads=heads,
        kv_heads=number(config, "num_key_value_heads", int, heads),
        head_dim=number(config, "head_dim", int, hidden_size // heads),
        max_positions=positions,
        rope=turning,
        norm_epsilon=number(config, "rms_norm_eps", float, 1e-6),
        tied_embeddings=flag(config, "tie_word_embeddings"),
        **more,
    )


def attention_biases(config: Config) -> dict[str, Any]:
    return dict.fromkeys(("qkv_bias", "out_bias"), flag(config, "attention_bias"))


def with_layers(model: Architecture, layers: Sequence[Layer], config: Config) -> Architecture:
    """Configs name a window even where no layer uses it."""
    window = number(config, "sliding_window", int) if any(layer.sliding for layer in layers) else 0
    return replace(model, pattern=tuple(layers[:1] if len(set(layers)) == 1 else layers), window=window)


def has_window(config: Config) -> bool:
    return flag(config, "use_sliding_window") and config.get("sliding_window") is not None


def layers_that_are(kind: str, config: Config, default: Sequence[bool]) -> list[bool]:
    """For each layer, whether `layer_types` gives it this `kind`, and not full attention."""
    kinds = per_layer(config, "layer_types", (FULL, kind), [kind if each else FULL for each in default])
    return [each == kind for each in kinds]


def per_layer(config: Config, name: str, allowed: Collection[Any], default: Sequence[Any]) -> list[Any]:
    values = list(default) if config.get(name) is None else config[name]
    if not isinstance(values, list) or len(values) < len(default):
        raise InputError(f"{name} must be a list with an entry for each of the {len(default)} layers.")
    if unknown := [value for value in values if value not in allowed]:
        raise InputError(f"{name} has {unknown[0]!r}, which is not supported. It may have {list(allowed)}.")
    return values[: len(default)]


def all_but_every(config: Config, name: str, layers: int) -> list[bool]:
    """False for every nth layer, where the field `name` gives n."""
    return [(index + 1) % number(config, name, int) > 0 for index in range(layers)]


def rope(config: Config) -> Rope:
    given = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if not isinstance(given, Mapping) or any(isinstance(value, Mapping) for value in given.values()):
        raise InputError(f"rope_scaling or rope_parameters must be one flat object, not {given!r}.")
    values = {name: config[name] for name in ("rope_theta", "partial_rotary_factor") if name in config} | dict(given)
    positions = number(config, "max_position_embeddings", int)
    original = number(values, "original_max_position_embeddings", int, positions)
    original = number(config, "original_max_position_embeddings", int, original)
    return replace(_stretched(values, original, positions), share=number(values, "partial_rotary_factor", float, 1))


def _stretched(values: Config, original: int, positions: int) -> Rope:
    kind, theta = values.get("rope_type", values.get("type", "default")), number(values, "rope_theta", float, 1e4)
    if kind == "default":
        return Rope(theta=theta)
    if kind == "linear":
        return Rope(kind, theta, number(values, "factor", float))
    if kind == "llama3":
        slow, fast = number(values, "low_freq_factor", float), number(values, "high_freq_factor", float)
        return Rope(kind, theta, number(values, "factor", float), original, slow, fast)
    if kind == "yarn":
        factor = number(values, "factor", float, positions / original)
        slow, fast = number(values, "beta_slow", float, 1.0), number(values, "beta_fast", float, 32.0)
        growth = 0.1 * math.log(max(factor, 1.0))
        amplitude = 1 + growth
        if values.get("mscale") and values.get("mscale_all_dim"):
            above, below = number(values, "mscale", float), number(values, "mscale_all_dim", float)
            amplitude = (1 + growth * above) / (1 + growth * below)
        amplitude = number(values, "attention_factor", float, amplitude)
        return Rope(kind, theta, factor, original, slow, fast, amplitude, bool(values.get("truncate", True)))
    raise InputError(f"rope_type {kind!r} is not supported. Use a model with default, linear, llama3 or yarn RoPE.")


def require(config: Config, name: str, *allowed: Any) -> None:
    """The field may also be null or left out."""
    if config.get(name) not in (None, *allowed):
        raise InputError(f"{name} {config[name]!r} is not supported. Use a model that has {(*allowed, None)[0]!r}.")


def number(config: Config, name: str, kind: type, default: float | None = None) -> Any:
    value = default if config.get(name) is None else config[name]
    if value is None:
        raise InputError(f"The field {name} is missing.")
    if type(value) not in (int, kind) or not 0 < value < math.inf:
        raise InputError(f"{name} must be a positive {'integer' if kind is int else 'number'}, not {value!r}.")
    return kind(value)


def flag(config: Config, name: str) -> bool:
    if not isinstance(value := config.get(name), bool | None):
        raise InputError(f"{name} must be true or false, not {value!r}.")
    return bool(value)
