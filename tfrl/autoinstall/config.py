"""The settings of an install and of its verification."""

import dataclasses
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from tfrl.bounds import Bounded, PositiveShare
from tfrl.errors import InputError
from tfrl.grading.languages import known
from tfrl.sandbox.protocol import Limits

Seconds = Annotated[float, Meta(ge=0.1, le=1e6)]

# For one command: a build, or one run of all the tests.
LIMITS = Limits(
    cpu_seconds=900.0,
    wall_seconds=900.0,
    memory_mb=8192,
    processes=1024,
    disk_mb=8192,
    output_bytes=65_536,
    file_bytes=1 << 24,
)


@dataclass(frozen=True)
class InstallConfig(Bounded):
    python: str = ""  # The interpreter to build on. By default tfrl's own, unless the project needs another.
    wheels: str = ""  # A folder to install from, in place of the index. No command then has the network.
    test_command: str = ""  # In place of the one that the project's files suggest.
    min_passing: PositiveShare = 0.8  # The share of tests, not counting skips, that must pass.
    repeats: Annotated[int, Meta(ge=2)] | None = None  # Runs of the tests. By default 12, or down to 2 if slow.
    test_seconds: Seconds = 20.0  # A test of pytest that takes longer is stopped, and left out.
    suite_seconds: Seconds = 600.0  # Nor is one begun after so long in a run, or 40% of it in slow and failing tests.
    generated: tuple[str, ...] = ()  # Patterns of the project's files that an install may write, as `*_pb2.py`.
    limits: Limits = dataclasses.field(default=LIMITS)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.test_command and "pytest" not in self.test_command and not known.of_command(self.test_command):
            raise InputError(
                f"test_command is {self.test_command!r}; it must run pytest, which runs unittest's tests too, "
                "or node --test, mocha, tape, jest or vitest"
            )
        for name, value in dataclasses.asdict(self.limits).items():
            if not 0 < value <= (1e6 if name.endswith("seconds") else 2**40):
                raise InputError(f"limits.{name} is {value}; it must be positive and finite")
