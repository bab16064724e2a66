from pathlib import Path

from setuptools import find_packages, setup

setup(
    name="tfrl",
    version="0.1.0.dev0",
    description="Textual-feedback reinforcement learning for coding agents",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.11",
    packages=find_packages(include=["tfrl", "tfrl.*"]),
    package_data={"": ["py.typed", "*.pyi", "*.html", "*.jinja", "*.css", "*.js", "*.txt", "*.toml"]},
    entry_points={"console_scripts": ["tfrl = tfrl.cli.main:main"]},
    install_requires=[
        "absl-py>=2.1,<3",
        "aiohttp>=3.10,<4",
        "coverage>=7.6,<8",
        "etils[epath]>=1.13,<2",
        "flax>=0.12,<0.14",
        "gcsfs>=2026.12",
        "google-crc32c>=1.5,<2",
        "google-re2>=1.1.20240702,<2",
        "huggingface_hub>=1.0,<3",
        "httpx>=0.28,<1",
        "jax>=0.10,<0.13",
        "jaxtyping>=0.3,<0.4",
        "jinja2>=3.1,<4",
        "libcst>=1.5,<2",
        "msgspec>=0.19,<1",
        "numpy>=2.0,<3",
        "optax>=0.2.6,<0.3",
        "orbax-checkpoint>=0.12,<0.13",
        "packaging>=24",
        "psutil>=6,<8",
        "pyarrow>=20,<30",
        "pyflakes>=3.2,<5",
        "pytest>=8,<10",  # It runs the tasks' tests inside the sandbox.
        "rich>=13,<16",
        "safetensors>=0.5,<1",
        "scipy>=1.13,<2",
        "tantivy>=0.24,<1",
        "tensorboardX>=2.6,<3",
        "tensorstore>=0.1.84,<0.2",
        "tokenizers>=0.21,<1",
        "tree-sitter>=0.25,<1",
        "tree-sitter-javascript>=0.23,<1",
        "tree-sitter-typescript>=0.23,<1",
        "unearth>=0.17,<1",
        "uv>=0.9,<1",
    ],
    extras_require={
        # With setuptools at hand, pip downloads source distributions without building a toolchain first.
        "test": [
            "anthropic>=2,<3",
            "gcp-storage-emulator>=2026.7",
            "hypothesis>=6.100,<7",
            "ipykernel>=6.29,<8",
            "matplotlib>=3.8,<4",
            "nbclient>=0.10,<1",
            "openai>=2,<4",
            "pytest-xdist>=3.8,<4",
            "selenium>=4.20,<5",
            "setuptools>=70.1",
        ],
        # What the tests compare the model and the chat templates with.
        "reference": ["peft>=0.22,<1", "torch>=2.11,<3", "transformers>=5.27,<6"],
        "cuda": ["jax[cuda13]"],  # As torch's. Two versions would overwrite each other's cuDNN and NCCL.
        "tpu": ["jax[tpu]"],
        "mini": ["mini-swe-agent>=2.4,<3"],  # The agent of a test of `tfrl harness`.
        "ray": ["ray>=2.52,<3"],
        "seqio": ["seqio>=0.0.20,<0.1", "sentencepiece<0.2.2"],  # A later one needs a protobuf that XManager refuses.
        "wandb": ["wandb>=0.32,<1"],
        "xmanager": ["xmanager>=0.8,<0.9"],
        "lint": ["build>=1.2,<2", "import-linter>=2.6,<3", "mypy>=1.15,<3", "ruff>=0.12,<1"],
    },
)
