"""No command replaces a file that is not its own output."""

import json
import os

import pytest

from tfrl.cli.main import run
from tfrl.workdir import Workdir

CALL = {"id": "1", "type": "function", "function": {"name": "bash", "arguments": '{"command": "cat a.py"}'}}
TRACE = {
    "messages": [
        {"role": "user", "content": "Mend it."},
        {"role": "assistant", "content": "", "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "1", "content": "cat: a.py: No such file or directory"},
    ]
}
ANNOTATE = ["annotate", "trace.jsonl", "--out=notes.jsonl", "--chat=chat.jsonl"]
COMMANDS = [
    (ANNOTATE, "notes.jsonl"),
    (ANNOTATE, "notes.html"),
    (ANNOTATE, "chat.jsonl"),
    (["lessons", "run", "--out=lessons.jsonl"], "lessons.jsonl"),
    (["report", "run", "--out=page.html"], "page.html"),
    (["report", "run"], "run/report.html"),
    (["report", "run", "other"], "run/comparison.html"),
]
FOREIGN = [
    json.dumps(TRACE) + "\n",
    '{"format_version": 1, "id": "add", "prompt": "Add."}\n',
    "<!doctype html>\n<title>My notes on tfrl</title>",
    "\n\nnotes",
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "trace.jsonl").write_text(json.dumps(TRACE) + "\n")
    for name in ("run", "other"):
        Workdir(tmp_path / name).write_config({"steps": 1}, {})


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("text", FOREIGN, ids=["trace", "task", "page", "text"])
@pytest.mark.parametrize(("command", "name"), COMMANDS, ids=[name for _, name in COMMANDS])
def test_a_file_of_the_user_is_refused_and_nothing_is_written(tmp_path, capsys, command, name, text):
    (tmp_path / name).write_text(text)
    before = contents(tmp_path)
    assert run(command) == 2
    assert f"{name} holds something other than" in capsys.readouterr().err
    assert contents(tmp_path) == before


@pytest.mark.parametrize(("command", "name"), COMMANDS, ids=[name for _, name in COMMANDS])
def test_an_empty_file_and_an_earlier_output_are_replaced(tmp_path, command, name):
    (tmp_path / name).touch()
    assert run(command) == run(command) == 0


def test_a_forgotten_name_of_the_output_costs_no_trace(tmp_path):
    (tmp_path / "a.jsonl").write_text(json.dumps(TRACE))
    assert run(["annotate", "--out", "a.jsonl", "trace.jsonl"]) == 2
    assert json.loads((tmp_path / "a.jsonl").read_text()) == TRACE


@pytest.mark.parametrize("name", ["notes.jsonl", "chat.jsonl"])
def test_rows_that_the_user_added_to_an_output_are_kept(tmp_path, name):
    assert run(ANNOTATE) == 0
    with (tmp_path / name).open("a") as file:
        file.write(json.dumps(TRACE) + "\n")
    assert run(ANNOTATE) == 2


def test_chats_are_known_by_any_notes_beside_them():
    assert run(ANNOTATE) == run(["annotate", "trace.jsonl", "--out=second.jsonl", "--chat=chat.jsonl"]) == 0


def test_one_command_keeps_the_output_of_another():
    assert run(ANNOTATE) == run(["report", "run"]) == 0
    assert run(["report", "run", "--out=notes.html"]) == 2
    assert run(["annotate", "trace.jsonl", "--out=run/report.jsonl"]) == 2


def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "notes.jsonl")
    assert run(ANNOTATE) == 2
    assert (tmp_path / "notes.jsonl").is_fifo()


def test_a_sweep_keeps_a_page_of_the_user(tmp_path, capsys):
    (tmp_path / "plan.py").write_text("def sweep():\n    return {'recipe': 'smoke', 'tasks': 'missing.jsonl'}\n")
    (tmp_path / "site").mkdir()
    (tmp_path / "site/report.html").write_text("mine")
    assert run(["sweep", "plan.py", "--workdir=site"]) == 2
    assert "would be overwritten" in capsys.readouterr().err
    assert os.listdir(tmp_path / "site") == ["report.html"]
