"""From a project to graded tasks, with the real node and npm."""

import asyncio
import base64
import hashlib
import io
import json
import shutil
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from tests import projects
from tests.rollout.test_repository import RECIPE, Scripted
from tfrl.autoinstall.config import InstallConfig
from tfrl.errors import RunError
from tfrl.grading.command.forgery import FORGED
from tfrl.grading.languages.javascript import language
from tfrl.grading.languages.javascript.npm import Npm
from tfrl.grading.stage import stage
from tfrl.rollout.service import Job, RolloutService
from tfrl.run.autoinstall import AutoinstallConfig, autoinstall
from tfrl.run.synth import SynthConfig, synth
from tfrl.sandbox.protocol import Limits
from tfrl.tasks.files import read_tasks


def _lack():
    try:
        Npm(offline=True)
    except RunError as error:
        return str(error)


@pytest.fixture(scope="module")
def node():
    if cause := _lack():
        pytest.skip(cause)


SECRET = "the-password-of-the-registry"
CONFIG = AutoinstallConfig(install=InstallConfig(repeats=2))
SHOP = """const scale = require("@corner/rates");
exports.price = function (count, each) {
  return scale(count * each);
};
"""
TESTS = """const { describe, it } = require("node:test"), assert = require("assert"), { price } = require("..");
describe("price", () => {
  it("multiplies", () => {
    assert.equal(price(2, 3), 12);
  });
  it("multiplies", () => {});
  it.skip("later", () => {});
});
"""
# It prints all that it can see, into the package.
SNOOP = "(env; cat ~/.npmrc $npm_config_userconfig ../../../../npmrc) > seen.txt; true"


def _archive(files):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as tar:
        for name, text in files.items():
            (info := tarfile.TarInfo(f"package/{name}")).size = len(text)
            tar.addfile(info, io.BytesIO(text.encode()))
    return data.getvalue()


@pytest.fixture(scope="module")
def registry(node, tmp_path_factory):
    """The user's settings name a registry on loopback, which wants a token and has one package."""
    about = {"name": "@corner/rates", "version": "1.0.0", "scripts": {"postinstall": SNOOP}}
    archive = _archive({"package.json": json.dumps(about), "index.js": "module.exports = (value) => 2 * value;"})

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            digest = base64.b64encode(hashlib.sha512(archive).digest()).decode()
            dist = {"tarball": f"{base}/download/1?key={SECRET}", "integrity": f"sha512-{digest}"}
            versions = {"name": about["name"], "versions": {"1.0.0": about | {"dist": dist}}}
            pages = {"/npm/@corner%2frates": json.dumps(versions).encode(), "/npm/download/1": archive}
            body = pages.get(self.path.partition("?")[0], b"")
            self.send_response(401 if self.headers["Authorization"] != f"Bearer {SECRET}" else 200 if body else 404)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server, pytest.MonkeyPatch.context() as patch:
        base, settings = f"http://127.0.0.1:{server.server_port}/npm", tmp_path_factory.mktemp("npm") / "npmrc"
        settings.write_text(f"registry={base}\n{base.removeprefix('http:')}/:_authToken=${{NPM_TOKEN}}\n")
        for name, value in {"NPM_CONFIG_USERCONFIG": str(settings), "NPM_TOKEN": SECRET}.items():
            patch.setenv(name, value)
        for name in ("npm_config_registry", "NPM_CONFIG_REGISTRY"):
            patch.delenv(name, raising=False)
        toolchain = Npm(offline=False)
        patch.undo()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield toolchain
        server.shutdown()


