"""Times a step with LoRA on a mixture of 8 experts and on one of 64, each with 2 active. Run it on an idle machine.

.venv/bin/python -m experiments.models.experts
"""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import jax
from absl import app

from experiments.pages import publish, table
from experiments.results_file import Results, results_of
from tfrl.chat.template import Chat
from tfrl.chat.tiny import write_tiny_tokenizer
from tfrl.cli import process
from tfrl.model.architecture import Architecture, Experts, Layer
from tfrl.model.config import Lora, Precision
from tfrl.model.transformer import Model
from tfrl.run.bench.step import StepConfig, Steps, Workload

_COUNTS, _PRECISIONS = (8, 64), ("float32", "mixed")


def measure(count: int, precision: Precision, chat: Chat) -> dict[str, float]:
    """The work of `tfrl bench step`. The vocabulary is small, so that the experts' share of it is not."""
    sparse = {"pattern": (Layer(sparse=True),), "experts": Experts(count, 2, 512, True)}
    architecture = Architecture("qwen3_moe", 1024, 512, 512, 4, 8, 2, 64, 2048, qk_norm=True, **sparse)
    model = Model(architecture, lora=Lora(), known_ids=chat.vocab_size).with_precision(precision)
    found = Steps(StepConfig(), Workload(), model, jax.jit(model.init)(jax.random.key(0)), chat).measure(5)
    return {name: round(found[name], 3) for name in ("seconds_per_step", "sampling_seconds", "update_seconds")}


def main(_: Sequence[str]) -> None:
    results, rows = Results(results_of(__file__)), []
    with tempfile.TemporaryDirectory() as folder:
        write_tiny_tokenizer(Path(folder))
        chat = Chat.load(Path(folder))
    for precision in _PRECISIONS:
        few, many = found = [measure(count, precision, chat) for count in _COUNTS]
        results.put(precision, dict(zip(map(str, _COUNTS), found, strict=True)))
        rows.append(
            [precision, *(f"{few[name]:.2f} → {many[name]:.2f} ({many[name] / few[name]:.2f}x)" for name in few)]
        )
    publish({"experts": table(["Precision", "Step, s", "Sampling", "Update"], rows)})


if __name__ == "__main__":
    process.restart_with_tuned_malloc()
    app.run(main)
