"""The time that a project's tests get, and which of them are left out for taking more."""

import dataclasses
import json
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import resources

import msgspec

from tfrl.autoinstall.suite import Suite
from tfrl.grading.command.portable import portable
from tfrl.sandbox.masking import mask
from tfrl.sandbox.protocol import Limits, PathError, Sandbox

FOLDER, PLUG_IN = ".tfrl-probe", "tfrl_patience"  # In a workspace.
UNHURRIED = 1e6  # Seconds.

_LEAVING = "tfrl_leaving.py"
_OF_THE_LIMIT = 0.8  # The rest is for the last test, and for skipping the others.


@dataclass(frozen=True)
class Allowance:
    """In seconds. The time that a run waits for a core does not count."""

    test: float = UNHURRIED
    run: float = UNHURRIED  # No test is begun after so long, ...
    delay: float = UNHURRIED  # ... or once the slow and the failing ones have taken so long.


@dataclass(frozen=True)
class Pace:
    """What runs of the tests have shown."""

    stuck: tuple[str, ...] = ()  # Tests that were stopped, and files that did not finish loading.
    late: tuple[str, ...] = ()  # Tests whose turn came after the run's time.
    gave_up: bool = False  # The last run ended at a test that could not be stopped.

    @property
    def left_out(self) -> tuple[str, ...]:
        return (*self.stuck, *self.late)

    def then(self, later: "Pace") -> "Pace":
        stuck, late = (tuple(dict.fromkeys(each)) for each in (self.stuck + later.stuck, self.late + later.late))
        return Pace(stuck, late, later.gave_up and stuck != self.stuck)


def without_files(suite: Suite, left_out: Iterable[str]) -> Suite:
    """A file that hangs as it loads must not be collected at all."""
    options = {name: shlex.quote(f"--ignore={name}") for name in left_out if "::" not in name}
    runner = " ".join([suite.runner, *(option for option in options.values() if option not in suite.runner)])
    return dataclasses.replace(
        suite, runner=runner, targets=tuple(path for path in suite.targets if path not in options)
    )


async def plant(sandbox: Sandbox, left_out: Iterable[str], allowance: Allowance, limits: Limits) -> None:
    """The command must then have `FOLDER` on its path, and load `PLUG_IN`. It ends before its `limits` would end it."""
    request = {"left_out": list(left_out), **vars(allowance)}
    request |= {"wall": _OF_THE_LIMIT * limits.wall_seconds, "cpu": _OF_THE_LIMIT * limits.cpu_seconds}
    await sandbox.write(f"{FOLDER}/patience.json", json.dumps(request).encode())
    source = resources.files(__package__).joinpath("inside/patience.py").read_bytes()
    await sandbox.write(f"{FOLDER}/{PLUG_IN}.py", source)
    await sandbox.write(f"{FOLDER}/{_LEAVING}", portable("command.inside.leaving").encode())


async def collect(sandbox: Sandbox) -> Pace:
    try:
        pace = msgspec.json.decode(await sandbox.read(f"{FOLDER}/pace.json"), type=Pace)
    except (FileNotFoundError, PathError, msgspec.DecodeError):
        pace = Pace()
    for name in ("pace.json", "patience.json", f"{PLUG_IN}.py", _LEAVING):
        await sandbox.remove(f"{FOLDER}/{name}")
    return pace


def recorded_names(pace: Pace) -> frozenset[str]:
    """As the recorder spells them."""
    return frozenset(map(mask, pace.left_out))
