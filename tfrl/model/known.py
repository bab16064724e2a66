"""The shapes of the built-in recipes' large models, so that those recipes compile without a download."""

from tfrl.model.architecture import Architecture, Experts, Layer
from tfrl.model.rope import Rope

ARCHITECTURES = {
    "Qwen/Qwen2.5-1.5B-Instruct": Architecture(
        "qwen2",
        vocab_size=151936,
        hidden_size=1536,
        intermediate_size=8960,
        layers=28,
        heads=12,
        kv_heads=2,
        head_dim=128,
        max_positions=32768,
        rope=Rope(theta=1e6),
        qkv_bias=True,
        tied_embeddings=True,
    ),
    "Qwen/Qwen3-8B": Architecture(
        "qwen3",
        vocab_size=151936,
        hidden_size=4096,
        intermediate_size=12288,
        layers=36,
        heads=32,
        kv_heads=8,
        head_dim=128,
        max_positions=40960,
        rope=Rope(theta=1e6),
        qk_norm=True,
    ),
    "Qwen/Qwen3-30B-A3B": Architecture(
        "qwen3_moe",
        vocab_size=151936,
        hidden_size=2048,
        intermediate_size=6144,
        layers=48,
        heads=32,
        kv_heads=4,
        head_dim=128,
        max_positions=40960,
        rope=Rope(theta=1e6),
        qk_norm=True,
        pattern=(Layer(sparse=True),),
        experts=Experts(count=128, active=8, width=768, normalized=True),
    ),
}
