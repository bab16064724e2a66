"""The text of a patch: unified diffs, with git's extensions for new, deleted, renamed and binary files."""

import base64
import codecs
import re
import zlib
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

LONGEST = 32 * 2**20  # Of a patch, and of a binary file in it.

_RANGES = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@")
_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*)"')
_HEADERS = ("old mode ", "new mode ", "index ", "similarity index ", "dissimilarity index ")
_LENGTHS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"  # Of one line of binary data, from 1.


class PatchError(ValueError):
    """A patch is malformed, or does not fit the files."""


@dataclass(frozen=True)
class Hunk:
    start: int  # Counted from 0, in the old text ...
    new_start: int  # ... and in the new.
    lines: list[str]  # Each begins with " ", "-" or "+". The last line of a file may lack its newline.


@dataclass
class FilePatch:
    old: str | None  # None for a file that is created, ...
    new: str | None  # ... or deleted.
    hunks: list[Hunk] = field(default_factory=list)
    moved: str = ""  # "rename" or "copy".
    index: str = ""  # The hashes of both versions, which git demands of a binary file.
    binary: list[tuple[str, bytes]] = field(default_factory=list)  # "literal" or "delta", forwards and then back.


def split_lines(text: str) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def parse(patch: str) -> list[FilePatch]:
    """Text around and between the files is passed over, as `git apply` and `patch` do."""
    if len(patch) > LONGEST:
        raise PatchError(f"the patch is longer than {LONGEST >> 20} MB")
    if re.search(r"^(?:\+\+\+ |diff --git ).*\r$", patch, re.MULTILINE):  # The patch itself was saved with CRLF.
        patch = patch.replace("\r\n", "\n")
    lines, found = deque(split_lines(patch.removeprefix("\ufeff").removesuffix("\n") + "\n")), []
    headers = 0
    while lines:
        if lines[0].startswith("diff --git ") or _at_names(lines):
            headers += 1
            if part := _file(lines):
                found.append(part)
        elif _RANGES.match(line := lines.popleft()):
            raise PatchError(f"the hunk {line.strip()[:80]!r} follows no file's header, or a hunk with wrong counts")
    if patch.strip() and not headers:
        raise PatchError("the text is no unified diff")
    return found


def _at_names(lines: deque[str]) -> bool:
    return len(lines) > 1 and lines[0].startswith("--- ") and lines[1].startswith("+++ ")


def _file(lines: deque[str]) -> FilePatch | None:
    """None for a binary file whose content the patch leaves out."""
    part = _git_header(lines) if lines[0].startswith("diff --git ") else FilePatch("", "")
    if lines and lines[0].startswith("Binary files "):
        return None
    if lines and lines[0] == "GIT binary patch\n":
        lines.popleft()
        while lines and lines[0].startswith(("literal ", "delta ")) and len(part.binary) < 2:
            part.binary.append(_binary(lines))
    elif _at_names(lines) and ((len(lines) > 2 and lines[2].startswith("@@")) or part.old == ""):
        old, new = _name(lines.popleft()[4:-1]), _name(lines.popleft()[4:-1])
        if not part.moved:
            part.old, part.new = old, new
        while lines and lines[0].startswith("@@"):
            part.hunks.append(_hunk(lines))
        if not part.hunks:
            raise PatchError(f"the patch has no hunk for {new or old}")
    if not part.old and not part.new:
        raise PatchError("a header of the patch names no file")
    for path in (part.old, part.new):
        if path is not None and ("\0" in path or not {"", ".", "..", ".git"}.isdisjoint(path.lower().split("/"))):
            raise PatchError(f"the path {path[:200]!r} is not inside the workspace")
    return part


