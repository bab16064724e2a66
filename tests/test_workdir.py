import json
import math
import os
import shutil

import pytest

from tfrl import storage
from tfrl.episode import Call, CaseResult, Change, Episode, Feedback, Group, Span, Step
from tfrl.errors import InputError
from tfrl.workdir import Workdir, read_episodes

ODD = "<|im_end|> \0 \ud800 \u2028 \n"
STEP = Step(
    0, ODD, Call("edit", {ODD: [ODD]}), ODD, changes=(Change(ODD, None, ODD),), tests=(CaseResult(ODD, "failed"),)
)
EPISODE = Episode(ODD, ODD, (STEP,), (STEP,), (Span((1, 2), None, "sampled", (-0.1, -math.inf)),), reward=0.5)
HINT = Feedback(0, "kind", ODD, "the evidence", privileged=True, paths=("a.py",))
GROUPS = [Group((EPISODE, Episode("b", "", ())), ((), (HINT, HINT)), help=True), Group((EPISODE,), ((HINT,),))]


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


def run(path, steps, first=1, keep=None):
    workdir = Workdir(path)
    for step in range(first, steps + 1):
        workdir.record(step, GROUPS, {"loss": 1 / step})
        if step % 2 == 0:
            workdir.record_evaluation(step, [EPISODE], {"solved": step})
        if keep is not None:
            workdir.prune(step, keep)
    return workdir


def contents(workdir):
    return {
        str(path.relative_to(workdir.path)): path.read_bytes() for path in workdir.path.rglob("*") if path.is_file()
    }


def test_config_is_flat_and_comes_back_as_given(tmp_path):
    workdir, config = Workdir(tmp_path / "run"), {"steps": 3, "learn": {"clip": math.inf}, "system": ODD}
    workdir.check()
    assert not workdir.exists() and not workdir.path.exists()
    workdir.write_config(config, {"revision": "abc"})
    workdir.check()
    assert workdir.exists()
    assert (workdir.read_config(), workdir.read_pins()) == (config, {"revision": "abc"})
    stored = json.loads((workdir.path / "config.json").read_text())
    assert stored == {"format_version": 1, "config_version": 9, "pins": {"revision": "abc"}, **config}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("notes.txt", "", "other files"),
        ("checkpoints/model.pt", "", "other files"),
        ("config.json", '{"model_type": "llama"}', "not a workdir"),
        ("config.json", '{"format_version": 1, "pi', "not valid JSON"),
        ("config.json", '{"format_version": 2, "pins": {}}', "format_version 2"),
    ],
)
def test_check_refuses_other_folders_and_leaves_them_alone(tmp_path, name, content, message):
    storage.write_atomic(tmp_path / name, content.encode())
    with pytest.raises(InputError, match=message):
        Workdir(tmp_path).check()
    with pytest.raises(InputError, match="is a file"):
        Workdir(tmp_path / name).check()
    assert list(contents(Workdir(tmp_path))) == [name]


def test_a_cut_line_is_skipped_with_one_warning_and_moves_no_feedback(tmp_path, caplog):
    workdir = run(tmp_path, 2)
    for path in (tmp_path / name / "000/000002-host0.jsonl" for name in ("episodes", "heldout")):
        first, rest = path.read_bytes().split(b"\n", 1)
        path.write_bytes(first[:50] + b"\n" + rest)
    workdir.record_groups(3, [Group((EPISODE, EPISODE), ((HINT,), ()))])
    path = tmp_path / "episodes/000/000003-host0.jsonl"
    path.write_bytes(path.read_bytes()[50:])
    for _ in range(2):
        assert [group.episodes for group in workdir.read_groups(2)] == [GROUPS[0].episodes[1:], (EPISODE,)]
        assert workdir.read_groups(2)[1].feedback == ((HINT,),) and workdir.read_heldout(2) == []
        assert workdir.read_groups(3)[0].feedback == ((),)
    assert caplog.text.count("line 1, is cut off") == 3


def test_a_run_killed_before_its_config_can_start_again(tmp_path):
    workdir = Workdir(tmp_path)
    with workdir.lock():
        workdir.checkpoints.mkdir()
        (tmp_path / ".config.json.0a1b2c3d.tmp").write_text("{")
    workdir.check()
    assert not workdir.exists()


def test_records_come_back_with_any_text(tmp_path):
    workdir = run(tmp_path, 3)
    assert workdir.read_groups(2) == GROUPS
    assert workdir.read_groups(4) == []
    assert workdir.episode_steps() == [1, 2, 3]
    assert workdir.read_metrics() == [{"step": step, "loss": 1 / step} for step in (1, 2, 3)]
    assert workdir.last_metrics() == {"step": 3, "loss": 1 / 3}
    assert workdir.evaluations() == [workdir.evaluation(2)] == [{"solved": 2, "step": 2}]
    assert workdir.read_heldout(2) == [EPISODE]
    assert {name.split("/")[0] for name, data in contents(workdir).items() if b"the evidence" in data} == {"feedback"}


def test_a_new_workdir_reads_as_empty(tmp_path):
    workdir = Workdir(tmp_path / "new")
    assert workdir.read_metrics() == workdir.evaluations() == workdir.episode_steps() == []
    assert workdir.last_metrics() is workdir.evaluation(0) is None


