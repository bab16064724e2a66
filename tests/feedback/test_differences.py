import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfrl.feedback.differences import difference

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | st.binary(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.tuples(inner, inner) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=6,
)


@pytest.mark.parametrize(
    ("expected", "actual", "words"),
    [
        ((1, 2), [1, 2], "is a list, but the test expects a tuple"),
        (3, None, "is None, but the test expects an int"),
        (-4, 4, "expects a negative number"),
        (3.14, 3.14159, "rounded to 2 decimals"),
        (3, 3.2, "a whole number"),
        (8, 9, "too large by 1"),
        (700, 7, "100 times too small"),
        (-5, -10, "is too small."),
        (0.0, 0.04, "is too large."),
        (19, 7, "is too small."),
        ("AB", "aB", "upper case"),
        ("a", " a\n", "whitespace"),
        ("a\n", "a", r"lacks '\n' at its end"),
        ("#a", "a", "lacks '#' at its start"),
        ([1, 2, 3], [2, 1, 3], "ascending order"),
        ([3, 2, 1], [2, 1, 3], "descending order"),
        ([3, 1, 2], [2, 1, 3], "reverse order"),
        ([1, "a", None], ["a", 1, None], "another order"),
        ([1, 2], [1, 2, 2], "duplicates"),
        ({1: 2}, {}, "too few items"),
    ],
)
def test_it_names_the_difference(expected, actual, words):
    assert words in difference(repr(expected), repr(actual))


@pytest.mark.parametrize("actual", ["<Point object>", "[1, 2, ...]", "open('x')", "{[1]}", "(" * 500, "9" * 5000, "\0"])
def test_a_repr_that_is_no_whole_literal_gets_no_words(actual):
    assert difference("[1, 2, 3, 4, 5]", actual) == ""


@settings(derandomize=True, deadline=None, max_examples=200)
@given(VALUES, VALUES)
def test_equal_values_have_none_and_no_pair_raises(one, other):
    assert difference(repr(one), repr(one)) == ""
    assert difference(repr(one), repr(other))[-1:] in ("", ".")
