"""The two ways in which tfrl fails. An agent's failure is neither: it is an episode with a low reward."""

import difflib
from collections.abc import Iterable


class InputError(Exception):
    """What the user gave is wrong. The message names the file, line or field, and the cause. Exit status 2."""


class RunError(Exception):
    """The machine or the run failed. Exit status 1."""


def did_you_mean(name: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence to append to an error, with a space before it, or "" if no known name is close."""
    close = difflib.get_close_matches(name, list(known), n=1, cutoff=cutoff)
    return f" Did you mean {close[0]!r}?" if close else ""
