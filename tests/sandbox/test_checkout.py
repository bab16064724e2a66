import json

import pytest

from tests.sandbox.test_environments import commit, put
from tfrl.sandbox.protocol import Environment
from tfrl.sandbox.sites import Checkouts

ROW = {"id": "a", "environment": {"folder": "."}, "reference": {"calc.py": "answer"}}
PROJECT = {".gitignore": "secrets.*\n*.db\nbuild/\n", "calc.py": "", "data.json": '{"reference": 1}'}
BUILT = {"build/fast.so": "", "build/generated.py": ""}


@pytest.mark.parametrize("in_git", [False, True])
def test_a_workspace_gets_no_task_file_run_or_ignored_secret(tmp_path, in_git):
    folder, target = tmp_path / "project", tmp_path / "workspace"
    (commit if in_git else put)(folder, PROJECT | {"tasks.jsonl": json.dumps(ROW)})
    run = (f"evals/1/{name}" for name in (".lock", "evaluation.json", "predictions.jsonl"))
    put(folder, BUILT | dict.fromkeys(("secrets.yaml", "secrets.py", "build/users.db", ".env.local", *run), "secret"))
    target.mkdir()
    Checkouts().export(Environment(folder=str(folder)), str(target))
    assert {str(path.relative_to(target)) for path in target.rglob("*") if path.is_file()} == {*PROJECT, *BUILT}
