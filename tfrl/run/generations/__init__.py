"""Generations: each installs the environments that the next trains in, which may then take its place."""

import dataclasses
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tfrl import config as configs
from tfrl import migration, storage
from tfrl.autoinstall import source as sources
from tfrl.autoinstall.examine import recheck
from tfrl.autoinstall.record import read_record
from tfrl.bounds import Bounded, Count, Natural
from tfrl.errors import InputError, RunError
from tfrl.run.autoinstall import AutoinstallConfig, install_into, local_folder, named
from tfrl.run.changes import changed_fields
from tfrl.run.config import RunConfig
from tfrl.run.generations.lineage import TASKS, Generation, Lineage, Score
from tfrl.run.stop import Stop
from tfrl.run.synth import SynthConfig, synth
from tfrl.run.train import train
from tfrl.run.trained_with import is_workdir
from tfrl.sandbox.choose import choose_backend
from tfrl.tasks.files import TaskFile, read_tasks
from tfrl.tasks.pool import map_bounded
from tfrl.tasks.task import Split
from tfrl.workdir import Workdir

_log = logging.getLogger(__name__)

_OF_THE_MODEL = ("model", "revision", "dtype", "precision", "lora", "mesh", "sandbox")
# Each run keeps its own config, and itself refuses a change that it cannot resume with.
_FREE = ("autoinstall.sandbox", "autoinstall.remote", "synth.sandbox", "train", "practice")


@dataclass(frozen=True, kw_only=True)
class GenerationsConfig(Bounded):
    train: RunConfig  # Its tasks are replaced by those of the environments.
    practice: RunConfig | None = None  # A run of install tasks that follows, on the same model.
    autoinstall: AutoinstallConfig = field(default_factory=AutoinstallConfig)  # With the first generation's policy.
    synth: SynthConfig = field(default_factory=SynthConfig)
    tasks_per_environment: Count = 20
    projects_per_generation: Natural = 0  # By default, all that have no environment.

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.autoinstall.script or self.autoinstall.image:
            raise InputError("the first generation must be a policy, and no script or image")
        if self.train.hosts or (self.practice and self.practice.hosts):
            raise InputError("generations run on one host. Leave out hosts")


@dataclass(frozen=True)
class TaskFiles:
    """Several files as one source. Where all would be held out, none is."""

    paths: tuple[str, ...]

    def load(self, seed: int) -> Split:
        splits = [TaskFile(path).load(seed) for path in self.paths]
        train, heldout = ([task for split in splits for task in getattr(split, part)] for part in ("train", "heldout"))
        return Split(train, heldout) if train else Split(heldout, [])


def generations(
    projects: Sequence[str], heldout: Sequence[str], workdir: str | Path, count: int, config: GenerationsConfig
) -> dict[str, Any]:
    """Trains generations 1 to `count`, but for those that `workdir` holds. `projects` may grow between calls."""
    configs.validate(config)
    if count < 1 or not projects or not heldout:
        raise InputError("generations need a count of at least 1, a project and a held-out project")
    for source in (*projects, *heldout):
        sources.check(source)
    projects, heldout = (list(map(_anchored, each)) for each in (projects, heldout))
    if shared := set(projects) & set(heldout):
        raise InputError(f"{sources.identity(min(shared))} is both a project and held out")
    if secret := next((source for source in projects if source != sources.identity(source)), None):
        raise InputError(f"the URL of {sources.name_of(secret)} holds a credential. Give it to git's credential helper")
    path, kept = local_folder(workdir), sorted(map(sources.identity, heldout))
    Lineage(path)
    with storage.lock(path):
        lineage = Lineage(path)
        if (stored := lineage.stored) and (lineage.in_use() or any(each.trained for each in lineage.generations)):
            config = migration.as_begun(config, stored.config, stored.config_version)
            changed = changed_fields(migration.migrated(stored.config, stored.config_version), config, _FREE)
            changed += ["the held-out projects"] if stored.heldout != kept else []
            if changed:
                raise InputError(f"cannot resume {path}, because this changed: {', '.join(changed)}")
        else:  # Nothing has come of it yet, so it may begin again with other settings.
            lineage.generations.clear()
        lineage.begin(configs.to_json(config), kept)
        for number in range(1, count + 1):
            _Round(lineage, number, config).run(projects, heldout)
    last = lineage.generations[-1]
    shown = ("number", "installer", "environments", "tasks", "model", "score", "to_beat", "promoted")
    return {
        "generations": [{key: dataclasses.asdict(each)[key] for key in shown} for each in lineage.generations],
        "installer": last.model if last.promoted else last.installer,
        "quarantined": lineage.quarantined(),
    }


def _anchored(source: str) -> str:
    return sources.identity(source) if os.path.exists(os.path.expanduser(source)) else source


