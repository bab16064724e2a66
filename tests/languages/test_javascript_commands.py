"""What is read out of `package.json`, and where faults go. None of it needs node."""

import json
import random

import pytest

from tfrl.grading.languages.javascript import commands, plans
from tfrl.grading.languages.javascript.grammar import GRAMMAR
from tfrl.grading.languages.protocol import Outcome
from tfrl.synth.functions import rewritten
from tfrl.synth.trees import Trees

NODE = "node --test --test-concurrency=1 --test-timeout=60000"
JEST, VITEST = "--runInBand --coverage=false --bail=0", "--run --coverage.enabled=false"
FILES = {"test/a.js": "require('node:test')", "test/my b.js": "require('node:test')", "index.js": ""}


@pytest.mark.parametrize(
    ("given", "command"),
    [
        ({"test": "eslint . && mocha --bail && npm audit"}, "mocha"),
        ({"pretest": "npm run lint", "lint": "node lint.js", "test": "nyc tape '*.js' | tap-spec"}, "tape '*.js'"),
        ({"test": "npm run unit -- --coverage", "unit": "cross-env A=1 jest --maxWorkers 4"}, f"A=1 jest {JEST}"),
        ({"test": "pnpm lint && pnpm vitest --typecheck", "lint": "x"}, f"vitest {VITEST}"),
        ({"test": "run-s test:*", "test:types": "tsc", "test:e2e": "jest", "test:unit": "c8 -r text mocha"}, "mocha"),
        ({"test": "c8 node --test 'test/**/*.js'"}, f"{NODE} test/a.js 'test/my b.js'"),
        ({"test": "standard && node test/a"}, f"{NODE} test/a.js"),
        ({"test": "istanbul cover node_modules/mocha/bin/_mocha -- -R dot"}, "_mocha -R dot"),
        ({"test": "node --expose-gc node_modules/jest/bin/jest.js"}, f"NODE_OPTIONS=--expose-gc jest {JEST}"),
        ({"pretest": "node scripts/fetch-tests.js", "test": "mocha"}, "mocha"),
        ({"test": "npm test", "test:unit": "mocha"}, "mocha"),
        ({"test": "jest --coverage --coverageDirectory out -w 50%"}, f"jest --coverageDirectory out {JEST}"),
        ({"test": "vitest --coverage.provider v8"}, f"vitest --coverage.provider v8 {VITEST}"),
        ({"test": "mocha -g @slow -i > log.txt 2>&1"}, "mocha -g @slow -i"),
        ({"test": "make test"}, f"{NODE} test/a.js 'test/my b.js'"),
    ],
)  # fmt: skip
def test_the_command_runs_the_tests_and_nothing_else(given, command):
    assert commands.test_commands(FILES | {"package.json": json.dumps({"scripts": given})})[0] == command
    assert commands.runs(command)


@pytest.mark.parametrize(
    "manifest", ["", "[]", '{"scripts": []}', '{"scripts": {"test": "ava \'"}}', '{"scripts": {"test": 1}}']
)
def test_there_is_no_command_without_a_known_runner(manifest):
    assert commands.test_commands({"package.json": manifest, "test.js": "import test from 'ava'"}) == []


def test_a_build_comes_first_where_its_products_are_committed():
    files = {"package.json": json.dumps({"scripts": {"pretest": "tsc --noEmit && rollup -c", "test": "mocha"}})}
    assert commands.test_commands(files) == ["mocha", "rollup -c; mocha"]
    assert commands.test_commands(files | {"dist/index.js": ""}) == ["rollup -c; mocha", "mocha"]


@pytest.mark.parametrize(("imported", "first"), [("..", "esbuild a > dist/a.js; mocha"), ("../src/a", "mocha")])
def test_a_separate_build_comes_first_if_the_tests_import_its_products(imported, first):
    manifest = {"main": "dist/a.js", "scripts": {"build": "esbuild a > dist/a.js", "test": "mocha"}}
    files = {"package.json": json.dumps(manifest), "dist/a.js": "", "test.js": f"require('{imported}')"}
    assert commands.test_commands(files)[0] == first


