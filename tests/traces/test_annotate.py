import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.run.test_evaluate import command
from tests.traces import writers
from tests.traces.writers import FAULTS, FILES, PROMPT, SOURCE, STORY, lines
from tfrl.errors import InputError
from tfrl.run.annotate import annotate
from tfrl.traces.trace import read_traces


@pytest.fixture
def run(tmp_path):
    def annotated(content, **options):
        path = tmp_path / "trace"
        path.write_bytes(content if isinstance(content, bytes) else content.encode(errors="replace"))
        result = annotate([path], tmp_path / "out.jsonl", **options)
        assert not result["annotator_errors"]
        return result

    return annotated


def faults(result):
    return {(piece["step"], piece["kind"]) for piece in result["feedback"] if piece["fault"]}


@pytest.mark.parametrize("name", FILES)
def test_every_format_tells_the_same_story(run, tmp_path, caplog, name):
    result = run(FILES[name])
    assert (result["traces"], result["steps"], faults(result), caplog.text) == (1, len(STORY), FAULTS, "")
    assert json.loads((tmp_path / "out.jsonl").read_text())["prompt"] == PROMPT
    for data in (FILES[name].encode("utf-16"), gzip.compress(FILES[name].replace("\n", "\r\n").encode("utf-8-sig"))):
        assert run(data) == result


@pytest.mark.skipif(not os.environ.get("TFRL_PUBLIC_DATA"), reason="needs TFRL_PUBLIC_DATA")
def test_the_public_traces(tmp_path):
    result = annotate([Path(os.environ["TFRL_PUBLIC_DATA"], "traces")], tmp_path / "out.jsonl")
    assert (result["traces"], result["steps"]) == (3, 27)
    found = {(Path(piece["trace"]).name, piece["step"]) for piece in result["feedback"] if piece["fault"]}
    assert found == {("swe-agent-text.traj", step) for step in (5, 6, 7)}


WRITE = f"cat <<'EOF' > stats.py\n{SOURCE.replace('sum', 'summ')}EOF"
FAILING, PASSING, SED = STORY[6], STORY[3], ("sed -i s/a/b/ stats.py", "", 0)
TAKEN_BACK = [
    ("cat stats.py", SOURCE.replace("sum", "summ"), 0),
    ("sed -i 's/summ(xs)/-sum(xs)/' stats.py", "", 0),
    FAILING,
    ("sed -i 's/-sum/sum/' stats.py", "", 0),
    PASSING,
]


@pytest.mark.parametrize(
    ("story", "expected"),
    [
        ([FAILING, SED, FAILING], set()),
        ([STORY[2], ("sed -i 's/total/sum/' stats.py", "", 0)], {(1, "edit")}),
        ([STORY[2], ("sed -i 's/sum/total/' stats.py", "", 0)], {(1, "name")}),
        ([STORY[2], ("python format.py", "", 0), ("sed -i 's/total/sum/' stats.py", "", 0)], set()),
        ([("cat > a.py <<'EOF'\nx = 1\nEOF\ncat > b.py <<'EOF'\ny = 2\nEOF", "", 0)], set()),
        (TAKEN_BACK, {(1, "assertion")}),
        ([FAILING, FAILING], {(1, "loop")}),
        ([PASSING, SED, FAILING], {(1, "regression")}),
        ([PASSING, SED, ("git stash pop", "", 0), FAILING], set()),
        ([("sleep 5; cat log", "", 0)] * 2, set()),
        ([(WRITE, "", 0)], {(0, "name")}),
        ([("rg x", "bash: rg: command not found", 127)], {(0, "tool")}),
        ([("cat log", "Command timed out\nNo such tool available", 0)], set()),
        ([FAILING, ("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT", "", 0)], {(1, "unfinished")}),
    ],
)
def test_a_harness_that_has_only_a_shell(run, story, expected):
    assert faults(run(json.dumps(writers.mini_swe_agent(story)))) == expected


def test_a_reply_that_the_harness_refused_is_a_step(run):
    trace = writers.mini_swe_agent([PASSING])
    extra = {"interrupt_type": "FormatError", "model_response": "Done, I think."}
    trace["messages"].insert(2, {"role": "user", "content": "Format error.", "extra": extra})
    assert faults(result := run(json.dumps(trace))) == {(0, "parse")} and result["steps"] == 2


def test_what_the_user_caused_is_no_fault(run):
    first, again = writers.anthropic([FAILING]), writers.anthropic([FAILING])[1:]
    assert faults(run(json.dumps([*first, *again]))) == {(1, "loop")}
    assert not faults(run(json.dumps([*first, {"role": "user", "content": "Run it again."}, *again])))
    denied = writers.anthropic([STORY[4]])
    denied[-1]["content"][0]["content"] = "The user doesn't want to proceed with this tool use."
    assert not faults(run(json.dumps(denied)))


def test_a_subagent_is_a_trace_of_its_own_and_a_row_stored_twice_counts_once(run):
    main = writers.claude_code()
    side = [row | {"isSidechain": True, "uuid": f"s{n}"} for n, row in enumerate(writers.claude_code([FAILING]))]
    result = run(lines([*main[:4], *side, *main]))
    assert (result["traces"], result["steps"], faults(result)) == (2, len(STORY) + 1, FAULTS)


@pytest.mark.parametrize("write", [writers.claude_code, writers.codex, writers.openai])
def test_damage_loses_only_its_part(run, caplog, write):
    rows = write([*STORY, ("ls", "", 0)])
    result = run(lines([*rows[:3], {"type": "hologram"}, *rows[3:]])[:-20])
    assert (result["steps"], faults(result)) == (len(STORY) + 1, FAULTS)
    assert all(words in caplog.text for words in ("cut off", "'hologram'", "result of step 7"))


