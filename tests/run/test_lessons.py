import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.chat_server import ChatServer, completion, turn_of
from tests.run.test_evaluate import LINE, command, flags, prompt_of  # noqa: F401
from tests.traces import writers
from tfrl.episode import Episode, Feedback, Group, Step
from tfrl.feedback.lessons import HEADING, Lesson, LessonIndex, lessons_of, read_lessons, write_lessons
from tfrl.run.annotate import annotate
from tfrl.run.lessons import gather, taught
from tfrl.tasks.task import Task
from tfrl.workdir import Workdir

LESSONS = [
    Lesson("dates", "Parse ISO dates with time zones.", "name", "`import dateutil`", "Use datetime."),
    Lesson("sort", "Sort the invoices by amount.", "path", "`cat invoice.py`", "Use billing.py."),
    Lesson("totals", "<task>Round the   invoice totals.</task>", "path", "`cat total.py`", "Use sums.py."),
]


def test_the_lessons_that_fit_come_first_and_one_of_each_kind():
    index = LessonIndex(LESSONS)
    assert index.recall("Sorting an invoice fails") == [LESSONS[1]]
    assert index.recall("A date in another time zone on invoices") == LESSONS[:2]
    assert (
        index.recall("Unrelated to the rest")
        == index.recall("the")
        == index.recall("")
        == LessonIndex([]).recall("dates")
        == []
    )


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.lists(st.text(max_size=5) | st.sampled_from([*'"(:*^-\ud800', "AND", "IN", "x" * 99])))
def test_no_prompt_is_read_as_a_query(pieces):
    assert LESSONS[0] in LessonIndex(LESSONS).recall(" ".join([*pieces, "zones"]))


@pytest.mark.parametrize(
    "own",
    [Task("totals", "Reworded."), Task("renamed", "Round the invoice\ntotals."), Task("", f"Do: {LESSONS[2].prompt}")],
)
def test_a_heldout_tasks_own_feedback_enters_no_prompt(tmp_path, own):
    write_lessons(path := tmp_path / "lessons.jsonl", LESSONS)
    other = Task("other", "Round totals down.")
    assert "sums.py" in taught([other], path)[0].prompt
    assert not any("sums.py" in task.prompt for task in taught([own, other], path))


def test_a_workdir_gives_neither_privileged_nor_heldout_feedback(tmp_path):
    run, steps = Workdir(tmp_path / "run"), (Step(0, "export API_KEY=hunter2hunter2", None, ""),)
    notes = [
        Feedback(0, "a", "Plain.", ""),
        Feedback(0, "b", "Secret.", "", True),
        Feedback(0, "c", "", "", fault=False),
    ]
    run.write_config({}, {})
    run.record(1, [Group((Episode("t", "Go.", steps),) * 2, (tuple(notes),) * 2)], {})
    run.record_evaluation(1, [Episode("held", "Go.", steps)], {})
    assert gather([run.path], tmp_path / "out")["by_kind"] == {"a": 1}
    [lesson] = read_lessons(tmp_path / "out")
    assert (lesson.task, lesson.advice) == ("t", "Plain.") and "hunter2" not in lesson.mistake


def test_lessons_of_traces_and_evaluations_reach_a_servers_prompts(flags, tmp_path, capsys):  # noqa: F811
    (tmp_path / "trace").write_text(writers.FILES["openai"].replace(writers.PROMPT, "Then x or y."))
    annotate([tmp_path / "trace"], notes := tmp_path / "notes.jsonl")
    (tasks := tmp_path / "tasks.jsonl").write_text(tasks.read_text().replace('"prompt": "', '"prompt": "Task x '))
    with ChatServer(lambda body: completion(["read calk.py", "submit"][turn_of(body)])) as server:
        command(capsys, *flags, LINE, f"--policy={server.url}")
        stored = command(capsys, "lessons", str(notes), f"{tmp_path}/out", f"--out={tmp_path}/lessons", "--json")
        assert stored["by_kind"]["path"] == 1 + 3
        general = Lesson("other", "Task x elsewhere", "order", "`submit`", "Run the tests first.")
        write_lessons(tmp_path / "lessons", [*read_lessons(tmp_path / "lessons"), general])
        command(capsys, *flags, LINE, f"--policy={server.url}", f"--out={tmp_path}/2", f"--lessons={tmp_path}/lessons")
    assert prompt_of(server.bodies[-1]).startswith(f"{HEADING}\n- Run the tests first.\n")
    assert not any(name in prompt_of(server.bodies[-1]) for name in ("calk.py", "stat.py", "stats.py"))

    program = "import sys; from tfrl.cli.main import run; run(sys.argv[1:]); assert 'jax' not in sys.modules"
    words = ["recall", f"--lessons={tmp_path}/lessons", "--prompt=Fix calk", "--count=1", "--json"]
    [lesson] = json.loads(subprocess.check_output([sys.executable, "-c", program, *words]))["lessons"]
    assert lesson["mistake"] == "`read calk.py`"
    assert "would be overwritten" in command(capsys, "lessons", str(notes), f"--out={notes}", status=2)
    assert "no lesson" in command(capsys, "recall", f"--lessons={notes}", "--prompt=x", status=2)


def test_a_prompt_gets_advice_that_fits_its_files_before_the_task_and_no_mistake(tmp_path):
    write_lessons(path := tmp_path / "lessons.jsonl", LESSONS)
    (task,) = taught([Task("new", "Invoice dates are off.", files={"src/billing.py": ""})], path)
    assert task.prompt == f"{HEADING}\n- Use datetime.\n- Use billing.py.\n\nInvoice dates are off."
    episode = Episode("new", task.prompt, (Step(0, "x", None, ""),))
    assert next(lessons_of(episode, [Feedback(0, "a", "No.", "")])).prompt == "Invoice dates are off."
