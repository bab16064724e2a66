"""Plays 10,000 scripted episodes, and writes what the process holds along the way to experiments/results/soak.json.

    .venv/bin/python experiments/soak.py

Sandboxes, tools, annotators and grading are real, and no two attempts are equal. One episode in ten runs a command, one
in a hundred runs into a limit, and one group in fifty is graded by pytest. It exits with status 1 if anything leaks.
"""

import asyncio
import gc
import os
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import psutil
from absl import app, flags
from results_file import FOLDER, Results

from tfrl.episode import Action, Key, Message, Sampling
from tfrl.feedback.review import FeedbackConfig
from tfrl.rollout.config import RolloutConfig
from tfrl.rollout.service import Job, RolloutService
from tfrl.sandbox.choose import SandboxConfig, choose_backend
from tfrl.sandbox.protocol import Limits
from tfrl.tasks.task import Task

_EPISODES = flags.DEFINE_integer("episodes", 10_000, "In rounds of 200.")
_OUT = flags.DEFINE_string("out", str(FOLDER / "soak.json"), "The file of results.")

_GROUPS, _GROUP_SIZE = 50, 4
_LIMITS = Limits(cpu_seconds=1.0, memory_mb=256, processes=16, disk_mb=8, flood_mb=4)
# Each is bounded, so that a broken limit cannot hurt the machine.
_OVER_A_LIMIT = (
    "while ((SECONDS < 20)); do :; done",
    "python -c \"import time; held = b'x' * 2**29; time.sleep(3)\"",
    "for n in {1..40}; do sleep 3 & done; wait",
    "head -c 32M /dev/zero > big; sleep 3",
    "head -c 32M /dev/zero",
)
_ASSERTS = Task(
    id="asserts",
    prompt="Make add() in calc.py return the sum.",
    files={"calc.py": "def add(a, b):\n    return a - b\n"},
    hidden_tests={"test_calc.py": "assert add(2, 3) == 5\n"},
    asserts_on="calc.py",
)
_TEST = "from calc import add\n\ndef test_add():\n    assert add(2, 3) == 5\n"
_PYTEST = replace(_ASSERTS, id="pytest", hidden_tests={"test_calc.py": _TEST}, asserts_on="")
# How much more a late sample may show than an early one. A warm runner's spare processes come and go.
_SLACK = {"processes": 2, "descriptors": 4, "threads": 2, "files": 8, "memory_mb": 16, "children_memory_mb": 64}


class Script:
    async def act(self, messages: Sequence[Message], key: Key, limits: Sampling) -> Action:
        _, step, group, member, turn, _ = key
        number = (step * _GROUPS + group) * _GROUP_SIZE + member
        if number % 100 == 7:
            first = f"shell {_OVER_A_LIMIT[number // 100 % len(_OVER_A_LIMIT)]}"
        else:
            first = "shell sleep 30 & echo left behind" if number % 10 == 3 else "read calc.py"
        edit = f"edit calc.py 'a - b' 'a {'+' if member else '*'} b + 0 * {number}'"
        return Action((first, edit, "submit")[turn])


def held(folder: str) -> dict[str, float]:
    gc.collect()
    process = psutil.Process()
    children = process.children(recursive=True)
    return {
        "processes": len(children),
        "descriptors": process.num_fds(),
        "threads": process.num_threads(),
        "files": sum(len(folders) + len(files) for _, folders, files in os.walk(folder)),
        "memory_mb": round(process.memory_info().rss / 2**20, 1),
        "children_memory_mb": round(sum(map(resident_bytes, children)) / 2**20, 1),
    }


def resident_bytes(process: psutil.Process) -> int:
    try:
        return process.memory_info().rss
    except psutil.NoSuchProcess:
        return 0


def soak(folder: str) -> dict[str, object]:
    backend = choose_backend(SandboxConfig())
    service = RolloutService(backend, RolloutConfig(syntax="line"), _LIMITS, FeedbackConfig())
    rounds, counts, samples, began = max(_EPISODES.value // (_GROUPS * _GROUP_SIZE), 2), Counter(), [], time.monotonic()
    for step in range(rounds):
        jobs = [Job(_ASSERTS if group else _PYTEST, (0, step, group), _GROUP_SIZE) for group in range(_GROUPS)]
        for episode in asyncio.run(service.collect(Script(), jobs)).episodes:
            counts.update(["episodes", episode.ending, "solved" if episode.solved else "unsolved"])
            counts.update(f"steps_{turn.status}" for turn in episode.steps)
        samples.append({"episodes": counts["episodes"], **held(folder)})
        print(samples[-1], file=sys.stderr)
    early, late = samples[rounds // 5 : rounds // 2], samples[rounds // 2 :][-5:]
    growth = {name: min(row[name] for row in late) - max(row[name] for row in early) for name in _SLACK}
    return {
        "sandbox": backend.name,
        "seconds": time.monotonic() - began,
        "counts": counts,
        "growth": growth,
        "leaks": [name for name, slack in _SLACK.items() if growth[name] > slack],
        "samples": samples[:: -max(rounds // 10, 1)][::-1],
    }


def main(argv: Sequence[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TMPDIR"] = tempfile.tempdir = folder  # So that every file which a sandbox leaves is counted.
        result = soak(folder)
    Results(_OUT.value).put("soak", result)
    sys.exit(bool(result["leaks"]))


if __name__ == "__main__":
    app.run(main)
