"""Tells a pod's workers what to do, through worker.sh, and reads their answers."""

import secrets
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gcloud import Pod

_SCRIPT = "tfrl-worker.sh"
BUNDLE = "tfrl-bundle.tar.gz"


@dataclass(frozen=True, order=True)
class Status:
    worker: str
    state: str  # idle, running, stopped, lost, or an exit status.
    run: str  # What `start` was last given.
    line: str  # tfrl's complaint, or else its last output.


@dataclass(frozen=True)
class Workers:
    pod: Pod
    staging: Path  # A folder for what is sent, which holds the `BUNDLE` before an `install`.
    grace_seconds: float

    def reach(self) -> None:
        """Comes before anything else on a pod that may be new."""
        self.pod.send(Path(shutil.copy(Path(__file__).with_name("worker.sh"), self.staging / _SCRIPT)))

    def install(self, extras: Sequence[str], setup: str) -> None:
        self.pod.send(self.staging / BUNDLE)
        self._do("install", ",".join(extras), setup)

    def start(self, run: str, command: Sequence[str]) -> None:
        self._do("start", run, secrets.token_hex(4), *command)

    def end(self) -> None:
        self._do("end", f"{self.grace_seconds:g}")

    def stop(self) -> None:
        """As `end`, and whoever watches the run does not restart it."""
        self._do("stop", f"{self.grace_seconds:g}")

    def statuses(self) -> tuple[list[Status], bool]:
        """Of those that answered, and whether all did."""
        output, whole = self.pod.ask(["bash", _SCRIPT, "status"])
        rows = [line.split(" ", 4) for line in output.split("\n") if line.startswith("tfrl-worker ")]
        return sorted(Status(worker, state, run, "".join(line)) for _, state, run, worker, *line in rows), whole

    def log(self, worker: int, lines: int) -> str:
        return self.pod.run(["tail", "-n", str(lines), "tfrl-pod/train.log"], str(worker))

    def _do(self, verb: str, *arguments: str) -> None:
        self.pod.run(["bash", _SCRIPT, verb, *arguments])
