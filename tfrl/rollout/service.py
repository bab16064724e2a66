"""Runs many episodes at once. It needs a policy and a sandbox backend, and no JAX."""

import asyncio
import contextlib
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field
from random import Random

from tfrl.episode import Episode, Group, Key, Policy
from tfrl.errors import InputError, RunError
from tfrl.feedback.probe import Prober
from tfrl.feedback.review import FeedbackConfig, Reviewer
from tfrl.grading.stage import Stage, stage
from tfrl.rollout.agent import Agent, Player
from tfrl.rollout.config import Help, RolloutConfig
from tfrl.rollout.guard import Guarded, Refused
from tfrl.rollout.lockstep import InStep, Lockstep
from tfrl.rollout.tools import Workspace
from tfrl.sandbox.protocol import Backend, Limits, NodeLost, SandboxError, closing
from tfrl.tasks.pool import map_bounded
from tfrl.tasks.rewards import RewardConfig
from tfrl.tasks.task import Grader, Task

_log = logging.getLogger(__name__)

_REPLAYS = 2  # An episode that loses its node more often may be what brings nodes down.


@dataclass(frozen=True)
class Job:
    """A group of episodes to run."""

    task: Task
    key: Key  # (seed, step, group). No two jobs of one call share it.
    size: int = 1
    help: Help | None = None
    skip: frozenset[int] = frozenset()  # Members that have been played before.
    demonstration: bool = False  # The annotators' suggestions are played in place of the policy.

    @property
    def members(self) -> list[int]:
        return [member for member in range(self.size) if member not in self.skip]


@dataclass(frozen=True)
class Scene:
    """What the episodes of a group share."""

    stage: Stage
    grader: Grader
    prober: Prober


@dataclass(frozen=True)
class Played:
    """An episode that has ended."""

    job: int  # An index into the jobs.
    member: int
    episode: Episode
    scene: Scene | None  # None where the task could not be set up.
    reviewer: Reviewer | None
    lost: bool = False  # It broke since a node of the fleet went away.


@dataclass(frozen=True)
class Collected:
    groups: tuple[Group, ...]  # In the order of the jobs.
    errors: tuple[str, ...] = ()  # The annotator of each call that failed.
    overflows: int = 0  # Hints that did not fit the context.
    lost: int = 0  # Episodes that were lost with a node of the fleet, and begun again.
    rewards: tuple[str, ...] = ()  # The names of the user's own, whether or not they applied.

    @property
    def episodes(self) -> list[Episode]:
        return [episode for group in self.groups for episode in group.episodes]

    @property
    def dropped(self) -> Counter[str]:
        """By reason."""
        reasons = Counter(each.reason for group in self.groups for pieces in group.dropped for each in pieces)
        return reasons + Counter(overflow=self.overflows)

    @property
    def annotator_errors(self) -> int:
        return len(self.errors)


