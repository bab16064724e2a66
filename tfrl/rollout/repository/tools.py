"""Looking and editing by the line. A place is `PATH:LINE`, where the path may be cut to an end that no other has."""

import re
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass

from tfrl.episode import Parameter, ToolSpec
from tfrl.grading.languages import known, outline
from tfrl.rollout.tools import Outcome, Workspace
from tfrl.sandbox.protocol import PathError
from tfrl.tasks import layout, places
from tfrl.tasks.patch_text import split_lines

_PLACE = re.compile(r"(.*?)(?::(\d{1,9})(?:-(\d{1,9}))?)?:?", re.DOTALL)
_WHERE = "PATH:LINE"


def _find(place: str, files: Mapping[str, str]) -> tuple[str, int, int]:
    """The path, and the first and last line, which are 0 where the place has none."""
    parts = _PLACE.fullmatch(place)
    assert parts
    paths, first, last = places.meant(parts[1], files), int(parts[2] or 0), int(parts[3] or parts[2] or 0)
    if not paths:
        raise FileNotFoundError(parts[1])
    if len(paths) > 1:
        raise PathError(f"{len(paths)} paths end so, such as {paths[0]}. Give more of it.")
    count = len(split_lines(files[paths[0]]))
    if parts[2] and not (1 <= first <= count and first <= last):
        raise PathError(f"the file has the lines 1 to {count}.")
    return paths[0], first, min(last, count)


@dataclass(frozen=True)
class View:
    replayable = False
    spec = ToolSpec(
        "view",
        "Shows the code around a line, a range of lines, or a function or class.",
        (Parameter("place", "PATH:LINE, PATH:FIRST-LAST, PATH or a name such as Class.method."),),
    )
    around: int = 10  # Lines on either side of a place.
    most_lines: int = 100  # The most to show in one call.

    async def run(self, args: Mapping[str, str], workspace: Workspace) -> Outcome:
        files = await workspace.files()
        if defined := _defined(args["place"], files):
            if len(defined) > 1:
                return Outcome(_hits([(path, lines[0]) for path, lines in defined], files, 10), overwrote={})
            path, lines = defined[0]
        else:
            path, first, last = _find(args["place"], files)
            lines = list(range(first or 1, (last or len(split_lines(files[path]))) + 1))
            if first and first == last:
                lines = places.window(files[path], first, self.around)
        more = f"\n... and so on to line {lines[-1]}." if len(lines) > self.most_lines else ""
        return Outcome(places.listing(path, lines[: self.most_lines], files) + more, overwrote={})


def _defined(name: str, files: Mapping[str, str]) -> list[tuple[str, list[int]]]:
    if not all(map(str.isidentifier, name.split("."))) or places.meant(name, files):
        return []
    word = name.rpartition(".")[2]
    mention = re.compile(rf"\b(?:def|class) +{word}\b")
    return [
        (path, list(lines))
        for path, text in files.items()
        if word in text and (mention.search(text) or _is_other_code(path))
        for qualified, lines in outline.spans(path, text)
        if f".{qualified}".endswith(f".{name}")
    ]


def _is_other_code(path: str) -> bool:
    return any(language.is_code(path) for language in known.LANGUAGES)


def _rank(path: str) -> tuple[bool, bool]:
    """Code comes first, then tests."""
    if known.of_path(path):
        return False, not _is_other_code(path)
    return not path.endswith(".py"), layout.is_test_file(path)


@dataclass(frozen=True)
class Search:
    replayable = False
    spec = ToolSpec("search", "Lists the lines that hold some text, code before tests and docs.", (Parameter("text"),))
    most_hits: int = 30  # The most lines to list.

    async def run(self, args: Mapping[str, str], workspace: Workspace) -> Outcome:
        files, wanted = await workspace.files(), args["text"]
        if not wanted.strip():
            return Outcome("Error: there is no text to search for.", "bad_arguments")
        paths = [path for path, text in files.items() if wanted in text and "\0" not in text]
        paths.sort(key=_rank)
        found = [(path, n) for path in paths for n, line in enumerate(split_lines(files[path]), 1) if wanted in line]
        return Outcome(_hits(found, files, self.most_hits) or "No line holds it.", overwrote={})


def _hits(found: list[tuple[str, int]], files: Mapping[str, str], most: int) -> str:
    more = [f"... and {len(found) - most} more."] * (len(found) > most)
    return "\n".join([*(places.cited(path, line, files) for path, line in found[:most]), *more])


@dataclass(frozen=True)
class Replace:
    replayable = False
    spec = ToolSpec(
        "replace",
        "Replaces a piece of text on one line, or in a range of lines.",
        (
            Parameter("place", "PATH:LINE or PATH:FIRST-LAST."),
            Parameter("old", "Text that occurs once there."),
            Parameter("new", "What replaces it."),
        ),
    )

    async def run(self, args: Mapping[str, str], workspace: Workspace) -> Outcome:
        files = await workspace.files()
        path, first, last = _find(args["place"], files)
        if not first or not args["old"]:
            return Outcome(f"Error: replace needs {_WHERE}, and old text that is not empty.", "bad_arguments")
        lines = split_lines(files[path])
        text = "".join(lines[first - 1 : last])
        results = places.replaced(text, _ended(args["old"], text), _ended(args["new"], text))
        if len(results) != 1:
            cause = f"occurs {len(results)} times" if results else "does not occur"
            return Outcome(f"Error: the old text {cause} there.", "edit_failed")
        if results[0] == text:
            return Outcome("Error: the new text is the old text.", "edit_failed")
        lines[first - 1 : last] = results
        return await _written(path, "".join(lines), files, workspace)


@dataclass(frozen=True)
class Insert:
    replayable = False
    spec = ToolSpec(
        "insert",
        "Adds lines before a line, or after the imports of a file.",
        (
            Parameter("place", "PATH:LINE, or PATH alone for an import."),
            Parameter("text", "If its first line is not indented, it all gets the indentation of that line."),
        ),
    )

    async def run(self, args: Mapping[str, str], workspace: Workspace) -> Outcome:
        files, text = await workspace.files(), args["text"].rstrip("\r\n") + "\n"
        path, line, _ = _find(args["place"], files)
        lines = split_lines(files[path])
        above = line - 1 if line else places.after_imports(files[path])
        if line and not text[0].isspace():
            text = textwrap.indent(text, re.split(r"[^ \t]", lines[above], maxsplit=1)[0])
        if above and not lines[above - 1].endswith("\n"):
            text = f"\n{text}"
        lines.insert(above, _ended(text, files[path]))
        return await _written(path, "".join(lines), files, workspace)


def _ended(text: str, like: str) -> str:
    """With the line ends of the file that it goes into."""
    return re.sub(r"\r?\n", "\r\n", text) if "\r\n" in like else text


async def _written(path: str, text: str, files: Mapping[str, str], workspace: Workspace) -> Outcome:
    await workspace.sandbox.write(path, layout.encode(text))
    return Outcome("Edited.", overwrote={path: files[path]})


@dataclass(frozen=True)
class Reset:
    replayable = False
    spec = ToolSpec("reset", "Takes back every change to the files that the task started with.")

    async def run(self, args: Mapping[str, str], workspace: Workspace) -> Outcome:
        files = await workspace.files()
        changed = {path: files.get(path) for path, text in workspace.start.items() if files.get(path) != text}
        if not changed:
            return Outcome("Error: no file has changed.", "edit_failed")
        for path in changed:
            await workspace.sandbox.write(path, layout.encode(workspace.start[path]))
        return Outcome("Reset.", overwrote=changed)
