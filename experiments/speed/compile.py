"""Runs `tfrl compile` for the large recipes, and writes results/compile.json.

    .venv/bin/pip install --constraint constraints.txt --editable '.[tpu]'
    .venv/bin/python -m experiments.speed.compile

It needs no network and no accelerator. A case that has its result is not repeated, unless --only names it.
"""

import json
import subprocess
import sys
import time
from collections.abc import Sequence

from absl import app, flags

from experiments.results_file import Results, results_of

_CASES = {
    "v5e:2x2": "qwen3_8b_pod",
    "v5e:8x8": "qwen3_8b_pod",
    "v6e:4x8": "qwen3_8b_pod",
    "v6e:8x8": "qwen3_30b_a3b_pod",
    "gpu:24": "qwen2_1_5b_gpu",
    "gpu:48": "qwen3_8b_lora_gpu",
}
_ONLY = flags.DEFINE_list("only", [], "The topologies to compile for.")
_OUT = flags.DEFINE_string("out", results_of(__file__), "The file of results.")


def main(argv: Sequence[str]) -> None:
    for topology in _ONLY.value or [each for each in _CASES if each not in Results(_OUT.value).values]:
        recipe, began = _CASES[topology], time.monotonic()
        command = [sys.executable, "-m", "tfrl", "compile", f"--recipe={recipe}", f"--topology={topology}", "--json"]
        found = json.loads(subprocess.check_output(command))
        Results(_OUT.value).put(topology, {"recipe": recipe, "seconds": time.monotonic() - began, **found})


if __name__ == "__main__":
    app.run(main)
