"""Finds the language of a stored environment, a test command or a file."""

from tfrl.errors import InputError
from tfrl.grading.languages.javascript.language import JavaScript
from tfrl.grading.languages.protocol import Language

PYTHON = "python"
LANGUAGES: tuple[Language, ...] = (JavaScript(),)


def named(name: str) -> Language | None:
    """None for Python."""
    language = next((each for each in LANGUAGES if each.name == name), None)
    if language is None and name != PYTHON:
        raise InputError(f"an environment is in {name!r}, which this version of tfrl does not know")
    return language


def of_command(command: str) -> Language | None:
    return next((each for each in LANGUAGES if each.runs(command)), None)


def of_path(path: str) -> Language | None:
    return next((each for each in LANGUAGES if each.is_source(path)), None)


def function_of(test: str) -> str:
    """A test's id without pytest's parameters. In other languages, a bracket is part of the name."""
    return test if of_path(test.partition("::")[0]) else test.partition("[")[0]
