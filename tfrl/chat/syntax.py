"""The ways in which a policy writes a tool call."""

import json
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, get_args

from tfrl.chat.calls import CLOSE, OPEN, ParseError, only_call
from tfrl.episode import Call, ToolSpec
from tfrl.errors import InputError

SyntaxName = Literal["line", "bash", "json", "plain"]

_SHELL, _WRITE = "shell", "write"


class Syntax(Protocol):
    @property
    def native(self) -> bool:
        """Whether the tools go to the chat template, and observations have the role "tool"."""
        ...

    def instructions(self, tools: Sequence[ToolSpec]) -> str:
        """What the system prompt says about calling tools. Empty where the chat template says it."""
        ...

    def parse(self, text: str, tools: Sequence[ToolSpec]) -> Call:
        """Raises `ParseError`. Whether the tool exists and its arguments fit is for the caller to check."""
        ...

    def render(self, call: Call, tools: Sequence[ToolSpec]) -> str:
        """The text that `parse` turns into `call`."""
        ...


def syntax_named(name: SyntaxName) -> Syntax:
    syntaxes: dict[str, Syntax] = {
        "line": LineSyntax(),
        "bash": BashSyntax(),
        "json": JsonSyntax(),
        "plain": PlainSyntax(),
    }
    if name not in syntaxes:
        raise InputError(f"There is no action syntax {name!r}. Use one of: {', '.join(get_args(SyntaxName))}.")
    return syntaxes[name]


_COMMAND_NAME = re.compile(r"[a-z_][a-z0-9_-]{0,23}")
_COMMAND_WORDS = 6  # A line with more words that starts with no tool's name is taken for prose.
_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*"|'[^']*'""")
_WORD = re.compile(rf"""\s*((?:{_QUOTED.pattern})(?!\S)|[^\s"']\S*)""")
_ESCAPE = re.compile(r"""\\(["\\nrt])""")
_UNESCAPED = {"n": "\n", "r": "\r", "t": "\t", '"': '"', "\\": "\\"}
_ESCAPED = str.maketrans({character: "\\" + letter for letter, character in _UNESCAPED.items()})


@dataclass(frozen=True)
class LineSyntax:
    r"""One line, such as `edit calc.py totl total`, for models too small to write JSON.

    Only a quote that starts a word is special, so code such as `d['a']`, `<` or `#` needs none. Single quotes are
    literal, and double quotes know the escapes \n, \r, \t, \" and \\. `shell` takes the rest of the line.
    """

    native: bool = False

    def instructions(self, tools: Sequence[ToolSpec]) -> str:
        usage = "Reply with one line: " + " | ".join(map(_usage, tools))
        if _find(_WRITE, tools):  # A whole file has spaces and lines.
            usage += '\nPut an argument with spaces in double quotes, where \\n is a new line and \\" a quote.'
        return usage

    def parse(self, text: str, tools: Sequence[ToolSpec]) -> Call:
        line = text.strip()
        if not line or "\n" in line:
            raise ParseError("Reply with exactly one line.")
        name = line.split()[0]
        rest = line[len(name) :].strip()
        spec = _find(name, tools)
        if spec is None:
            is_sentence = len(line.split()) > _COMMAND_WORDS or re.search(r"\w[.!?]$", line)
            if is_sentence or not _COMMAND_NAME.fullmatch(name):
                raise ParseError(f"Reply with a command: {', '.join(tool.name for tool in tools)}.")
            return Call(name)
        if rest and _is_shell(spec):
            return _bind(spec, [_unquote(rest) if _QUOTED.fullmatch(rest) else rest])
        values, position = [], 0
        while position < len(rest):
            word = _WORD.match(rest, position)
            if word is None:
                raise ParseError("An argument that starts with a quote must end with the same quote.")
            values.append(_unquote(word[1]))
            position = word.end()
        return _bind(spec, values)

    def render(self, call: Call, tools: Sequence[ToolSpec]) -> str:
        spec = _find(call.tool, tools)
        values = _positional(call, spec)
        if spec and _is_shell(spec) and len(values) == 1:
            command = values[0]
            if command and command == command.strip() and "\n" not in command and not _QUOTED.fullmatch(command):
                return f"{call.tool} {command}"
            return f"{call.tool} {_quote(command)}"
        return " ".join([call.tool, *(v if re.fullmatch(r"""[^\s"']\S*""", v) else _quote(v) for v in values)])


