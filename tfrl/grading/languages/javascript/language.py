"""JavaScript and TypeScript as a `Language`."""

import functools
import re
from importlib import resources
from pathlib import Path

from tfrl.grading.languages.javascript import commands, layout, plans
from tfrl.grading.languages.javascript.grammar import GRAMMAR
from tfrl.grading.languages.javascript.layout import LOCK, MANIFEST
from tfrl.grading.languages.protocol import Files, Toolchain

# Links to the project's own folders stay in it. A node that is not the system's goes with the packages.
_STORE = """set -e
mkdir -p node_modules .venv/lib .venv/bin && mv node_modules .venv/lib && cd .venv/lib
for link in node_modules/* node_modules/@*/*; do
  if [ -L "$link" ]; then mkdir -p "../../${link%/*}" && mv "$link" "../../$link"; fi
done
node=$(node -p process.execPath)
[ "$node" = /usr/bin/node ] || cp "$node" ../bin/node"""
# A link for each package, since runners write into `node_modules` itself.
_ACTIVATE = """[ -L node_modules/.bin ] || (
  packages=$(command -v python); packages=${packages%/bin/*}/lib/node_modules; mkdir -p node_modules
  for scope in node_modules/@*; do ln -s "$packages/${scope#*/}"/* "$scope"; done
  ln -s "$packages"/* "$packages/.bin" node_modules
) 2> /dev/null
export PATH="$PWD/node_modules/.bin:$PATH" CI=true NO_COLOR=1 GOMAXPROCS=2 RAYON_NUM_THREADS=2
export VITEST_M{IN,AX}_{THREADS,FORKS,WORKERS}=1"""
_SHIM = """#!/bin/bash
folder=${0%/*} words=()
node=$(PATH=${PATH//"$folder:"/}; command -v node) || exit 127
[[ $NODE_OPTIONS == *"$folder/preload"* ]] || export NODE_OPTIONS="--require=$folder/preload.cjs $NODE_OPTIONS"
while (($#)); do
  case $1 in
    --test) NODE_OPTIONS="--test-reporter=$folder/node.cjs $NODE_OPTIONS" words+=("$1") ;;
    --test-reporter | --test-reporter-destination) shift ;;
    --test-reporter=* | --test-reporter-destination=*) ;;
    *) words+=("$1") ;;
  esac
  shift
done
exec "$node" "${words[@]}"
"""
_ERROR = re.compile(
    r"^.*?(\b\w*Error\b[^:\n]*: .+|Cannot find .+|\S+: command not found|bad option.+|error TS.+)", re.M
)
_OF_NPM = re.compile(r"^npm (?:error|ERR!) (?!A complete log|code |path |errno )(.+)", re.M)
_TEST_BODY = re.compile(r"""\b(?:it|test|specify|tape)\(\s*(["'`]).*\1\s*,.*?(?:=>|function\b[^(]*\([^()]*\))\s*\{""")


class JavaScript:
    name, grammar = "javascript", GRAMMAR
    store, activate = _STORE, _ACTIVATE
    pins: tuple[str, ...] = (MANIFEST, LOCK)

    test_commands = staticmethod(commands.test_commands)
    runs = staticmethod(commands.runs)
    narrowed = staticmethod(commands.narrowed)
    plans = staticmethod(plans.plans)
    is_source = staticmethod(layout.is_source)
    is_product = staticmethod(layout.is_product)
    is_test = staticmethod(layout.is_test)
    steers_tests = staticmethod(layout.steers_tests)
    is_code = staticmethod(layout.is_code)

    def project_name(self, files: Files) -> str | None:
        return str(layout.manifest(files).get("name", "")) if MANIFEST in files else None

    def toolchain(self, offline: bool) -> Toolchain:
        return _toolchain(offline)

    def packages(self, pinned: Files) -> tuple[str, ...]:
        listed = layout.manifest(pinned, LOCK).get("packages")
        return tuple(
            sorted(
                {
                    f"{path.rpartition('node_modules/')[2]}@{entry['version']}"
                    for path, entry in (listed.items() if isinstance(listed, dict) else ())
                    if "node_modules/" in path and isinstance(entry, dict) and "version" in entry
                }
            )
        )

    def installed(self, venv: Path, package: str) -> Path:
        return venv / "lib/node_modules" / package.replace("..", "").lstrip("/")

    def cause(self, output: str) -> str:
        lines = _OF_NPM.findall(output)[:3] or _ERROR.findall(output)[:1] or output.strip().splitlines()[-1:]
        return re.sub(r"http://127\.0\.0\.1:\d+", "", " ".join(" ".join(lines).split()))[:300]

    def recorder(self) -> Files:
        return _recorder()

    def doomed(self, test: str) -> str:
        # A compiler may refuse code that it knows cannot be reached.
        return _TEST_BODY.sub(r"\g<0> if (String(1)) throw new Error();", test)


@functools.cache
def _toolchain(offline: bool) -> Toolchain:
    from tfrl.grading.languages.javascript.npm import Npm

    return Npm(offline)


@functools.cache
def _recorder() -> Files:
    inside = resources.files(__package__).joinpath("inside")
    files = {
        each.name.replace(".js", ".cjs"): each.read_text() for each in inside.iterdir() if each.name.endswith(".js")
    }
    # vitest would pass a reporter through its compiler, which takes only modules.
    module = 'import { createRequire } from "module";\nexport default createRequire(import.meta.url)("./vitest.cjs");'
    return {**files, "vitest.mjs": module, "node": _SHIM}
