import ast
import difflib
import inspect
import random
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.projects import SHOP
from tfrl.synth.faults import faults_of, import_faults
from tfrl.synth.functions import functions_of, rewritten, without_copies


def changed(text, kind):
    """The lines that each fault of this kind takes out and puts in."""
    faults = [fault for each in functions_of("a.py", text) for fault in faults_of(each, random.Random(0))]
    after = (rewritten(text, [(fault.function, fault.source())]) for fault in faults if fault.kind == kind)
    diffs = (difflib.ndiff(text.splitlines(), each.splitlines()) for each in after)
    return [[line[0] + line[2:].strip() for line in diff if line[0] in "+-"] for diff in diffs]


@pytest.mark.parametrize(
    ("kind", "body", "new"),
    [
        ("comparison", "return a == b", "return a != b"),
        ("arithmetic", "return a+b  # Stays.", "return a-b  # Stays."),
        ("logic", "return a and b", "return a or b"),
        ("constant", "return True", "return False"),
        ("condition", "return a if not b else None", "return a if b else None"),
        ("arguments", "return pow(a, b)", "return pow(b, a)"),
        ("variable", "return a", "return b"),
        ("attribute", "return a.real", "return a.reals"),
        ("missing_argument", "return pow(2, b)", "return pow(2)"),
    ],
)
def test_each_kind_of_bug(kind, body, new):
    assert changed(f"class A:\r\n\tdef f(self, a, b):\r\n\t\t{body}\r\n", kind) == [[f"-{body}", f"+{new}"]]


def test_a_misspelt_name_is_one_that_is_read():
    ((_, new),) = changed("def f(total):\n    value = total\n", "name")
    assert new.startswith("+value = t") and not new.endswith(" total")


def test_an_import_is_lost_only_where_the_module_still_loads():
    imports = "import os\nfrom re import (\n    A,\n    I,\n    sub,\n)\n"
    text = f"{imports}def f(flags=I):\n    return os, sub, I\n"
    faults = import_faults(*functions_of("a.py", text), text)
    after = [rewritten(text, [(fault.site, fault.source())]) for fault in faults]
    assert after == [text.replace("import os\n", ""), text.replace("    sub,\n", "")]


def test_strings_are_not_subtracted():
    assert changed("def f(a, b):\n    return a + ':' + b\n", "arithmetic") == []


def test_a_statement_goes_but_not_a_first_assignment():
    assert changed("def f(a):\n    b = []\n    b.append(a)\n    return b\n", "statement") == [["-b.append(a)"]]


def test_a_deleted_function_keeps_its_docstring_and_no_comment():
    text = 'def f(a):\n    """Doc."""\n    # Add one.\n    a += 1\n    a *= 2  # Twice.\n    return a\n'
    (fault,) = [each for each in faults_of(*functions_of("a.py", text), random.Random(0)) if each.kind == "deleted"]
    assert fault.source() == 'def f(a):\n    """Doc."""\n    raise NotImplementedError\n'


def test_a_function_that_can_be_read_elsewhere_is_left_out():
    price, span = functions_of("shop.py", SHOP)
    files = {"shop.py": SHOP, "README.md": textwrap.indent(span.source, "    ")}
    assert without_copies([price, span], files, None) == [price]


REAL = [(text, each) for text in map(inspect.getsource, (textwrap, difflib)) for each in functions_of("a.py", text)]


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.sampled_from(range(len(REAL))), st.integers())
def test_a_fault_leaves_valid_code_and_the_rest_of_the_file_as_it_was(index, seed):
    (text, function), rng = REAL[index], random.Random(seed)
    faults, lines = faults_of(function, rng), text.splitlines(keepends=True)
    for fault in rng.sample(faults, min(len(faults), 3)):
        after = rewritten(text, [(function, fault.source())])
        assert ast.dump(ast.parse(after)) != ast.dump(ast.parse(text))
        assert after.startswith("".join(lines[: function.first])) and after.endswith("".join(lines[function.last :]))
        assert function.first < fault.line <= function.last
