import itertools
from collections import Counter

import pytest

from tfrl.run.synth import _draws
from tfrl.synth.faults import KINDS


class Plentiful:
    """A project with no end of faults of each kind."""

    def draw(self, kind):
        return kind


@pytest.mark.parametrize("projects", [2, 3, 6, 7])
def test_each_project_gets_the_same_mix_of_kinds(projects):
    makers = [Plentiful() for _ in range(projects)]
    drawn = Counter(itertools.islice(_draws(makers, KINDS, Counter()), 5 * projects * len(KINDS)))
    assert drawn == dict.fromkeys(itertools.product(makers, KINDS), 5)


def test_a_few_tasks_are_spread_over_projects_and_kinds():
    makers = [Plentiful() for _ in range(7)]
    drawn = list(itertools.islice(_draws(makers, KINDS, Counter()), len(KINDS)))
    assert Counter(maker for maker, _ in drawn) == dict.fromkeys(makers, 2)
    assert {kind for _, kind in drawn} == set(KINDS)
