"""The annotator for `tasks.renames`: install; for each old name search, edit and test; and submit."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from tfrl.episode import Call, Feedback, Step
from tfrl.feedback.annotator import Needs, View, When
from tfrl.tasks.renames import Rename

_INSTALL = "Install the library first.", Call("install")
_CHECK = "Run the tests after an edit.", Call("test")
_SUBMIT = "Submit, since no old name is left.", Call("submit")


@dataclass(frozen=True)
class RenameGuide:
    """It suggests a step only from what earlier steps showed."""

    when: ClassVar[When] = "step"
    needs: ClassVar[Needs] = frozenset({"reference", "extra"})

    async def annotate(self, view: View) -> list[Feedback]:
        assert view.task and view.task.reference
        step, done = view.steps[-1], view.task.reference
        before, after = view.files_before(step.index), view.files_after(step.index)
        renames = [Rename(**each) for each in view.task.extra["renames"]]
        scripts = {rename.script for rename in renames}
        left = [rename for rename in renames if before.get(rename.script) != done[rename.script]]
        work = [each for each in view.steps[:-1] if not each.summary]
        if notes := next((each.observation for each in work if each.call == _INSTALL[1]), ""):
            in_sight = view.steps[step.sees_from : -1]
            left.sort(key=lambda each: (not _is_found(each, in_sight), notes.find(each.note)))
            if work[-1].call != _CHECK[1] and (not left or any(each.path in scripts for each in work[-1].changes)):
                advice, call = _CHECK
            else:
                advice, call = _move(left[0], in_sight) if left else _SUBMIT
            mends = any(after.get(each.script) == done[each.script] for each in left)
            finds = call.tool == "search" and any(_is_found(each, [step]) for each in left)
        else:
            (advice, call), mends, finds = _INSTALL, False, False
        if step.call == call or mends or finds:
            return [Feedback(step.index, "progress", "The step was needed.", "It led to the upgrade.", fault=False)]
        return [
            Feedback(step.index, "departure", advice, "It brought no old name nearer.", suggestion=view.spell(call))
        ]


def _is_found(rename: Rename, steps: Sequence[Step]) -> bool:
    return any(f"{rename.script}:{rename.line}: " in step.observation for step in steps)


def _move(rename: Rename, in_sight: Sequence[Step]) -> tuple[str, Call]:
    if not _is_found(rename, in_sight):
        return "Search for the old name.", Call("search", {"text": rename.old})
    place = f"{rename.script}:{rename.line}"
    return "Put the new name in the script.", Call("replace", {"place": place, "old": rename.old, "new": rename.new})
