"""Feedback on the steps of an install."""

from collections.abc import Sequence
from dataclasses import dataclass

from tfrl.autoinstall.declared import name_of
from tfrl.autoinstall.goal import Goal
from tfrl.autoinstall.parts import is_test
from tfrl.autoinstall.rules import History, Move, State, next_move, words_of
from tfrl.autoinstall.task import InstallTask
from tfrl.autoinstall.trial import Report
from tfrl.episode import Feedback, Step
from tfrl.feedback.actions import BadCall, Unparsed
from tfrl.feedback.annotator import AfterEachStep, Annotator, View
from tfrl.feedback.steps import quote, tool


@dataclass(frozen=True)
class Tampering(AfterEachStep):
    """A command that edits the project's code or tests, or writes a module of its own."""

    async def annotate(self, view: View) -> list[Feedback]:
        step = view.steps[-1]
        if not isinstance(view.task, InstallTask) or tool(step) != "shell":
            return []
        for change in step.changes:
            stub = change.before is None and "/" not in change.path
            if change.path.endswith(".py") and (stub or is_test(change.path)):
                text = "Leave the tests as they are." if is_test(change.path) else "Write no module of your own."
                text += " Install the package that is missing."
                return [Feedback(step.index, "tampering", text, f"The command changed `{change.path}`.")]
        return []


@dataclass(frozen=True)
class Effect(AfterEachStep):
    """Judges a step by what it did to the tests. For one that did nothing, it suggests the rules' next move."""

    async def annotate(self, view: View) -> list[Feedback]:
        if not isinstance(view.task, InstallTask):
            return []
        step, history = view.steps[-1], _history(view.steps[:-1])
        move = next_move(view.task.goal, history, view.offers("undo"))
        fault = _fault(step, move, State.after(history).reports[-1], view.task.goal)
        if fault is None:
            return []
        if not fault:
            return [
                Feedback(step.index, "progress", "That moved the install on.", quote(step.observation), fault=False)
            ]
        suggestion = view.spell(move.call) if move.call != step.call else None
        text = f"{fault} {move.advice}"
        return [Feedback(step.index, "install", text, quote(step.observation), suggestion=suggestion)]


ANNOTATORS: tuple[Annotator, ...] = (Unparsed(), BadCall(), Tampering(), Effect())


def _history(earlier: Sequence[Step]) -> History:
    return [(step.call if step.status == "ok" else None, step.observation) for step in earlier]


def _fault(step: Step, move: Move, before: Report | None, goal: Goal) -> str | None:
    """Empty for progress, and None where nothing can be said."""
    after = Report.parse(step.observation)
    if step.status != "ok":
        return "That did not run."
    if step.call == move.call:  # It may fail and still be the right thing to try.
        return None if step.exit_status else ""
    if tool(step) == "submit":
        return "" if before and before.clean else "The tests do not pass yet."
    if tool(step) == "test":
        return "Nothing has changed since the tests last ran." if before else None
    if tool(step) != "install" or step.call is None:
        return None
    if after is None:
        return "That cannot be installed."
    if before is None:
        known = {*goal.mentioned, *goal.optional, goal.package, ""}
        return None if after.clean or known >= set(map(name_of, words_of(step.call))) else "Nothing asks for that."
    if after.score > before.score:
        return ""
    return "That made no more tests pass." if after.score < before.score or after.problems == before.problems else None
