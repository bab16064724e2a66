import shlex
import subprocess

from hypothesis import given, settings
from hypothesis import strategies as st

from tfrl.traces import sed

pieces = st.lists(st.sampled_from([*"ab .*^$[]&+(){}/", "\\.", "\\*", "\\/", "\\&", "\\n", "\\\\", "\\1"]), max_size=3)
scripts = st.builds(
    lambda lines, bar, old, new, flag: (
        f"{lines}d" if not bar else f"{lines}s{bar}{''.join(old)}{bar}{''.join(new)}{bar}{flag}"
    ),
    st.sampled_from(["", "", "2", "1,2", "3,1"]),
    st.sampled_from(["/", "/", "|", ""]),
    pieces,
    pieces,
    st.sampled_from(["", "g", "2"]),
)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(scripts, st.text("ab .*^$&/\n", max_size=14))
def test_it_agrees_with_sed_or_says_that_it_does_not_know(script, text):
    ours = sed.parse(f"sed -i {shlex.quote(script)} a.py")
    real = subprocess.run(["sed", script], input=text + "\n", capture_output=True, text=True)
    if ours and not real.returncode:
        assert ours.applied(text + "\n") in (None, real.stdout)


def test_a_plain_substitution_is_known_and_one_that_the_shell_expands_is_not():
    assert sed.parse("sed -i 's/x\\[0\\] \\* 2/y/' a.py").applied("a = x[0] * 2\n") == "a = y\n"
    assert sed.parse('sed -i "s/$A/b/" a.py') is sed.parse("sed -i 's/a/b/' a.py b.py") is None
