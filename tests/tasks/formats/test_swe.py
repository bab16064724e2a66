"""The expected images and commands are those that swebench 4.1 and swesmith 0.0.9 derive."""

import json
import os
from pathlib import Path

import pytest

from tests.images import podman_fault
from tfrl.cli.main import run
from tfrl.errors import InputError
from tfrl.tasks import patches
from tfrl.tasks.files import read_tasks

FIX = patches.diff({"pkg/calc.py": "a - b\n"}, {"pkg/calc.py": "a + b\n"})
BENCH = {
    "instance_id": "Nobody__absent-1",
    "repo": "Nobody/absent",
    "base_commit": "0" * 40,
    "problem_statement": "Add.",
    "patch": FIX,
    "test_patch": patches.diff({}, {"tests/sums/test_calc.py": "pass\n", "tests/sums/data.json": "1\n"}),
    "FAIL_TO_PASS": '["tests/sums/test_calc.py::test_add"]',
    "PASS_TO_PASS": '["[100%]"]',
}
SMITH = "pytest --disable-warnings --color=no --tb=no --verbose"
DJANGO = "./tests/runtests.py --verbosity 2 --settings=test_sqlite --parallel 1"


@pytest.fixture
def read(tmp_path):
    def read(row):
        (tmp_path / "rows.json").write_text(json.dumps([row]))
        return read_tasks(tmp_path / "rows.json")[0]

    return read


@pytest.fixture
def public():
    if not (folder := os.environ.get("TFRL_PUBLIC_DATA")):
        pytest.skip("TFRL_PUBLIC_DATA is not set")
    return Path(folder) / "tasks"


def test_the_public_swe_bench_rows(public):
    first, second = read_tasks(public / "swe-bench-lite-two.json")
    assert first.environment.image == "swebench/sweb.eval.x86_64.django_1776_django-16255:latest"
    assert (first.environment.folder, first.environment.commit[:8]) == ("/testbed", "444b6da7")
    assert first.test_command == f"{DJANGO} sitemaps_tests.test_http sitemaps_tests.urls.http"
    assert second.test_command == f"{DJANGO} user_commands.tests"
    assert first.fail_to_pass == ("test_callable_sitemod_no_items (sitemaps_tests.test_http.HTTPSitemapTests)",)
    assert second.fail_to_pass == ("BaseCommand.create_parser() passes kwargs to CommandParser.",)
    assert first.origin == second.origin == "django/django"
    assert "default argument of max()" not in first.prompt  # `hints_text` gives the fix away.


def test_the_public_swe_smith_row(public):
    (task,) = read_tasks(public / "swesmith-sample.json")
    tests = "pandas/tests/indexing/test_datetime.py"
    assert task.environment.image == "swebench/swesmith.x86_64.pandas-dev_1776_pandas.95280573"
    assert (task.environment.commit, task.origin) == ("", "pandas-dev/pandas")
    assert (task.test_command, task.held_back) == (f"{SMITH} {tests}", (tests,))
    assert "+        if keyarr.dtype.kind" in task.start_patch
    assert "-        if keyarr.dtype.kind" in task.reference_patch


@pytest.mark.parametrize(
    ("fields", "command"),
    [
        ({}, "pytest -rA tests/sums/test_calc.py"),
        ({"repo": "django/django", "version": "1.9"}, "./tests/runtests.py --verbosity 2 sums.test_calc"),
        ({"repo": "sphinx-doc/sphinx"}, "tox --current-env -epy39 -v -- tests/sums/test_calc.py"),
        ({"install_config": {"test_cmd": "pytest -x"}}, "pytest -x tests/sums/test_calc.py"),
        ({"eval_script": "cd /\n: '>>>>> Start Test Output'\nmake it\n: '>>>>> End Test Output'\nls"}, "make it"),
    ],
)
def test_swe_bench_commands(read, fields, command):
    task = read(BENCH | fields)
    assert (task.test_command, task.pass_to_pass) == (command, ())
    assert "test_calc" not in task.visible_command


@pytest.mark.parametrize(
    ("repo", "test", "command", "held"),
    [
        (
            "mido__mido",
            "../dev/tests/test_a.py::test_it",
            f"{SMITH} -rs -c /dev/null tests/test_a.py",
            "tests/test_a.py",
        ),
        ("tornadoweb__tornado", "test_it (t.test.a_test.It)", "python -m tornado.test --verbose", "t/test/a_test.py"),
        ("un33k__python-slugify", "test_it (__main__.It)", "python test.py --verbose", "test.py"),
        ("python__mypy", "m/test/testa.py::Suite::it", "pytest --color=no -rA m/test/testa.py", "m/test/testa.py"),
        ("Some__Doctests", "pkg/other.py::pkg.other.add", f"{SMITH} pkg/other.py", None),
    ],
)
def test_swe_smith_commands_and_the_files_that_it_hides(read, repo, test, command, held):
    row = {"instance_id": f"{repo}.0a1b2c3d.pr_1", "repo": f"swesmith/{repo}.0a1b2c3d", "patch": FIX}
    task = read(row | {"FAIL_TO_PASS": [test], "PASS_TO_PASS": []})
    assert (task.test_command, task.held_back) == (command, (held,) if held else ())
    assert task.environment.image == f"swebench/swesmith.x86_64.{repo.lower().replace('__', '_1776_')}.0a1b2c3d"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"FAIL_TO_PASS": "[]"}, "FAIL_TO_PASS names no test"),
        ({"patch": "words"}, "patch cannot be read"),
        ({"test_patch": FIX.replace("pkg/", "../")}, "not inside the workspace"),
    ],
)
def test_bad_rows(read, fields, cause):
    with pytest.raises(InputError, match=rf"rows\.json.*{cause}"):
        read(BENCH | fields)


@pytest.mark.parametrize(
    "line",
    [
        "check --tasks=rows.json",
        "grade --tasks=rows.json --samples=samples.json",
        "eval --tasks=rows.json --out=out --policy=weights",
        "train --recipe=smoke --workdir=out --set=tasks=rows.json",
    ],
)
def test_a_missing_image_is_refused_before_any_work(tmp_path, monkeypatch, capsys, line):
    if fault := podman_fault():
        pytest.skip(fault)
    monkeypatch.chdir(tmp_path)
    Path("rows.json").write_text(json.dumps([BENCH]))
    Path("weights").mkdir()
    Path("samples.json").write_text(json.dumps([{"instance_id": BENCH["instance_id"], "model_patch": FIX}]))
    assert run(line.split()) == 2
    assert "pull docker.io/swebench/sweb.eval.x86_64.nobody_1776_absent-1:latest" in capsys.readouterr().err
    assert not Path("out").exists()
