"""Landlock, and the other calls to Linux that Python does not wrap."""

import ctypes
import os
import struct

PR_SET_PDEATHSIG, PR_SET_DUMPABLE, PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS = 1, 4, 36, 38
SIGNAL_SCOPE_ABI = 6
TRUNCATE_ABI = 3
AT_FDCWD = -100

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _REFER, _TRUNCATE = 1, 2, 4, 8, 1 << 13, 1 << 14
_DEVICES = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"]
# They tell of the machine, and of no process.
_FACTS = [f"/proc/{name}" for name in ("cpuinfo", "meminfo", "stat", "loadavg", "uptime", "version", "filesystems")]

_libc = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: int | bytes | bytearray) -> int:
    """Calls a C function, which may write to a `bytearray`."""
    converted = [
        ctypes.c_long(value)
        if isinstance(value, int)
        else (ctypes.c_char * len(value)).from_buffer(value if isinstance(value, bytearray) else bytearray(value))
        for value in arguments
    ]
    result: int = getattr(_libc, function)(*converted)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def address(buffer: bytearray) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(buffer))


def prctl(option: int, value: int) -> None:
    call("prctl", option, value, 0, 0, 0)


def drop_privileges() -> None:
    """Gives up every capability, for good: not even root regains one by `exec`."""
    prctl(PR_SET_NO_NEW_PRIVS, 1)
    call("capset", struct.pack("Ii", 0x20080522, 0), bytes(24))


def landlock_abi() -> int:
    return call("syscall", _CREATE_RULESET, 0, 0, 1)


def landlock(abi: int, readable: list[str], listable: list[str], writable: list[str]) -> None:
    """Denies this process and its descendants every other path, and, from ABI 6, signals to any other process."""
    everything = (1 << {1: 13, 2: 14, 3: 15, 4: 15}.get(abi, 16)) - 1
    scopes = 0b11 if abi >= SIGNAL_SCOPE_ABI else 0
    rules = [(path, _EXECUTE | _READ_FILE | (_READ_DIR if os.path.isdir(path) else 0)) for path in readable]
    rules += [(path, _READ_DIR) for path in listable]
    rules += [(path, _READ_FILE | _WRITE_FILE | _TRUNCATE) for path in _DEVICES if os.path.exists(path)]
    rules += [(path, _READ_FILE) for path in _FACTS if os.path.exists(path)]
    rules += [(path, everything) for path in writable]
    ruleset = _ruleset(everything, scopes, rules)
    call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def signal_scope(writable: list[str]) -> int:
    """A ruleset that denies only signals to the outside. Every ruleset forbids moving files unless it allows that."""
    return _ruleset(_REFER, 0b10, [(path, _REFER) for path in writable])


def _ruleset(handled: int, scopes: int, rules: list[tuple[str, int]]) -> int:
    ruleset = call("syscall", _CREATE_RULESET, struct.pack("QQQ", handled, 0, scopes), 24, 0)
    for path, access in rules:
        fd = os.open(path, os.O_PATH)
        call("syscall", _ADD_RULE, ruleset, 1, struct.pack("=Qi", access & handled, fd), 0)
        os.close(fd)
    return ruleset
