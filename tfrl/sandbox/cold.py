"""Calls a `Program` in a new interpreter, through any backend's ordinary commands."""

import dataclasses
import json
import secrets
from collections.abc import Mapping

from tfrl.sandbox.protocol import Backend, Limits, PathError, Program, Result

_BOOTSTRAP = """
import json, os, sys
del sys.path[0]
def take(size):
    data = b""
    while len(data) < size:
        data += os.read(0, size - len(data)) or sys.exit("the program was cut off")
    return data
modules, report = json.loads(take(int(take(12))))
for name, source in modules:
    module = sys.modules[name] = type(sys)(name)
    exec(compile(source, "<" + name + ">", "exec"), vars(module))
module.main(os.open(report, os.O_WRONLY | os.O_CREAT, 0o600))
os._exit(0)
"""


async def call(
    backend: Backend, program: Program, files: Mapping[str, bytes], limits: Limits, request: bytes
) -> Result:
    report = f".report-{secrets.token_hex(8)}"
    header = json.dumps([program.modules, report]).encode()
    sandbox = await backend.open(files, limits)
    try:
        result = await sandbox.run(["python", "-c", _BOOTSTRAP], stdin=b"%12d" % len(header) + header + request)
        try:
            return dataclasses.replace(result, report=await sandbox.read(report))
        except (FileNotFoundError, PathError):
            return result
    finally:
        await sandbox.close()
