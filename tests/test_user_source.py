import sys

import pytest

from tfrl.user_source import source_of

FILES = {
    "mine.py": '''
import math
import tfrl
import own_kit.parts
from own_helpers import scaled
from own_star import *

LIMIT = 3
TABLE = {"a": 1}
TABLE["b"] = 2
TABLE.update(c=5)
steps = 10
RULES = []


def rule(function):
    RULES.append(function)


@rule
def short():
    return 15


def setup(weight):
    TABLE["d"] = weight + 16


setup(17)


class Base:
    floor = 0.25


class Reward(Base):
    def __call__(self, task, episode, verdict):
        """What it is worth."""
        from own_late import late

        steps = len(episode.steps)  # Not the recipe's.
        return scaled(steps) + LIMIT + TABLE["a"] + own_kit.parts.part() + late() + STARRED + math.e + tfrl.x + RULES


def recipe():
    return dict(steps=steps, seed=40)


tfrl.train(recipe(), "runs/one")
''',
    "own_helpers.py": "FACTOR = 7\ndef scaled(x):\n    return FACTOR * x\ndef unused():\n    return 50\n",
    "own_star.py": "STARRED = 11\n",
    "own_late.py": "def late():\n    return 12\n",
    "own_kit/__init__.py": "raise SystemExit('it is only read')\n",
    "own_kit/parts.py": "from .deep import DEEP\ndef part():\n    return DEEP + 13\n",
    "own_kit/deep.py": "DEEP = 14\n",
}


@pytest.fixture
def digest(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "own_kit").mkdir()

    def of(old="", new=""):
        assert any(old in text for text in FILES.values())
        for name, text in FILES.items():
            (tmp_path / name).write_text(text.replace(old, new))
        found = source_of(f"{tmp_path}/mine.py:Reward")
        assert set(found.files) == set(FILES) - {"own_kit/__init__.py"}
        return found.digest

    return of


@pytest.mark.parametrize(
    "old", ["LIMIT = 3", '"] = 2', "c=5", "0.25", "R = 7", "= 11", "n 12", "+ 13", "= 14", "n 15", "+ 16", "(17"]
)
def test_all_that_a_plug_in_uses_counts(digest, old):
    assert digest() != digest(old, old + "9")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("steps = 10", "steps = 20"),
        ("seed=40", "seed=41"),
        ("runs/one", "runs/two"),
        ("return 50", "return 51"),
        ("Not the recipe's", "Its own"),
        ("What it is worth", "Its worth"),
        ("LIMIT = 3", "\n\nLIMIT = (3)"),
        ("import math", "import math, os"),
    ],
)
def test_nothing_else_does(digest, old, new):
    assert digest() == digest(old, new)


@pytest.mark.parametrize("name", ["tfrl.rollout.tools:Shell", "math:floor", "absent:f", "absent.py:f"])
def test_what_is_not_the_users_has_no_source(name):
    assert source_of(name) is None