def test_groups_of_all_hosts_are_read_together(tmp_path):
    Workdir(tmp_path, host=1).record(1, GROUPS[1:], {})
    Workdir(tmp_path).record(1, GROUPS[:1], {})
    assert Workdir(tmp_path).read_groups(1) == GROUPS


def test_metrics_that_are_not_finite_are_null(tmp_path):
    Workdir(tmp_path).record(1, [], {"step": 1.0, "loss": math.nan, "grad_norm": math.inf})
    assert (tmp_path / "metrics.jsonl").read_text() == '{"step": 1, "loss": null, "grad_norm": null}\n'


@pytest.mark.parametrize(
    "damage",
    [
        lambda log: None,
        lambda log: log.unlink(),
        lambda log: log.write_bytes(log.read_bytes()[:-5]),
        lambda log: log.write_bytes(log.read_bytes()[:30]),
        lambda log: log.write_bytes(log.read_bytes().split(b"\n")[0]),
        lambda log: log.write_bytes(log.read_bytes()[:30] + b"\0" * 99 + b"\n"),
    ],
)
@pytest.mark.parametrize("step", [0, 2, 3, 6])
def test_a_resume_leaves_the_files_of_a_run_left_alone(tmp_path, damage, step):
    workdir = run(tmp_path / "resumed", 6)
    whole, metrics = contents(workdir), workdir.read_metrics()
    damage(workdir.path / "metrics.jsonl")
    (workdir.path / "episodes" / "000" / ".000007-host0.jsonl.0a1b2c3d.tmp").touch()
    assert workdir.read_metrics() == metrics
    workdir.rewind(step)
    assert contents(workdir) == {"metrics.jsonl": b"", **contents(run(tmp_path / "short", step))}
    assert contents(run(workdir.path, 6, first=step + 1)) == whole


class Killed(BaseException):
    pass


def test_rewind_may_be_killed_at_any_deletion(tmp_path, monkeypatch):
    run(tmp_path / "long", 4)
    expected, remove = contents(run(tmp_path / "short", 2)), storage.remove
    for deletions in range(8):
        workdir = Workdir(shutil.copytree(tmp_path / "long", tmp_path / str(deletions)))
        budget = iter(range(deletions))

        def dying(path, budget=budget):
            if next(budget, None) is None:
                raise Killed
            remove(path)

        with monkeypatch.context() as patch, pytest.raises(Killed):
            patch.setattr(storage, "remove", dying)
            workdir.rewind(2)
        assert all(workdir.read_heldout(summary["step"]) for summary in workdir.evaluations())
        workdir.rewind(2)
        assert contents(workdir) == expected


def test_resuming_at_step_100_000_reads_only_the_newest_records(tmp_path, monkeypatch):
    for step in range(500, 99_000, 1000):
        run(tmp_path, step, first=step)
    (tmp_path / "metrics.jsonl").write_text("".join(f'{{"step": {step}}}\n' for step in range(1, 99_995)))
    workdir = run(tmp_path, 100_005, first=99_995)
    listed, parsed = [], []
    names, from_json = storage.names, storage.from_json
    monkeypatch.setattr(storage, "names", lambda folder: listed.append(folder.name) or names(folder))
    monkeypatch.setattr(storage, "from_json", lambda *args: parsed.append(args) or from_json(*args))
    workdir.rewind(99_998)
    assert workdir.last_metrics()["step"] == 99_998
    assert {name for name in listed if name.isdecimal()} == {"099", "100"}
    assert len(parsed) < 20
    assert (tmp_path / "metrics.jsonl").read_bytes().count(b"\n") == 99_998


def test_prune_keeps_the_newest_and_a_bounded_even_sample(tmp_path):
    workdir = run(tmp_path, 300, keep=5)
    assert workdir.episode_steps() == [1, *range(16, 296, 16), 296, 297, 298, 299, 300]
    assert all(workdir.read_groups(step) == GROUPS for step in workdir.episode_steps())
    assert len(list(tmp_path.glob("feedback/*/*"))) == 24
    assert len(list(tmp_path.glob("heldout/*/*"))) == 22
    assert (len(workdir.read_metrics()), len(workdir.evaluations())) == (300, 150)
    workdir.prune(100_000, 5)
    assert workdir.episode_steps() == [1]
    assert workdir.read_heldout(2) == workdir.read_heldout(300) == [EPISODE]


def test_episode_files_tolerate_other_fields_and_name_bad_lines(tmp_path):
    path = tmp_path / "heldout" / "000" / "000000-host0.jsonl"
    Workdir(tmp_path).record_heldout(
        0, [EPISODE, Episode("a", "", (), spans=(Span((1,), None, "sampled", (math.nan,)),), reward=math.nan)]
    )
    first, second = read_episodes(path)
    assert first == EPISODE and math.isnan(second.reward) and math.isnan(second.spans[0].logprobs[0])

    good = '{"format_version": 1, "task_id": "a", "prompt": "p", "steps": [], "from_the_future": 1}\n'
    path.write_text(good)
    assert read_episodes(path) == [Episode("a", "p", ())]
    for bad, message in [("{", "JSON"), ("[]", "record"), ("{}", "task_id"), ('{"format_version": 9}', "version 9")]:
        path.write_text(good + bad)
        with pytest.raises(InputError, match=f"line 2 .*{message}"):
            read_episodes(path)
    with pytest.raises(InputError, match="no file"):
        read_episodes(tmp_path / "missing.jsonl")
