"""An export is the policy that its workdir is."""

import json
import shutil
from pathlib import Path

import httpx
import pytest

from tests.serve.conftest import _serving
from tfrl.errors import InputError
from tfrl.model.tiny import write_tiny_model
from tfrl.recipes.load import load_recipe
from tfrl.run.evaluation.config import EvalConfig
from tfrl.run.train import train
from tfrl.run.trained import export
from tfrl.serve.server import with_policy
from tfrl.tasks.task import Task

QWEN = {"eos_token_id": [2, 0], "do_sample": True, "temperature": 0.7, "top_k": 20, "repetition_penalty": 1.05}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    write_tiny_model(folder / "base")
    (folder / "base" / "generation_config.json").write_text(json.dumps(QWEN | {"max_new_tokens": 9, "min_p": 0.1}))
    settings = [f"model={folder}/base", "steps=0", "tasks.heldout=0", "rollout.sampling.temperature=0.5"]
    train(load_recipe("smoke", settings), folder / "run")
    return export(folder / "run", folder / "model")


def test_it_states_the_runs_own_sampling(exported):
    own = {"do_sample": True, "temperature": 0.5, "top_p": 1.0, "top_k": 0, "repetition_penalty": 1.0}
    assert json.loads((exported / "generation_config.json").read_text()) == {"eos_token_id": [0, 2], **own}


def test_it_is_evaluated_as_it_was_trained(exported):
    config = EvalConfig.of_policy(str(exported))
    assert config.rollout.syntax == "line" and config == EvalConfig.of_policy(str(exported.parent / "run"))


def test_a_request_without_a_system_message_gets_that_of_training(exported):
    system = load_recipe("smoke").rollout.opening(Task("", ""))[0].content
    with _serving(exported, "sampler.context=1024") as url:

        def prompt_tokens(*systems):
            messages = [*({"role": "system", "content": text} for text in systems), {"role": "user", "content": "Hi"}]
            reply = httpx.post(f"{url}/v1/chat/completions", json={"messages": messages, "max_tokens": 1}, timeout=None)
            return reply.json()["usage"]["prompt_tokens"]

        assert prompt_tokens() == prompt_tokens(system) > prompt_tokens("Mine.")


@pytest.mark.parametrize(
    "name", ["pathlib:Path", "their_module:Tool", "tfrl.rollout.tools:posixpath.os.getpid", "tfrl.rollout.tools:Random"]
)
def test_no_code_is_run_that_a_models_files_name(exported, tmp_path, monkeypatch, name):
    folder = Path(shutil.copytree(exported, tmp_path / "model"))
    (folder / "their_module.py").write_text("raise SystemExit('it was imported')")
    monkeypatch.syspath_prepend(folder)
    record = json.loads((folder / "tfrl_policy.json").read_text())
    record["config"]["rollout"]["tools"][0] = {"type": name}
    (folder / "tfrl_policy.json").write_text(json.dumps(record))
    with pytest.raises(InputError, match=f"trained with the tool {name}.*--recipe"):
        EvalConfig.of_policy(str(folder))
    assert with_policy(load_recipe("harness"), str(folder)).rollout.tools == load_recipe("harness").rollout.tools
