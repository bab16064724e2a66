import pytest

from tfrl.episode import Call, Change, Feedback, Step
from tfrl.feedback.doubts import doubtful


def edit(index, path, before, after):
    return Step(index, "", Call("edit"), "", changes=(Change(path, before, after),))


STEPS = (
    Step(0, "", Call("read"), ""),
    edit(1, "a.py", "x = 1\ny = 1\n", "x = 2\ny = 1\n"),
    edit(2, "a.py", "x = 2\ny = 1\n", "x = 3\ny = 1\n"),
    edit(3, "repro.py", None, "import a\n"),
    edit(4, "repro.py", "import a\n", None),
    Step(5, "", Call("submit"), ""),
)


@pytest.mark.parametrize(("solved", "expected"), [(True, {1}), (None, {1}), (False, {1, 2, 3, 4, 5})])
def test_a_rewritten_edit_is_in_doubt_and_so_is_any_of_a_failed_episode(solved, expected):
    assert doubtful(STEPS, (), solved) == expected


def test_a_step_that_was_judged_is_not():
    feedback = [Feedback(1, "assertion", "No.", ""), Feedback(2, "progress", "Yes.", "", fault=False)]
    assert doubtful(STEPS[:3], feedback, False) == set()
