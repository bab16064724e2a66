"""The one training loop: collect, credit, update, record.

With a `staleness` above 0, the episodes of later steps are under way while this step's are collected and learnt.
"""

import contextlib
import logging
import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp

from tfrl import config as configs
from tfrl import storage
from tfrl.credit.batch import make_batch
from tfrl.errors import InputError, RunError
from tfrl.learn.checkpoint import Checkpoints, state_bytes
from tfrl.learn.state import params_sha256, policy_weights
from tfrl.learn.step import make_train_step
from tfrl.report.html import write_report
from tfrl.report.progress import Progress
from tfrl.report.tensorboard import Board
from tfrl.run import figures, resume
from tfrl.run.actor import Actor, Rollout
from tfrl.run.config import RunConfig
from tfrl.run.schedule import jobs_at
from tfrl.run.setup import Setup, prepare
from tfrl.run.stop import Stop
from tfrl.workdir import Workdir

_log = logging.getLogger(__name__)

_NONFINITE_IN_A_ROW = 5
_BYTES_FOR_RECORDS = 100 * 2**20


@dataclass(frozen=True)
class TrainResult:
    steps: int
    episodes: int
    heldout_tasks: int
    heldout_before: float | None  # Fractions solved. None where no task is held out.
    heldout_after: float | None
    params_sha256: str
    seconds: float  # Of this call.
    report: str


def train(config: RunConfig, workdir: str | Path) -> TrainResult:
    """Starts a run in `workdir`, or resumes the one that is there."""
    began, folder, stop = time.monotonic(), Workdir(workdir), Stop()
    folder.check()
    with contextlib.ExitStack() as stack:
        resuming = folder.exists()
        if resuming:
            stack.enter_context(folder.lock())
            resume.check_config(folder, config)
        setup = prepare(config, folder if resuming else None)
        if not resuming:  # Only now, so that bad input leaves no folder behind.
            stack.enter_context(folder.lock())
            if folder.exists():
                raise InputError(f"another run has just started in {folder.path}")
        stack.enter_context(stop.listening())
        run = Run(setup, folder, stop)
        run.loop()
        before, after = folder.evaluation(0), folder.evaluation(config.steps)
        return TrainResult(
            steps=config.steps,
            episodes=run.episodes,
            heldout_tasks=len(setup.tasks.heldout),
            heldout_before=before["pass_at_1"] if before else None,
            heldout_after=after["pass_at_1"] if after else None,
            params_sha256=params_sha256(run.state),
            report=str(write_report([folder.path])),
            seconds=time.monotonic() - began,
        )


