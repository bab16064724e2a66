"""What an annotator is shown, and the privilege that follows from it."""

from dataclasses import dataclass, field, replace

import pytest

from tests.rollout.test_service import LINE, Script, collect
from tfrl.episode import Feedback
from tfrl.feedback.reference import Reference
from tfrl.feedback.review import FeedbackConfig
from tfrl.rollout.service import Job
from tfrl.tasks.task import Task


@dataclass(frozen=True)
class Answered(Task):
    answer: str = "a + b"


@dataclass(frozen=True)
class Pries:
    """Quotes the reference if it finds it anywhere."""

    needs: frozenset = frozenset()
    may_use: frozenset = frozenset()
    seen: list = field(default_factory=list)
    when = "end"

    async def annotate(self, view):
        try:
            verdict = await view.grader.hidden(view.task.files)
        except Exception as error:
            verdict = error
        self.seen.append(repr((view.task, view.feedback, verdict)))
        texts = ["Look at calc.py.", *["Write a + b."] * ("a + b" in self.seen[-1])]
        return [Feedback(0, "pried", text, "") for text in texts]


def pried(sandboxes, task, annotator):
    feedback, jobs = FeedbackConfig((Reference(), annotator)), [Job(Answered(**vars(task)), (0, 0, 0))]
    collected = collect(sandboxes, Script("submit"), jobs, replace(LINE, max_steps=1), feedback=feedback)
    return {piece.text: piece.privileged for piece in collected.groups[0].feedback[0] if piece.kind == "pried"}


@pytest.mark.parametrize("needs", [frozenset(), frozenset({"sandbox"})])
def test_an_annotator_that_asks_for_no_secret_is_shown_none(sandboxes, add_task, needs):
    task, annotator = replace(add_task, fail_to_pass=("test_secret.py::test_secret",)), Pries(needs)
    assert pried(sandboxes, task, annotator) == {"Look at calc.py.": False}
    assert not any(secret in annotator.seen[0] for secret in ("a + b", "test_secret", "417", "departure"))


def test_privilege_follows_from_what_it_was_shown(sandboxes, add_task):
    reference, hidden = frozenset({"reference"}), Pries(frozenset({"hidden_tests"}))
    assert pried(sandboxes, add_task, Pries(reference)) == {"Look at calc.py.": True, "Write a + b.": True}
    assert pried(sandboxes, add_task, Pries(may_use=reference)) == {"Look at calc.py.": False, "Write a + b.": True}
    assert pried(sandboxes, add_task, hidden) == {"Look at calc.py.": True} and "417" in hidden.seen[0]
