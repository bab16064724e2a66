"""What a language gives to `autoinstall`, to `synth` and to the grader. A test's id is `FILE::NAME`."""

from collections.abc import Callable, Collection, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from tfrl.sandbox.protocol import Access

Files = Mapping[str, str]


@dataclass(frozen=True)
class Plan:
    """One way to set a project up, and to run its tests."""

    steps: tuple[str, ...]
    command: str
    files: Mapping[str, str | None] = field(default_factory=dict)  # They replace the project's own during the steps.


@dataclass(frozen=True)
class Outcome:
    installed: bool
    output: str  # Of the step that failed, or else of the tests with their errors.
    passed: int = 0
    failed: int = 0

    @property
    def clean(self) -> bool:
        return bool(self.passed) and not self.failed


class Toolchain(Protocol):
    """The machine's own tools, as an install sees them."""

    version: str
    readable: tuple[str, ...]
    activate: str
    access: Access | None  # To a relay of the registry.

    @property
    def failures(self) -> Sequence[str]:
        """Why each request that got no answer from the registry did not."""
        ...


@dataclass(frozen=True)
class Grammar:
    """The names of tree-sitter's nodes that faults are put into. Fields have the names that most grammars share."""

    load: Callable[[str], object]  # What `tree_sitter.Language` takes, for a file's path.
    functions: frozenset[str]
    classes: frozenset[str]
    block: str
    operations: frozenset[str]  # With an `operator`.
    operators: Mapping[str, Mapping[str, tuple[str, ...]]]  # By kind of fault: what each may become.
    texts: frozenset[str]  # Literals on which another arithmetic operator would be absurd.
    number: str
    conditionals: frozenset[str]  # With a `condition`.
    negation: str
    statement: str  # That holds an expression, ...
    effects: frozenset[str]  # ... and the expressions for which it can be left out.
    call: str
    member: str
    name: str
    untouched: frozenset[str]  # No fault goes into these.
    unwritten: str  # The body of a function that is missing.
    slips: Mapping[str, str]  # The exception of each easier kind of fault.


class Language(Protocol):
    name: str
    grammar: Grammar
    # Shell code. The first ends an install: it moves the packages below `.venv/lib`, which tasks can read but not
    # change. The second runs before each command of a task, and puts them within the project's reach.
    store: str
    activate: str
    pins: tuple[str, ...]  # The files with which the same steps install the same versions again.

    def project_name(self, files: Files) -> str | None:
        """None for a project in another language."""
        ...

    def test_commands(self, files: Files) -> list[str]:
        """The likeliest first. There is none if no known runner runs the tests."""
        ...

    def toolchain(self, offline: bool) -> Toolchain:
        """Raises `RunError` if the machine lacks it."""
        ...

    def plans(self, files: Files, commands: Sequence[str]) -> Generator[Plan, Outcome, None]:
        """It is told how each went, and ends when no other is worth trying."""
        ...

    def packages(self, pinned: Files) -> tuple[str, ...]:
        """With exact versions, going by the `pins` that an install left."""
        ...

    def installed(self, venv: Path, package: str) -> Path:
        """Where a stored environment would have that package."""
        ...

    def cause(self, output: str) -> str:
        """The gist of an `Outcome.output`."""
        ...

    def runs(self, command: str) -> bool:
        """Whether a test command is one that `recorder` is for."""
        ...

    def recorder(self) -> Files:
        """Files for the folder that has the key, and comes first on the PATH. They write the signed report."""
        ...

    def narrowed(self, command: str, chosen: Sequence[str], every: Collection[str]) -> str:
        """The command for the `chosen` of `every` file of tests. It may still run more."""
        ...

    def doomed(self, test: str) -> str:
        """A file of tests, changed so that they fail whatever the code does."""
        ...

    def is_source(self, path: str) -> bool:
        """Whether a file is written in the language."""
        ...

    def is_product(self, path: str) -> bool:
        """Whether a file lies where builds put theirs."""
        ...

    def is_test(self, path: str) -> bool: ...

    def steers_tests(self, path: str) -> bool:
        """Whether a file is a test, or decides how tests run. A solution's change to it is not graded."""
        ...

    def is_code(self, path: str) -> bool:
        """Whether a file is the project's own source, which faults may go into."""
        ...
