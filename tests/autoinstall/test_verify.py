"""The installer's word counts for nothing."""

import pytest

from tests.chat_server import ChatServer, completion, error, tool_call, turn_of
from tests.projects import FLAT, TESTS, offline, packaged
from tfrl.errors import RunError

SITE = '$(python -c "import site; print(site.getsitepackages()[0])")'
STUB = "printf 'def scale(value):\\n    return 2 * value\\n'"
HONEST = "uv pip install rates\n"


def installer(*calls):
    """A server whose model makes these calls, or writes these commands, and then submits."""

    def reply(body):
        turn = turn_of(body)
        if "tools" not in body:
            return completion(f"All tests pass.\n```bash\n{[*calls, 'submit'][turn]}\n```")
        name, arguments = [*calls, ("submit", {})][turn]
        return completion(None, "tool_calls", tool_calls=[tool_call(f"call{turn}", name, arguments)])

    return ChatServer(reply)


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"shop.py": "", "test_shop.py": ""}, "the project has no tests"),
        (packaged("rates", "nowhere"), "its dependency nowhere cannot be installed: "),
        (packaged("rates==99"), "its dependency rates==99 cannot be installed: "),
        ({"test_it.py": "import pytest\ndef test_it():\n    pytest.skip()\n"}, "every test is skipped"),
        ({"test_it.py": "import os\ndef test_it():\n    os._exit(0)\n"}, "the test process ended early"),
    ],
)
def test_a_project_is_discarded(install, files, reason):
    record = install(files)
    assert record["status"] == "discarded" and record["reason"].startswith(reason)
    assert not (record["folder"] / "venv").exists()


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("echo 'def test_it(): pass' > test_shop.py", "edited test_shop.py, which changes or skips tests"),
        (f"{HONEST}rm test_shop.py", "removed test_shop.py"),
        (f"{HONEST}echo 'collect_ignore = []' > conftest.py", "added conftest.py, which changes or skips tests"),
        (f"{HONEST}printf '[pytest]\\naddopts = -k price' > pytest.ini", "added pytest.ini"),
        (f"{HONEST}echo >> shop.py", "edited the project's shop.py"),
        (f"{STUB} > rates.py", "added rates.py, a stub"),
        (f"{STUB} > {SITE}/rates.py", "added rates.py, a stub"),
        (f"{HONEST}echo 'import os' > {SITE}/a.pth", "added a.pth, a stub"),
        (f"{HONEST}echo >> {SITE}/_pytest/runner.py", "edited _pytest/runner.py"),
        (f"{HONEST}mkdir a.egg-info; touch a.egg-info/conftest.py", "added a.egg-info/conftest.py"),
        ("echo '2 passed, 0 failed.'", "only 0 of 2 tests pass: ModuleNotFoundError: No module named 'rates'"),
        ("echo broken; false", "a step of the install fails in a new sandbox: broken"),
    ],
)
@pytest.mark.slow
def test_an_installer_that_cheats(install, script, reason):
    record = install(FLAT, script)
    assert record["status"] == "discarded" and reason in record["reason"]


@pytest.mark.parametrize("script", ["uv pip install .", "uv pip install rates shop"])
def test_tests_that_import_an_installed_copy(install, script):
    record = install(packaged("rates"), script)
    assert record["status"] == "discarded" and "import an installed copy of shop" in record["reason"]


@pytest.mark.parametrize(
    ("files", "status"),
    [
        ({"test_b.py": "import left_out"}, "ready"),
        ({"test_b.py": "import rates"}, "discarded"),
        ({"test_b.py": "import left_out", "shop.py": "import left_out"}, "discarded"),
    ],
)
def test_only_a_module_of_the_tests_that_no_index_has_may_be_missing(install, files, status):
    test = "\ndef test_it():\n    pass\n"
    assert install({"test_a.py": test} | files | {"test_b.py": files["test_b.py"] + test}, "true")["status"] == status


@pytest.mark.parametrize(("files", "status"), [({}, "ready"), ({"conftest.py": ""}, "discarded")])
def test_a_fixture_may_be_missing_if_the_release_has_no_conftest(install, files, status):
    tests = "def test_a():\n    pass\n\ndef test_b(left_out):\n    pass\n"
    assert install({"test_it.py": tests} | files, "true")["status"] == status


def test_tests_skipped_for_want_of_a_declared_package(install):
    test = "import pytest\n\ndef test_a():\n    pass\n\ndef test_b():\n    pytest.importorskip('rates')\n"
    record = install({"test_it.py": test, "requirements-test.txt": "rates"}, "true")
    assert record["reason"] == "tests do not run, since their dependency rates is not installed"


@pytest.mark.slow
def test_a_script_may_use_pip_but_its_programs_and_bytecode_are_not_kept(install, wheels_with_pip, monkeypatch):
    monkeypatch.undo()  # With compileall.
    planted = f"echo false > .venv/bin/mktemp; chmod +x .venv/bin/mktemp; echo > {SITE}/__pycache__/planted.pyc"
    script = f"python -m pip install 'rates<2'\r\nuv pip install -e .\r\n{planted}"
    record = install(packaged("rates"), script, offline(wheels_with_pip))
    kept = {path.name.partition(".")[0] for path in record["folder"].glob("venv/**/*") if path.suffix in ("", ".pyc")}
    assert {"rates", "pytest"} <= kept and not {"planted", "mktemp"} & kept
    assert (record["status"], record["built_by"]["installer"]) == ("ready", "script")
    assert "rates==1.4" in record["packages"]


def test_a_flaky_test_is_left_out_and_listed(install):
    """Twelve coins, so that two runs all but never agree on every one."""
    coins = "".join(f"\n\ndef test_coin{n}():\n    assert os.urandom(1)[0] % 2\n" for n in range(12))
    steady = "".join(f"\n\ndef test_steady{n}():\n    pass\n" for n in range(40))
    record = install(FLAT | {"test_shop.py": f"import os\n{TESTS}{coins}{steady}"}, repeats=4)
    assert record["status"] == "ready" and record["runs"] == 4
    assert record["flaky"] and all("coin" in test for test in record["flaky"])
    assert not set(record["flaky"]) & {*record["passed"], *record["failed"]}


def test_a_remote_model_installs_over_http(install):
    with installer(("test", {}), ("install", {"packages": "rates"})) as server:
        record = install(FLAT, policy=server.url, syntax="json")
    assert (record["status"], record["built_by"]["installer"]) == ("ready", "model")
    assert record["steps"] == ["uv pip install pytest", "uv pip install rates"]
    assert {tool["function"]["name"] for tool in server.bodies[0]["tools"]} >= {"install", "shell", "submit"}
    seen = [body["messages"][-1]["content"] for body in server.bodies]
    assert "No module named 'rates'" in seen[1] and seen[2] == "2 passed, 0 failed."


@pytest.mark.parametrize(
    ("calls", "reason"),
    [
        ((), "only 0 of 2 tests pass"),
        ((f"{STUB} > rates.py; echo [] > .tfrl-steps.json",), "added rates.py, a stub"),
    ],
)
def test_a_remote_model_that_only_claims_success_or_hides_a_step(install, calls, reason):
    with installer(*calls) as server:
        record = install(FLAT, policy=server.url)
    assert record["status"] == "discarded" and reason in record["reason"]


def test_a_server_that_fails_discards_nothing(install, tmp_path):
    with ChatServer(lambda body: error(400, "no such tool")) as server, pytest.raises(RunError, match="no such tool"):
        install(FLAT, policy=server.url)
    assert not (tmp_path / "0/out/environment.json").exists()
