import asyncio

import pytest

from tfrl.errors import InputError
from tfrl.grading.stage import stage
from tfrl.sandbox.protocol import Limits
from tfrl.tasks import renames
from tfrl.tasks.renames import HITS, Rename, Renames


def test_a_seed_repeats_and_no_module_is_in_two_sets():
    splits = [Renames(20, 20, evaluate_on=part).load(3) for part in ("heldout", "validation")]
    assert splits[0] == Renames(20, 20).load(3) != Renames(20, 20).load(4)
    sets = (splits[0].train, splits[0].heldout, splits[1].heldout)
    modules = [{each["module"] for task in tasks for each in task.extra["renames"]} for tasks in sets]
    assert len(set().union(*modules)) == sum(map(len, modules))


def test_with_any_module_each_test_fails_at_the_start_and_passes_with_the_reference(sandboxes, monkeypatch):
    modules = [name for names in renames._MODULES.values() for name in names.split() if renames._definitions(name)]
    monkeypatch.setattr(renames, "_is_found", lambda rename, among: True)
    monkeypatch.setattr(renames, "_LONGEST_NOTE", 1000)

    async def verdicts(some):
        monkeypatch.setitem(renames._MODULES, "train", " ".join(some))
        (task,) = Renames(1, 0, names=len(some)).load(0).train
        grader = (await stage(sandboxes, task, Limits())).grader()
        return await grader.visible(task.files | task.extra["release"]), await grader.hidden(
            task.files | task.reference
        )

    for first in range(0, len(modules), 16):
        start, mended = asyncio.run(verdicts(some := modules[first : first + 16]))
        assert [case.error for case in start.cases] == ["AttributeError"] * len(some) and mended.passed


def test_a_search_for_an_old_name_shows_its_script_among_other_hits():
    for task in Renames(30, 0).load(1).train:
        files = sorted((task.files | task.extra["release"]).items())
        lines = [(path, number, line) for path, text in files for number, line in enumerate(text.split("\n"), 1)]
        for each in (Rename(**each) for each in task.extra["renames"]):
            hits = [(path, number) for path, number, line in lines if each.old in line]
            assert len(hits) >= HITS and (each.script, each.line) in hits[:HITS]
            assert f"Renamed {each.old} to {each.new}." in task.extra["notes"]


def test_too_many_names_are_refused():
    with pytest.raises(InputError, match="names=99"):
        Renames(names=99).load(0)
