"""A trial in Harbor's folder of a job: it holds one trace in several files, and its outcome in another."""

import contextlib
import functools
from pathlib import Path

from tfrl.traces.recording import object_of


class Trials:
    def __init__(self) -> None:
        self._result = functools.lru_cache(64)(_result)

    def is_surplus(self, file: Path) -> bool:
        """Whether it is a part of a trial that is no trace, or a copy of the trial's trace."""
        if not (trial := self._trial(file)):
            return False
        parts = file.absolute().relative_to(trial).parts
        if (trial / "agent/trajectory.json").is_file():
            return not (len(parts) == 2 and parts[0] == "agent" and parts[1].startswith("trajectory."))
        return parts[0] != "agent" or parts[1].startswith("episode-")

    def solved(self, file: Path) -> bool | None:
        result = self._result(trial) if (trial := self._trial(file)) else None
        rewards = object_of((object_of((result or {}).get("verifier_result")) or {}).get("rewards")) or {}
        reward = rewards.get("reward")
        return reward >= 1 if isinstance(reward, int | float) else None

    def _trial(self, file: Path) -> Path | None:
        return next((folder for folder in file.absolute().parents if self._result(folder)), None)


def _result(folder: Path) -> dict[str, object] | None:
    with contextlib.suppress(OSError):
        if (folder / "agent").is_dir() and (folder / "result.json").is_file():
            result = object_of((folder / "result.json").read_text(errors="replace"))
            return result if result and "trial_name" in result else None
    return None
