"""Takes a build's products out of a stored project.

They were made from the right source. So they would show a task's answer, and would pass its tests if the build broke.
"""

import os
from collections.abc import Collection
from pathlib import Path

from tfrl.autoinstall import record as records
from tfrl.autoinstall import tree
from tfrl.autoinstall.activity import doing
from tfrl.autoinstall.config import InstallConfig
from tfrl.autoinstall.record import Record
from tfrl.grading.command.run import run_command
from tfrl.grading.languages.protocol import Language
from tfrl.sandbox.protocol import Backend, closing

_STAMP = ".tfrl-stamp"
_NEWER = ("-type", "f", "-newer", _STAMP, "-printf", r"%P\0")


async def remove_products(
    backend: Backend, language: Language, record: Record, folder: Path, config: InstallConfig
) -> None:
    """Those that the test command writes again, and the others too unless a test then fails."""
    root = folder / records.PROJECT
    stored = {path for path in tree.hashes(root) if not language.steers_tests(path)}

    async def run_without(paths: Collection[str]) -> tuple[int, set[str]]:
        """How many tests pass, and which stored files are written."""
        assert record.goal
        sides = {"solution": [], "tests": list(record.goal.suite.defined), "hidden": [], "known": []}
        changes = {**dict.fromkeys(paths), _STAMP: b""}
        async with closing(await backend.open(changes, config.limits, record.environment(folder))) as sandbox:
            run = await run_command(sandbox, record.goal.suite.command, "", sides)
            found = await sandbox.run(["find", ".", "-name", "node_modules", "-prune", "-o", *_NEWER])
        written = stored.intersection(os.fsdecode(found.output).split("\0"))
        return sum(each.case.outcome == "passed" for each in run.records), written

    doing("looking for a build's products")
    passing, written = await run_without(())
    for products in dict.fromkeys(map(frozenset, (written.union(filter(language.is_product, stored)), written))):
        if passing and products and (await run_without(products))[0] >= passing:
            for path in products:
                (root / path).unlink()
            return