def _git_header(lines: deque[str]) -> FilePatch:
    names = lines.popleft().removeprefix("diff --git ")[:-1]
    name = _name(names[len(names) // 2 + 1 :]) or ""  # Both names are equal, unless later lines give them.
    part = FilePatch(name, name)
    while lines:
        line = lines[0][:-1]
        if moved := re.fullmatch(r"(rename|copy) (from|to) (.*)", line):
            part.moved = moved[1]
            setattr(part, "old" if moved[2] == "from" else "new", _unquote(moved[3]))
        elif line.startswith("new file mode "):
            part.old = None
        elif line.startswith("deleted file mode "):
            part.new = None
        elif line.startswith("index "):
            part.index = line.split(" ")[1]
        elif not line.startswith(_HEADERS):
            break
        lines.popleft()
    return part


def _name(text: str) -> str | None:
    """A path without its first folder, as with `-p1`."""
    path = _unquote(text if text.startswith('"') else text.split("\t")[0])
    return None if path == "/dev/null" else path.split("/", 1)[-1]


def _unquote(text: str) -> str:
    if not (quoted := _QUOTED.match(text)):
        return text
    try:
        return codecs.decode(quoted[1].encode(), "unicode_escape").encode("latin-1").decode("utf-8", "surrogateescape")
    except UnicodeError as error:
        raise PatchError(f"the path {text[:200]} is badly quoted") from error


def _hunk(lines: deque[str]) -> Hunk:
    header = lines.popleft().strip()[:80]
    if not (ranges := _RANGES.match(header)):
        raise PatchError(f"the hunk {header!r} lacks its line numbers")
    start, old, new_start, new = (int(number or 1) for number in ranges.groups())
    hunk = Hunk(max(0, start - bool(old)), max(0, new_start - bool(new)), [])
    while old or new:
        if not lines and old == new <= 3:
            break  # Blank lines of context were stripped from the end of the patch.
        line = lines.popleft() if lines else ""
        line = " " + line if line in ("\n", "\r\n") or line.startswith("\t") else line
        old, new = old - line.startswith((" ", "-")), new - line.startswith((" ", "+"))
        if not line.startswith((" ", "-", "+")) or old < 0 or new < 0:
            raise PatchError(f"the hunk {header!r} has other lines than it counts")
        if lines and lines[0].startswith("\\"):
            lines.popleft()
            line = line[:-1]
        hunk.lines.append(line)
    while lines and lines[0] == "\n":
        lines.popleft()
    return hunk


def _binary(lines: deque[str]) -> tuple[str, bytes]:
    kind, packed, inflater = lines.popleft().split(" ")[0], bytearray(), zlib.decompressobj()
    try:
        while lines and (line := lines.popleft()[:-1]):
            packed += base64.b85decode(line[1:])[: _LENGTHS.index(line[0]) + 1]
        data = inflater.decompress(packed, min(LONGEST, 2**16 + 200 * len(packed)))
    except (ValueError, zlib.error) as error:
        raise PatchError("the binary data in the patch is damaged") from error
    if not inflater.eof:
        raise PatchError("the binary data in the patch is cut off or too large")
    return kind, data


def render(part: FilePatch) -> Iterator[str]:
    yield f"diff --git {_quote(f'a/{part.old or part.new}')} {_quote(f'b/{part.new or part.old}')}\n"
    if part.old is None or part.new is None:
        yield f"{'new' if part.old is None else 'deleted'} file mode 100644\n"
    elif part.moved:
        yield f"{part.moved} from {_quote(part.old)}\n{part.moved} to {_quote(part.new)}\n"
    if part.binary:
        yield f"index {part.index}\nGIT binary patch\n"
    for kind, data in part.binary:
        packed = zlib.compress(data)
        yield f"{kind} {len(data)}\n"
        for chunk in (packed[at : at + len(_LENGTHS)] for at in range(0, len(packed), len(_LENGTHS))):
            yield f"{_LENGTHS[len(chunk) - 1]}{base64.b85encode(chunk, pad=True).decode()}\n"
        yield "\n"
    if part.hunks:
        yield f"--- {_quote(f'a/{part.old}') if part.old else '/dev/null'}\n"
        yield f"+++ {_quote(f'b/{part.new}') if part.new else '/dev/null'}\n"
    for hunk in part.hunks:
        old, new = (sum(line[0] != other for line in hunk.lines) for other in "+-")
        yield f"@@ -{hunk.start + bool(old)},{old} +{hunk.new_start + bool(new)},{new} @@\n"
        yield from (line if line[-1] == "\n" else f"{line}\n\\ No newline at end of file\n" for line in hunk.lines)


def _quote(path: str) -> str:
    if re.fullmatch(r"[!#-\[\]-~]+", path):
        return path
    data = path.encode("utf-8", "surrogateescape")
    return '"' + "".join(chr(b) if 32 <= b < 127 and chr(b) not in '"\\' else f"\\{b:03o}" for b in data) + '"'
