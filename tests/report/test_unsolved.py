"""Where episodes are lost."""

import re

import pytest

from tfrl.episode import Call, Change, Episode, Group, Step
from tfrl.report.html import write_report
from tfrl.report.unsolved import lost_at
from tfrl.tasks import patches
from tfrl.tasks.task import Task
from tfrl.workdir import Workdir


def text(*wrong):
    return "".join(f"x{line} = {int(line in wrong)}\n" for line in range(40))


def played(*states, path="a.py", start=(10,), **fields):
    """Each state is the file after a step, or None for a reply that does not parse."""
    steps, before = [], text(*start)
    for index, after in enumerate(states):
        changes = (Change(path, before, after),) if after and after != before else ()
        steps.append(Step(index, "anything", None, "", "ok" if after else "unparsed", changes=changes))
        before = after or before
    return Episode("t", "", tuple(steps), **fields)


def injected(*bugs):
    right, wrong = {"a.py": text()}, {"a.py": text(*bugs)}
    return Task("t", "", start_patch=patches.diff(right, wrong), reference_patch=patches.diff(wrong, right))


SHIFTED = "\n" * 20 + text(10)


@pytest.mark.parametrize("task", [injected(10), Task("t", "", {"a.py": text(10)}, reference={"a.py": text()})])
@pytest.mark.parametrize(
    ("episode", "stage"),
    [
        (played(text(9), ending="out_of_context"), "context"),
        (played(None, None, text(10)), "parsing"),
        (played(text(9), None, None, ending="unparsed"), "parsing"),
        (played(None, text(10), text(10)), "locating"),
        (played(text(10, 30)), "locating"),
        (played(text(9), path="script.py"), "locating"),
        (played(None, None, text(9)), "editing"),
        (played(text(9), text(10)), "editing"),
        (played(SHIFTED, SHIFTED.replace("x10 = 1", "x10 = 2")), "editing"),
    ],
)
def test_each_stage(task, episode, stage):
    assert lost_at(episode, task) == stage


@pytest.mark.parametrize(("line", "stage"), [(11, "editing"), (30, "locating")])
def test_an_edit_that_did_not_apply_shows_where_it_was_aimed(line, stage):
    step = Step(0, "anything", Call("replace", {"place": f"a.py:{line}"}), "", "edit_failed")
    assert lost_at(Episode("t", "", (step,)), injected(10)) == stage


def test_a_bug_that_was_never_found_and_a_task_without_a_reference():
    assert lost_at(played(text(30), start=(10, 30)), injected(10, 30)) == "locating"
    assert lost_at(played(text(9, 31), start=(10, 30)), injected(10, 30)) == "editing"
    assert lost_at(played(text(9)), Task("t", "")) == lost_at(played(text(10)), None) == "unknown"


def table(workdir):
    section = write_report([workdir.path]).read_text().partition('<section id="lost">')[2].partition("</section>")[0]
    rows = re.findall(r"<b>(\w+)</b>(.*)", section)
    return {stage: [int(count) for count in re.findall(r'"number">(\d+)', rest)] for stage, rest in rows}


def test_the_page_shows_recorded_stages_or_else_counts_the_stored_episodes(tmp_path):
    workdir, episodes = Workdir(tmp_path), (played(None), played(text(10)), played(text(9)), played(solved=True))
    workdir.write_config({"tasks": "gone.jsonl"}, {})
    workdir.record(1, [Group(episodes, ((),) * 4)], {})
    workdir.record_evaluation(0, episodes[:1], {"tasks": 1})
    assert table(workdir) == {
        "context": [0, 0],
        "parsing": [1, 1],
        "locating": [1, 0],
        "editing": [0, 0],
        "unknown": [1, 0],
    }
    workdir.record(1, [], {"unsolved/editing": 3, "unsolved/context": 2})
    workdir.record_evaluation(1, [], {"tasks": 4, "unsolved": {"locating": 4}})
    assert table(workdir) == {"context": [2, 0, 0], "parsing": [0, 1, 0], "locating": [0, 0, 4], "editing": [3, 0, 0]}
