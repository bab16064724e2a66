"""Confirms a failure before it is blamed, by running the call again in a copy of the workspace.

The agent's own sandbox is left alone, so a step that is not blamed costs nothing, and a replay undoes nothing.
"""

import asyncio
import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random

from tfrl.episode import Feedback, Step
from tfrl.feedback.runs import run_of
from tfrl.feedback.steps import misfit, missing_path, misuse, runs_tests
from tfrl.grading.stage import Stage
from tfrl.rollout.config import RolloutConfig
from tfrl.rollout.execute import changes_between, execute
from tfrl.rollout.tools import Shell, Workspace
from tfrl.sandbox.protocol import PathError
from tfrl.tasks import layout
from tfrl.tasks.task import Grader


@dataclass(frozen=True)
class Replayer:
    stage: Stage
    grader: Grader
    config: RolloutConfig
    random: Random

    async def confirms(self, step: Step, before: Mapping[str, str], faults: Sequence[Feedback]) -> bool:
        """False where a replay does better than the step, or none fails as it did."""
        if not self._in_doubt(step, before, faults):
            return True
        alike = False
        for _ in range(self.config.replays):
            try:
                async with asyncio.timeout(self.config.wait_seconds):
                    again = await self._again(step, before)
            except PathError:  # The workspace cannot be copied.
                return True
            if not _failed(again) or (_failures(again) and _failures(again) < _failures(step)):
                return False
            alike |= _failure(again) == _failure(step)
        return alike

    def _in_doubt(self, step: Step, before: Mapping[str, str], faults: Sequence[Feedback]) -> bool:
        tool = next((tool for tool in self.config.tools if step.call and tool.spec.name == step.call.tool), None)
        if not (self.config.replays and _failed(step) and step.call and tool and getattr(tool, "replayable", True)):
            return False
        if misfit(step.call, tool.spec) or (missing_path(step) and missing_path(step) not in before):
            return False
        if isinstance(tool, Shell) and (misuse(step) or step.status == "bad_arguments"):
            return False
        if _failures(step):  # Tests that fail as they did before merely show the task's bug.
            return any(fault.step < step.index and fault.kind != "assertion" for fault in faults)
        return True

    async def _again(self, step: Step, before: Mapping[str, str]) -> Step:
        copy = Workspace.of(self.stage, await self.stage.open(), self.grader, self.random)
        try:
            for change in sorted(changes_between(await copy.files(), before), key=lambda each: each.after is not None):
                if change.after is None:
                    await copy.sandbox.remove(change.path)
                else:
                    await copy.sandbox.write(change.path, layout.encode(change.after))
            _, came = await execute(step.action, False, self.config, copy)
        finally:
            await copy.sandbox.close()
        return dataclasses.replace(
            step, observation=came.observation, status=came.status, exit_status=came.exit_status, tests=came.tests
        )


def _failed(step: Step) -> bool:
    return step.status != "ok" or bool(step.exit_status)


def _failure(step: Step) -> tuple[str, int | None, bool]:
    return step.status, step.exit_status, bool(_failures(step))


def _failures(step: Step) -> set[str]:
    run = run_of(step) if runs_tests(step) else None
    return {case.id for case in run.failures} if run else set()