@dataclass(frozen=True)
class RolloutService:
    backend: Backend
    config: RolloutConfig = field(default_factory=RolloutConfig)
    limits: Limits = field(default_factory=Limits)
    feedback: FeedbackConfig | None = None  # None annotates nothing.
    reward: RewardConfig = field(default_factory=RewardConfig)

    async def collect(
        self,
        policy: Policy,
        jobs: Sequence[Job],
        on_episode: Callable[[Episode], None] = lambda episode: None,
        lockstep: bool = True,
    ) -> Collected:
        episodes: dict[tuple[int, int], Episode] = {}
        reviewers: dict[tuple[int, int], Reviewer] = {}

        async def keep(played: Played) -> None:
            episodes[played.job, played.member] = played.episode
            if played.reviewer:
                reviewers[played.job, played.member] = played.reviewer
            on_episode(played.episode)

        def group(index: int, job: Job) -> Group:
            members = tuple(episodes[index, member] for member in job.members)
            whole = [
                None if episode.ending == "broken" else reviewers.get((index, member))
                for member, episode in zip(job.members, members, strict=True)
            ]
            kept = tuple(tuple(reviewer.kept) if reviewer else () for reviewer in whole)
            dropped = tuple(tuple(reviewer.dropped) if reviewer else () for reviewer in whole)
            return Group(members, kept, job.help is not None, dropped)

        lost = await self.play(policy, jobs, keep, lockstep)
        return Collected(
            tuple(group(index, job) for index, job in enumerate(jobs)),
            errors=tuple(sorted(name for reviewer in reviewers.values() for name in reviewer.errors)),
            overflows=sum(reviewer.overflows for reviewer in reviewers.values()),
            lost=lost,
            rewards=tuple(self.reward.own_names),
        )

    async def play(
        self, policy: Policy, jobs: Sequence[Job], take: Callable[[Played], Awaitable[None]], lockstep: bool = True
    ) -> int:
        """Hands each episode to `take` as it ends, and keeps none. Without `lockstep` no episode waits for another.

        Returns how many episodes were lost with a node of the fleet.
        """
        queue, lost = self._queue(jobs), 0
        workers = min(self.config.episodes_at_once, sum(len(job.members) for job in jobs))
        turns = Lockstep(workers) if lockstep else None

        def wrapped(bare: Policy) -> Policy:
            guarded = Guarded(bare, self.config.wait_seconds)
            return InStep(guarded, turns) if turns else guarded

        summarizer = getattr(policy, "summarizer", None) or policy
        player = Player(wrapped(policy), wrapped(summarizer), getattr(policy, "count", None))

        async def work(worker: int) -> None:
            nonlocal lost
            with turns.member() if turns else contextlib.nullcontext():
                for index, member, staging in queue:
                    for _ in range(1 + _REPLAYS):  # From its start and with its keys, so the loss favours no episode.
                        played = await self._run(jobs[index], index, member, staging, player)
                        lost += played.lost
                        if not played.lost:
                            break
                    await take(played)

        await map_bounded(work, range(workers), workers)
        if lost:
            _log.warning("%d episodes were lost with a node of the fleet, and begun again.", lost)
        return lost

    def _queue(self, jobs: Sequence[Job]) -> Iterator[tuple[int, int, "_Staging"]]:
        """Lazy, so that a group's stage and its grader's verdicts last only as long as its episodes."""
        for index, job in enumerate(jobs):
            staging = _Staging(self.backend, job.task, self.limits)
            for member in job.members:
                yield index, member, staging

    async def _run(self, job: Job, index: int, member: int, staging: "_Staging", player: Player) -> Played:
        """A failure of a task's setup, a sandbox, a tool or a reward costs one episode. The policy's ends them all."""
        scene, reviewer, lost = None, Reviewer(self.feedback) if self.feedback else None, False
        try:
            async with asyncio.timeout(self.config.wait_seconds):
                scene = await staging.scene()
            async with closing(await scene.stage.open()) as sandbox:
                key, staged = (*job.key, member), scene.stage
                workspace = Workspace.of(staged, sandbox, scene.grader, Random(str(key)))
                agent = Agent(staged, scene.prober, player, workspace, self.config, key, reviewer, job.help or Help())
                return Played(index, member, await agent.run(self.reward, job.demonstration), scene, reviewer)
        except Refused:
            raise
        except TimeoutError:
            what = "a tool or a reward" if scene else "the task's setup"
            reason = f"{what} did not return in rollout.wait_seconds={self.config.wait_seconds:g}"
        except Exception as error:
            if isinstance(error, RunError) and not isinstance(error, SandboxError):
                raise
            reason = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            lost = isinstance(error, NodeLost)
        broken = Episode(job.task.id, job.task.prompt, steps=(), ending="broken", reason=reason)
        return Played(index, member, broken, scene, reviewer, lost)


class _Staging:
    """Stages a task once, for whichever episode of its group asks first."""

    def __init__(self, backend: Backend, task: Task, limits: Limits) -> None:
        self._backend, self._task, self._limits = backend, task, limits
        self._lock = asyncio.Lock()
        self._result: Scene | InputError | None = None

    async def scene(self) -> Scene:
        async with self._lock:
            if self._result is None:
                try:
                    staged = await stage(self._backend, self._task, self._limits)
                    self._result = Scene(staged, staged.grader(), Prober(staged))
                except InputError as error:  # A failure of the machine may pass, and is not remembered.
                    self._result = error
        if isinstance(self._result, InputError):
            raise self._result
        return self._result