def test_a_folder_of_mixed_files_and_a_file_of_many_traces(tmp_path, capsys, caplog):
    (tmp_path / "deep").mkdir()
    for name, text in {**FILES, "notes": "Hello", "deep/many": lines([{"messages": writers.openai()}] * 3)}.items():
        (tmp_path / name).write_text(text)
    for _ in range(2):  # The second time, its own output is in the folder.
        result = command(capsys, "annotate", str(tmp_path), f"--out={tmp_path}/out.jsonl", "--json")
        assert result["traces"] == len({piece["trace"] for piece in result["feedback"]}) == len(FILES) + 3
    assert caplog.text.count("Skipped") == 2
    page = Path(result["report"]).read_text()
    assert "regression · 10" in page and "<tool_use_error>" not in page and "Use stats.py" in page


@pytest.mark.parametrize("content", [b"", b"Hello", b"[]", b"7", b'{"a": 1}\n{"b": 2}\n', b"\x1f\x8bx", b"\0\xff" * 9])
def test_a_file_that_is_no_trace_gets_status_2_and_nothing_is_written(tmp_path, capsys, content):
    (tmp_path / "good").write_text(FILES["codex"])
    (tmp_path / "bad").write_bytes(content)
    words = ("annotate", f"{tmp_path}/good", f"{tmp_path}/bad", f"--out={tmp_path}/out")
    assert f"{tmp_path}/bad" in command(capsys, *words, status=2)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bad", "good"]


def test_a_trace_is_never_overwritten(tmp_path):
    (trace := tmp_path / "trace.jsonl").write_text(FILES["codex"])
    for given_path in (trace, tmp_path):
        with pytest.raises(InputError, match="overwritten"):
            annotate([given_path], trace)
    assert trace.read_text() == FILES["codex"]


def test_it_imports_no_jax_and_runs_nothing(tmp_path):
    (tmp_path / "t").write_text(json.dumps(writers.openai([("touch ran", "", 0)])))
    code = "import sys; from tfrl.run.annotate import annotate; annotate(['t'], 'o'); assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["o", "o.html", "t"]


@pytest.mark.parametrize("name", ["claude_code", "codex", "swe_agent"])
def test_chats_weigh_faulty_actions_at_nothing_and_keep_the_calls(run, tmp_path, name):
    run(FILES[name], chat=tmp_path / "chat.jsonl")
    messages = json.loads((tmp_path / "chat.jsonl").read_text())["messages"]
    assert [message["weight"] for message in messages if message["role"] == "assistant"] == [1, 0, 1, 1, 0, 0, 1]
    if name != "swe_agent":
        (before,), (after,) = (read_traces([tmp_path / file]) for file in ("trace", "chat.jsonl"))
        assert [step.action for step in after.steps] == [step.action for step in before.steps]


def test_chats_keep_the_replies_that_have_no_action_and_end_with_one(run, tmp_path):
    def turn(role, text):
        return {"role": role, "content": text}

    system, prompt, *steps = writers.openai(STORY[:1])
    talk = [turn("assistant", "Which mean?"), turn("user", "The usual.")]
    end = [turn("assistant", "Done."), turn("user", "Thanks.")]
    rows = [{"messages": [system, prompt, *talk, *steps, *end]}, {"messages": [prompt]}]
    assert run(lines(rows), chat=tmp_path / "chat.jsonl")["traces"] == 2
    said = [message["content"] for message in json.loads((tmp_path / "chat.jsonl").read_text())["messages"]]
    assert said == ["Be brief.", PROMPT, "Which mean?", "The usual.", "", STORY[0][1], "Done."]


def test_a_bad_first_row_or_a_cut_off_archive_loses_only_that(run, caplog):
    rows = [{"messages": writers.openai(), "noise": os.urandom(9000).hex()} for _ in range(6)]
    assert run(lines([{"messages": [], "error": "timeout"}, *rows]))["traces"] == 6 and "row 1" in caplog.text
    assert run(gzip.compress(lines(rows).encode())[:-100])["traces"] in (4, 5) and "cut off" in caplog.text


def test_its_own_files_in_the_folder_are_no_traces(tmp_path):
    (tmp_path / "trace").write_text(FILES["openai"])
    for _ in range(2):
        assert annotate([tmp_path], tmp_path / "notes.jsonl", chat=tmp_path / "chat.jsonl")["traces"] == 1
    (tmp_path / "chat.jsonl").unlink()
    assert annotate([tmp_path], tmp_path / "other.jsonl")["traces"] == 1


def _places(value, path=()):
    yield path
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield from _places(value[key], (*path, key))


_ODD = st.sampled_from([None, 7, True, "", "{", "\ud800", [], {}, [None], [[]], {"type": []}, [{"type": {}}]])
_WRITERS = [writers.anthropic, writers.claude_code, writers.codex, writers.openai, writers.atif, writers.swe_agent]


@settings(
    max_examples=120, derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
@given(st.sampled_from(_WRITERS), st.data(), _ODD)
def test_no_field_of_the_wrong_type_stops_it(run, write, data, odd):
    trace = parent = write(STORY[2:6])
    *path, last = data.draw(st.sampled_from(list(_places(trace))[1:]))
    for key in path:
        parent = parent[key]
    parent[last] = odd
    try:
        assert run(json.dumps(trace))["steps"] <= 4
    except InputError as error:
        assert "is no trace" in str(error)