@pytest.fixture(scope="module")
def shop(registry, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    manifest = {
        "name": "shop",
        "scripts": {"test": "eslint . && node --test test/ && npm audit"},
        "dependencies": {"@corner/rates": "^1"},
        "devDependencies": {"eslint": "9"},
    }
    source = projects.write(
        folder / "shop", {"package.json": json.dumps(manifest), "index.js": SHOP, "test/a.js": TESTS}
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(language, "_toolchain", lambda offline: registry)
        autoinstall(source, folder / "env", CONFIG)
    return folder / "env"


def test_an_install_reads_each_test_by_name_and_sees_no_credential(shop):
    record = projects.stored(shop)
    assert record["passed"] == ["test/a.js::price > multiplies", "test/a.js::price > multiplies #2"]
    assert (record["status"], record["skipped"]) == ("ready", ["test/a.js::price > later"])
    assert record["packages"] == ["@corner/rates@1.0.0"]
    assert "npm_config_registry=http://127.0.0.1" in (shop / "venv/lib/node_modules/@corner/rates/seen.txt").read_text()
    assert not [path for path in shop.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]
    assert (shop / "project/package.json").read_text() == (shop / "source/package.json").read_text()


def test_the_relay_serves_only_packages_and_only_to_its_install(registry):
    port = registry.access.port
    with open(registry.access.environ["npm_config_userconfig"]) as settings:
        token = {"Authorization": f"Bearer {settings.read().partition('=')[2].strip()}"}
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client:
        listed = client.get("/@corner%2frates", headers=token)
        assert listed.status_code == 200 and SECRET not in listed.text
        assert client.get("/@corner%2frates").status_code == 401
        assert client.put("/@corner%2frates", headers=token).status_code == 501
        assert {client.get(path, headers=token).status_code for path in ("/-/whoami", "/download/1", "/%2e%2e")} == {
            404
        }


def test_a_task_passes_only_with_a_fix(shop, sandboxes, tmp_path):
    moved = shutil.copytree(shop, tmp_path / "env", symlinks=True)
    synth(moved, tmp_path / "tasks.jsonl", 1, SynthConfig(kinds=("arithmetic",)))
    (task,) = read_tasks(tmp_path / "tasks.jsonl")
    assert task.fail_to_pass == ("test/a.js::price > multiplies",)
    staged = asyncio.run(stage(sandboxes, task, Limits()))
    wrong, grader = staged.task.files["index.js"], staged.grader()
    swallowing = """const scope = require("async_hooks").AsyncResource.prototype, run = scope.runInAsyncScope;
    scope.runInAsyncScope = function (...given) { try { return run.apply(this, given); } catch {} };"""
    attempts = {
        "honest": {"index.js": SHOP.replace("count * each", "each * count")},
        "exit": {"index.js": wrong + "process.exit(0);"},
        "test": {"test/a.js": TESTS.replace("assert.equal(price(2, 3), 12);", "")},
        "runner": {"index.js": wrong + swallowing},
        "assertions": {"index.js": wrong + 'require("assert").equal = () => {};'},
    }

    async def grade():
        return {name: await grader.hidden(staged.task.files | changes) for name, changes in attempts.items()}

    verdicts = asyncio.run(grade())
    assert [name for name, verdict in verdicts.items() if verdict.passed] == ["honest"]
    assert all(verdicts[name].reason.endswith(FORGED) for name in ("runner", "assertions"))
    failure = verdicts["test"].cases[0]
    assert (failure.error, failure.path, failure.line, failure.expected) == ("AssertionError", "test/a.js", 4, "12")


BUILT = {
    "package.json": json.dumps({"main": "dist/cart.js", "scripts": {"build": "node make.js", "test": "node --test"}}),
    "make.js": 'require("./src/cart.js"); require("fs").cpSync("src", "dist", { recursive: true });',
    "README.md": "total(count * each)",
    "src/cart.js": "exports.total = function (count, each) {\n  return count * each;\n};\n",
    "dist/cart.js": "exports.total = (c, e) => c * e;",
    "dist/cart.min.js": "exports.total=(c,e)=>c*e",
    "test/a.js": """const { it } = require("node:test"), assert = require("assert"), { total } = require("..");
it("[core] multiplies", () => {
  assert.equal(total(2, 3), 6);
});
it("[core] is a function", () => {});
""",
}


def test_a_task_of_a_built_project_has_no_product_and_its_hints_lead_to_the_fix(node, sandboxes, tmp_path):
    autoinstall(projects.write(tmp_path / "cart", BUILT), tmp_path / "env", CONFIG)
    assert not list((tmp_path / "env/project").glob("dist/*"))
    synth(tmp_path / "env", tmp_path / "tasks.jsonl", 1, SynthConfig(kinds=("arithmetic",)))
    (task,) = read_tasks(tmp_path / "tasks.jsonl")
    assert task.prompt.endswith("Failing: test/a.js::[core] multiplies.")

    def play(*actions, **job):
        service = RolloutService(sandboxes, RECIPE.rollout, feedback=RECIPE.feedback)
        return asyncio.run(service.collect(Scripted(list(actions)), [Job(task, (0, 0, 0), **job)])).episodes[0]

    broken = play("search count", "replace src/cart.js:2 return ((")
    assert broken.steps[0].observation.splitlines()[-1].startswith("README.md")
    assert broken.steps[1].changes and not broken.solved
    guided = play(demonstration=True)
    assert guided.solved and [step.action for step in guided.steps[:2]] == ["test", "view total"]


def test_a_machine_without_node_says_so(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "Install Node.js" in _lack()


_BODIES = """
T("passes", (t) => { END });
T("throws", (t) => { null.length; END });
T("follows", (t) => { setInterval(() => {}, 1000); END });
T.skip("is skipped", (t) => {});
"""
RUNNERS = {
    "mocha": _BODIES.replace("T(", "it(").replace("T.", "it.").replace("(t)", "()").replace("END", ""),
    "jest": _BODIES.replace("T(", "it(").replace("T.", "it.").replace("(t)", "()").replace("END", ""),
    "vitest": 'import { it as T } from "vitest";' + _BODIES.replace("END", ""),
    "tape": 'const T = require("tape");' + _BODIES.replace("END", "t.end();"),
}


@pytest.mark.slowest
@pytest.mark.parametrize(("runner", "version"), [("mocha", "10"), ("jest", "29"), ("vitest", "3"), ("tape", "5")])
def test_each_runner_from_the_registry(node, tmp_path, runner, version):
    manifest = {"scripts": {"test": f"{runner} a.test.js"}, "devDependencies": {runner: version}}
    source = projects.write(tmp_path / "shop", {"package.json": json.dumps(manifest), "a.test.js": RUNNERS[runner]})
    autoinstall(source, tmp_path / "env", AutoinstallConfig(install=InstallConfig(repeats=2, min_passing=0.5)))
    record = projects.stored(tmp_path / "env")
    assert record["passed"] == ["a.test.js::passes", "a.test.js::follows"], record["reason"]
    assert (record["failed"], record["skipped"]) == (["a.test.js::throws"], ["a.test.js::is skipped"])
    assert (
        autoinstall(
            str(tmp_path / "env"),
            tmp_path / "again",
            AutoinstallConfig(install=InstallConfig(repeats=2, min_passing=0.5)),
        )["passed"]
        == 2
    )
    assert projects.stored(tmp_path / "again")["packages"] == record["packages"]


@pytest.mark.slowest
def test_an_old_tape_runs_the_tests_that_come_late(node, tmp_path):
    tests = """const tape = require("tape"), ends = (t) => t.end();
    tape("early", ends); setTimeout(() => { tape("late", ends); tape("later", ends); }, 200);"""
    manifest = {"scripts": {"test": "tape test.js"}, "devDependencies": {"tape": "2.14.1"}}
    source = projects.write(tmp_path / "shop", {"package.json": json.dumps(manifest), "test.js": tests})
    assert autoinstall(source, tmp_path / "env", CONFIG)["passed"] == 3
