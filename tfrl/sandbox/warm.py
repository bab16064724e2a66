"""Calls programs on this machine."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from tfrl.sandbox import cold
from tfrl.sandbox.protocol import Limits, Program, Result

if TYPE_CHECKING:
    from tfrl.sandbox.local import LocalBackend


class Caller:
    def __init__(self, backend: "LocalBackend", warm: bool = True) -> None:
        self._backend, self._warm = backend, warm

    async def call(self, program: Program, files: Mapping[str, bytes], limits: Limits, request: bytes) -> Result:
        return await cold.call(self._backend, program, files, limits, request)
