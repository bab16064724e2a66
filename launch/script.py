"""What the launch scripts share: three flags, logs, and tfrl's exit statuses."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from absl import app, flags

from tfrl import storage
from tfrl.errors import InputError, RunError

BAD_INPUT = 2

WORKDIR = flags.DEFINE_string("workdir", None, "Where everything is kept. The same command resumes it.")
SET = flags.DEFINE_multi_string("set", [], "Overrides a field of the recipe, as a.b=value.")
DRY_RUN = flags.DEFINE_boolean("dry_run", False, "Prints the commands, and runs none.")


def run(main: Callable[[list[str]], None]) -> NoReturn:
    """Calls `main` with the words that are not flags."""
    try:
        app.run(main, flags_parser=_parse)
    except (InputError, RunError) as error:
        say(str(error))
        sys.exit(BAD_INPUT if isinstance(error, InputError) else 1)
    except KeyboardInterrupt:
        say("interrupted")
        sys.exit(1)


def required(flag: flags.FlagHolder[str | None]) -> str:
    if not flag.value:
        raise InputError(f"--{flag.name} is needed. See --help")
    return flag.value


def say(text: str) -> None:
    print(f"launch: {text}", file=sys.stderr, flush=True)


def start_log(log: Path) -> int:
    """Makes sure that output can be added to it, and gives the offset at which that will start."""
    try:
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("ab") as file:
            return file.tell()
    except OSError as error:
        raise InputError(f"cannot write {log}: {error.strerror}") from error


def complaint(log: Path, start: int) -> str:
    """Why a run failed, from what it wrote after the offset `start`: tfrl's own message, or else the last line."""
    last = ""
    for line, end in storage.lines_backwards(log):
        if end <= start:
            break
        text = line.decode(errors="replace").strip()
        if text.startswith("tfrl: "):
            return text.removeprefix("tfrl: ")
        last = last or text
    return f"its last output was {last!r}" if last else "it wrote nothing"


def _parse(argv: list[str]) -> list[str]:
    try:
        return flags.FLAGS(argv)[1:]
    except flags.Error as error:
        raise InputError(f"{error}. See --help") from None
