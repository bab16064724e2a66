"""Runs a sweep on this machine, one `tfrl train` after another."""

import contextlib
import ctypes
import signal
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tfrl import storage
from tfrl.errors import InputError, RunError
from tfrl.report.html import write_report
from tfrl.report.progress import Progress
from tfrl.run import resume
from tfrl.run.stop import Stop
from tfrl.sweep.plan import Planned, plan
from tfrl.workdir import Workdir

_PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class SweepResult:
    runs: int
    failed: int
    failures: dict[str, str]  # The cause, by the run's name.
    report: str | None  # None where no run finished.


def sweep(file: str | Path, workdir: str | Path, overrides: Sequence[str] = ()) -> SweepResult:
    """Trains each run of `file` that `workdir` does not hold finished. One that fails does not stop the others."""
    runs, folder, stop = plan(str(file), overrides), storage.local(workdir), Stop()
    storage.require_empty(folder, ours=("runs", "logs", "report.html"))
    failures, finished, report = {}, [], None
    with storage.lock(folder), stop.listening(), Progress(len(runs), label="sweep") as progress:
        for done, run in enumerate(runs, start=1):
            own, log = Workdir(folder / "runs" / run.name), folder / "logs" / f"{run.name}.log"
            if not resume.is_finished(own, run.config):
                progress.say(f"training {run.name}; its output goes to {log}")
                if cause := _train(run, own, log, stop):
                    failures[run.name] = cause
                    progress.say(f"{run.name} failed: {cause}")
            if run.name not in failures:
                finished.append(own.path)
            progress.update(done, failed=len(failures))
        if finished:
            report = str(write_report(finished, folder / "report.html"))
    return SweepResult(len(runs), len(failures), failures, report)


def _train(run: Planned, workdir: Workdir, log: Path, stop: Stop) -> str | None:
    """Why it failed, or None. It has a process of its own, so that a crash or a lack of memory ends only that."""
    command = [sys.executable, "-m", "tfrl", "train", f"--recipe={run.recipe}", f"--workdir={workdir.path}"]
    command += [f"--set={override}" for override in run.overrides]
    try:
        log.parent.mkdir(exist_ok=True)
        output = log.open("ab")
    except OSError as error:
        raise InputError(f"Cannot write {log}: {error.strerror}.") from error
    with (
        output,
        subprocess.Popen(command, stdout=output, stderr=output, preexec_fn=_stop_with_parent) as process,
    ):
        try:
            while process.returncode is None:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(0.2)
                stop.check()
        except RunError as error:
            process.terminate()  # It saves first, and leaving the block waits for that.
            raise RunError(f"{error}. The same command resumes the sweep") from None
    if process.returncode < 0:
        return f"it was ended by signal {-process.returncode} ({signal.strsignal(-process.returncode)})"
    if process.returncode:
        last = next((line for line, _ in storage.lines_backwards(log) if line.strip()), b"")
        return last.decode(errors="replace").strip().removeprefix("tfrl: ") or f"exit status {process.returncode}"
    return None


def _stop_with_parent() -> None:
    """On Linux, a run saves and ends if the sweep is killed."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
