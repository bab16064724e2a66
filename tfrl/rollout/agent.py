"""One episode: act, observe, annotate and, where help was drawn, retry, interleave or rewind. Summarize when due."""

import asyncio
import dataclasses
from dataclasses import dataclass

from tfrl.episode import Action, ContextOverflow, Ending, Episode, Key, Policy, Step
from tfrl.feedback.probe import Prober
from tfrl.feedback.review import Reviewer
from tfrl.grading.stage import Stage
from tfrl.rollout.attempts import Attempts, Point, Turn
from tfrl.rollout.config import Help, RolloutConfig
from tfrl.rollout.history import Count, History
from tfrl.rollout.rehearsals import Rehearsals
from tfrl.rollout.spans import SpanLog
from tfrl.rollout.summarizer import Summarizer
from tfrl.rollout.tools import Workspace
from tfrl.tasks.facts import audit
from tfrl.tasks.rewards import RewardConfig

_SNAPSHOTS = 32  # Only so many of an episode's latest edits can be rewound.


@dataclass(frozen=True)
class Player:
    actor: Policy
    summarizer: Policy
    count: Count | None


class Agent:
    """Runs one episode. Without a reviewer there is no feedback at all, as in evaluation."""

    def __init__(
        self,
        stage: Stage,
        prober: Prober,
        player: Player,
        workspace: Workspace,
        config: RolloutConfig,
        key: Key,
        reviewer: Reviewer | None,
        help: Help,
    ) -> None:
        self._task, self._workspace, self._config = stage.task, workspace, config
        self._reviewer, self._help = reviewer, help
        self._history, self._spans = History(config.opening(stage.task), config, player.count), SpanLog()
        self._attempts = Attempts(
            stage, prober, player.actor, workspace, config, key, reviewer, help, self._history, self._spans
        )
        self._summarizer = Summarizer(player.summarizer, config, key, self._spans)
        self._rehearsals = Rehearsals(player.actor, config, key)
        self._files: dict[str, str] = {}
        self._steps: list[Step] = []
        self._edits: list[tuple[Point, Turn, str]] = []  # Those that can be rewound, each with the snapshot before it.
        self._helped = False
        self._steps_left = config.max_steps

    async def run(self, reward: RewardConfig, demonstration: bool = False) -> Episode:
        self._files = await self._workspace.files()
        ending = await self._demonstrate() if demonstration else await self._play()
        verdict = await self._workspace.grader.hidden(self._files)
        revised: list[Step] = []
        if self._reviewer and self._steps and not demonstration:
            view = dataclasses.replace(self._attempts.view(self._steps), rehearse=self._rehearsals.action)
            await self._reviewer.at_end(view)
            revised, failed = await self._summarizer.revise(view, self._reviewer, self._help)
            self._attempts.rejected += failed
            revised += await self._rewind(self._reviewer)
        episode = Episode(
            task_id=self._task.id,
            prompt=self._task.prompt,
            steps=tuple(self._steps),
            rejected=tuple(self._attempts.rejected),
            spans=tuple(self._spans.spans),
            solved=verdict.passed,
            ending=ending,
            reason=verdict.reason,
            helped=self._helped,
            demonstration=demonstration,
            revised=tuple(revised),
            compactions=audit(self._task, self._steps),
        )
        async with asyncio.timeout(self._config.wait_seconds):
            return await reward.scored(self._task, episode, verdict, self._workspace.sandbox)

    async def _play(self) -> Ending:
        if not self._history.has_room:
            return "out_of_context"
        unparsed = 0
        while self._steps_left:
            try:
                if summary := await self._summarizer.summarize_if_due(self._history, len(self._steps)):
                    self._steps.append(summary)
                self._rehearsals.keep(len(self._steps), self._history)
                turn, interleave = await self._attempt_with_help()
            except ContextOverflow:
                if not self._history.drop_aside():  # The action may fit without the feedback.
                    return "out_of_context"
                self._steps[-1] = dataclasses.replace(self._steps[-1], advice="")
                self._attempts.count_overflow()
                continue
            self._accept(turn)
            if turn.done:
                return "submitted"
            if interleave and self._steps_left:
                self._interleave(turn)
            unparsed = unparsed + 1 if turn.step.status in ("unparsed", "unknown_tool") else 0
            if unparsed and unparsed == self._config.max_unparsed:
                return "unparsed"
        return "out_of_steps"

    async def _demonstrate(self) -> Ending:
        """Takes, at each step, the action that the annotators would suggest in place of an empty one."""
        while self._reviewer and self._steps_left:
            empty = Step(len(self._steps), "", None, "", "unparsed")
            if not (text := await self._reviewer.suggestion(self._attempts.view([*self._steps, empty]))):
                break
            self._accept(turn := await self._attempts.take(self._point(), Action(text), review=False))
            if turn.done:
                return "submitted"
        return "out_of_steps"

    async def _attempt_with_help(self) -> tuple[Turn, bool]:
        """The action that stands, and whether its feedback is to follow it."""
        sandbox, help, point = self._workspace.sandbox, self._help, self._point()
        replaces = bool(help.retries or help.takeover)
        before = await sandbox.snapshot() if replaces else None
        turn = first = await self._attempts.first(point)
        # A step that lacked a lost fact is retried too, so that the rest of the episode shows what else was needed. No
        # student could work that retry out, so it is not trained.
        reminders = self._reviewer.reminders_for(first.step) if self._reviewer and replaces else ()
        faulty = dataclasses.replace(first, faults=first.faults or reminders)
        known = faulty.faults + first.blames * help.interleave
        helpable = bool(known and (replaces or help.interleave))
        steps_in = helpable and await self._attempts.steps_in(point, dataclasses.replace(first, faults=known))
        if before is not None:
            if steps_in and faulty.faults:
                after = await sandbox.snapshot()
                retry = await self._attempts.take_over(point, faulty, before)
                if retry := retry or await self._attempts.retry(point, faulty, before, trained=bool(first.faults)):
                    self._attempts.rejected.append(first.step)
                    self._helped, turn = True, retry
                else:
                    await sandbox.restore(after)
                await sandbox.discard(after)
            if help.rewinds and help.retries and first.step.changes and not first.faults and turn is first:
                self._edits.append((point, first, before))
                if len(self._edits) > _SNAPSHOTS:
                    await sandbox.discard(self._edits.pop(0)[-1])
            else:
                await sandbox.discard(before)
        return turn, steps_in and help.interleave

    async def _rewind(self, reviewer: Reviewer) -> list[Step]:
        """Retries the first edits that only hindsight has blamed, each from the workspace and the context that it had.

        Returns the accepted retries. Nothing follows them, so the episode keeps its reward and is not helped.
        """
        blamed: list[tuple[Point, Turn, str]] = []
        for point, turn, snapshot in self._edits:
            faulty = dataclasses.replace(turn, faults=reviewer.faults_of(turn.step), progress=False)
            if faulty.faults and len(blamed) < self._help.rewinds and await self._attempts.steps_in(point, faulty):
                blamed.append((point, faulty, snapshot))
        if not blamed:
            return []
        end = await self._workspace.sandbox.snapshot()
        retries = [await self._attempts.retry(*each) for each in blamed]
        await self._workspace.sandbox.restore(end)  # For the user's rewards.
        return [retry.step for retry in retries if retry]

    def _point(self) -> Point:
        return Point(tuple(self._steps), self._history.messages, self._files, self._history.sees_from)

    def _accept(self, turn: Turn) -> None:
        self._steps.append(turn.step)
        self._files = turn.files
        self._steps_left -= 1
        self._history.add(turn.action, turn.step.observation)

    def _interleave(self, turn: Turn) -> None:
        # Later actions are trained on-policy, so what came from hidden tests or the reference stays out of context.
        said = self._reviewer.kept if self._reviewer else ()
        if shown := [each for each in said if each.fault and each.is_said_after(turn.step) and not each.privileged]:
            if self._history.add_aside(aside := self._help.hints.aside(shown)):
                self._helped, self._steps[-1] = True, dataclasses.replace(turn.step, advice=aside.content)
            else:
                self._attempts.count_overflow()
