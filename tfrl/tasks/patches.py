"""Applies, makes and reverses patches, on files in memory. A patch may come from the agent."""

import dataclasses
import difflib
import hashlib
import re
from collections.abc import Iterator, Mapping

from tfrl.tasks import layout
from tfrl.tasks.patch_text import LONGEST, FilePatch, Hunk, PatchError, parse, render, split_lines

__all__ = ["PatchError", "apply", "diff", "reverse", "written"]

_FUZZ = 5  # SWE-bench's harness falls back on `patch --fuzz=5`.
_MOST_WORK = 4 * LONGEST  # A short patch can copy or search a long file again and again.
_BINARY = re.compile("[\0\ud800-\udfff]")


def apply(files: Mapping[str, str], patch: str) -> dict[str, str]:
    """All the files, after the patch. A hunk may have moved, and its outer context and line ends may differ."""
    result, work = dict(files), 0
    parts = parse(patch)
    for part in parts:  # First, since one file may be renamed to what another was called.
        if part.moved == "rename" and part.old:
            result.pop(part.old, None)
    for part in parts:
        path = part.new if not part.moved and part.new in result else part.old
        source = files if part.moved else result
        if (part.old is None or part.moved) and result.get(part.new or ""):
            raise PatchError(f"the patch creates {part.new}, which exists")
        if path is not None and path not in source:
            if part.moved or not part.new or [hunk.start for hunk in part.hunks] != [0] or _side(part.hunks[0], "+"):
                raise PatchError(f"the patch changes {path}, which does not exist")
            path = part.new  # `diff -N` writes a new file as a change to an empty one.
        before = source.get(path or "", "")
        after = _binary(before, *part.binary[0]) if part.binary else _patched(before, part)
        work += len(after) + len(before) * (1 + len(part.hunks) // 100)
        if work > _MOST_WORK:
            raise PatchError("the patch is too large to apply")
        if part.new is not None:
            result[part.new if part.moved or path is None else path] = after
        elif after:
            raise PatchError(f"the patch deletes {path}, which has other lines than it shows")
        else:
            del result[path or ""]
    return result


def diff(before: Mapping[str, str], after: Mapping[str, str]) -> str:
    """A patch that `git apply` takes. It can be saved as UTF-8, whatever the files hold."""
    paths = sorted(path for path in {*before, *after} if before.get(path) != after.get(path))
    return "".join(line for path in paths for line in render(_compare(path, before.get(path), after.get(path))))


def reverse(patch: str) -> str:
    """The patch that undoes `patch`."""
    return "".join(line for part in reversed(parse(patch)) for line in render(_reversed(part)))


def written(patch: str) -> list[str]:
    """The files that a patch changes or creates, in its order."""
    return list(dict.fromkeys(part.new for part in parse(patch) if part.new))


def _reversed(part: FilePatch) -> FilePatch:
    if part.moved == "copy" or len(part.binary) == 1:
        raise PatchError(f"the change to {part.new} cannot be reversed")
    signs = {" ": " ", "-": "+", "+": "-"}
    hunks = [Hunk(h.new_start, h.start, [signs[line[0]] + line[1:] for line in h.lines]) for h in part.hunks]
    index = "..".join(reversed(part.index.split("..")))
    return dataclasses.replace(part, old=part.new, new=part.old, hunks=hunks, index=index, binary=part.binary[::-1])


def _compare(path: str, before: str | None, after: str | None) -> FilePatch:
    part = FilePatch(None if before is None else path, None if after is None else path)
    if _BINARY.search(before or "") or _BINARY.search(after or ""):
        part.index = f"{_blob_hash(before)}..{_blob_hash(after)}"
        part.binary = [("literal", layout.encode(text or "")) for text in (after, before)]
        return part
    old, new = split_lines(before or ""), split_lines(after or "")
    for group in difflib.SequenceMatcher(None, old, new).get_grouped_opcodes():
        hunk = Hunk(group[0][1], group[0][3], [])
        for tag, start, end, new_start, new_end in group:
            hunk.lines.extend((" " if tag == "equal" else "-") + line for line in old[start:end])
            hunk.lines.extend("+" + line for line in new[new_start:new_end] if tag != "equal")
        part.hunks.append(hunk)
    return part


def _blob_hash(text: str | None) -> str:
    data = layout.encode(text or "")
    return "0" * 40 if text is None else hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def _side(hunk: Hunk, without: str) -> list[str]:
    return [line[1:] for line in hunk.lines if line[0] != without]


class _Text:
    """A file in which each distinct line is one character, so that `str.find` looks for a run of lines."""

    def __init__(self, lines: list[str]) -> None:
        self._letters: dict[str, str] = {}
        self._text = "".join(
            self._letters.setdefault(line.rstrip("\r\n"), chr(min(len(self._letters) + 1, 0x10FFFF))) for line in lines
        )

    def nearest(self, lines: list[str], guess: int) -> int | None:
        wanted = "".join(self._letters.get(line.rstrip("\r\n"), "\0") for line in lines)
        guess = min(guess, len(self._text))
        places = (self._text.find(wanted, guess), self._text.rfind(wanted, 0, guess + len(wanted)))
        return min((place for place in places if place >= 0), key=lambda place: abs(place - guess), default=None)


def _patched(before: str, part: FilePatch) -> str:
    lines = split_lines(before)
    text, result, at = _Text(lines), [], 0
    for start, body in sorted((_place(text, lines, hunk, part) for hunk in part.hunks), key=lambda found: found[0]):
        if start < at:
            raise PatchError(f"two hunks for {part.old} change the same lines")
        result += lines[at:start]
        at = start
        for line in body:
            if line[0] != "-":
                result.append(lines[at] if line[0] == " " else line[1:])
            at += line[0] != "+"
    result += lines[at:]
    return "".join([line if line.endswith("\n") else line + "\n" for line in result[:-1]] + result[-1:])


def _place(text: _Text, lines: list[str], hunk: Hunk, part: FilePatch) -> tuple[int, list[str]]:
    """Where a hunk's first change goes, and the hunk without its outer context."""
    changed = [at for at, line in enumerate(hunk.lines) if line[0] != " "] or [0]
    lead, trail, old = changed[0], len(hunk.lines) - 1 - changed[-1], _side(hunk, "+")
    body = hunk.lines[lead : changed[-1] + 1]
    at_end = lead and not trail and lines[len(lines) - len(old) :] == old
    for fuzz in range(_FUZZ + 1):
        skipped = min(fuzz, lead)
        wanted = old[skipped : len(old) - min(fuzz, trail)]
        found = text.nearest(wanted, len(lines) if at_end else hunk.start + skipped)
        if found is None:
            continue
        if wanted and wanted[0][-2:] != "\r\n" and lines[found][-2:] == "\r\n":
            body = [re.sub(r"(?<!\r)\n", "\r\n", line) for line in body]
        return found + lead - skipped, body
    raise PatchError(f"the hunk at line {hunk.start + 1} of {part.old} does not match the file")


def _binary(before: str, kind: str, data: bytes) -> str:
    if kind == "delta":
        source, built = layout.encode(before), bytearray()
        try:
            for piece in _delta(source, iter(data)):
                built += piece
                if len(built) > LONGEST:
                    raise PatchError("a binary file in the patch is too large")
        except RuntimeError as error:  # The data ran out inside the generator.
            raise PatchError("the binary data in the patch is cut off") from error
        data = bytes(built)
    return data.decode("utf-8", "surrogateescape")


def _delta(source: bytes, data: Iterator[int]) -> Iterator[bytes]:
    """Git's delta format: two sizes, and then orders to insert bytes or to copy a range of the source."""
    for _ in range(2):
        while next(data) & 0x80:
            pass
    for order in data:
        if order & 0x80:
            fields = bytes([next(data) if order >> bit & 1 else 0 for bit in range(7)])
            start, size = int.from_bytes(fields[:4], "little"), int.from_bytes(fields[4:], "little")
            yield source[start : start + (size or 0x10000)]
        else:
            yield bytes([next(data) for _ in range(order)])
