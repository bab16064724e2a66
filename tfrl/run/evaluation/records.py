"""What an evaluation leaves in its folder.

    evaluation.json             the policy, hashes of the tasks and of what they name, and every setting
    code/                       the source of the user's own plug-ins
    parts/000/000012-3.json     sample 3 of task 12, written as it ends; the folder is the task's thousand
    episodes.jsonl              the parts in order, once all are there
    predictions.jsonl           each task's first sample, as SWE-bench reads it; predictions-1.jsonl has its second
    summary.json                written last

Every file is written whole, so an evaluation can be killed at any moment.
"""

import contextlib
import fnmatch
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from tfrl import config as configs
from tfrl import migration, storage
from tfrl.episode import Dropped, Episode, Feedback
from tfrl.errors import InputError
from tfrl.run.changes import changed_fields
from tfrl.run.evaluation.config import EvalConfig
from tfrl.run.pins import binding, changed_pins
from tfrl.workdir import FORMAT_VERSION

_SHARD = 1000
_HEADER, _PARTS, _EPISODES, _SUMMARY = "evaluation.json", "parts", "episodes.jsonl", "summary.json"
# They say how an evaluation is carried out, or are pinned in another form.
_FREE = ("remote", "rollout.sampling.temperature")


@dataclass(frozen=True)
class Record:
    episode: Episode
    feedback: tuple[Feedback, ...] | None  # None where the annotators could not run.
    patch: str  # From the task's start to the workspace that was graded.
    dropped: tuple[Dropped, ...] = ()
    errors: tuple[str, ...] = ()  # The annotator of each call that failed.


class Records:
    def __init__(self, folder: str | Path, samples: int = 1) -> None:
        self.path, self._samples = storage.locate(folder), samples

    def exists(self) -> bool:
        """Whether an evaluation was started here. Raises `InputError` for a folder that holds anything else."""
        if self._header() is None:
            storage.require_empty(self.path)
            return False
        return True

    def is_of(self, tasks: str) -> bool:
        """Whether an evaluation of the tasks with this digest was started here."""
        return (self._header() or {}).get("tasks") == tasks

    def check(self, pins: Mapping[str, Any], config: EvalConfig) -> None:
        """Refuses to mix episodes of different settings. `pins` may leave out what is not known yet."""
        header = self._header() or {}
        changed = [
            "the tasks" if name == "tasks" else f"{name} ({header.get(name)!r} -> {pin!r})"
            for name, pin in binding(pins).items()
            if isinstance(pin, str) and header.get(name) != pin
        ]
        changed += changed_pins(header, pins, self.path) + changed_fields(self._stored_config(), config, _FREE)
        if changed and self._has_results():
            raise InputError(
                f"cannot resume {self.path}, because this changed: {', '.join(changed)}. Give another --out"
            )

    def as_begun(self, config: EvalConfig) -> EvalConfig:
        """With the defaults of the tfrl that began the evaluation."""
        return migration.as_begun(config, self._stored_config(), self._config_version())

    def begin(self, pins: Mapping[str, Any], config: EvalConfig) -> None:
        self.check(pins, config)
        if not self._has_results():
            for path in self._parts():
                storage.remove(path)
        header = {**pins, "config_version": self._config_version(), "config": configs.to_json(config)}
        storage.write_atomic(self.path / _HEADER, _stamped(header, indent=2))
        # The summary goes first, since it vouches for the others.
        for name in (_SUMMARY, _EPISODES, *fnmatch.filter(storage.names(self.path), ".*.tmp")):
            storage.remove(self.path / name)

    def read(self, task: int, sample: int) -> Record | None:
        return _record(self._part(task, sample))

    def write(self, task: int, sample: int, record: Record) -> None:
        storage.write_atomic(self._part(task, sample), _stamped(vars(record)))

    def of_task(self, task: int) -> list[Record]:
        return [record for sample in range(self._samples) if (record := self.read(task, sample))]

    def finish(self, model: str, summary: Mapping[str, Any], tasks: Sequence[int]) -> None:
        """Holds one episode at a time. `tasks` are the places of those that count."""
        storage.write_atomic(self.path / _EPISODES, self._episode_lines(tasks))
        for sample in range(self._samples):
            name = f"predictions-{sample}.jsonl" if sample else "predictions.jsonl"
            storage.write_atomic(self.path / name, self._prediction_lines(model, sample, tasks))
        storage.write_atomic(self.path / _SUMMARY, _stamped(summary, indent=2))

    def _episode_lines(self, tasks: Sequence[int]) -> Iterator[bytes]:
        for task in tasks:
            for sample in range(self._samples):
                if record := self.read(task, sample):
                    review = {"feedback": record.feedback, "dropped": record.dropped}
                    yield _stamped({"sample": sample, **vars(record.episode), **review})

    def _prediction_lines(self, model: str, sample: int, tasks: Sequence[int]) -> Iterator[bytes]:
        for task in tasks:
            if (record := self.read(task, sample)) and record.episode.ending != "broken":
                row = {"instance_id": record.episode.task_id, "model_name_or_path": model, "model_patch": record.patch}
                yield storage.to_json(row)

    def _header(self) -> dict[str, Any] | None:
        if (data := storage.read(self.path / _HEADER)) is None:
            return None
        header = storage.from_json(data, self.path / _HEADER)
        if not isinstance(header, dict) or header.get("format_version") != FORMAT_VERSION:
            raise InputError(f"this version of tfrl did not write {self.path / _HEADER}. Give another --out")
        return header

    def _config_version(self) -> int:
        header = self._header()
        return migration.version_of(header, self.path / _HEADER) if header else migration.CONFIG_VERSION

    def _stored_config(self) -> dict[str, Any]:
        return migration.migrated((self._header() or {}).get("config", {}), self._config_version())

    def _has_results(self) -> bool:
        """Until one episode has ended, as after a wrong model's name, there is nothing that a change could spoil."""
        return any((record := _record(path)) and record.episode.ending != "broken" for path in self._parts())

    def _parts(self) -> Iterator[Path]:
        for shard in storage.names(self.path / _PARTS):
            folder = self.path / _PARTS / shard
            yield from (folder / name for name in storage.names(folder) if name.endswith(".json"))

    def _part(self, task: int, sample: int) -> Path:
        return self.path / _PARTS / f"{task // _SHARD:03d}" / f"{task:06d}-{sample}.json"


def _record(path: Path) -> Record | None:
    """A damaged part counts as missing, and its episode is played again."""
    data = storage.read(path)
    with contextlib.suppress(InputError, msgspec.ValidationError):
        return msgspec.convert(storage.from_json(data or b"", path), Record)
    return None


def _stamped(row: Mapping[str, Any], indent: int | None = None) -> bytes:
    return storage.to_json({"format_version": FORMAT_VERSION, **row}, indent)
