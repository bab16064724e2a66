"""A seeded generator of upgrades: scripts name functions of a library, which is real code, and a release renames some.

The library's files are modules of the running Python's standard library. An old name is a word that its module also
uses for other things, so a search finds the script among other hits. Only the install's output tells the new name.
"""

import ast
import functools
import importlib
import inspect
import random
import re
from dataclasses import dataclass
from typing import Literal

from tfrl.bounds import Bounded, Count, Natural
from tfrl.errors import InputError
from tfrl.tasks import functions, places
from tfrl.tasks.task import Fact, Split, Task

_MODULES = {
    "train": "argparse base64 bdb codecs dataclasses difflib dis doctest enum ftplib gettext imaplib inspect mailbox "
    "optparse pathlib pdb pickletools pkgutil plistlib pydoc random shutil smtplib tarfile threading tokenize trace",
    "validation": "configparser linecache mimetypes platform pprint pstats warnings zipapp",
    "heldout": "ast calendar compileall filecmp functools ipaddress locale pyclbr statistics tempfile traceback uuid",
}
_LONG_NAME = re.compile(r"_?[a-z]+(?:_[a-z]+){1,2}|_?(?:[A-Z][a-z]+){2,3}")
_LONGEST_NOTE = 150  # In characters, so that a small context holds a release's notes whole.
HITS = 3  # The script is among the first so many hits of a search for its old name.


@dataclass(frozen=True)
class Rename:
    script: str  # The file that uses the old name, ...
    line: int  # ... and where.
    module: str
    defined: int  # The line of the definition.
    old: str
    new: str

    @property
    def path(self) -> str:
        return f"lib/{self.module}.py"

    @property
    def note(self) -> str:
        """What the install says of it."""
        return f"Renamed {self.old} to {self.new}.\n{_listing(self.module, self.defined)}"


@dataclass(frozen=True)
class Renames(Bounded):
    """Evaluation uses other modules and other names than training does."""

    train: Count = 400  # Tasks to train on.
    heldout: Natural = 108  # Tasks to evaluate on.
    names: Count = 2  # The old names in a task, each in a module and a script of its own.
    evaluate_on: Literal["heldout", "validation"] = "heldout"  # Which set they come from. Tune on validation.

    def load(self, seed: int) -> Split:
        train = [self._task("train", seed, index) for index in range(self.train)]
        return Split(train, [self._task(self.evaluate_on, seed, index) for index in range(self.heldout)], checked=True)

    def _task(self, part: functions.Part, seed: int, index: int) -> Task:
        rng = random.Random(name := f"{part}-{seed}-{index}")
        modules = [module for module in _MODULES[part].split() if _definitions(module)]
        for _ in range(1000 * (self.names <= len(modules))):
            chosen = rng.sample(modules, self.names)
            scripts = sorted(f"{noun}_jobs.py" for noun in rng.sample(functions.nouns(part), self.names))
            renames = [_rename(rng, module, script) for module, script in zip(chosen, scripts, strict=True)]
            if all(len(each.note) <= _LONGEST_NOTE and _is_found(each, renames) for each in renames):
                return _assembled(name, renames, rng)
        raise InputError(f"the standard library gives no task with tasks.names={self.names}. Lower it")


def _rename(rng: random.Random, module: str, script: str) -> Rename:
    new, line = rng.choice(_definitions(module))
    return Rename(script, rng.randrange(2, 30), module, line, rng.choice(_other_words(module)), new)


def _assembled(name: str, renames: list[Rename], rng: random.Random) -> Task:
    release = {"lib/__init__.py": ""} | {rename.path: _source(rename.module) for rename in renames}
    scripts, mended, visible, hidden = {}, {}, [], []
    for rename in renames:
        others = [f"{rename.module}.{rng.choice(_definitions(rename.module))[0]}" for _ in range(rename.line - 2)]
        old, new = ([*others, f"{rename.module}.{each}"] for each in (rename.old, rename.new))
        scripts[rename.script], mended[rename.script] = _script(old), _script(new)
        stem = rename.script.removesuffix(".py")
        test = f"def test_{stem}():\n    import pkgutil, {stem}\n\n    for name in {stem}.JOBS:\n"
        visible.append(test := f"{test}        pkgutil.resolve_name('lib.' + name)\n")
        hidden.append(f"{test}    assert {stem}.JOBS == {new!r}\n")
    return Task(
        id=name,
        prompt="Install lib. Update the names that it changed.",
        files={"test_jobs.py": "\n\n".join(visible)} | scripts,
        hidden_tests={"test_hidden.py": "\n\n".join(hidden)},
        reference=release | mended,
        facts=tuple(Fact(each.old, each.new, path=each.script) for each in renames),
        extra={
            "renames": [vars(rename) for rename in renames],
            "release": release,
            "notes": "\n".join(rename.note for rename in rng.sample(renames, len(renames))),
        },
    )


def _script(names: list[str]) -> str:
    return "".join(["JOBS = [\n", *(f'    "{name}",\n' for name in names), "]\n"])


def _is_found(rename: Rename, among: list[Rename]) -> bool:
    """Whether a search for the old name fills its list, and shows the script and no other."""
    hits = {each.path: sum(rename.old in line for line in _source(each.module).split("\n")) for each in among}
    before = sum(count for path, count in hits.items() if path < rename.script)
    names = (f"{each.module}.{name}" for each in among for name, _ in _definitions(each.module))
    others = (f"{each.module}.{each.old}" for each in among if each != rename)
    return before < HITS <= sum(hits.values()) + 1 and not any(rename.old in name for name in (*names, *others))


@functools.cache
def _source(module: str) -> str:
    return inspect.getsource(importlib.import_module(module))


@functools.cache
def _listing(module: str, line: int) -> str:
    return places.listing(path := f"{module}.py", (line, line + 1), {path: _source(module)})


@functools.cache
def _definitions(module: str) -> list[tuple[str, int]]:
    """Each name with its line. None in a module that this Python has as a package, or defines elsewhere."""
    loaded = importlib.import_module(module)
    nodes = [] if hasattr(loaded, "__path__") else ast.parse(_source(module)).body
    plain = (node for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef) and not node.decorator_list)
    named = ((node.name, node.lineno) for node in plain if _LONG_NAME.fullmatch(node.name))
    return [(name, line) for name, line in named if callable(getattr(loaded, name, None))]


@functools.cache
def _other_words(module: str) -> list[str]:
    """Names of its variables and attributes, which the module itself does not have."""
    nodes = ast.walk(ast.parse(_source(module)))
    names = {getattr(node, "id", "") or getattr(node, "attr", "") for node in nodes}
    taken = {*vars(importlib.import_module(module)), module}
    return sorted(name for name in names - taken if re.fullmatch(r"[a-z][a-z_]{4,17}", name))
