"""The commands that check tasks and grade samples."""

from tfrl.cli.command import Command

COMMANDS: dict[str, Command] = {}
