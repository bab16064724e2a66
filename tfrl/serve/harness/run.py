"""Starts a run whose episodes the user's agent plays, or resumes it."""

import asyncio
import dataclasses
import logging
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfrl import config as configs
from tfrl import storage
from tfrl.errors import InputError
from tfrl.grading.stage import stage
from tfrl.learn.state import params_sha256
from tfrl.run.config import RunConfig
from tfrl.run.stop import Stop
from tfrl.run.train import claimed
from tfrl.run.trainer.loop import Run
from tfrl.run.trainer.setup import Setup
from tfrl.sample.handover import sampling_model
from tfrl.sample.stream import StreamingSampler
from tfrl.sandbox.local import LocalSandbox
from tfrl.sandbox.protocol import closing
from tfrl.serve.completions import Completer
from tfrl.serve.harness.agent import Agent, Launcher
from tfrl.serve.harness.door import Door, Files
from tfrl.serve.harness.service import MODEL_NAME, HarnessService

_log = logging.getLogger(__name__)

_TRIED_TASKS = 8
_SLOW_START_SECONDS = 60
_SLOW_START = "the agent has not called the policy yet. It is stopped at --timeout, and its output is then shown"


@dataclass(frozen=True, kw_only=True)
class _WithAgent(RunConfig):
    """What the workdir stores, so that another agent does not resume it."""

    agent: tuple[str, ...] = ()
    agent_files: tuple[str, ...] = ()


@dataclass(frozen=True)
class HarnessResult:
    steps: int
    episodes: int
    heldout_tasks: int
    heldout_before: float | None  # Fractions solved. None where no task is held out.
    heldout_after: float | None
    endings: dict[str, int]  # How many of the training episodes ended each way.
    invalid: list[dict[str, str]]  # The "id" and "reason" of each task set aside.
    params_sha256: str
    seconds: float  # Of this call.
    report: str


def harness(config: RunConfig, agent: Agent, workdir: str | Path) -> HarnessResult:
    """As `train`, but `agent` plays every episode, those of the evaluations too. The same call resumes it."""
    began, stop = time.monotonic(), Stop()
    _check(config, workdir)
    launcher = Launcher(agent)
    sources = configs.to_json(config)
    launcher.check_hides([*_paths([sources["tasks"], sources["eval_tasks"]]), str(workdir)])
    fields = {field.name: getattr(config, field.name) for field in dataclasses.fields(RunConfig)}
    fields["help_rate"] = 0.0  # No feedback reaches an episode.
    stored = _WithAgent(**fields, agent=tuple(agent.command), agent_files=launcher.digests)
    with claimed(stored, workdir) as (setup, folder), stop.listening():
        _check_tasks(setup, launcher)
        service = HarnessService(**vars(setup.service), launcher=launcher, model_folder=setup.source.folder)
        stop.run(_try_agent(service, setup))
        run = Run(dataclasses.replace(setup, service=service), folder, stop)
        run.loop()
        journal = run.journal
        before, after = folder.evaluation(0) or {}, folder.evaluation(journal.step) or {}
        invalid = [{"id": id, "reason": reason} for id, reason in journal.ledger.invalid.items()]
        return HarnessResult(
            journal.step,
            journal.episodes,
            after.get("tasks", 0),
            before.get("pass_at_1"),
            after.get("pass_at_1"),
            journal.ledger.all_endings(),
            invalid + after.get("invalid", []),
            params_sha256(run.learner.state),
            report=journal.report(),
            seconds=time.monotonic() - began,
        )


def _check(config: RunConfig, workdir: str | Path) -> None:
    if config.tasks is None or not config.groups:
        raise InputError("the agent has nothing to play. Give --tasks, and groups of at least 1")
    if config.init_from and storage.absolute(config.init_from) == storage.absolute(workdir):
        raise InputError(f"to go on with {workdir}, give the --policy that it was started with")
    own = {
        "demonstrations": config.demonstrations,
        "hosts": config.hosts,
        **config.credit.replacing,
        "rollout.compaction.budget": config.rollout.compaction.budget,
    }
    if names := [name for name, value in own.items() if value]:
        raise InputError(f"your agent plays the episodes, so {', '.join(names)} cannot be set. Use --recipe=harness")
    if config.sandbox.image or config.sandbox.backend in ("podman", "docker", "ray"):
        name = "sandbox.image" if config.sandbox.image else f"sandbox.backend={config.sandbox.backend}"
        raise InputError(f"an agent runs only under bubblewrap or Landlock on this machine, so leave out {name}")


def _check_tasks(setup: Setup, launcher: Launcher) -> None:
    places = {task.environment: task for task in (*setup.tasks.train, *setup.tasks.heldout) if task.environment}
    for environment, task in places.items():
        if environment.image:
            raise InputError(
                f"task {task.id!r} needs the image {environment.image}, and an agent cannot run in a container. "
                "Start the agent there yourself, against `tfrl serve`"
            )
        launcher.check_hides(filter(None, [environment.folder]))
        if environment.folder and (copy := launcher.copy_of(environment.folder)):
            raise InputError(f"the agent may read {copy}, which gives task {task.id!r} away. Leave that project out")


def _paths(stored: Any) -> Iterator[str]:
    """The files and folders that a source of tasks names."""
    if isinstance(stored, str) and os.path.exists(stored):
        yield stored
    for item in stored.values() if isinstance(stored, dict) else stored if isinstance(stored, list) else ():
        yield from _paths(item)


async def _try_agent(service: HarnessService, setup: Setup) -> None:
    """Runs it up to its first request. So a wrong command is refused before the weights load or the run begins."""

    async def no_files() -> Files:
        return {}

    config = setup.config
    sampler = StreamingSampler(sampling_model(setup.model, 0), config.sampler, setup.chat.stop_ids)
    completer = Completer(MODEL_NAME, setup.source.folder, config.rollout, sampler)
    for task in sorted(setup.trainable, key=lambda task: len(task.prompt))[:_TRIED_TASKS]:
        try:
            staged = await stage(service.backend, task, service.limits)
        except InputError:  # The run sets it aside.
            continue
        async with closing(await staged.open()) as sandbox:
            assert isinstance(sandbox, LocalSandbox)
            door = Door(completer, config.rollout.sampling, 0, (), no_files, None)
            notice = asyncio.get_running_loop().call_later(_SLOW_START_SECONDS, _log.warning, _SLOW_START)
            ran = await service.run_agent(staged, sandbox, door)
            notice.cancel()
        cause = ran.false_start
        if ran.overflow and sampler.context_limit < config.sampler.context:
            cause = f"{cause.partition(' Shorten')[0]} That is all that the model takes, so shorten the agent's prompts"
        if cause:
            raise InputError(cause)
        return
