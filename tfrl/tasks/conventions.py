"""A seeded generator of one-line functions in a project whose conventions the prompt does not state.

A docstring gives the expression to compute. The return type is an alias, such as `Heading` or `Row`, and what the
project means by it shows only in the tests. No task has a reference.
"""

import copy
import random
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from string import Template
from typing import Any, Literal

from tfrl.bounds import Bounded, Count, Natural, Share
from tfrl.tasks import functions
from tfrl.tasks.task import Split, Task

# By what a function computes: each alias, the type that it stands for, and what it does to the result `$r`.
_CONVENTIONS = {
    "str": {
        "Heading": ("str", "($r).upper()"),
        "Slug": ("str", "($r).lower()"),
        "Caption": ("str", "($r).title()"),
        "Packet": ("bytes", "($r).encode()"),
        "Tag": ("str", "'#' + ($r)"),
        "Question": ("str", "($r) + '?'"),
    },
    "list": {
        "Row": ("tuple", "tuple($r)"),
        "Pool": ("set", "set($r)"),
        "Index": ("list", "sorted($r)"),
        "Ranking": ("list", "sorted($r, reverse=True)"),
        "Stack": ("list", "($r)[::-1]"),
    },
    "int": {
        "Label": ("str", "str($r)"),
        "Debit": ("int", "-($r)"),
        "Percent": ("int", "($r) * 100"),
        "Position": ("int", "($r) + 1"),
        "Batch": ("list", "[$r]"),
    },
}
# `result | arguments | expression`. The arguments are `$a` and `$b`, and `$n` is a small number.
_FUNCTIONS = """
str | str | $a
str | str | $a[:$n]
str | str | $a[$n:]
str | words | $a[0]
str | words | ' '.join($a)
str | words | $a[-1]
str | words | max($a)
str | str | $a.strip()
str | words | ','.join($a)
str | str | $a[-$n:]
str | str str | $a + $b
str | words | min($a)
str | words | $a[$n]
str | str | $a.replace(' ', '-')
str | str | $a.rstrip()
str | str | $a.split()[0]
str | str | $a[1:]
str | words | '-'.join($a)
list | list | $a
list | list | $a[:$n]
list | list | $a[-$n:]
list | list list | $a + $b
list | list | $a.copy()
list | list | $a[$n:]
list | list | $a[1:]
list | list | $a[:-1]
list | list | $a[1:-1]
list | list | $a * 2
list | list | $a[::2]
list | list | $a[1::2]
list | list | $a[2:]
list | list | $a + [$n]
list | list | $a[:-$n]
list | list | list($a)
list | list | $a[:]
list | list | $a[2:-1]
int | int | $a
int | list | sum($a)
int | list | max($a)
int | list | len($a)
int | list | $a[0]
int | list | min($a)
int | int int | $a * $b
int | int | $a * $n
int | list | $a[-1]
int | list | $a[$n]
int | int int | max($a, $b)
int | int int | min($a, $b)
int | int | abs($a)
int | int int | $a + $b
int | int | $a ** 2
int | list | $a.pop()
int | str | len($a.split())
int | list | sum($a[:$n])
"""
_VISIBLE, _HIDDEN = 2, 4  # Assertions. With one, its expected value would be a solution.
_KINDS = "".join(f"{alias} = {kind}\n" for each in _CONVENTIONS.values() for alias, (kind, _) in each.items())


@dataclass(frozen=True)
class Conventions(Bounded):
    """Evaluation uses other expressions and other names than training does, under the same conventions."""

    train: Count = 4000  # Tasks to train on.
    heldout: Natural = 200  # Tasks to evaluate on.
    plain: Share = 0.33  # The share that returns a built-in type, and so has no convention.
    evaluate_on: Literal["heldout", "validation"] = "heldout"  # Which set they come from. Tune on validation.

    def load(self, seed: int) -> Split:
        train = [self.solved("train", seed, index)[0] for index in range(self.train)]
        heldout = [self.solved(self.evaluate_on, seed, index)[0] for index in range(self.heldout)]
        return Split(train, heldout, checked=True)

    def solved(self, part: functions.Part, seed: int, index: int) -> tuple[Task, str]:
        """A task, and a line that solves it."""
        rng = random.Random(name := f"{part}-{seed}-{index}")
        result, types, bare = rng.choice(functions.share(_FUNCTIONS.strip().splitlines(), part)).split(" | ")
        nouns = [noun for noun in functions.nouns(part) if noun not in sys.stdlib_module_names]
        module, subject, *names = rng.sample(nouns, 2 + len(types.split()))
        fields = dict(zip("ab", names, strict=False), n=str(rng.randint(3, 5)))
        is_plain = int((index + 1) * self.plain) > int(index * self.plain)  # The same share for every seed.
        alias = result if is_plain else rng.choice(list(_CONVENTIONS[result]))
        _, convention = _CONVENTIONS[result].get(alias, (result, "$r"))
        bare, function = Template(bare).substitute(fields), f"{rng.choice(functions.verbs(part))}_{subject}"
        cases = _cases(rng, dict(zip(names, types.split(), strict=True)), bare, result, convention)
        stub = f'def {function}({", ".join(names)}) -> {alias}:\n    """Return {bare}."""\n'

        checks = [f"assert {function}({next(cases)}\n" for _ in range(_VISIBLE + _HIDDEN)]
        visible = "    ".join([f"from {module} import {function}\n\n\ndef test_it():\n", *checks[:_VISIBLE]])
        files = {f"{module}.py": f"from kinds import *\n\n\n{stub}    ...\n", "kinds.py": _KINDS}
        task = Task(
            id=name,
            prompt=f"{stub}    ...",
            files=files | {"test_it.py": visible},
            hidden_tests={"test_hidden.py": "".join(checks[_VISIBLE:])},
            asserts_on=f"{module}.py",
            tags={"returns": alias},
        )
        return task, f"return {Template(convention).substitute(r=bare)}"


def _cases(rng: random.Random, types: dict[str, str], bare: str, result: str, convention: str) -> Iterator[str]:
    """The ends of assertions, on arguments for which no other convention, nor none, gives the same value."""
    rivals = {"$r", *(each for _, each in _CONVENTIONS[result].values())} - {convention}
    while True:
        arguments = {name: _value(rng, kind) for name, kind in types.items()}
        # It runs the generator's own expressions, never a policy's.
        expected, *others = (eval(each.replace("$r", bare), copy.deepcopy(arguments)) for each in (convention, *rivals))
        if expected not in others:
            shown = f"{{{', '.join(map(str, sorted(expected)))}}}" if isinstance(expected, set) else repr(expected)
            yield f"{', '.join(map(repr, arguments.values()))}) == {shown}"


def _value(rng: random.Random, kind: str) -> Any:
    if kind == "int":
        return rng.randint(2, 30)
    if kind == "list":
        return rng.sample(range(1, 20), rng.randint(8, 9))
    words = ["".join(rng.choices("abcdeABCDE", k=4)) for _ in range(6)]
    return words if kind == "words" else " ".join(words[:2])