def _quote(value: str) -> str:
    if '"' in value and not re.search(r"['\n\r]", value):
        return f"'{value}'"
    return f'"{value.translate(_ESCAPED)}"'


def _unquote(word: str) -> str:
    if word.startswith('"'):
        return _ESCAPE.sub(lambda escape: _UNESCAPED[escape[1]], word[1:-1])
    return word[1:-1] if word.startswith("'") else word


_FENCED = re.compile(r"(?<!`)(`{3,})([\w+-]*)[ \t\r]*\n(.*?)^[ \t]*\1[ \t\r]*$", re.DOTALL | re.MULTILINE)
_QUOTED_ESCAPED_OR_COMMENT = re.compile(rf"{_QUOTED.pattern}|\\.|(?<![^ \t\n])(?<!\\ )#[^\n]*", re.DOTALL)
# `test` and `read` are bash's words too, and only their arguments tell which is meant.
_BUILTIN = re.compile(
    r"""test\s+(?:[-!(\\]|["']?\$|(?:"[^"]*"|'[^']*'|\S+)\s+(?:[=!]?=|-(?:eq|ne|[lg][te]|[no]t|ef))\s)"""
    r"|read\s+(?:-|[\w \t]*<)"
)
HERE_DOCUMENT_END = re.compile(r"(?<!<)<<-? ?['\"\\]?([A-Za-z_]\w*)")
# How a shell's user gives a command a whole file. Its text is taken as it stands.
_HERE_DOCUMENT = re.compile(
    rf"""{_WRITE}[ \t]+(?P<path>{_QUOTED.pattern}|[^\s<]+)[ \t]*<<[ \t]*(["']?)(?P<end>\w+)\2[ \t\r]*\n"""
    r"(?P<text>(?:.*\n)?)(?P=end)",
    re.DOTALL,
)


@dataclass(frozen=True)
class BashSyntax:
    """One fenced bash block, with any text around it. The other tools look like commands."""

    native: bool = False

    def instructions(self, tools: Sequence[ToolSpec]) -> str:
        lines = ["Put exactly one ```bash block in each reply."]
        others = [tool for tool in tools if not _is_shell(tool)]
        if len(others) < len(tools):
            lines.append("It runs in the workspace, and you see its output.")
        if others:
            lines.append("A block may hold one of these commands, alone and with shell quoting:")
        return "\n".join(lines + [f"{_usage(tool)}: {tool.description}" for tool in others])

    def parse(self, text: str, tools: Sequence[ToolSpec]) -> Call:
        found = [block for block in _FENCED.finditer(text) if block[2].lower() in ("bash", "sh", "shell")]
        if found and _ends_in_a_document(found[0][3], text[found[0].end() :]):
            raise ParseError("A here-document holds a code fence. Put the block in a longer one, such as ````bash.")
        blocks = [block[3].strip() for block in found]
        if len(blocks) != 1 or not blocks[0]:
            raise ParseError("Reply with exactly one ```bash block that holds a command.")
        script = blocks[0]
        shell = next(filter(_is_shell, tools), None)
        bare = _bare(script).strip() or script
        name = bare.split()[0]
        spec = _find(name, tools)
        if spec is not None:
            if name == _WRITE and (document := _HERE_DOCUMENT.fullmatch(script)):
                return _bind(spec, [_unquote(document["path"]), document["text"]])
            builtin = shell is not None and _BUILTIN.match(bare)
            try:
                values = shlex.split(bare[len(name) :])
            except ValueError:
                if not builtin:
                    raise ParseError("Close every quote.") from None
            else:
                if not builtin or sum(p.required for p in spec.parameters) <= len(values) <= len(spec.parameters):
                    return _bind(spec, values)
        return _bind(shell, [script]) if shell else Call(name)

    def render(self, call: Call, tools: Sequence[ToolSpec]) -> str:
        spec = _find(call.tool, tools)
        values = _positional(call, spec)
        if spec and _is_shell(spec) and len(values) == 1 and values[0].strip():
            block = _fence(values[0])
            if self.parse(block, tools) == call:
                return block
        return _fence(shlex.join([call.tool, *values]))


