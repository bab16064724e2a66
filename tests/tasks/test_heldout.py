"""Which tasks are held out, and that no bug is on both sides."""

import hashlib
import json
import random

import pytest

from tfrl.errors import InputError
from tfrl.run.config import RunConfig
from tfrl.run.preflight import load_tasks, rule_after
from tfrl.tasks import patches
from tfrl.tasks.files import TaskFile, digest, read_tasks
from tfrl.tasks.heldout import trained_after
from tfrl.tasks.mixture import Mixture, Part
from tfrl.workdir import Workdir


def row(id, *bugs, project="", **fields):
    """Each bug is a line of one file, so that near ones share a hunk."""
    right = {f"{project or 'a'}.py": "".join(f"x{line} = 0\n" for line in range(40))}
    wrong = {path: "".join(f"x{line} = {int(line in bugs)}\n" for line in range(40)) for path in right}
    task = {"id": str(id), "prompt": "Fix it.", "files": right, "hidden_tests": {"test_a.py": "pass"}}
    return task | {"start_patch": patches.diff(right, wrong), "tags": {"project": project} if project else {}} | fields


@pytest.fixture
def file(tmp_path):
    def file(rows, name="tasks"):
        (tmp_path / name).write_text("\n".join(map(json.dumps, rows)))
        return str(tmp_path / name)

    return file


def loaded(tasks, **fields):
    return load_tasks(RunConfig(model="m", tasks=tasks, **fields))


def ids(tasks):
    return [task.id for task in tasks]


@pytest.mark.parametrize("tag", ["project", "repo"])
@pytest.mark.parametrize(("sizes", "held"), [([9] * 8, 2), ([9, 9], 1), ([9, 9, 9], 1), ([40, 2], 1)])
def test_whole_projects_are_held_out(file, tag, sizes, held):
    rows = [
        row(f"{p}-{n}", n, project=f"p{p}", tags={tag: f"p{p}"}) for p, size in enumerate(sizes) for n in range(size)
    ]
    split = loaded(file(rows))
    train, heldout = ({task.tags[tag] for task in side} for side in (split.train, split.heldout))
    assert len(heldout) == held and not train & heldout
    assert len(split.heldout) <= len(split.train) == len(rows) - len(split.heldout)
    assert ids(loaded(file(rows[::-1]), seed=1).heldout) == ids(split.heldout)[::-1]


def test_a_small_file_has_tasks_on_both_sides(file):
    for count in range(2, 20):
        for fields in ({}, {"origin": "one"}):
            split = loaded(file([row(f"{count}-{n}", n, **fields) for n in range(count)]))
            assert split.train and split.heldout and len(split.train) + len(split.heldout) == count


def test_no_bug_is_on_both_sides_of_any_file(file):
    for seed in range(60):
        rng = random.Random(seed)
        bugs = {f"{seed}-{n}": {n} for n in range(rng.randint(2, 12))}
        bugs |= {f"{seed}-several-{n}": set(rng.sample(range(len(bugs)), 2)) for n in range(rng.randint(1, 8))}
        rows = [row(id, *lines) for id, lines in bugs.items()]
        parts = Mixture((Part(file(rows)), Part(TaskFile(file([row("copy", 0)], "more"), 0.0))))
        for split in (loaded(file(rows)), loaded(parts)):
            sides = (split.train, split.heldout)
            train, heldout = ({bug for task in side for bug in bugs.get(task.id, {0})} for side in sides)
            assert train and heldout and not train & heldout


def test_eval_tasks_are_all_held_out_and_their_bugs_are_not_trained_on(file, caplog):
    tasks = file([*(row(n, n) for n in range(30)), row("several", 33, 34), row("near", 36)])
    heldout = file([row("a", 3, 4), row("b", 34), row(0, 37)], "eval")
    split = loaded(tasks, eval_tasks=heldout)
    assert ids(split.heldout) == ["a", "b", "0"] and "3 tasks have a bug of a held-out task" in caplog.text
    assert set(ids(read_tasks(tasks))) - set(ids(split.train)) == {"3", "4", "several"}
    assert ids(loaded(Mixture((Part(tasks),)), eval_tasks=heldout).train) == ids(split.train)
    with pytest.raises(InputError, match="each has a bug of a held-out task"):
        loaded(tasks, eval_tasks=tasks)


def test_weights_that_were_trained_on_a_split_by_origins_keep_it(file, tmp_path):
    rows = [row(f"{p}-{n}", n, project=f"p{p}") for p in range(4) for n in range(20)]
    config = RunConfig(model="m", tasks=file(rows))
    split = load_tasks(config, "origins")
    assert ids(split.heldout) == [
        each["id"] for each in rows if hashlib.sha256(each["id"].encode()).hexdigest() < "1999"
    ]
    earlier = Workdir(tmp_path / "run")
    earlier.write_config({}, {"tasks": digest([*split.train, *split.heldout])})
    assert rule_after(earlier, config) == "origins"
    assert rule_after(earlier, RunConfig(model="m", tasks=file(rows[1:], "other"))) == "projects"


def test_no_task_is_held_out_that_the_first_weights_were_trained_on(file):
    rows = [row(f"{p}-{n}", n, project=f"p{p}") for p in range(9) for n in range(4)]
    trained, seen, spoilt = "", set(), set()
    for count in range(2, 10):
        config = RunConfig(model="m", tasks=file(rows[: 4 * count], f"of{count}"))
        split = load_tasks(config, trained=trained)
        assert not seen & set(ids(split.heldout))
        spoilt |= seen & set(ids(load_tasks(config).heldout))
        trained, seen = trained_after(split, trained), seen | set(ids(split.train))
        assert load_tasks(config, trained=trained) == split  # As when the run resumes.
    assert spoilt
