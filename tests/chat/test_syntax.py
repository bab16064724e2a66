import contextlib

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tfrl.chat.calls import ParseError
from tfrl.chat.syntax import syntax_named, tool_schema
from tfrl.episode import Call, Parameter, ToolSpec
from tfrl.errors import InputError

TOOLS = (
    ToolSpec("shell", "Runs a command.", (Parameter("command"),)),
    ToolSpec("read", "Shows a file.", (Parameter("path"),)),
    ToolSpec("edit", "Replaces text.", (Parameter("path"), Parameter("old"), Parameter("new"))),
    ToolSpec("test", "Runs the tests."),
    ToolSpec("submit", "Ends the episode."),
    ToolSpec("find", "Searches.", (Parameter("word", "What to find."), Parameter("folder", required=False))),
)
NAMES = ("line", "bash", "json")
LINE, BASH, JSON = map(syntax_named, NAMES)

awkward = st.sampled_from([*"\"'\\ \n\r\t#`{}n\0\x1c\u2028\ud800", "```", "```bash\n", "test", "shell", "</tool_call>"])
texts = st.lists(awkward | st.text(max_size=3), max_size=6).map("".join)


@st.composite
def calls(draw):
    tool = draw(st.sampled_from(TOOLS))
    return Call(tool.name, {p.name: draw(texts) for p in tool.parameters if p.required or draw(st.booleans())})


def edit(old, new):
    return Call("edit", {"path": "calc.py", "old": old, "new": new})


def shell(command):
    return Call("shell", {"command": command})


@pytest.mark.parametrize("name", NAMES)
@settings(derandomize=True, deadline=None, max_examples=300)
@given(calls())
@example(shell("test"))
@example(shell("read x"))
@example(shell('"a"'))
@example(shell("cat <<EOF\n```\nEOF"))
def test_parse_undoes_render(name, call):
    syntax = syntax_named(name)
    assert syntax.parse(syntax.render(call, TOOLS), TOOLS) == call


@pytest.mark.parametrize("name", NAMES)
@settings(derandomize=True, deadline=None, max_examples=150)
@given(calls(), st.integers(0, 60), texts)
def test_damaged_text_gives_a_call_or_a_parse_error(name, call, cut, noise):
    syntax = syntax_named(name)
    text = syntax.render(call, TOOLS)
    with contextlib.suppress(ParseError):
        assert isinstance(syntax.parse(text[:cut] + noise + text[cut + 1 :], TOOLS).args, dict)


@pytest.mark.parametrize(
    ("text", "call"),
    [
        ("test", Call("test")),
        ("edit calc.py totl total", edit("totl", "total")),
        ("edit calc.py - +", edit("-", "+")),
        ("edit calc.py * /", edit("*", "/")),
        ("edit calc.py < >=", edit("<", ">=")),
        ("edit calc.py # d['a']", edit("#", "d['a']")),
        ('edit calc.py "a - b" ""', edit("a - b", "")),
        (r"""edit calc.py '"x"' "a\n  b" """.strip(), edit('"x"', "a\n  b")),
        ("shell grep -n 'a b' *.py | head", shell("grep -n 'a b' *.py | head")),
        ("edit calc.py", Call("edit", {"path": "calc.py"})),
        ("edit calc.py a b c", Call("edit", {**edit("a", "b").args, "argument 4": "c"})),
        ("shell", Call("shell")),
    ],
)
def test_line(text, call):
    assert LINE.parse(f" {text}\n\n", TOOLS) == call
    assert LINE.render(call, TOOLS) == text


@pytest.mark.parametrize("text", ["cat calc.py", "cat .", "cat"])
def test_line_takes_an_unknown_command_for_an_unknown_tool(text):
    assert LINE.parse(text, TOOLS) == Call("cat")


def test_positional_arguments_cannot_skip_one():
    with pytest.raises(ValueError, match="positional"):
        LINE.render(Call("find", {"folder": "src"}), TOOLS)


