"""The steps of a stored episode that no rule blames, and that are still unfit to imitate."""

from collections.abc import Iterable, Sequence

from tfrl.episode import Feedback, Step
from tfrl.feedback import blame
from tfrl.feedback.steps import tool


def doubtful(steps: Sequence[Step], feedback: Iterable[Feedback], solved: bool | None) -> set[int]:
    """Edits that nothing verified, if a later one rewrote them or the episode failed, and a failed one's `submit`."""
    judged = {piece.step for piece in feedback}
    final = {change.path: change for step in steps for change in (*step.outside, *step.changes)}

    def is_doubtful(step: Step) -> bool:
        changes = blame.code_changes(step)
        if solved is False:
            return bool(changes) or tool(step) == "submit"
        known = (each for each in changes if not (blame.is_unrecorded(each) or blame.is_unrecorded(final[each.path])))
        # A file that the agent made and took away again, such as a script that shows the bug, has done its job.
        return not all(blame.stands(each, last) for each in known if (last := final[each.path].after) is not None)

    return {step.index for step in steps if step.index not in judged and is_doubtful(step)}