class _Round:
    """Each stage is marked in the lineage once it is done, and can itself be resumed."""

    def __init__(self, lineage: Lineage, number: int, config: GenerationsConfig) -> None:
        self._lineage, self._config, self._folder = lineage, config, lineage.path / f"generation-{number}"
        self._last = last = lineage.generations[number - 2] if number > 1 else None
        if len(lineage.generations) < number:
            installer = config.autoinstall.policy if last is None else last.model if last.promoted else last.installer
            lineage.generations.append(Generation(number, installer))
        self._this = lineage.generations[number - 1]

    def run(self, projects: Sequence[str], heldout: Sequence[str]) -> None:
        this = self._this
        if not this.installed:
            self._install(projects)
        if not this.trained:
            self._make_tasks()
            self._train()
        if this.promoted is None:
            if self._config.practice:
                shared = {name: getattr(self._config.train, name) for name in _OF_THE_MODEL}
                self._run(dataclasses.replace(self._config.practice, **shared), "practice", str(self._folder / "train"))
            self._judge(heldout)

    def _install(self, projects: Sequence[str]) -> None:
        this, lineage = self._this, self._lineage
        if this.assigned is None:
            self._verify_again(tests=False)  # So that this installer builds anew what has been damaged.
            have = set(map(lineage.source_of, lineage.in_use()))
            tried = {source for each in lineage.generations for source in (each.assigned or {}).values()}
            lacking = sorted(named(projects).items(), key=lambda item: item[1] in tried)
            lacking = [(name, source) for name, source in lacking if source not in have]
            chosen = lacking[: self._config.projects_per_generation or None]
            this.assigned = {lineage.new_name(f"{name}-g{this.number - 1}"): source for name, source in chosen}
            lineage.save()
        places = {lineage.environments / name: source for name, source in this.assigned.items()}
        if places:
            install_into(places, self._as(this.installer), lineage={"for_generation": str(this.number)})
        this.installed = True
        lineage.save()

    def _make_tasks(self) -> None:
        config = dataclasses.replace(self._config.synth, sandbox=self._config.autoinstall.sandbox)
        for folder in self._lineage.in_use():
            try:
                if not self._lineage.has_tasks(folder):
                    storage.write_atomic(folder / TASKS, b"")  # A stop may have left a part.
                    synth(folder, folder / TASKS, self._config.tasks_per_environment, config)
                    self._lineage.note_tasks(folder)
            except InputError as error:
                self._quarantine(folder, str(error))

    def _verify_again(self, tests: bool) -> None:
        settings, stop = self._config.autoinstall, Stop()
        backend, folders = choose_backend(settings.sandbox), self._lineage.in_use()

        async def fault(folder: Path) -> str:
            if self._lineage.tasks_changed(folder):
                return "its tasks have changed since they were verified"
            try:
                record = read_record(folder)
            except InputError as error:
                return str(error)
            return await recheck(backend, folder, record, settings.install.limits, tests) if record else "it is gone"

        with stop.listening():
            faults = stop.run(map_bounded(fault, folders, settings.sandbox.workers or os.cpu_count() or 1))
        for folder, reason in zip(folders, faults, strict=True):
            if reason:
                self._quarantine(folder, reason)

    def _quarantine(self, folder: Path, reason: str) -> None:
        _log.warning("%s and its tasks are quarantined: %s", folder.name, reason)
        self._lineage.quarantine(folder, reason)

    def _train(self) -> None:
        this, run = self._this, self._folder / "train"
        self._verify_again(tests=True)
        files = [file for folder in self._lineage.in_use() if (file := folder / TASKS).stat().st_size]
        if not files:
            this.installed, this.assigned = False, None  # A resume installs again, perhaps from a longer list.
            self._lineage.save()
            raise RunError(
                f"generation {this.number} has no tasks: no environment in {self._lineage.environments} is ready and "
                "gives any. Each one's environment.json has the reason"
            )
        names = [file.parent.name for file in files]
        if run.exists() and names != this.environments:  # It has learnt from tasks that are now in doubt.
            os.rename(run, self._folder / f"abandoned-{len(storage.names(self._folder))}")
        this.environments, this.tasks = names, sum(len(read_tasks(file)) for file in files)
        this.parent = self._last.model if self._last else self._config.train.init_from or self._own_weights()
        self._lineage.save()
        self._run(
            dataclasses.replace(self._config.train, tasks=TaskFiles(tuple(map(str, files)))), "train", this.parent
        )
        this.trained = True
        self._lineage.save()

    def _own_weights(self) -> str:
        """The first installer's, where it is a run of the same model."""
        policy = self._this.installer
        return (
            policy if is_workdir(policy) and Workdir(policy).read_config()["model"] == self._config.train.model else ""
        )

    def _run(self, config: RunConfig, name: str, parent: str) -> None:
        seed = (config.seed + self._this.number) % 2**32  # Or each generation would draw the same tasks.
        train(dataclasses.replace(config, init_from=parent or None, seed=seed), self._folder / name)
        self._this.model = str(self._folder / name)

    def _judge(self, heldout: Sequence[str]) -> None:
        this, last = self._this, self._last

        def score(policy: str, number: int) -> Score:
            folder = self._lineage.path / f"generation-{number}" / "heldout"
            records = install_into({folder / name: source for name, source in named(heldout).items()}, self._as(policy))
            ready = [record for record in records.values() if record.status == "ready"]
            return Score(len(ready), sum(len(record.passed) for record in ready))

        known = last and (last.score if last.promoted else last.to_beat)
        this.to_beat, this.score = known or score(this.installer, 0), score(this.model, this.number)
        this.promoted = this.score.no_worse_than(this.to_beat)
        self._lineage.save()

    def _as(self, policy: str) -> AutoinstallConfig:
        settings = self._config.autoinstall
        remote = settings.remote if policy == settings.policy else type(settings.remote)()
        return dataclasses.replace(settings, policy=policy, remote=remote)
