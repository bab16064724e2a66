"""Small traces in the forms that other harnesses write, each with its right answer."""

import json
from pathlib import Path

import pytest

from tests.traces import writers
from tfrl.run.annotate import annotate

SAMPLES = Path(__file__).parent / "samples"
EXPECTED = {
    "terminus-open-quote.json": (3, []),
    "terminus-conftest-error.json": (3, [(1, "name")]),
    "masked-name.json": (2, []),
    "masked-bracket.json": (2, []),
}


def said(result):
    assert not result["annotator_errors"]
    return [(piece["step"], piece["kind"]) for piece in result["feedback"]]


def rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def weights(path):
    return [[each["weight"] for each in row["messages"] if each["role"] == "assistant"] for row in rows(path)]


@pytest.mark.parametrize("name", EXPECTED)
def test_steps_and_feedback(tmp_path, name):
    result = annotate([SAMPLES / name], tmp_path / "notes")
    assert (result["steps"], said(result)) == EXPECTED[name]


def test_a_turn_that_its_file_masks_has_no_weight(tmp_path):
    annotate([SAMPLES / "turn-masks.jsonl"], tmp_path / "notes", chat=tmp_path / "chat")
    assert weights(tmp_path / "chat") == [[0, 1], [0, 1]]
    assert [row["excluded"] for row in rows(tmp_path / "notes")] == [[1], [1]]


def test_an_answer_that_its_file_masks_has_no_weight(tmp_path):
    turns = [{"role": "user", "content": "Well?"}, {"role": "assistant", "content": "No."}]
    (tmp_path / "trace").write_text(json.dumps([turns[0], turns[1] | {"train": False}, *turns]))
    annotate([tmp_path / "trace"], tmp_path / "notes", chat=tmp_path / "chat")
    assert weights(tmp_path / "chat") == [[0, 1]]


@pytest.mark.parametrize(
    ("command", "output", "praised"),
    [
        ("pytest", "=== 2 passed, 1 warning in 0.01s ===", True),
        ("pytest -qq", "..      [100%]", True),
        ("pytest | tail", "2 passed in 0.01s", True),
        ("make test", "", True),
        ("pytest", "", False),
        ("pytest", "collected 2 items\n\ntest_stats.py .", False),
        ("pytest", "1 passed, 1 skipped in 0.01s", False),
        ("pytest", "1 passed, 1 xfailed in 0.01s", False),
        ("pytest", "1 passed, 1 deselected in 0.01s", False),
        ("pytest || true", "no tests ran in 0.01s", False),
        ("pytest || true", "!!! KeyboardInterrupt !!!\n1 passed in 0.01s", False),
        ("pytest; echo", "Segmentation fault", False),
        ("make test || true", "make: *** No rule to make target 'test'.", False),
        ("make test", "Ran 0 tests in 0.000s\n\nOK", False),
    ],
)
def test_progress_needs_a_record_that_the_test_passed(tmp_path, command, output, praised):
    story = [(command, writers.FAILED, 1), ("sed -i s/a/b/ stats.py", "", 0), (command, output, 0)]
    (tmp_path / "trace").write_text(json.dumps(writers.mini_swe_agent(story)))
    assert said(annotate([tmp_path / "trace"], tmp_path / "notes")) == [(1, "progress")] * praised
