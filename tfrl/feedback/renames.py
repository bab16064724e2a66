"""The annotator for `tasks.renames`: test; for each old name search, open the file and edit; and test again."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from tfrl.episode import Call, Feedback, Step
from tfrl.feedback.annotator import Needs, View, When
from tfrl.tasks.renames import Rename

_CHECK = "Run the tests after the last edit.", Call("test")
_SUBMIT = "Submit, since no old name is left.", Call("submit")


@dataclass(frozen=True)
class RenameGuide:
    """It suggests a step only from what earlier steps showed."""

    when: ClassVar[When] = "step"
    needs: ClassVar[Needs] = frozenset({"reference", "extra"})

    async def annotate(self, view: View) -> list[Feedback]:
        assert view.task and view.task.reference
        step, done = view.steps[-1], view.task.reference
        # What left the context with no summary to carry it must be looked up again.
        earlier = view.steps[0 if any(each.summary for each in view.steps) else step.sees_from : -1]
        before, after = view.files_before(step.index), view.files_after(step.index)
        renames = (Rename(**each) for each in view.task.extra["renames"])
        left = [rename for rename in renames if before.get(rename.script) != done[rename.script]]
        stages = [(_stage(rename, earlier), rename) for rename in left]
        if any(
            after.get(each.script) == done[each.script] or _stage(each, (*earlier, step)) > stage
            for stage, each in stages
        ):
            return [Feedback(step.index, "progress", "The step was needed.", "It led to a new name.", fault=False)]
        work = [each for each in view.steps[:-1] if not each.summary]
        is_checked = bool(work) and work[-1].call == Call("test")
        if stages:
            advice, call = _move(*max(stages, key=lambda each: each[0]))
        else:
            advice, call = _SUBMIT if is_checked else _CHECK
        if not stages and step.call == call:
            return [Feedback(step.index, "progress", "The work was complete.", "No old name was left.", fault=False)]
        suggestion = view.spell(call) if call != step.call else None
        return [Feedback(step.index, "departure", advice, "It brought no old name nearer.", suggestion=suggestion)]


def _stage(rename: Rename, steps: Sequence[Step]) -> int:
    """How far they lead: to the failure, the comment, the definition, or both the first and the last."""
    signs = (f"{rename.script}:{rename.line}: ", f":{rename.note}: # Formerly", f"{rename.old}.\n{rename.note + 1}: ")
    failure, comment, definition = (any(sign in step.observation for step in steps) for sign in signs)
    return 3 + failure if definition else 2 if comment else int(failure)


def _move(stage: int, rename: Rename) -> tuple[str, Call]:
    return (
        ("Run the tests to see what fails.", Call("test")),
        ("Search for the name that is missing.", Call("search", {"text": rename.old})),
        ("Open the comment that has the old name.", Call("view", {"place": f"{rename.module}.py:{rename.note}"})),
        ("Run the tests to see where the old name is used.", Call("test")),
        (
            "Put the name below the comment on the line that failed.",
            Call("replace", {"place": f"{rename.script}:{rename.line}", "old": rename.old, "new": rename.new}),
        ),
    )[stage]
