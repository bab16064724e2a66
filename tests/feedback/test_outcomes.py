import asyncio
import dataclasses

import pytest

from tfrl.episode import Call, Change, Step
from tfrl.feedback.outcomes import Failures
from tfrl.feedback.review import review_steps
from tfrl.sandbox.protocol import Limits
from tfrl.tasks.task import Task

CODE = """\
RATE = 2
NAME = "x"


def add(a, b):
    return a - b


def scale(n):
    return n * RATE
"""
TESTS = """\
from calc import add, scale


def test_add():
    assert add(2, 3) == 5


def test_scale():
    assert scale(4) == 8
"""
HIDDEN = "from calc import add\n\n\ndef test_large():\n    assert add(40, 71) == 111\n"
TASK = Task("calc", "Fix add.", {"calc.py": CODE, "test_calc.py": TESTS}, {"test_secret.py": HIDDEN})
FIX = "edit calc.py - +"
PYTEST = "shell python -m pytest -q -p no:cacheprovider"


def test_running_tests_or_reproducing_the_bug_is_no_fault(play):
    script = r'edit repro.py "" "from calc import add\nassert add(2, 3) == 5"'
    crash = "shell python -c 'import calc; calc.add(1, None)'"
    played = play(TASK, "test", script, "shell python repro.py", crash)
    assert played.kinds == played.stored() == []


def test_a_test_that_fails_at_step_9_is_blamed_on_the_edit_at_step_4(play):
    harmless = [f"edit calc.py '\"{old}\"' '\"{new}\"'" for old, new in ("xy", "yz", "zw", "wv")]
    actions = "test", "read calc.py", *harmless[:2], "edit calc.py 2 3", *harmless[2:], "shell ls", "shell pwd", "test"
    played = play(TASK, *actions, annotators=(Failures(),))
    assert played.kinds == play(TASK, *actions).kinds == [(4, "regression")]
    piece = played.one("regression")
    assert "test_scale" in piece.text and "expected 8, got 12" in piece.text and not piece.privileged
    assert len(played.view.grader.asked) <= 3
    # No edit changed a function that the test calls, so the steps alone cannot tell which it was.
    assert played.stored() == []


@pytest.mark.parametrize("run", ["test", PYTEST])
def test_stored_steps_single_out_the_edit_to_the_function_that_the_test_calls(play, run):
    played = play(TASK, run, "edit calc.py 'n *' 'n +'", "edit calc.py '\"x\"' None", run)
    assert played.kinds == played.stored() == [(1, "regression")]
    assert "expected 8, got 6" in played.one("regression").text


def test_the_grader_knows_what_passed_at_the_start_though_the_agent_never_looked(play):
    assert play(TASK, "edit calc.py 2 3", "test").kinds == [(0, "regression")]


def test_a_regression_is_found_behind_many_old_failures(play):
    old = "".join(f"def test_old_{number}():\n    assert False\n" for number in range(12))
    task = dataclasses.replace(TASK, files={**TASK.files, "test_aged.py": old})
    assert play(task, "test", "edit calc.py 2 3", "test").kinds == [(1, "regression")]


def test_a_failed_try_at_a_fix_gets_expected_and_actual_once(play):
    played = play(TASK, "test", "edit calc.py - '*'", "test", "test")
    assert played.kinds == played.stored() == [(1, "assertion"), (3, "loop")]
    assert "test_add passes: expected 5, got 6" in played.one("assertion").text


def test_a_debugging_print_is_no_try_at_a_fix(play):
    assert play(TASK, "test", r'edit calc.py "return a" "print(a)\n    return a"', "test").kinds == []


@pytest.mark.parametrize("run", ["test", "shell python -c 'import calc; calc.add(2, 3)'"])
def test_a_type_error_is_blamed_on_the_edit_that_wrote_the_line(play, run):
    played = play(TASK, "edit calc.py '- b' '+ str(b)'", r'edit calc.py "RATE =" "import os\nRATE ="', run)
    assert played.kinds == [(0, "type")]
    # The steps alone cannot tell whether the agent's own call was a fair one.
    assert played.stored() == (played.kinds if run == "test" else [])
    assert "unsupported operand" in played.one("type").text