class Run:
    """A run in a workdir whose lock is held."""

    def __init__(self, setup: Setup, workdir: Workdir, stop: Stop) -> None:
        config = setup.config
        self._setup, self._config, self._workdir, self._stop = setup, config, workdir, stop
        self._actor = Actor(setup.model, setup.chat, config.sampler, setup.service, stop)
        self._train_step = make_train_step(setup.model, config.learn, config.credit)
        self._checkpoints = Checkpoints(workdir.checkpoints, config.keep_checkpoints)
        self._rollouts: deque[Rollout] = deque()  # Under way, from the next step on.
        self._warned: Counter[str] = Counter()
        self._next_report = 0.0

        self.state, pins = resume.starting_point(setup, workdir, self._checkpoints)
        self._frozen = jax.tree.map(jnp.copy, self.state.frozen) if config.staleness else {}
        self._recorded = int(self.state.step)
        if self._recorded > config.steps:
            raise InputError(f"steps is {config.steps}, but {workdir.path} is already at step {self._recorded}")
        # The oldest checkpoint goes only once the newest is whole.
        to_come = 1 if self._recorded else config.keep_checkpoints + 1
        storage.require_space(workdir.path, to_come * state_bytes(self.state) + _BYTES_FOR_RECORDS)
        workdir.write_config(configs.to_json(config), pins)
        workdir.rewind(self._recorded)

    @property
    def episodes(self) -> int:
        return self._recorded * self._config.groups * self._config.group_size

    def loop(self, on_step: Callable[[dict[str, float]], None] = lambda metrics: None) -> None:
        config, start = self._config, self._recorded
        with (
            contextlib.closing(Board(self._workdir.tensorboard, start)) as board,
            contextlib.closing(self._actor),
            Progress(config.steps, start) as progress,
        ):
            try:
                self._evaluate_if_due(board, progress)
                for step in range(start + 1, config.steps + 1):
                    self._stop.check()
                    metrics = self._step(step)
                    on_step(metrics)
                    board.write(step, metrics)
                    progress.update(step, **{name: metrics.get(name) for name in ("success", "helped_success", "loss")})
                    if metrics["nonfinite_in_a_row"] >= _NONFINITE_IN_A_ROW:
                        raise RunError(f"{_NONFINITE_IN_A_ROW} steps in a row had an update that was not finite")
                    if step % config.checkpoint_every == 0 or step == config.steps:
                        self._save()
                    self._evaluate_if_due(board, progress)
                    self._refresh_report()
                self._save()
            except Exception as error:
                # A failed update has consumed the state, and a checkpoint must not be ahead of the records.
                if self.state.step.is_deleted() or int(self.state.step) != self._recorded:
                    raise
                self._save()
                write_report([self._workdir.path])
                if not isinstance(error, RunError):  # A bug, in tfrl or a plug-in, keeps its traceback.
                    raise
                raise RunError(f"{error}. Step {self._recorded} is saved, and the same command resumes it") from error

    def _step(self, step: int) -> dict[str, float]:
        setup, config, began = self._setup, self._config, time.monotonic()
        self._start_rollouts(step)
        rollout = self._rollouts.popleft()
        collected = self._actor.finish(rollout)
        collected_at = time.monotonic()

        batch, stats = make_batch(
            collected.groups, setup.chat, config.credit, config.batch, config.rollout.observation_role
        )
        packed_at = time.monotonic()
        self.state, learned = self._train_step(self.state, batch)

        metrics = {
            "episodes": step * config.groups * config.group_size,
            "staleness": step - 1 - rollout.version,
            **figures.rollout_figures(collected),
            **{_sampling_metric(name): value for name, value in rollout.sampling().items()},
            **{f"batch/{name}": value for name, value in stats.items()},
            **{name: float(value) for name, value in learned.items()},
            "seconds/collect": collected_at - began,
            "seconds/pack": packed_at - collected_at,
            "seconds/update": time.monotonic() - packed_at,
            "seconds/step": time.monotonic() - began,
        }
        self._workdir.record(step, collected.groups, metrics)
        self._recorded = step
        for warning in figures.warnings(metrics, collected):
            self._warned[warning] += 1
            if self._warned[warning].bit_count() == 1:  # The 1st time, the 2nd, the 4th, ...
                _log.warning("step %d: %s", step, warning)
        return metrics

    def _start_rollouts(self, step: int) -> None:
        """Starts, with the newest weights, the episodes of every step up to `staleness` ahead that has none yet."""
        setup, config, state = self._setup, self._config, self.state
        due = range(step + len(self._rollouts), min(step + config.staleness, config.steps) + 1)
        if due and config.staleness:  # They outlast the next update, which consumes the state's own arrays.
            state = state._replace(params=jax.tree.map(jnp.copy, state.params), frozen=self._frozen)
        for later in due:
            jobs = jobs_at(later, setup.trainable, config, setup.tasks.weights)
            self._rollouts.append(self._actor.start(policy_weights(setup.model, state), step - 1, jobs))

    def _evaluate_if_due(self, board: Board, progress: Progress) -> None:
        step, every, tasks = self._recorded, self._config.eval_every, self._setup.tasks.heldout
        due = step in (0, self._config.steps) or (every and step % every == 0)
        if not due or not tasks or self._workdir.evaluation(step):
            return
        episodes = self._actor.evaluate(policy_weights(self._setup.model, self.state), step, tasks)
        summary = figures.evaluation_figures(tasks, episodes)
        self._workdir.record_evaluation(step, episodes, summary | {"episodes": self.episodes})
        board.write(step, {"heldout": summary["pass_at_1"]})
        progress.say(f"step {step}: solved {summary['solved']} of {summary['tasks']} held-out tasks")

    def _save(self) -> None:
        if self._checkpoints.latest_step() != self._recorded:
            self._checkpoints.save(self._recorded, self.state)
            self._workdir.prune(self._recorded, self._config.keep_episode_steps)

    def _refresh_report(self) -> None:
        """A report reads every step's metrics, so it is written only as often as takes a hundredth of the time."""
        if (began := time.monotonic()) >= self._next_report:
            write_report([self._workdir.path])
            self._next_report = began + 100 * (time.monotonic() - began)


def _sampling_metric(name: str) -> str:
    """Only the metrics under `seconds/` differ between two runs of one seed."""
    return f"seconds/{name.removesuffix('_seconds')}" if name.endswith("_seconds") else f"sampler/{name}"
