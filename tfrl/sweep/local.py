"""Runs a sweep on this machine, one `tfrl train` after another."""

import contextlib
import ctypes
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from tfrl.errors import RunError
from tfrl.run.stop import Stop
from tfrl.sweep.frame import Due, SweepResult, run_sweep

_PR_SET_PDEATHSIG = 1


def sweep(file: str | Path, workdir: str | Path, overrides: Sequence[str] = ()) -> SweepResult:
    """Trains each run of `file` that `workdir` does not hold finished. One that fails does not stop the others."""
    return run_sweep(file, workdir, overrides, _one_by_one)


def _one_by_one(
    due: Sequence[Due], started: Callable[[Due], None], ended: Callable[[Due, int], None], stop: Stop
) -> None:
    """Each has a process of its own, so that a crash or a lack of memory ends only that."""
    for run in due:
        started(run)
        command = [sys.executable, *run.arguments]
        with (
            run.log.open("ab") as output,
            subprocess.Popen(command, stdout=output, stderr=output, preexec_fn=_stop_with_parent) as process,
        ):
            try:
                while process.returncode is None:
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        process.wait(0.2)
                    stop.check()
            except RunError:
                process.terminate()  # It saves first, and leaving the block waits for that.
                raise
        ended(run, process.returncode)


def _stop_with_parent() -> None:
    """On Linux, a run saves and ends if the sweep is killed."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
