"""The command that runs benchmarks."""

from tfrl.cli.command import Command

COMMANDS: dict[str, Command] = {}