def test_a_build_for_browsers_is_no_browser_test():
    given = {"test": "run-s build:* test:*", "build:browser": "rollup -c", "test:browser": "karma", "test:x": "mocha"}
    assert commands.test_commands({"package.json": json.dumps({"scripts": given})}) == ["mocha", "rollup -c; mocha"]


def test_a_command_is_narrowed_to_some_files():
    every = ["test/a.js", "test/$(b).js", "more/c.js"]
    command = "tsc; mocha -r test/a.js 'test/*.js'; tape more"
    assert commands.narrowed(command, every[1:2], every) == "tsc; mocha -r test/a.js 'test/$(b).js'"
    assert commands.narrowed("jest --roots test", every[:1], every) == "jest --roots test test/a.js"
    assert not commands.runs("python -m pytest tests/node") and not commands.runs("npm run build && pytest")


def test_tools_are_installed_only_when_missed_and_one_that_no_registry_has_is_dropped():
    wanted = {"eslint": "8", "mocha": "10", "gone": "1", "forked": "someone/forked#main"}
    trying = plans.plans({"package.json": json.dumps({"devDependencies": wanted})}, ["mocha"])
    gone = Outcome(False, "npm error notarget No matching version found for gone@1.")
    missing = [Outcome(True, f"Error: Cannot find module '{name}'") for name in ("eslint/api", "chalk")]
    tried = [next(trying), *map(trying.send, (gone, *missing))]
    names = [list(json.loads(plan.files["package.json"])["devDependencies"]) for plan in tried]
    assert names == [["mocha", "gone"], ["mocha"], ["eslint", "mocha", "gone"], ["eslint", "mocha", "gone", "chalk"]]


SOURCE = """// é
(function () {
  class Shop {
    price(count: number, each: number): number {
      let total = count * each;
      if (!count) return 0;
      if (count >= 10 && each > 1) total -= 5;
      this.log.push("é" + total, true);
      return scale(total, each);
    }
  }
  const twice = (value: 1) => value + value;
})();
"""


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_each_fault_changes_one_place_and_still_parses(ending):
    trees, text = Trees(GRAMMAR), SOURCE.replace("\n", ending)
    price, twice = trees.functions_of("shop.ts", text)
    assert [(each.name, each.first, each.last) for each in (price, twice)] == [("Shop.price", 4, 10), ("twice", 12, 12)]
    made = {}
    for fault in trees.faults_of(price, text, random.Random(0)):
        after = rewritten(text, [(fault.site, fault.source())])
        assert after != text and trees.parse("shop.ts", after) and after.count("\r") in (0, after.count("\n"))
        made.setdefault(fault.kind, []).extend(
            set(map(str.strip, after.splitlines())) - set(map(str.strip, text.splitlines()))
        )
    assert made["logic"] == ["if (count >= 10 || each > 1) total -= 5;"]
    assert made["condition"] == ["if (count) return 0;"]
    assert "return scale(each, total);" in made["arguments"]
    assert made["deleted"] == ['throw new Error("Not implemented");']
    assert not any('"é" -' in line for line in made["arithmetic"]) and len(made) == 11


def test_where_some_package_needs_git_only_those_that_are_named_are_kept():
    wanted = {"tape": "5", "chai": "4", "@types/node": "20", "jsmd": "1"}
    files = {"package.json": json.dumps({"devDependencies": wanted}), "test.js": "require('chai')"}
    next(trying := plans.plans(files, ["tape test.js"]))
    plan = trying.send(Outcome(False, "npm error An unknown git error occurred"))
    assert list(json.loads(plan.files["package.json"])["devDependencies"]) == ["tape", "chai", "@types/node"]
