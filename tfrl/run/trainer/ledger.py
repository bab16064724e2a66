"""What a run knows beside its weights. Every host holds the same, and each checkpoint keeps a copy."""

import dataclasses
import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import get_args

import msgspec

from tfrl.episode import Ending
from tfrl.run.trainer.schedule import Plan
from tfrl.workdir import Workdir

ENDINGS = "endings/"  # The prefix of their metrics.
_UNRECORDED = "unrecorded"


@dataclass
class Ledger:
    endings: dict[str, int] = field(default_factory=dict)  # Of the episodes that the policy played.
    invalid: dict[str, str] = field(default_factory=dict)  # Why each training task was set aside, by id.
    plan: Plan = field(default_factory=Plan)
    sampled_tokens: int = 0

    @classmethod
    def from_json(cls, text: str) -> "Ledger":
        return msgspec.convert(json.loads(text), cls, str_keys=True)

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self))

    def count(self, metrics: Mapping[str, float]) -> None:
        self.sampled_tokens += int(metrics["sampled_tokens"])
        for name, value in metrics.items():
            if (ending := name.removeprefix(ENDINGS)) != name:
                self.endings[ending] = self.endings.get(ending, 0) + int(value)

    def all_endings(self) -> dict[str, int]:
        return dict.fromkeys(get_args(Ending), 0) | self.endings


def recounted(workdir: Workdir, last: int) -> Ledger:
    """For a checkpoint that has no ledger. Of pruned episodes, only whether they broke is known."""
    endings: Counter[str] = Counter()
    for row in workdir.iter_metrics() if last else ():
        if row["step"] <= last:
            episodes = [episode for group in workdir.read_groups(row["step"]) for episode in group.episodes]
            endings.update(episode.ending for episode in episodes if episode.is_own)
            if not episodes:
                endings.update({"broken": row["broken"], _UNRECORDED: row["batch_episodes"] - row["broken"]})
    return Ledger({ending: int(count) for ending, count in endings.items() if count})
