import pytest

from tfrl.tasks.task import Task

CODE = "def double(n):\n    twice = n * 2\n    return twice\n"
TASK = Task("t", "Tidy the code.", {"src/shapes.py": CODE, "broken.py": "def f():\n    retrn 1\n"}, {})


@pytest.mark.parametrize(
    ("action", "kind", "advice"),
    [
        ("Let me think about this for a while.", "parse", "Reply with one line"),
        ("raed src/shapes.py", "tool", "Use the read tool."),
        ("compile", "tool", "The tools are shell, read, edit, write, test, submit."),
        ("edit src/shapes.py n", "tool", "path, old, new"),
        ("test everything", "tool", "no arguments"),
        ("read ../outside.py", "tool", "inside the workspace"),
        ("shell nosuchprogram", "tool", "installed"),
        ("shell echo (", "tool", "valid bash"),
        ("read shapes.py", "path", "Use src/shapes.py."),
        ("shell cat src/shape.py", "path", "Use src/shapes.py."),
        ("shell python src/shape.py", "path", "Use src/shapes.py."),
        ("shell cat src/shape.py; echo done", "path", "Use src/shapes.py."),
        ("shell cd srcs", "path", "Use src."),
        ("read zzz.py", "path", "List the files"),
        ("edit src/shapes.py 'twice = n*2' x", "edit", "src/shapes.py, at line 2"),
        ("edit src/shapes.py twice x", "edit", "match one place"),
        ("edit src/shapes.py 2 2", "edit", "replace it with something else"),
        ("edit src/shapes.py return retrun", "syntax", "line 3 of src/shapes.py"),
        ("shell sed -i s/:$// src/shapes.py", "syntax", "line 1 of src/shapes.py"),
        ("edit broken.py retrn retun", "syntax", "line 2 of broken.py"),
        ("edit src/shapes.py 'twice =' 'twise ='", "name", "line 3 of src/shapes.py"),
    ],
)
def test_a_faulty_action_gets_its_kind_and_advice_that_does_not_quote_it(play, action, kind, advice):
    played = play(TASK, action)
    piece = played.one(kind)
    assert played.kinds == played.stored() == [(0, kind)]
    assert advice in piece.text and action not in piece.text
    assert piece.evidence and not piece.privileged and not played.reviewer.dropped


@pytest.mark.parametrize(
    "action",
    [
        "edit broken.py retrn return",
        "edit broken.py f g",  # The error was there before, and the edit is elsewhere.
        "edit notes.txt '' 'not ( python'",
        "shell echo 'cat: x.py: No such file or directory'",
        "shell python -c \"open('data' + '.txt')\"",
        "shell grep absent broken.py",
        "shell ls tests || ls",
    ],
)
def test_a_sound_action_gets_nothing(play, action):
    assert play(TASK, action).kinds == []


def test_a_missing_path_names_the_step_that_showed_the_real_one(play):
    played = play(TASK, "shell echo hello", "shell find . -name '*.py'", "shell pwd", "read src/shape.py")
    piece = played.one("path")
    assert (piece.text, piece.paths) == ("Use src/shapes.py, which was visible at step 1.", ("src/shapes.py",))


def test_a_listing_of_a_folder_counts_as_showing_its_files(play):
    played = play(TASK, "shell ls src", "read shapes.py")
    assert played.one("path").text == "Use src/shapes.py, which was visible at step 0."


def test_looking_for_a_file_that_the_task_names_is_a_fault_only_the_second_time(play):
    task = Task("t", "Write report.py.", TASK.files, {})
    assert play(task, "read report.py", "shell cat report.py").kinds == [(1, "path")]


def test_a_shell_edit_that_changes_nothing_is_a_fault_only_where_changes_are_known_to_be_recorded(play):
    played = play(TASK, "shell sed -i s/absent/x/ src/shapes.py")
    assert (played.kinds, played.stored()) == ([(0, "edit")], [])


def test_a_loop_needs_the_same_result_and_no_change_between(play):
    look = "read src/shapes.py"
    played = play(TASK, look, "shell ls", look, "edit src/shapes.py 2 3", "shell ls", look)
    assert played.kinds == played.stored() == [(2, "loop")]
    assert play(TASK, "shell date +%N", "shell date +%N").kinds == []
