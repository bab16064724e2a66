import json
import subprocess
import sys
from pathlib import Path

import pytest

from tfrl.cli.commands import COMMANDS
from tfrl.cli.main import run
from tfrl.model.tiny import write_tiny_model

SAMPLE = Path(__file__).parents[2] / "data" / "sample_tasks.jsonl"
SMOKE = "train --workdir=out --recipe=smoke"


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    for name in ("cut", "untemplated", "gpt"):
        (folder / name).mkdir()
        write_tiny_model(folder / name)
    weights = folder / "cut" / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    (folder / "untemplated" / "tokenizer_config.json").write_text("{}")
    (folder / "gpt" / "config.json").write_text('{"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"]}')
    (folder / "empty.jsonl").write_text("")
    (folder / "long.jsonl").write_text(
        json.dumps(json.loads(SAMPLE.read_text().split("\n")[0]) | {"prompt": "x" * 9999})
    )
    (folder / "bad_recipe.py").write_text("def raises():\n    return 1 / 0\n\ndef number():\n    return 3\n")
    return folder


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "give a command"),
        ("trian", "Did you mean 'train'?"),
        ("train --recipe=smoke", "needs --workdir"),
        (f"{SMOKE} --recipie=x", "recipie"),
        (f"{SMOKE} steps=3", "'steps=3'"),
        ("train --workdir=out --recipe=smoek", "Did you mean 'smoke'?"),
        ("train --workdir=out --recipe=none.py:f", "none.py does not exist"),
        ("train --workdir=out --recipe=bad_recipe.py:raises", "line 2: ZeroDivisionError"),
        ("train --workdir=out --recipe=bad_recipe.py:number", "returned int"),
        ("train --workdir=out --recipe=bad_recipe.py:numbr", "Did you mean 'number'?"),
        (f"{SMOKE} --set=learn.learning_rat=1", "learning_rate"),
        (f"{SMOKE} --set=steps=many", "steps"),
        (f"{SMOKE} --set=steps=-1", "steps is -1"),
        (f"{SMOKE} --set=rollout.syntax=xml", "rollout.syntax"),
        (f"{SMOKE} --set=tasks=none.jsonl", "none.jsonl"),
        (f"{SMOKE} --set=tasks=empty.jsonl", "holds no tasks"),
        (f"{SMOKE} --set=tasks=long.jsonl", "'add' is too long"),
        (f"{SMOKE} --set=sandbox.limits.cpu_seconds=0.01", "no room for even an empty test"),
        (f"{SMOKE} --set=model=./none", "./none"),
        (f"{SMOKE} --set=model=cut", "model.safetensors"),
        (f"{SMOKE} --set=model=untemplated", "chat template"),
        (f"{SMOKE} --set=model=gpt", "GPT2LMHeadModel"),
        (f"{SMOKE} --set=init_from=cut", "not a workdir"),
        ("train --recipe=smoke --workdir=cut", "not a workdir"),
        ("train --recipe=smoke --workdir=.", "other files"),
        ("probe --recipe=smoke --set=sampler.context=20", "sampler.context is 20"),
        ("eval --policy=tiny-random --tasks=long.jsonl --out=out", "too long"),
        ("eval --policy=tiny-random --tasks=smoke --out=cut", "other files"),
        ("eval --policy=./none --tasks=smoke --out=out", "./none"),
        ("export --workdir=none --out=out", "not a workdir"),
        ("report", "WORKDIR"),
        ("report none --out=config.json", "does not end in .html"),
        ("report none", "not a workdir"),
    ],
)
def test_bad_input_gets_status_2_and_its_cause_before_any_work(inputs, monkeypatch, capsys, line, cause):
    monkeypatch.chdir(inputs)
    assert run(line.split()) == 2
    output, errors = capsys.readouterr()
    assert cause in errors and "Traceback" not in errors and not output
    assert not (inputs / "out").exists()


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_a_short_help_of_its_own(capsys, name):
    assert run([name, "--help"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith(f"usage: tfrl {name}") and len(lines) <= 15


def test_help_and_report_do_not_import_jax():
    program = "import sys; from tfrl.cli.main import run; run(['train', '-h']); run(['report', 'none']); "
    subprocess.run([sys.executable, "-c", program + "sys.exit('jax' in sys.modules)"], check=True, capture_output=True)


def test_doctor(capsys):
    assert run(["doctor", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["devices"] and result["backends"][result["sandbox"]] == "works"
