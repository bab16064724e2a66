"""Hindsight without a reference: which edit made the visible tests fail, and what they showed of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from tfrl.bounds import Bounded, Count
from tfrl.episode import Call, CaseResult, Change, Feedback, Step
from tfrl.feedback import blame, diffs, static
from tfrl.feedback.annotator import Need, Needs, View, When
from tfrl.feedback.differences import difference
from tfrl.feedback.runs import SYNTAX_ERRORS, Run, has_passed, is_assertion
from tfrl.feedback.signs import signs_of
from tfrl.feedback.steps import runs_tests, shortened
from tfrl.tasks.task import Verdict

Wording = Callable[[CaseResult, Sequence[Step]], str]
"""What to say of a failure, given the steps up to the edit that caused it."""


def briefly(case: CaseResult, steps: Sequence[Step]) -> str:
    """Without the test and, where words will do, without its values, which a small model would copy."""
    if case.expected is None or case.actual is None:
        return shortened(": ".join(filter(None, (case.error, case.message))), 200)
    values = f"The result is {shortened(case.actual)}, but the test expects {shortened(case.expected)}."
    return difference(case.expected, case.actual) or values


def in_full(case: CaseResult, steps: Sequence[Step]) -> str:
    place = f"line {case.line} of {case.path}" if case.path else case.id
    text = f"An earlier try failed at {place}: {shortened(case.source, 200)}".rstrip(": ")
    if case.expected is not None and case.actual is not None and difference(case.expected, case.actual):
        text += f"\nIt gave {shortened(case.actual)} in place of {shortened(case.expected)}."
    return f"{text}\n{briefly(case, steps)}"


@dataclass(frozen=True)
class Diagnosis(Bounded):
    """Runs the visible tests before and after an episode's edits, whether or not the agent did.

    It blames an edit that left a failure in the code that it changed, unless a later one built on it. It verifies a
    retry that takes a failure away and leaves none there.
    """

    needs: ClassVar[Needs] = frozenset({"sandbox"})

    when: When = "end"  # With "step" it speaks whenever the agent runs the tests, of the edits since it last did.
    wording: Wording = in_full  # Writes the hint from a failure.
    edits: Count = 8  # The most that are looked at, from the last one back. Each may take two runs of the tests.
    unless: tuple[Need, ...] = ()  # It is skipped where the task has one of these.

    async def annotate(self, view: View) -> list[Feedback]:
        since = -1
        if self.when == "step":
            if not runs_tests(view.steps[-1]):
                return []
            since = max((step.index for step in view.steps[:-1] if runs_tests(step)), default=-1)
        edits, final = blame.edits_since(view, since), view.files_after(len(view.steps) - 1)
        faulted = {(piece.step, piece.attempt) for piece in view.feedback if piece.fault}
        pieces = []
        for edit in (each for each in edits[-self.edits :] if (each.index, each.attempt) not in faulted):
            stands = all(blame.stands(change, final.get(change.path)) for change in blame.code_changes(edit))
            if stands and (await _tests(view, len(view.steps) - 1)).passed:
                continue
            before, after = await _around(view, edit)
            later = [each for each in edits if each.index > edit.index and stands]
            found = (case for case in _caused(edit, before, after) if not any(_near(each, case) for each in later))
            pieces += await self._fault(view.until(edit.index), next(found, None), before, after)
        return pieces

    async def of_retry(self, view: View) -> list[Feedback]:
        edit = view.steps[-1]
        if not (changes := blame.code_changes(edit)):
            return []
        before, after = await _around(view, edit)
        if faults := await self._fault(view, next(iter(_caused(edit, before, after)), None), before, after):
            return faults
        failures = _failures(after)
        gone = {(case.id, case.error, case.path) for case in _failures(before)}
        gone -= {(case.id, case.error, case.path) for case in failures}
        if not gone or after.limit or not (after.passed or failures) or any(_near(edit, case) for case in failures):
            return []
        signs = signs_of(changes, view)
        # A prompt may quote a test, and that makes no special case for its input right.
        if signs.suspect or signs_of(changes, replace(view, prompt="")).answers or signs.wrecks:
            text = "Make the code right for every input, and not only for those of the tests."
            return [Feedback(edit.index, "shortcut", text, "The edit has the signs of a shortcut.")]
        evidence = f"{min(gone)[0]} failed before it, and nothing fails in the code that it changed."
        return [Feedback(edit.index, "progress", "The edit took a failure away.", evidence, fault=False)]

    async def _fault(self, view: View, case: CaseResult | None, before: Verdict, after: Verdict) -> list[Feedback]:
        edit = view.steps[-1]
        if after.limit and not before.limit:
            text = f"After an earlier try, the tests were stopped at their {after.limit} limit."
            return [Feedback(edit.index, "timeout", text, "They ended before the edit.")]
        if case is None:
            return []
        kind = "regression" if _passed(before, case) else "assertion" if is_assertion(case) else "exception"
        evidence = f"After step {edit.index}, {case.error or 'a failure'} in {shortened(case.id).replace('`', '')}."
        was_done = before.passed and has_passed(view.steps[:-1]) and not (await _tests(view, -1)).passed
        suggestion = view.spell(Call("submit")) if was_done else None
        return [Feedback(edit.index, kind, self.wording(case, view.steps), evidence, suggestion=suggestion)]


async def _tests(view: View, index: int) -> Verdict:
    assert view.grader
    return await view.grader.visible(view.files_after(index))


async def _around(view: View, edit: Step) -> tuple[Verdict, Verdict]:
    assert view.grader
    return await view.grader.visible(view.files_before(edit.index)), await _tests(view, edit.index)


def _failures(verdict: Verdict) -> list[CaseResult]:
    return Run(verdict.cases).failures


def _passed(verdict: Verdict, case: CaseResult) -> bool:
    """For a file that cannot be imported, whether one of its tests did."""
    found = Run(verdict.cases).result(case.id)
    return found is not None and found.outcome == "passed"


def _caused(edit: Step, before: Verdict, after: Verdict) -> Sequence[CaseResult]:
    """An edit that only uncovers the next error, or that wins one test of several, has caused nothing."""
    old = {(case.id, case.error, case.message) for case in _failures(before)}
    wins = bool(after.passing - before.passing)

    def is_caused(case: CaseResult) -> bool:
        if _passed(before, case):
            return True
        is_old = (case.id, case.error, case.message) in old
        if not is_old and any(_wrote(change, case) for change in blame.code_changes(edit)):
            return True
        return not wins and _near(edit, case) and (is_old or is_assertion(case) or case.error in SYNTAX_ERRORS)

    return list(filter(is_caused, _failures(after)))


def _wrote(change: Change, case: CaseResult) -> bool:
    hunks = diffs.hunks(change.before or "", change.after or "") if blame.same_file(case.path, change.path) else ()
    return any(hunk.new_start < case.line <= hunk.new_end for hunk in hunks)


def _near(edit: Step, case: CaseResult) -> bool:
    """Whether a failure is of a function that the edit changed, or at the top level of a file that it changed."""
    for change in blame.code_changes(edit):
        if blame.same_file(case.path, change.path):
            functions = static.functions(change.after or "").values()
            if not any(node.lineno <= case.line <= (node.end_lineno or 0) for node in functions):
                return True
    return blame.aims_at(edit, case)
