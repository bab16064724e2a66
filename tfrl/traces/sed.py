"""What a plain `sed -i` makes of a file, worked out without running it."""

import re
import shlex
from dataclasses import dataclass

_SCRIPT = re.compile(
    r"(?:(?P<first>\d{1,9})(?:,(?P<last>\d{1,9}))?)?"
    r"(?:d|s(?P<bar>[/|#@,])(?P<old>(?:\\.|(?!(?P=bar))[^\\\n])+)(?P=bar)(?P<new>(?:\\.|(?!(?P=bar))[^\\\n])*)(?P=bar)(?P<all>g?))"
)
_PIECE = re.compile(r"\\.|.")
_CONTROLS = {"\\n": "\n", "\\t": "\t"}


@dataclass(frozen=True)
class Sed:
    path: str
    script: str

    def applied(self, text: str) -> str | None:
        """None where the script is more than one deletion of lines, or one substitution with no repetition or class."""
        if not (found := _SCRIPT.fullmatch(self.script)):
            return None
        lines = re.findall(r"[^\n]*\n|[^\n]+", text)
        first = int(found["first"] or 1)
        chosen = range(first - 1, max(first, int(found["last"] or found["first"] or len(lines))))
        if not found["bar"]:
            return "".join(line for number, line in enumerate(lines) if number not in chosen)
        old, new = _pattern(found["old"], found["bar"]), _replacement(found["new"])
        if old is None or new is None:
            return None

        def changed(line: str) -> str:
            body = line.removesuffix("\n")
            return old.sub(lambda _: new, body, count=0 if found["all"] else 1) + line[len(body) :]

        return "".join(changed(line) if number in chosen else line for number, line in enumerate(lines))


def parse(command: str) -> Sed | None:
    """Of a command that is nothing but `sed -i SCRIPT FILE`, with nothing for the shell to expand."""
    found = re.fullmatch(r"""sed -i ('[^']*'|"[^"$`]*") ([\w./-]+)""", command)
    try:
        return Sed(found[2], shlex.split(found[1])[0]) if found else None
    except ValueError:
        return None


def _pattern(old: str, bar: str) -> re.Pattern[str] | None:
    pieces, parts = _PIECE.findall(old), []
    for place, piece in enumerate(pieces):
        if piece == "." or (piece == "^" and not place) or (piece == "$" and place == len(pieces) - 1):
            parts.append(piece)
        elif piece == "[" or (piece == "*" and place) or (len(piece) > 1 and piece[1] not in f".*[]^$\\/{bar}"):
            return None
        else:
            parts.append(re.escape(piece[-1]))
    return re.compile("".join(parts))


def _replacement(new: str) -> str | None:
    pieces = _PIECE.findall(new)
    if any(piece == "&" or (piece[1:].isalnum() and piece not in _CONTROLS) for piece in pieces):
        return None
    return "".join(_CONTROLS.get(piece, piece[-1]) for piece in pieces)
