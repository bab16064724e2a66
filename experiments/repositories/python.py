"""Sets up real Python projects, with tfrl and without it. Writes results/python.json.

    .venv/bin/python -m experiments.repositories.python [--parts=install,plain,development]

The projects are in python_projects.toml. A project that has its result is not run again. The part `plain` runs the
projects' code outside a sandbox, with only the network taken away from their tests.
"""

import json
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Any

import uv
from absl import app, flags

from experiments.repositories.measuring import OFFLINE, WHOLE, installed
from experiments.results_file import Results, results_of
from tfrl.autoinstall import pythons
from tfrl.autoinstall.index import users_index
from tfrl.autoinstall.record import read_record
from tfrl.autoinstall.source import fetch
from tfrl.grading.languages.known import function_of

_BOTH = ("install", "plain")
_PASSED = re.compile(r"^PASSED (\S.*::.*)\n", re.MULTILINE)
_PARTS = flags.DEFINE_list("parts", list(_BOTH), "Which. Both are of the fresh projects.")
_PROJECTS = flags.DEFINE_string("projects", str(Path(__file__).with_name("python_projects.toml")), "Their file.")
_CHECKOUTS = flags.DEFINE_string("checkouts", "", "A folder that has each repository by its name, in place of GitHub.")
_LISTS = flags.DEFINE_string("lists", "runs/python_projects", "A folder for the ids of the tests that pass.")
_WORKERS = flags.DEFINE_integer("workers", 2, "How many projects are set up at once.")
_OUT = flags.DEFINE_string("out", results_of(__file__), "The file of results.")


def source_of(project: str) -> str:
    """A project is a release, or a repository as `owner/name@commit`."""
    if "==" in project:
        return project
    name = project.partition("/")[2].partition("@")[0]
    return str(Path(_CHECKOUTS.value, name)) if _CHECKOUTS.value else f"https://github.com/{project}"


def with_tfrl(source: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        row, record = installed(source, Path(folder, "environment")), read_record(Path(folder, "environment"))
    return row | {"ids": record.passed if record else ()}


def plain(source: str, install: str = "-e .", pytest: str = "", before: str = "", python: str = "") -> dict[str, Any]:
    """`install` and `pytest` are the arguments of `uv pip install` and of pytest. The shell runs `before` first."""
    interpreter = pythons.installed()[3, int(python.removeprefix("3."))] if python else sys.executable
    with tempfile.TemporaryDirectory() as folder:
        root, venv, program = Path(folder, "project"), Path(folder, "venv"), uv.find_uv_bin()
        if Path(source).is_dir():  # Its build may ask git for the version.
            subprocess.run(["git", "clone", "--quiet", source, root], check=True)
        else:
            fetch(source, root, users_index())
        subprocess.run([program, "venv", "--quiet", "--python", interpreter, venv], cwd=folder, check=True)
        words = [program, "pip", "install", "--quiet", "--python", str(venv), *shlex.split(install), "pytest"]
        built = subprocess.run(["timeout", "900", *words], cwd=root)
        command = f"timeout -k 10 -s INT 900 python -m pytest --continue-on-collection-errors {pytest}"
        script = f"ip link set lo up; exec > {folder}/output 2>&1; {before}\n{command}"
        environ = {"PATH": f"{venv}/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME": folder, "LANG": "C.UTF-8"}
        environ["PYTEST_ADDOPTS"] = "--tb=line --color=no -rpfEs"
        subprocess.run([*OFFLINE, script], cwd=root, env=environ, stdin=subprocess.DEVNULL)
        output = Path(folder, "output").read_text(errors="replace")
    last = (re.findall(r"^.*\d+ (?:passed|failed|skipped|error).* in \d.*$", output, re.MULTILINE) or [""])[-1]
    counts = {name: int(count) for count, name in re.findall(r"(\d+) (passed|failed|skipped|error)", last)}
    if counts.keys() != {"passed"}:  # For whoever improves the set-up.
        print(source, _PASSED.sub("", output)[-3000:], sep="\n", file=sys.stderr)
    ids = _PASSED.findall(output.replace(str(root), "/workspace"))  # As a sandbox spells the path in an id.
    return {"installed": not built.returncode, "passed": 0, **counts, "ids": ids}


def list_of(part: str, project: str) -> Path:
    return Path(_LISTS.value, part, f"{project.replace('/', '+')}.json")


def shared(project: str) -> tuple[int, int]:
    """How many of the tests that pass without tfrl pass with it, and of how many. Parameters may be spelt otherwise."""
    ours, theirs = (Counter(map(function_of, json.loads(list_of(part, project).read_text()))) for part in _BOTH)
    return (ours & theirs).total(), theirs.total()


def summary(installs: dict[str, Any]) -> dict[str, Any]:
    """A project of which no test passes without tfrl does not count."""
    counts = {project: both for project in installs if (both := shared(project))[1]}
    installs = {project: installs[project] for project in counts}
    misses = {
        project: f"{installs[project]['status']}, {ours} of {theirs}"
        for project, (ours, theirs) in counts.items()
        if installs[project]["status"] != "ready" or ours < WHOLE * theirs
    }
    times = {
        f"median_{name}": round(statistics.median(row[name] for row in installs.values()), 1)
        for name in ("seconds", "cpu_seconds")
    }
    return {"projects": len(installs), "whole": len(installs) - len(misses), "misses": misses, **times}


def main(argv: Sequence[str]) -> None:
    results, listed = Results(_OUT.value), tomllib.loads(Path(_PROJECTS.value).read_text())
    for part in _PARTS.value:
        with ProcessPoolExecutor(_WORKERS.value) as pool:  # Each counts the CPU time of its own children.
            running = {
                pool.submit(plain, source_of(project), **listed["fresh"][project])
                if part == "plain"
                else pool.submit(with_tfrl, source_of(project)): project
                for project in listed["development" if part == "development" else "fresh"]
                if project not in results.values.get(part, {})
            }
            for done in as_completed(running):
                row, path = done.result(), list_of(part, running[done])
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(json.dumps(row.pop("ids")))
                results.put(running[done], row, within=part)
    installs, plains = (results.values.get(part, {}) for part in _BOTH)
    if installs and installs.keys() <= plains.keys():
        results.put("summary", summary(installs))


if __name__ == "__main__":
    app.run(main)
