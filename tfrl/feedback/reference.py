"""The annotator that knows a good solution, and judges each step by its effect."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from tfrl.episode import Change, Feedback, Step
from tfrl.feedback import blame, diffs, static
from tfrl.feedback.annotator import Needs, View, When
from tfrl.feedback.route import Move, Route
from tfrl.feedback.steps import (
    edited_nothing,
    holds,
    missing_path,
    misuse,
    named_path,
    quote,
    repeated,
    runs_tests,
    shows,
    tool,
)
from tfrl.tasks.layout import is_test_file


class _Finding(NamedTuple):
    fault: bool
    text: str
    evidence: str


@dataclass(frozen=True)
class Reference:
    """Marks verified progress, and gives a good next action in place of a step that did harm or had no useful effect.

    It says nothing of another valid route. The text points to a file and a line; only the suggestion spells out code.
    """

    when: ClassVar[When] = "step"
    needs: ClassVar[Needs] = frozenset({"reference", "sandbox"})

    async def annotate(self, view: View) -> list[Feedback]:
        if view.task is None or view.task.reference is None or view.grader is None:
            return []
        step, route = view.steps[-1], Route(view, view.task, view.grader)
        finding = await _judge(step, route)
        if finding is None:
            return []
        if not finding.fault:
            return [Feedback(step.index, "progress", finding.text, finding.evidence, privileged=True, fault=False)]
        move = await route.next_move()
        text = f"{finding.text} {move.advice}".strip()
        suggestion = _suggestion(view, move)
        return [
            Feedback(
                step.index,
                "departure",
                text,
                finding.evidence,
                privileged=True,
                suggestion=suggestion,
                paths=move.paths,
            )
        ]


async def disproved(view: View, pieces: Sequence[Feedback]) -> list[Feedback]:
    """The departures whose edits still stand in a workspace that passes: they began another valid route."""
    if not view.steps or view.task is None or view.grader is None:
        return []
    route = Route(view, view.task, view.grader)
    departures = (piece for piece in pieces if piece.kind == "departure" and piece.step < len(view.steps))
    standing = [
        piece
        for piece in departures
        if (step := view.steps[piece.step]).attempt == piece.attempt and _stands(step, route)
    ]
    return standing if standing and await route.passes(route.after) else []


def _stands(step: Step, route: Route) -> bool:
    changes = [change for change in blame.code_changes(step) if not _incidental(change, route)]
    for change in changes:
        if static.brought_in(Change(change.path, change.before, route.after.get(change.path))):
            return False  # Code that is still invalid is at fault, whatever the tests say.
        later = diffs.hunks(change.after or "", route.after.get(change.path, ""))
        # The lines that the step wrote, numbered as it left them.
        written = diffs.hunks(change.after or "", change.before or "")
        if any(diffs.rewrites(hunk, place) for hunk in later for place in written):
            return False
    return step.status == "ok" and bool(changes)


def _suggestion(view: View, move: Move) -> str | None:
    spelt = (view.spell(call) for call in move.calls if call != view.steps[-1].call)
    return next((text for text in spelt if text is not None), None)


async def _judge(step: Step, route: Route) -> _Finding | None:
    # Tests that hang show a fault in the code, as tests that fail do.
    if step.status != "ok" and not blame.shows_hang(route.view):
        return _Finding(True, "", f"The step ended as {step.status}: {quote(step.observation)}")
    if tool(step) == "submit":
        if await route.passes(route.after):
            return _Finding(False, "The work was complete when it was submitted.", "The hidden tests pass.")
        return _Finding(True, "The work is not finished.", "The hidden tests fail.")
    if step.changes and not (runs_tests(step) and all(_incidental(change, route) for change in step.changes)):
        return await _judge_change(step, route)
    if misuse(step) or missing_path(step):
        return _Finding(True, "", f"The command did not run: {quote(misuse(step) or step.observation)}")
    if edited_nothing(step):
        return _Finding(True, "An edit has to change something.", "No file changed.")
    if _seen_already(step, route):
        return _Finding(True, "Nothing has changed, so there is nothing new to see.", "An earlier step showed this.")
    if runs_tests(step) and not route.tested() and _failed(step):
        return _Finding(False, "Running the tests showed what fails.", "The first run of the tests had failures.")
    for path in route.unseen():
        if shows(step, path, route.before[path]) and not await route.passes(route.before):
            return _Finding(False, f"{path} was the right file to look at.", f"The reference changes {path}.")
    return None


def _failed(step: Step) -> bool:
    if step.status != "ok":
        return True
    if step.tests is not None:
        return any(case.outcome == "failed" for case in step.tests)
    return step.exit_status == 1 or any(word in step.observation for word in ("FAILED", "ERROR", " failed"))


def _seen_already(step: Step, route: Route) -> bool:
    if repeated(route.view.steps):
        return True
    if tool(step) != "read" or named_path(step) not in route.before:
        return False
    path = named_path(step)
    for earlier in reversed(route.earlier):
        if earlier.changes:
            break
        if shows(earlier, path, route.before[path]) and holds(earlier.observation, route.before[path]):
            return True
    return False


def _incidental(change: Change, route: Route) -> bool:
    """A comment, a debugging print, a new test, or a scratch file that nothing refers to."""
    if change.path in route.faulty and is_test_file(change.path):
        return True
    if change.path in route.target:
        # Where the reference prints, what is printed may be the task.
        if "print(" not in route.target[change.path] and static.only_prints(change):
            return True
        return static.cosmetic(change) or (is_test_file(change.path) and static.only_adds_tests(change))
    name = posixpath.basename(change.path)
    stem = name.split(".")[0]
    if stem == "conftest" or stem.startswith("__"):
        return False
    # Some file of a large repository has every likely word, so one that is as it started must import or quote the name.
    used = re.compile(rf"^[ \t]*(?:from|import) .*\b{re.escape(stem)}\b|['\"/]{re.escape(name)}['\"]", re.MULTILINE)
    others = ((path, text) for path, text in route.after.items() if stem and path != change.path and stem in text)
    return not any(text != route.start.get(path) or used.search(text) for path, text in others)


async def _judge_change(step: Step, route: Route) -> _Finding | None:
    changes = [change for change in step.changes if not _incidental(change, route)]
    if not changes:
        return None
    broken = [change for change in changes if static.brought_in(change) or static.left_broken(change)]
    if route.after == route.target or (not broken and all(_closer(change, route) for change in changes)):
        if not await route.passes(route.before):
            # Adding something harmless and taking it out again must not earn credit.
            if route.returns() and await route.passes(route.completed(route.before)):
                return None
            return _Finding(False, "The edit corrected faulty code.", "The workspace moved towards the reference.")
    elif all(is_test_file(change.path) for change in changes):
        if await route.passes(route.after):
            return None
        return _Finding(True, "Leave the tests as they are.", f"The step changed {changes[0].path} and no code.")
    elif any(change.path in route.target for change in broken):
        return _Finding(True, "An edit has to leave valid code.", "It left a syntax error or an undefined name.")
    return await _judge_by_tests(changes, route)


def _closer(change: Change, route: Route) -> bool:
    if change.path not in route.target or change.after is None:
        return False
    return diffs.towards(change.before or "", change.after, route.target[change.path]) or (
        change.before is None and change.after == route.target[change.path]
    )


async def _judge_by_tests(changes: list[Change], route: Route) -> _Finding | None:
    after = await route.grader.hidden(route.after)
    if after.passed:
        if await route.passes(route.before):
            return None
        return _Finding(False, "The edit fixed the fault.", "The hidden tests pass after it, and failed before.")
    if after.passing and not after.broken:
        before = await route.grader.hidden(route.before)
        if after.passing > before.passing:
            counts = f"{len(after.passing)} hidden tests pass after it, and {len(before.passing)} before."
            return _Finding(False, "The edit fixed part of the fault.", counts)
        if len(after.passing) > len(before.passing):
            return None
    # While a fault makes the tests fail, they cannot tell harm from a helper or half a fix. The rest of the
    # reference can: after a harmless edit it still completes the work.
    if await route.passes(route.completed(route.after)):
        return None
    if await route.passes(route.before):
        return _Finding(True, "The code worked as it was.", "The hidden tests passed before the step, and now fail.")
    if any(_rewrites_fault(change, route) for change in changes):
        return _Finding(True, "Another change is needed there.", "It rewrote faulty code, and no more tests pass.")
    if await route.passes(route.completed(route.before)):
        return _Finding(True, "Leave working code as it is.", "The reference's fix no longer makes the tests pass.")
    if (await route.grader.hidden(route.before)).passing > after.passing:
        return _Finding(True, "Leave working code as it is.", "Fewer hidden tests pass after it.")
    return None


def _rewrites_fault(change: Change, route: Route) -> bool:
    if change.path not in route.target:
        return False
    places = diffs.hunks(change.before or "", route.target[change.path])
    made = diffs.hunks(change.before or "", change.after or "")
    return any(diffs.rewrites(hunk, place) for hunk in made for place in places)
