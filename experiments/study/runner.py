"""Trains the points of an experiment, each on a core of its own, and records what they reached and cost."""

import contextlib
import hashlib
import json
import logging
import multiprocessing
import os
import time
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Any

from experiments.results_file import Results
from tfrl import config as configs
from tfrl.cli import process
from tfrl.run.config import RunConfig
from tfrl.sweep.plan import planned
from tfrl.sweep.points import Point
from tfrl.workdir import Workdir

_TOKENS = ("sampler/prefilled", "sampler/decoded", "batch/row_tokens", "batch/teacher_tokens", "batch/scored_tokens")


def fingerprint(config: RunConfig) -> str:
    """Of the values that differ from the defaults, so that a new field or default annotator leaves it as it was."""
    changed = configs.differences(configs.to_json(RunConfig(model="", tasks="")), configs.to_json(config))
    values = {path: value for path, _, value in changed}
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:12]


def measure(job: tuple[str, Point, str]) -> tuple[str, dict[str, Any]]:
    from tfrl.run.train import train  # Only now, when the process has its core.

    name, point, runs = job
    config = planned(point).config
    workdir, cpu, wall = Workdir(Path(runs, fingerprint(config))), time.process_time(), time.monotonic()
    with open(os.devnull, "w") as nowhere, contextlib.redirect_stderr(nowhere):
        train(config, workdir.path)
    busy = min((time.process_time() - cpu) / (time.monotonic() - wall), len(os.sched_getaffinity(0)))
    metrics, evaluations = workdir.read_metrics(), workdir.evaluations()

    def total(*names: str) -> int:
        return round(sum(row.get(name, 0) for row in metrics for name in names))

    errors = [each["compaction_errors"] for each in evaluations if "compaction_errors" in each]
    compacted = {
        "errors": errors,
        "compactions": [each.get("compactions", 0) for each in evaluations],
        "training_errors": [round(row.get("compaction_errors", 0), 3) for row in (metrics[0], metrics[-1])],
    }
    return name, {
        "config": fingerprint(config),
        "reached": config.is_reached(evaluations[-1]),
        "episodes": evaluations[-1]["episodes"],
        "tokens": total(*_TOKENS),
        "sampled": total("sampled_tokens"),
        "seconds": round(busy * sum(row["seconds/step"] for row in metrics), 1),  # Of CPU time, without evaluations.
        "retries": [total("retries_accepted"), total("retries")],
        "dropped": total(*{name for row in metrics for name in row if name.startswith("dropped/")}),
        "steps_with_a_gradient": sum(row["grad_norm"] > 0 for row in metrics),
        "curve": [[each["episodes"], each["pass_at_1"]] for each in evaluations],
        **(compacted if errors else {}),
    }


def take_cores(shares: Any) -> None:
    os.sched_setaffinity(0, shares.get())
    process.keep_compilations()
    logging.disable(logging.WARNING)


def run_missing(points: Mapping[str, Point], results: Results, folder: str, alone: bool = False) -> None:
    """Those that `results` lacks, or has with another config. With `alone`, one at a time on all cores."""
    runs = results.values.setdefault("runs", {})
    jobs = [
        (name, point, folder)
        for name, point in points.items()
        if runs.get(name, {}).get("config") != fingerprint(planned(point).config)
    ]
    jobs.sort(key=lambda job: job[1]["seed"])  # So that the later seeds find their programs compiled.
    cores, spawning = os.sched_getaffinity(0), multiprocessing.get_context("spawn")
    shares = [cores] if alone else [{core} for core in sorted(cores)][: len(jobs)]
    queue = spawning.Queue()
    for share in shares:
        queue.put(share)
    if jobs:
        with ProcessPoolExecutor(len(shares), spawning, take_cores, (queue,)) as pool:
            futures = [pool.submit(measure, job) for job in jobs]
            for future in as_completed(futures):
                if not future.exception():
                    results.put(*future.result(), within="runs")
        for future in futures:
            future.result()  # A run that failed raises now, when the others are recorded.
