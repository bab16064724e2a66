"""`tfrl check` and `tfrl grade`."""

import json
import signal
import subprocess
import sys

import psutil
import pytest

from tfrl.cli.main import run

WRONG, RIGHT = "def add(a, b):\n    return a - b\n", "def add(a, b):\n    return a + b\n"
PATCH = "--- a/calc.py\n+++ b/calc.py\n@@ -1,2 +1,2 @@\n def add(a, b):\n-    return a - b\n+    return a + b\n"


def task(id, test="assert add(2, 3) == 5\n", **fields):
    files = {"files": {"calc.py": WRONG}, "hidden_tests": {"asserts.py": test}, "reference": {"calc.py": RIGHT}}
    return {"id": id, "prompt": "Fix add.", "asserts_on": "calc.py"} | files | fields


@pytest.fixture
def tfrl(tmp_path, capsys):
    """Runs a command, whose flags are paths or rows to save. It gives the result, or else the status and message."""

    def tfrl(command, *words, **files):
        for name, content in files.items():
            if isinstance(content, list):
                files[name] = tmp_path / name
                files[name].write_text("\n".join(map(json.dumps, content)))
        status = run([command, "--json", *words, *(f"--{name}={path}" for name, path in files.items())])
        out, err = capsys.readouterr()
        return (status, err) if status else json.loads(out)

    return tfrl


def test_check_gives_each_fault(tfrl):
    tasks = [
        task("good"),
        task("unsolved", reference=None),
        task("wrong", reference={"calc.py": WRONG}),
        task("done", files={"calc.py": RIGHT}),
        task("done too", files={"calc.py": RIGHT}, reference=None),
        task("endless", reference={"calc.py": "while True: pass"}, limits={"cpu_seconds": 0.5}),
        task("unready", start_patch=PATCH.replace("calc", "absent")),
        task("too large", limits={"file_bytes": 9}),
    ]
    result = tfrl("check", "--repeats=2", tasks=tasks)
    assert (result["tasks"], result["valid"]) == (8, 2)
    assert [(fault["id"], fault["reason"].partition(":")[0]) for fault in result["invalid"]] == [
        ("wrong", "the reference fails"),
        ("done", "the start already passes"),
        ("done too", "the start already passes"),
        ("endless", "the reference fails"),
        ("unready", "the task cannot be set up"),
        ("too large", "the task cannot be set up"),
    ]
    assert "assert -1 == 5" in result["invalid"][0]["reason"]
    assert "time limit" in result["invalid"][3]["reason"]


def test_check_finds_tests_that_toss_a_coin(tfrl):
    toss = "import random\nassert random.random() < 0.5\n"
    one_of_two = "import random\ndef test_a():\n    assert random.random() < 0.5\ndef test_b():\n    assert False\n"
    tasks = [
        task("solved", toss + "assert add(2, 3) == 5\n"),
        task("unsolved", hidden_tests={"test_it.py": one_of_two}, asserts_on="", reference=None),
    ]
    invalid = tfrl("check", "--repeats=40", tasks=tasks)["invalid"]  # It stops at the first disagreement.
    assert [fault["reason"].partition(":")[0] for fault in invalid] == ["the tests are flaky"] * 2
    assert "test_a" in invalid[1]["reason"]


def test_check_refuses_bad_flags_and_a_missing_environment(tfrl, tmp_path):
    for flag, cause in [("--repeats=0", "at least 1"), ("--repeats=x", "whole"), ("--set=sandbox.worker=1", "workers")]:
        status, message = tfrl("check", flag, tasks=[task("a")])
        assert status == 2 and cause in message
    status, message = tfrl("check", tasks=[task("a", asserts_on="", environment={"folder": "absent"})])
    assert status == 2 and str(tmp_path / "absent") in message


def test_grade_keeps_the_order_of_samples_of_every_shape(tfrl):
    tasks = [task(1, completion={"path": "calc.py", "prefix": "def add(a, b):\n"}), task("b")]
    samples = [
        ({"task_id": "b", "files": {"calc.py": RIGHT}}, ""),
        ({"task_id": 1, "completion": "    return a + b"}, ""),
        ({"task_id": "b", "files": {"notes.txt": RIGHT}}, "asserts.py"),
        ({"task_id": "1", "solution": RIGHT}, ""),
        ({"instance_id": "b", "model_patch": PATCH}, ""),
        ({"instance_id": "b", "model_patch": None}, "the sample is empty"),
        ({"instance_id": "b", "model_patch": "\n"}, "the sample is empty"),
        ({"instance_id": "b", "model_patch": PATCH.replace("a - b", "a * b")}, "the patch does not apply"),
        ({"instance_id": "b", "model_patch": PATCH.replace("/calc", "/../calc")}, "the patch does not apply"),
    ]
    result = tfrl("grade", tasks=tasks, samples=[sample for sample, _ in samples])
    assert (result["samples"], result["passed"]) == (9, 4)
    assert [entry["task_id"] for entry in result["results"]] == list("b1b1bbbbb")
    for entry, (_, reason) in zip(result["results"], samples, strict=True):
        assert entry["passed"] == (not reason) and reason in entry["reason"]


def test_a_sample_of_a_task_that_cannot_be_set_up_is_not_graded(tfrl):
    tasks = [task("a"), task("unready", start_patch=PATCH.replace("a - b", "a * b"))]
    result = tfrl("grade", tasks=tasks, samples=[{"task_id": name, "files": {}} for name in ("a", "unready")])
    assert [entry["passed"] for entry in result["results"]] == [False, None]
    assert (result["failed"], result["not_graded"]) == (1, 1) and "not graded" in result["results"][1]["reason"]


def test_grade_reads_predictions_keyed_by_instance(tfrl):
    keyed = {"b": {"model_patch": PATCH, "model_name_or_path": "m"}, "a": {"instance_id": "a", "model_patch": ""}}
    results = tfrl("grade", tasks=[task("a"), task("b")], samples=[keyed])["results"]
    assert [(entry["task_id"], entry["passed"]) for entry in results] == [("b", True), ("a", False)]


@pytest.mark.parametrize(
    ("sample", "cause"),
    [
        ({"task_id": "adds", "files": {}}, "no task 'adds'. Did you mean 'add'?"),
        ({"files": {}}, "'task_id' is missing"),
        ({"task_id": "add", "answer": ""}, "needs one of the fields"),
        ({"task_id": "add", "completion": ""}, "no place for a completion"),
        ({"task_id": "add", "files": {"../calc.py": RIGHT}}, "inside the workspace"),
        ({"task_id": "add", "files": {"calc.py": 1}}, "as a string"),
    ],
)
def test_a_bad_sample_is_named(tfrl, sample, cause):
    status, message = tfrl("grade", tasks=[task("add")], samples=[{"task_id": "add", "files": {}}, sample])
    assert status == 2 and "samples, line 2: " in message and cause in message


def test_an_interrupt_leaves_no_process(tmp_path):
    sleeper = {"calc.py": "import time\ntime.sleep(50)\n"}
    (tmp_path / "t").write_text(json.dumps([task("quick"), task("slow", reference=sleeper)]))
    command = [sys.executable, "-m", "tfrl", "check", f"--tasks={tmp_path / 't'}", "--repeats=1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr.readline().startswith("check 1/2")
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 1 and process.stderr.read() == "tfrl: stopped by SIGINT\n"
    _, left = psutil.wait_procs(children, timeout=5)
    assert not [child for child in left if child.status() != psutil.STATUS_ZOMBIE]
