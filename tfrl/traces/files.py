"""Finds trace files, and tells their formats from their content. It holds one trace at a time."""

import contextlib
import gzip
import io
import itertools
import json
import logging
import zlib
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from tfrl.errors import InputError
from tfrl.traces.formats import atif, claude_code, codex, messages, swe_agent
from tfrl.traces.recording import Recording, text_of, unpacked

_log = logging.getLogger(__name__)

_LARGEST = 512 * 2**20  # Characters of one trace.
_FORMATS = "SWE-agent, mini-swe-agent, Claude Code, Codex, ATIF, or a list of OpenAI's or Anthropic's messages"
_ROWS_TRIED = 20  # After a first row that is no trace, to tell a file of traces from one of events.
_OUTCOMES = ("solved", "resolved", "success")
_LISTS = ("messages", "trajectory", "history", "input")


def recordings(paths: Sequence[str | Path], but: Collection[Path] = ()) -> Iterator[tuple[str, Recording]]:
    """Each with a name. A file that is no trace is refused where it was named, and skipped where it is in a folder."""
    for path in map(Path, paths):
        if not path.is_dir():
            yield from _named(path)
            continue
        found = False
        for file in sorted(each for each in path.rglob("*") if each.is_file() and each.resolve() not in but):
            try:
                hidden = file.name[0] == "." or ".git" in file.relative_to(path).parts
                for each in () if hidden or is_annotated(file) else _named(file):
                    found = True
                    yield each
            except InputError as error:
                _log.warning("Skipped: %s", error)
        if not found:
            raise InputError(f"the folder {path} holds no trace. tfrl reads {_FORMATS}")


def is_annotated(path: Path) -> bool:
    """Whether tfrl wrote it."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        return file.read(32).startswith(b'{"format_version"')
    return False


def _named(path: Path) -> Iterator[tuple[str, Recording]]:
    """A file's second and later traces are named `path#2` and so on."""
    number = 0
    try:
        with path.open("rb") as raw:
            data: Any = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            text = io.TextIOWrapper(data, json.detect_encoding(data.peek(4)[:4]), errors="replace")
            for number, recording in enumerate(_in_rows(_rows(text, path), path), 1):
                yield str(path) + f"#{number}" * (number > 1), recording
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    if not number:
        raise InputError(f"{path} is no trace. tfrl reads {_FORMATS}")


def _lines(text: io.TextIOWrapper, path: Path) -> Iterator[str]:
    try:
        yield from iter(lambda: text.readline(_LARGEST), "")
    except EOFError:
        _log.warning("%s is cut off, and its end is left out", path)


def _rows(text: io.TextIOWrapper, path: Path) -> Iterator[Any]:
    """Those of JSON Lines, or the one value of a file of JSON."""
    lines = ((number, line) for number, line in enumerate(_lines(text, path), 1) if line.strip())
    for position, (number, line) in enumerate(lines):
        try:
            yield json.loads(line, strict=False)
        except (ValueError, RecursionError):
            if position:
                _log.warning("%s, line %d, is cut off or no JSON, and is left out", path, number)
                continue
            try:
                yield json.loads("\n" * (number - 1) + line + text.read(_LARGEST), strict=False)
            except (ValueError, RecursionError) as error:
                raise InputError(f"{path} is no trace, since it is not valid JSON: {error}") from None


def _in_rows(rows: Iterator[Any], path: Path, first: int = 1) -> Iterator[Recording]:
    """Rows are whole traces, or else the events of one."""
    for number, row in enumerate(rows, first):
        found = list(_in_rows(iter(row), path)) if isinstance(row, list) else _in_document(row)
        if number == 1 and not found and not isinstance(row, list):
            ahead = list(itertools.islice(rows, _ROWS_TRIED))
            if any(map(_in_document, ahead)):
                _log.warning("%s, row 1, is no trace, and is left out", path)
                yield from _in_rows(itertools.chain(ahead, rows), path, first=2)
            else:
                yield from _in_events([row, *ahead, *rows])
            return
        if number > 1 and not found:
            _log.warning("%s, row %d, is no trace, and is left out", path, number)
        yield from found


def _in_document(document: Any) -> list[Recording]:
    found = _read(document) if isinstance(document, dict) else []
    for recording in found:
        outcomes = (document.get(name) for name in _OUTCOMES)
        recording.solved = next((bool(outcome) for outcome in outcomes if outcome in (0, 1)), None)
    return found


def _read(document: dict[str, Any]) -> list[Recording]:
    if atif.recognizes(document):
        return [atif.read(document)]
    if swe_agent.recognizes(document):
        return [swe_agent.read(document)]
    for name in _LISTS:
        rows = unpacked(document.get(name))
        if isinstance(rows, list) and messages.recognizes(rows):
            mini = str(document.get("trajectory_format")).startswith("mini-swe-agent")
            recording = messages.read(rows, "mini-swe-agent" if mini else "messages")
            recording.system = recording.system or text_of(document.get("system"))
            return [recording]
    return []


def _in_events(rows: list[Any]) -> list[Recording]:
    if codex.recognizes(rows):
        return [codex.read(rows)]
    if claude_code.recognizes(rows):
        return claude_code.read(rows)
    return [messages.read(rows)] if messages.recognizes(rows) else []
