"""What the first release began goes on. The files in tests/released are as its code wrote them."""

import json
import pkgutil
import shutil
import tarfile
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from tests.chat_server import ChatServer, completion, in_turn
from tfrl.errors import InputError
from tfrl.feedback.annotator import AfterEachStep
from tfrl.migration import CONFIG_VERSION, as_begun, migrated
from tfrl.recipes.builtin import smoke
from tfrl.recipes.load import load_recipe
from tfrl.run.changes import changed_fields
from tfrl.run.config import RunConfig
from tfrl.run.evaluate import evaluate
from tfrl.run.generations import GenerationsConfig
from tfrl.run.pins import project_pins
from tfrl.run.preflight import load_tasks, rule_of
from tfrl.run.train import train
from tfrl.run.trained import export
from tfrl.run.trainer.resume import _check_pins, check_config
from tfrl.sandbox.protocol import Environment
from tfrl.serve.server import with_policy
from tfrl.tasks.files import digest
from tfrl.tasks.task import Task
from tfrl.workdir import Workdir

RELEASED = Path(__file__).parents[1] / "released"
RECIPES = {row["recipe"]: row for row in map(json.loads, (RELEASED / "recipes.jsonl").read_text().splitlines())}
DEFAULTS = json.loads((RELEASED / "defaults.json").read_text())


def begun(folder, config):
    (folder / "config.json").write_text(json.dumps({"format_version": 1, **config, "pins": {}}))
    return Workdir(folder)


@pytest.mark.parametrize("name", RECIPES)
def test_every_recipe_may_resume(name, tmp_path):
    check_config(begun(tmp_path, RECIPES[name]["config"]), load_recipe(name))
    if "tasks" in RECIPES[name]:
        split = load_tasks(load_recipe(name), rule_of(Workdir(tmp_path)))
        assert digest([*split.train, *split.heldout]) == RECIPES[name]["tasks"]


def test_every_name_in_its_manual_and_notebooks_is_there():
    for name in (RELEASED / "names.txt").read_text().split():
        assert pkgutil.resolve_name(name), name


@pytest.mark.usefixtures("own_programs")
def test_its_workdir_resumes_reports_and_exports(tmp_path):
    with tarfile.open(RELEASED / "workdir.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    workdir, settings = Workdir(tmp_path / "run"), ["lora.rank=1", "lora.targets=v_proj"]
    first = workdir.read_metrics()
    restored = train(load_recipe("smoke", [*settings, "steps=1"]), workdir.path)
    assert restored.params_sha256 == "c36814a5ced50c0805de6ca66ecb99b52c1e802d4e8403bed2631b557640682e"
    assert (export(workdir.path, tmp_path / "out") / "model.safetensors").exists()
    result = train(load_recipe("smoke", [*settings, "steps=2"]), workdir.path)
    assert result.episodes == 12 and result.params_sha256 != restored.params_sha256
    assert workdir.read_metrics()[:1] == first and any(workdir.read_groups(1)[0].feedback)
    assert workdir.read_groups(1)[0].episodes[0].task_id in Path(result.report).read_text()


def test_a_task_in_a_project_has_the_same_hash():
    assert digest([Task("a", "b", environment=Environment(folder="/project"))]) == DEFAULTS["task"]


def test_a_run_keeps_the_defaults_that_it_began_with_however_often_it_resumes(tmp_path):
    shutil.copy(RELEASED / "config.json", tmp_path)
    for _ in range(2):
        train(load_recipe("smoke", ["steps=0"]), tmp_path)
        rollout = Workdir(tmp_path).read_config()["rollout"]
        assert (rollout["replays"], rollout["shared_workspace"]) == (0, False)
    with pytest.raises(InputError, match=r"rollout.replays \(0 -> 9\)"):
        train(load_recipe("smoke", ["rollout.replays=9"]), tmp_path)


def test_a_later_default_of_a_field_that_the_release_lacked_does_not_reach_its_runs():
    @dataclass(frozen=True, kw_only=True)
    class Later(RunConfig):
        focus: float = 0.5

    stored, config = RECIPES["smoke"]["config"], Later(**{k: v for k, v in vars(smoke()).items() if k != "focus"})
    assert "focus (0.0 -> 0.5)" in changed_fields(migrated(stored, 1), config, ())
    assert as_begun(config, stored, 1).focus == 0


def test_only_an_old_run_gets_an_old_default():
    stored, config = RECIPES["offline"]["config"], load_recipe("offline")
    assert as_begun(config, stored, 1).traces.cut and as_begun(config, stored, CONFIG_VERSION) == config


def test_a_served_run_may_resume_though_it_now_takes_its_policys_prompt(tmp_path):
    (parent := tmp_path / "parent").mkdir()
    shutil.copy(RELEASED / "config.json", parent)
    config = with_policy(load_recipe("harness"), str(parent))
    given = {"model": config.model, "revision": config.revision, "init_from": str(parent)}
    check_config(begun(tmp_path, RECIPES["harness"]["config"] | given), config)


def test_an_evaluation_resumes(add_task, tmp_path):
    with ChatServer(in_turn(completion("```bash\nsubmit\n```"))) as server:
        summary = evaluate(server.url, [add_task], tmp_path)
        header = json.loads((tmp_path / "evaluation.json").read_text())
        old = {name: header[name] for name in ("format_version", "policy", "model", "tasks")}
        (tmp_path / "evaluation.json").write_text(json.dumps(old | {"config": DEFAULTS["eval"]}))
        for _ in range(2):
            assert evaluate(server.url, [add_task], tmp_path) == summary and len(server.bodies) == 1


def test_generations_may_resume():
    stored, config = (
        DEFAULTS["generations"],
        GenerationsConfig(train=load_recipe("smoke"), practice=load_recipe("install")),
    )
    assert not changed_fields(
        migrated(stored, 1), as_begun(config, stored, 1), ("train", "practice", "autoinstall.remote")
    )


def test_a_run_of_installs_resumes_though_the_rules_now_read_its_projects_otherwise(tmp_path):
    config = load_recipe("install", ["tasks.train=2", "tasks.heldout=1"])
    tasks = load_tasks(config).train
    pins = {"tasks": digest(tasks), **project_pins(tasks)}
    (workdir := Workdir(tmp_path)).write_config({}, {"tasks": "as the release hashed its goals and settings"})
    _check_pins(workdir, pins)
    workdir.write_config({}, pins)
    _check_pins(workdir, pins | project_pins([replace(task, prompt="Other.") for task in tasks]))
    with pytest.raises(InputError, match="this changed: the tasks"):
        _check_pins(workdir, pins | project_pins([replace(task, files={"a.py": ""}) for task in tasks]))


def test_a_config_from_a_later_tfrl_is_refused(tmp_path):
    with pytest.raises(InputError, match="Upgrade tfrl"):
        begun(tmp_path, {"config_version": CONFIG_VERSION + 1}).read_config()


@dataclass(frozen=True)
class Silent(AfterEachStep):
    async def annotate(self, view):
        return []


def test_a_recipe_that_adds_to_the_built_in_annotators_may_resume(tmp_path):
    stored, config = json.loads(json.dumps(RECIPES["smoke"]["config"])), smoke()
    stored["feedback"]["annotators"].append({"type": f"{__name__}:Silent"})
    config = replace(config, feedback=replace(config.feedback, annotators=(*config.feedback.annotators, Silent())))
    assert changed_fields(migrated(stored, 1), as_begun(config, stored, 1), ["trackers"]) == []