def _ends_in_a_document(script: str, rest: str) -> bool:
    """Whether a here-document of the script ends only in the text after it."""
    inside, after = ({line.strip() for line in text.splitlines()} for text in (script, rest))
    return any(end in after and end not in inside for end in HERE_DOCUMENT_END.findall(script))


def _bare(script: str) -> str:
    """Without comments and line continuations, both of which `shlex` reads otherwise than bash does."""
    return _QUOTED_ESCAPED_OR_COMMENT.sub(lambda found: "" if found[0].startswith(("#", "\\\n")) else found[0], script)


def _fence(script: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`+", script))])
    return f"{fence}bash\n{script}\n{fence}"


@dataclass(frozen=True)
class PlainSyntax:
    """The reply, or its first fenced block, is the one argument of the first tool."""

    native: bool = False

    def instructions(self, tools: Sequence[ToolSpec]) -> str:
        return ""

    def parse(self, text: str, tools: Sequence[ToolSpec]) -> Call:
        block = _FENCED.search(text)
        if not (content := (block[3] if block else text).strip("\r\n")).strip():
            raise ParseError("The reply is empty.")
        return _bind(tools[0], [content])

    def render(self, call: Call, tools: Sequence[ToolSpec]) -> str:
        return "\n".join(map(str, call.args.values()))


_JSON_FORM = f'{OPEN}\n{{"name": "TOOL", "arguments": {{"NAME": "VALUE"}}}}\n{CLOSE}'


@dataclass(frozen=True)
class JsonSyntax:
    """The model's own tool call, in any form that `calls` knows. It renders JSON in `<tool_call>` tags."""

    native: bool = True

    def instructions(self, tools: Sequence[ToolSpec]) -> str:
        return ""

    def parse(self, text: str, tools: Sequence[ToolSpec]) -> Call:
        return only_call(text)

    def render(self, call: Call, tools: Sequence[ToolSpec]) -> str:
        return f"{OPEN}\n{json.dumps({'name': call.tool, 'arguments': call.args}, ensure_ascii=False)}\n{CLOSE}"


def tool_schema(tool: ToolSpec) -> dict[str, Any]:
    """The tool as chat templates and OpenAI-compatible servers take it."""
    parameters = {
        "type": "object",
        "properties": {p.name: {"type": "string", "description": p.description} for p in tool.parameters},
        "required": [p.name for p in tool.parameters if p.required],
    }
    function = {"name": tool.name, "description": tool.description, "parameters": parameters}
    return {"type": "function", "function": function}


def describe_tools(tools: Sequence[dict[str, Any]]) -> str:
    """Instructions for `JsonSyntax`, for a model whose chat template knows nothing of tools."""
    schemas = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
    return f"Tools:\n{schemas}\n\nCall exactly one in each reply:\n{_JSON_FORM}"


def _find(name: str, tools: Sequence[ToolSpec]) -> ToolSpec | None:
    return next((tool for tool in tools if tool.name == name), None)


def _is_shell(tool: ToolSpec) -> bool:
    return tool.name == _SHELL and len(tool.parameters) == 1


def _usage(tool: ToolSpec) -> str:
    names = [(p.name.upper() + "..." * p.words, p.required) for p in tool.parameters]
    return " ".join([tool.name, *(name if required else f"[{name}]" for name, required in names)])


def _bind(tool: ToolSpec, values: Sequence[str]) -> Call:
    names = [parameter.name for parameter in tool.parameters]
    if names and tool.parameters[-1].words and len(values) >= len(names):
        values = [*values[: len(names) - 1], shlex.join(values[len(names) - 1 :])]
    names += [f"argument {index + 1}" for index in range(len(names), len(values))]
    return Call(tool.name, dict(zip(names, values, strict=False)))


def _positional(call: Call, tool: ToolSpec | None) -> list[str]:
    names = [parameter.name for parameter in tool.parameters] if tool else []
    given = [name for name in names if name in call.args]
    if given != names[: len(given)]:
        raise ValueError(f"Arguments are positional, so a call of {call.tool} cannot skip one and give a later one.")
    values = [str(call.args[name]) for name in given + [name for name in call.args if name not in names]]
    if tool and names and tool.parameters[-1].words and len(values) == len(given) == len(names):
        values[-1:] = shlex.split(values[-1])
    return values
