import asyncio

import pytest

from tfrl.episode import Call, Change, Step
from tfrl.feedback.review import review_steps
from tfrl.feedback.runs import run_of
from tfrl.feedback.steps import runs_tests

UNITTEST = """\
F.
======================================================================
FAIL: test_add (test_calc.Sums.test_add)
----------------------------------------------------------------------
Traceback (most recent call last):
  File "/repo/test_calc.py", line 7, in test_add
    self.assertEqual(add(2, 3), 5)
AssertionError: -1 != 5

----------------------------------------------------------------------
Ran 2 tests in 0.001s

FAILED (failures=1)
"""
MYPY = 'calc.py:{}: error: Incompatible return value type (got "str", expected "int")  [return-value]\nFound 1 error'
PYRIGHT = '  /repo/calc.py:{}:12 - error: Type "str" is not assignable to return type "int"\n1 error, 0 warnings'
BEFORE = "def one() -> int:\n    return 1\n\n\ndef two() -> int:\n    return ''\n"


def shell(index, command, output, exit_status=1, changes=()):
    return Step(index, command, Call("shell", {"command": command}), output, "ok", exit_status, changes)


def test_unittest_output_gives_the_failure_and_implies_the_passes():
    run = run_of(shell(0, "python -m unittest", UNITTEST))
    (case,) = run.failures
    assert (case.id, case.line, case.actual, case.expected) == ("test_add", 7, "-1", "5")
    assert run.result("test_other").outcome == "passed"


def test_a_traceback_in_a_log_is_no_run():
    assert run_of(shell(0, "cat old.log", UNITTEST, 0)) is None


def test_a_run_that_stopped_early_says_nothing_of_the_other_tests():
    output = "FAILED test_a.py::test_x - assert 1 == 2\n!!! stopping after 1 failures !!!\n1 failed, 1 passed"
    run = run_of(shell(0, "pytest -x", output))
    assert run.result("test_a.py::test_x").expected == "2"
    assert run.result("test_a.py::test_y") is None


@pytest.mark.parametrize(("checker", "output"), [("mypy .", MYPY), ("pyright", PYRIGHT)])
@pytest.mark.parametrize(("line", "blamed"), [(2, [(0, "type")]), (6, [])])
def test_a_type_checker_blames_only_a_line_that_an_edit_wrote(checker, output, line, blamed):
    edit = shell(0, "patch < fix", "", 0, (Change("calc.py", BEFORE, BEFORE.replace("1\n", "'1'\n")),))
    feedback = asyncio.run(review_steps("Fix it.", [edit, shell(1, checker, output.format(line))]))
    assert [(piece.step, piece.kind) for piece in feedback] == blamed


@pytest.mark.parametrize(
    "line", ["./tests/runtests.py a", "python tests/runtests.py", "python manage.py test", "bin/test"]
)
def test_a_projects_own_runner_runs_tests(line):
    assert runs_tests(Step(0, line, Call("shell", {"command": line}), "OK", "ok", 0))
    assert not runs_tests(Step(0, line, Call("shell", {"command": f"cat {line}"}), "", "ok", 0))
