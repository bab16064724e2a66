import html
import re

import pytest
from scipy import stats

from tfrl.episode import Episode
from tfrl.errors import InputError
from tfrl.feedback.lessons import Lesson, with_lessons
from tfrl.report import intervals
from tfrl.report.html import write_report
from tfrl.run.evaluation.config import EvalConfig
from tfrl.run.evaluation.records import Record, Records
from tfrl.run.evaluation.summary import summarize
from tfrl.tasks.files import digest
from tfrl.tasks.task import Task


@pytest.fixture
def evaluation(tmp_path):
    """Each task's outcomes are a text, with 1 for solved, 0 for not and x for broken."""

    def write(name, outcomes, prompt="Fix it."):
        tasks = [Task(id, prompt, tags={"size": "<big>" if id < "c" else "small"}) for id in outcomes]
        samples = len(next(iter(outcomes.values())))
        records = Records(tmp_path / name, samples)
        records.begin({"tasks": digest(tasks)}, EvalConfig(samples=samples))
        for index, task in enumerate(tasks):
            for sample, mark in enumerate(outcomes[task.id]):
                episode = Episode(
                    task.id, prompt, (), solved=mark == "1", ending="broken" if mark == "x" else "submitted"
                )
                records.write(index, sample, Record(episode, (), ""))
        summary = summarize(((task, records.of_task(index)) for index, task in enumerate(tasks)), samples)
        records.finish(name, {"policy": "model", **summary, "config": {"samples": samples}}, range(len(tasks)))
        return records.path

    return write


def rows(*folders):
    page = write_report(folders).read_text()
    assert "<big>" not in page
    return [
        " ".join(html.unescape(re.sub("<.*?>", " ", row)).split()) for row in re.findall("<tr>(.*?)</tr>", page, re.S)
    ]


def test_evaluations_are_scored_by_tag_and_paired_by_task(evaluation):
    old = evaluation("old", {"a": "0", "b": "0", "c": "1", "d": "1"})
    new = evaluation("new", {"a": "11", "b": "1x", "c": "10", "d": "11"})
    found = rows(old, new)
    assert found[1:3] == ["old model 50% 15% to 85% 4 1 0 0", "new model 88% 40% to 99% 4 2 100% 1 0"]
    assert found[4] == "new 4 +37.5 -30.4 to +80.4 2 1 p = 1"
    assert found[6:9] == ["a 0% 100%", "b 0% 100%", "c 100% 50%"]
    assert found[11] == "small 100% of 2 · 34% to 100% 75% of 2 · 20% to 97%"
    assert found[-1] == "samples 1 2"
    assert len(rows(old)) == 5 and (old / "report.html").exists()


def test_the_page_says_where_tasks_are_not_shared(evaluation, make_run):
    first = evaluation("first", {"a": "0", "b": "1", "new-0": "0"})
    others = [
        evaluation("apart", {"z": "1"}),
        evaluation("reworded", {"a": "1"}, prompt="Mend it."),
        evaluation(
            "taught", {"a": "1", "y": "1"}, prompt=with_lessons("Fix it.", [Lesson("", "", "", "", "Read first.")])
        ),
        evaluation("broken", {"a": "x"}),
        make_run(steps=1).path,
    ]
    text = "\n".join(rows(first, *others))
    assert "apart 0\nIt shares no task with first" in text and "broken model no whole episode" in text
    assert "reworded 0\nIt shares no task" in text and "different prompts: 1." in text
    assert "taught 1 +100.0" in text and "left out here: 2 of first and 1 of taught." in text
    assert "run held-out tasks at step 1" in text and "run 0" in text


def test_an_unfinished_evaluation_is_refused(evaluation):
    folder = evaluation("cut", {"a": "1"})
    (folder / "summary.json").unlink()
    with pytest.raises(InputError, match="not finished"):
        write_report([folder])


def test_the_statistics_match_their_references():
    assert intervals.wilson(0.3, 10) == pytest.approx(tuple(stats.binomtest(3, 10).proportion_ci(method="wilson")))
    assert intervals.sign_test(9, 2) == pytest.approx(stats.binomtest(9, 11).pvalue)
    assert intervals.sign_test(0, 0) == 1
    # From the table of 9 better, 2 worse and 39 alike, with a half added to each cell.
    better, worse, tasks = 9.5, 2.5, 52
    radius = 1.959964 * (better + worse - (better - worse) ** 2 / tasks) ** 0.5 / tasks
    assert intervals.paired([1] * 9 + [-1] * 2 + [0] * 39) == pytest.approx((7 / 52 - radius, 7 / 52 + radius))
