"""Terminus shows one screen after a batch of keystrokes. This finds each command's part of it."""

import re
from collections.abc import Sequence

_HEADING = re.compile(r"^(New Terminal Output|Current Terminal Screen):\n", re.MULTILINE)
_PROMPT = re.compile(r"^(?:\(\S+\) )?(?:[\w.-]+@[\w.-]+:[^\n#$]*|bash-[\d.]+)[#$](?: |$)(.*)\n?", re.MULTILINE)
_COMPARED = 40  # Characters of a command, since the screen wraps long lines.


def outputs(screen: str, commands: Sequence[str]) -> list[str | None] | None:
    """None if it is no screen. A command's own output is None where the screen does not show it."""
    if not (heading := _HEADING.search(screen)):
        return None
    before, *parts = _PROMPT.split(screen[heading.end() :])
    shown = list(zip(parts[::2], parts[1::2], strict=True))
    found: list[str | None] = []
    for command in reversed(commands):  # From the end, since an old screen may show the same command too.
        typed = command.strip().partition("\n")[0][:_COMPARED].strip()
        place = next((n for n in reversed(range(len(shown))) if typed and shown[n][0].startswith(typed)), None)
        found.append(None if place is None else shown[place][1].rstrip())
        shown = shown[:place]
    if found == [None] and heading[1] == "New Terminal Output":
        return [(before + "".join(parts[1::2])).strip()]
    return found[::-1]
