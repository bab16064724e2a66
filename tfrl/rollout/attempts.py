"""One action at one point of an episode: sampled, run and reviewed, and where it is faulty, tried again with a hint."""

import asyncio
import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass

from tfrl.chat.syntax import syntax_named
from tfrl.episode import Action, ContextOverflow, Feedback, Ids, Key, Message, Policy, Step, suggestion_of
from tfrl.feedback.annotator import View
from tfrl.feedback.probe import Prober
from tfrl.feedback.review import Reviewer
from tfrl.grading.stage import Stage
from tfrl.rollout.config import Help, RolloutConfig
from tfrl.rollout.execute import perform
from tfrl.rollout.helpers.protocol import Attempt, Moment, ask
from tfrl.rollout.history import History
from tfrl.rollout.replay import Replayer
from tfrl.rollout.spans import SpanLog
from tfrl.rollout.tools import Workspace


@dataclass(frozen=True)
class Point:
    """An episode just before an action."""

    steps: tuple[Step, ...]
    messages: tuple[Message, ...]
    files: dict[str, str]
    sees_from: int


@dataclass(frozen=True, kw_only=True)
class Turn(Attempt):
    """It may yet be rejected. Its faults are those that are known right after it."""

    action: Action
    files: dict[str, str]
    done: bool
    blames: tuple[Feedback, ...] = ()  # The faults of earlier actions that it has shown.


@dataclass
class Attempts:
    stage: Stage
    prober: Prober
    policy: Policy
    workspace: Workspace
    config: RolloutConfig
    key: Key
    reviewer: Reviewer | None
    help: Help
    history: History
    spans: SpanLog
    rejected: list[Step] = dataclasses.field(default_factory=list)

    async def first(self, point: Point) -> Turn:
        action = await self.policy.act(point.messages, (*self.key, len(point.steps), 0), self.config.sampling)
        self.history.calibrate(point.messages, action)
        return await self.take(point, action, 0, self._span(action.context, action, retried=False))

    async def steps_in(self, point: Point, faulty: Turn) -> bool:
        helper, seconds = self.help.helper, self.config.wait_seconds
        return await ask(helper.steps_in, faulty, self._moment(point), seconds=seconds)

    async def retry(self, point: Point, faulty: Turn, snapshot: str, trained: bool = True) -> Turn | None:
        """The first retry that the helper accepts. After a faulty edit, the next one gets that edit's hint.

        The workspace stays as the last one left it.
        """
        help, index = self.help, len(point.steps)
        latest = faulty
        sampling = dataclasses.replace(self.config.sampling, temperature=help.temperature)
        earlier = sum(step.index == index for step in self.rejected)
        for attempt in range(earlier + 1, earlier + help.retries + 1):
            messages = (*point.messages, *help.hints.messages(latest.faults, latest.step.action))
            await self.workspace.sandbox.restore(snapshot)
            try:
                action = await self.policy.act(messages, (*self.key, index, attempt), sampling)
            except ContextOverflow:
                self.count_overflow()
                break
            self.history.calibrate(messages, action)
            # A retry is recorded where it will be trained: in the context without the hint.
            span = self._span(faulty.action.context, action, retried=True) if trained else None
            if await self._accepts(point, faulty, retry := await self.take(point, action, attempt, span)):
                return retry
            latest = retry if retry.faults and retry.step.changes else latest
        return None

    async def take_over(self, point: Point, faulty: Turn, snapshot: str) -> Turn | None:
        """The suggested action, if there is one and the helper accepts it."""
        suggestion = suggestion_of(faulty.faults)
        if not (self.help.takeover and suggestion):
            return None
        await self.workspace.sandbox.restore(snapshot)
        turn = await self.take(point, Action(suggestion), attempt=1)
        return turn if await self._accepts(point, faulty, turn) else None

    async def _accepts(self, point: Point, faulty: Turn, retry: Turn) -> bool:
        moment, seconds = self._moment(point), self.config.wait_seconds
        if not (accepted := await ask(self.help.helper.accepts, faulty, retry, moment, seconds=seconds)):
            self.rejected.append(retry.step)
        return accepted

    async def take(
        self, point: Point, action: Action, attempt: int = 0, span: int | None = None, review: bool = True
    ) -> Turn:
        index, cut_off = len(point.steps), action.is_cut_off
        async with asyncio.timeout(self.config.wait_seconds):
            effect = await perform(action.text, cut_off, self.config, self.workspace, point.files)
        outcome, files = effect.outcome, effect.files
        step = Step(
            index=index,
            action=action.text,
            call=effect.call,
            observation=self.history.fitted(action, outcome.observation),
            status=outcome.status,
            exit_status=outcome.exit_status,
            changes=effect.changes,
            tests=outcome.tests,
            attempt=attempt,
            cut_off=cut_off,
            span=span,
            tokens=action.length,
            outside=effect.outside,
            unreliable=outcome.status == "unavailable",
            sees_from=point.sees_from,
        )
        if not (self.reviewer and review):
            return Turn(step, action=action, files=files, done=outcome.done)
        replayer = Replayer(self.stage, self.workspace.grader, self.config, self.workspace.random)
        confirm = functools.partial(replayer.confirms, step, effect.before)
        found = await self.reviewer.after_step(self.view([*point.steps, step]), confirm)
        if not found.confirmed:
            step = dataclasses.replace(step, unreliable=True)
        notes = [piece for piece in found.kept if piece.step == index]
        faults = tuple(piece for piece in notes if piece.fault)
        progress, blames = len(notes) > len(faults), tuple(p for p in found.kept if p.fault and p.step != index)
        return Turn(
            step, faults, found.complete, progress, action=action, files=files, done=outcome.done, blames=blames
        )

    def count_overflow(self) -> None:
        if self.reviewer:
            self.reviewer.overflows += 1

    def view(self, steps: Sequence[Step]) -> View:
        return View(
            prompt=self.stage.task.prompt,
            steps=tuple(steps),
            tools=self.config.specs,
            syntax=syntax_named(self.config.syntax),
            task=self.stage.task,
            grader=self.workspace.grader,
            prober=self.prober,
        )

    def _span(self, context: Ids, action: Action, retried: bool) -> int | None:
        return self.spans.add(context, action.sample, retried) if action.sample else None

    def _moment(self, point: Point) -> Moment:
        return Moment.of(self.view(point.steps), self.key, len(point.steps))