@pytest.mark.parametrize(
    "edit", [r'edit calc.py "RATE =" "import nosuchmodule\nRATE ="', "edit calc.py 'def add' 'def plus'"]
)
def test_an_import_error_is_blamed_on_the_edit_that_brought_it_in(play, edit):
    played = play(TASK, edit, "shell ls", "test")
    assert (0, "name") in played.kinds and {step for step, _ in played.kinds} == {0}
    assert played.stored() == [(0, "name")]


@pytest.mark.parametrize("run", ["test", PYTEST])
def test_an_edit_that_makes_a_test_pass_is_progress(play, run):
    played = play(TASK, run, FIX, run, "submit")
    assert played.kinds == played.stored() == [(1, "progress")]
    assert not played.one("progress").privileged and not played.one("progress").fault


def test_rewriting_a_test_is_no_progress_and_adding_a_failing_one_is_no_regression(play):
    rewritten = play(TASK, "test", "edit calc.py 2 3", "edit test_calc.py '== 5' '== -1'", "test")
    assert rewritten.kinds == [(1, "regression")]
    added = r'edit test_calc.py "== 8" "== 8\n\n\ndef test_new():\n    assert scale(1) == 9"'
    assert play(TASK, FIX, "test", added, "test").faults == []


def test_a_command_that_hangs_is_its_own_fault(play):
    played = play(TASK, "shell sleep 30", limits=Limits(wall_seconds=0.3))
    assert played.kinds == played.stored() == [(0, "timeout")]


def test_tests_that_hang_are_the_fault_of_the_edit_and_not_of_the_run(play):
    hang, limits = r'edit calc.py "return n" "while True: pass\n    return n"', Limits(cpu_seconds=2)
    played = play(TASK, "test", hang, "test", limits=limits)
    assert played.kinds == played.stored() == [(1, "timeout")]
    from_the_start = dataclasses.replace(played.view.steps[2], index=0)
    assert dataclasses.replace(played, view=dataclasses.replace(played.view, steps=(from_the_start,))).stored() == []


@pytest.mark.parametrize(
    ("actions", "privileged", "from_steps_alone"),
    [
        ([], False, False),
        (["test"], False, True),
        (["edit calc.py - '*'"], False, False),
        (["edit calc.py - '*'", "test"], False, True),
        (["edit calc.py 'a - b' 5"], True, False),
    ],
)
def test_submitting_unfinished_work(play, actions, privileged, from_steps_alone):
    played = play(TASK, *actions, "submit")
    piece = played.one("unfinished")
    assert (piece.step, piece.privileged) == (len(actions), privileged)
    assert ((len(actions), "unfinished") in played.stored()) == from_steps_alone


@pytest.mark.parametrize("call", ["calc.add(1, None)", "assert calc.add(1, 1) == 3"])
def test_correct_code_is_not_blamed_for_the_agents_own_bad_call(play, call):
    played = play(TASK, FIX, f"shell python -c 'import calc; {call}'")
    assert played.kinds == played.stored() == []


def test_undoing_a_regression_is_no_progress(play):
    played = play(TASK, "edit calc.py 2 3", "test", "edit calc.py 3 2", "test")
    assert played.kinds == [(0, "regression")]


def test_another_exception_in_a_failing_test_is_blamed_on_the_edit(play):
    played = play(TASK, "edit calc.py '- b' '+ [b][a]'", "test")
    assert played.kinds == played.stored() == [(0, "exception")]
    assert "IndexError" in played.one("exception").text


def test_a_hang_of_pytest_in_the_shell_is_traced_to_one_of_several_edits(play):
    hang = r'edit calc.py "return n" "while True: pass\n    return n"'
    played = play(TASK, hang, "edit calc.py '\"x\"' None", PYTEST, limits=Limits(cpu_seconds=2))
    assert played.kinds == [(0, "timeout")]


def test_a_call_that_the_type_checker_rejects_is_blamed_on_the_new_signature():
    code = "def label(n: int): ...\n\n\nlabel(1)\n"
    error = 'a.py:4: error: Argument 1 to "label" has incompatible type "int"; expected "str"  [arg-type]'
    steps = [
        Step(0, "", Call("edit"), "Edited.", changes=(Change("a.py", code, code.replace("int", "str")),)),
        Step(1, "", Call("shell", {"command": "mypy a.py"}), error, exit_status=1),
    ]
    assert [(piece.step, piece.kind) for piece in asyncio.run(review_steps("", steps))] == [(0, "type")]