@pytest.mark.parametrize(
    ("script", "call"),
    [
        ("ls -l\necho done", shell("ls -l\necho done")),
        ("test", Call("test")),
        ("read calc.py", Call("read", {"path": "calc.py"})),
        ("edit calc.py 'a\nb' \"c d\"", edit("a\nb", "c d")),
        ("edit calc.py \\\n  a \\\n  b", edit("a", "b")),
        ("test -f x", shell("test -f x")),
        ("read -r x", shell("read -r x")),
        ('test "$a" = b && ls', shell('test "$a" = b && ls')),
        ("test 1 -lt 2", shell("test 1 -lt 2")),
        ("read a b < x", shell("read a b < x")),
        ("# Look.\nls # here", shell("# Look.\nls # here")),
        ("test test_calc.py", Call("test", {"argument 1": "test_calc.py"})),
        ("read a.py b.py", Call("read", {"path": "a.py", "argument 2": "b.py"})),
        ("edit calc.py a b c", Call("edit", {**edit("a", "b").args, "argument 4": "c"})),
        ("# It's fixed.\ntest # that's all", Call("test")),
        ("edit calc.py a#b ' # c'", edit("a#b", " # c")),
    ],
)
def test_bash(script, call):
    assert BASH.parse(f"Look:\n```python\nx = 1\n```\nSo:\n```bash\n{script}\n```\nDone.", TOOLS) == call


def test_bash_without_a_shell_tool():
    assert BASH.parse("```bash\nls -l\n```", TOOLS[1:]) == Call("ls")
    assert BASH.parse("```bash\ntest x\n```", TOOLS[1:]) == Call("test", {"argument 1": "x"})


@pytest.mark.parametrize(
    "text",
    [
        'I will look.\n<tool_call>\n{"name": "read", "arguments": {"path": "a"}}\n</tool_call>',
        '<tool_call>{"name": "read", "arguments": "{\\"path\\": \\"a\\"}"}</tool_call>',
        '{"name": "read", "parameters": {"path": "a"}}',
        '<|python_tag|>{"type": "function", "name": "read", "parameters": {"path": "a"}}',
    ],
)
def test_json(text):
    assert JSON.parse(text, TOOLS) == Call("read", {"path": "a"})


@pytest.mark.parametrize(
    ("syntax", "text"),
    [
        (LINE, ""),
        (LINE, "read zebra\nsubmit"),
        (LINE, "The zebra is wrong"),
        (LINE, "maybe the zebra is what is wrong here"),
        (LINE, "fix the zebra."),
        (LINE, "read 'zebra"),
        (BASH, "zebra"),
        (BASH, "```bash\nedit calc.py 'zebra b\n```"),
        (BASH, "```bash\nzebra"),
        (BASH, "```bash\n\n```"),
        (BASH, "```bash\nzebra\n```\n```bash\nls\n```"),
        (JSON, "zebra"),
        (JSON, "<tool_call>{zebra}</tool_call>"),
        (JSON, '<tool_call>{"name": "zebra"}'),
        (JSON, '<tool_call>["zebra"]</tool_call>'),
        (JSON, '<tool_call>{"name": "zebra"}</tool_call>' * 2),
        (JSON, '{"name": "zebra"}; {"name": "test"}'),
        (JSON, '{"name": "zebra", "arguments": [1]}'),
        (JSON, '{"name": "zebra", "arguments": {"a": NaN}}'),
        (JSON, '{"name": "zebra", "arguments": {"a": 1e999}}'),
        pytest.param(JSON, '{"zebra": ' + "[" * 100_000, id="deep"),
    ],
)
def test_a_parse_error_does_not_quote_the_action(syntax, text):
    with pytest.raises(ParseError) as error:
        syntax.parse(text, TOOLS)
    assert "zebra" not in str(error.value)


def test_instructions():
    usages = "read PATH | edit PATH OLD NEW | test | submit | find WORD [FOLDER]"
    assert LINE.instructions(TOOLS[1:]) == f"Reply with one line: {usages}"
    assert "read PATH: Shows a file." in BASH.instructions(TOOLS)
    assert JSON.instructions(TOOLS) == ""
    assert [LINE.native, BASH.native, JSON.native] == [False, False, True]


def test_tool_schema():
    parameters = tool_schema(TOOLS[-1])["function"]["parameters"]
    assert parameters["required"] == ["word"]
    assert parameters["properties"]["word"] == {"type": "string", "description": "What to find."}


def test_an_unknown_syntax_is_refused():
    with pytest.raises(InputError, match="line, bash, json"):
        syntax_named("xml")


def test_a_here_document_with_a_fence_needs_a_longer_one():
    script, tools = "cat > a.md <<'EOF'\n```\nx\n```\nEOF", (ToolSpec("shell", "", (Parameter("command"),)),)
    with pytest.raises(ParseError, match="longer"):
        syntax_named("bash").parse(f"```bash\n{script}\n```", tools)
    assert syntax_named("bash").parse(f"````bash\n{script}\n````", tools) == Call("shell", {"command": script})
