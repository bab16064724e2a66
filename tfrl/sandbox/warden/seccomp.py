"""The system call filter. It closes what namespaces and Landlock leave open."""

import errno
import os
import struct

from tfrl.sandbox.warden import kernel
from tfrl.sandbox.warden.processes import RLIMIT_LOCKS

_ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}  # The column below, and the audit code.
# fmt: off
_NUMBERS = {
    "add_key": (248, 217), "bpf": (321, 280), "chmod": (90, None), "chown": (92, None), "clone": (56, 220),
    "clone3": (435, 435), "fallocate": (285, 47), "fanotify_init": (300, 262), "fchmod": (91, 52),
    "fchmodat": (268, 53), "fchown": (93, 55), "fchownat": (260, 54), "fcntl": (72, 25), "fremovexattr": (199, 16),
    "fsetxattr": (190, 7), "futimesat": (261, None), "inotify_add_watch": (254, 27), "io_uring_setup": (425, 425),
    "ioctl": (16, 29), "ioprio_set": (251, 30), "keyctl": (250, 219), "kill": (62, 129), "lchown": (94, None),
    "lremovexattr": (198, 15), "lsetxattr": (189, 6), "mq_open": (240, 180), "mq_unlink": (241, 181),
    "msgctl": (71, 187), "msgget": (68, 186), "msgrcv": (70, 188), "msgsnd": (69, 189), "open": (2, None),
    "openat": (257, 56), "openat2": (437, 437), "perf_event_open": (298, 241), "pidfd_send_signal": (424, 424),
    "prctl": (157, 167), "prlimit64": (302, 261), "ptrace": (101, 117), "removexattr": (197, 14),
    "request_key": (249, 218), "rt_sigqueueinfo": (129, 138), "rt_tgsigqueueinfo": (297, 240),
    "sched_setaffinity": (203, 122), "sched_setattr": (314, 274), "sched_setparam": (142, 118),
    "sched_setscheduler": (144, 119), "seccomp": (317, 277), "semctl": (66, 191), "semget": (64, 190),
    "semop": (65, 193), "semtimedop": (220, 192), "setns": (308, 268), "setpriority": (141, 140),
    "setrlimit": (160, 164), "setxattr": (188, 5), "shmat": (30, 196), "shmctl": (31, 195), "shmget": (29, 194),
    "socket": (41, 198), "socketpair": (53, 199), "syslog": (103, 116), "tgkill": (234, 131), "tkill": (200, 130),
    "truncate": (76, 45), "unshare": (272, 97), "userfaultfd": (323, 282), "utime": (132, None),
    "utimensat": (280, 88), "utimes": (235, None),
    "link": (86, None), "linkat": (265, 37), "unlink": (87, None), "unlinkat": (263, 35),
    "sendto": (44, 206), "sendmsg": (46, 211), "sendmmsg": (307, 269),
    "connect": (42, 203), "bind": (49, 200), "listen": (50, 201),
}
# fmt: on
_FIRST_UNKNOWN = 452  # Later calls, and the x32 ones, look absent. Libraries then fall back on older ones.

_LOAD, _AND, _EQUAL, _AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_ALLOW, _ASK, _ERROR = 0x7FFF0000, 0x7FC00000, 0x00050000
_DENY, _ABSENT, _UNSUPPORTED = _ERROR | errno.EPERM, _ERROR | errno.ENOSYS, _ERROR | errno.EOPNOTSUPP
_PRETEND = _ERROR  # Error number 0: the call does nothing, and succeeds.
_ALL = 0xFFFFFFFF

# Calls, a verdict, and a condition (argument, mask, value) or None. The first rule that matches decides.
Rule = tuple[str, int, tuple[int, int, int] | None]

_ALWAYS: list[Rule] = [
    ("add_key request_key keyctl bpf perf_event_open userfaultfd ptrace syslog unshare setns", _DENY, None),
    ("shmget shmat shmctl msgget msgsnd msgrcv msgctl semget semop semtimedop semctl mq_open mq_unlink", _DENY, None),
    ("io_uring_setup clone3 openat2", _ABSENT, None),  # A filter cannot see their arguments.
    ("clone", _DENY, (0, 0x10000000, 0x10000000)),  # CLONE_NEWUSER
    ("clone", _DENY, (0, 0x8000, 0x8000)),  # CLONE_PARENT
    ("fallocate", _UNSUPPORTED, None),  # It could fill the disk between two looks.
    # A folder's flags, project, generation, verity, encryption and write hint, which emptying it would not undo.
    *[
        ("ioctl", _DENY, (1, _ALL, request))
        for request in (0x40086602, 0x401C5820, 0x40087602, 0x40086604, 0x40806685, 0x800C6613)
    ],
    ("fcntl", _DENY, (1, _ALL, 1036)),
    ("setrlimit", _DENY, (0, _ALL, RLIMIT_LOCKS)),
    ("prlimit64", _DENY, (1, _ALL, RLIMIT_LOCKS)),
    # A process may tune itself, and no other.
    ("prlimit64 sched_setaffinity sched_setattr sched_setparam sched_setscheduler", _ALLOW, (0, _ALL, 0)),
    ("prlimit64 sched_setaffinity sched_setattr ioprio_set", _DENY, None),
    ("sched_setparam sched_setscheduler", _PRETEND, None),  # ZeroMQ aborts if its threads may not call them.
    ("setpriority", _DENY, (0, _ALL, 2)),  # PRIO_USER
    ("setpriority", _ALLOW, (1, _ALL, 0)),
    ("setpriority", _DENY, None),
]
# A process that is not dumpable hides its open files from the warden.
UNSEALED: list[Rule] = [("prctl", _ALLOW, (1, _ALL, 1)), ("prctl", _DENY, (0, _ALL, kernel.PR_SET_DUMPABLE))]
# Unix, IPv4, IPv6 and netlink stay within a network namespace. Other families, such as vsock, do not.
OWN_NETWORK: list[Rule] = [
    *[("socket", _ALLOW, (0, _ALL, family)) for family in (1, 2, 10, 16)],
    ("socket", _DENY, None),
]
SHARED_HOST: list[Rule] = [
    ("socketpair", _ALLOW, (1, 0xF, 1)),  # Connected kinds only: one end of a datagram pair can send to any address.
    ("socketpair", _ALLOW, (1, 0xF, 5)),  # Rust's programs start their children with one.
    ("socket socketpair inotify_add_watch fanotify_init", _DENY, None),
]
# It goes before `SHARED_HOST`. A command gets stream sockets, which only the broker connects. Fast open would too.
ONE_SERVER: list[Rule] = [
    ("connect", _ASK, None),
    ("bind listen", _DENY, None),
    *[("socket", _DENY, (1, 0xF, kind)) for kind in (2, 3, 4, 5, 6, 10)],
    ("socket", _DENY, (2, 0x100, 0x100)),  # MPTCP and SMC
    ("socket", _DENY, (2, _ALL, 132)),  # SCTP
    ("socket", _ALLOW, (0, _ALL, 2)),
    ("sendto sendmmsg", _UNSUPPORTED, (3, 0x20000000, 0x20000000)),
    ("sendmsg", _UNSUPPORTED, (2, 0x20000000, 0x20000000)),
]
# The calls with which the C library keeps semaphores and shared memory in /dev/shm.
SHARED_MEMORY: list[Rule] = [
    *[("openat", _ASK, (2, flag | 3, flag | os.O_RDWR)) for flag in (os.O_EXCL, os.O_NOFOLLOW)],
    ("link unlink", _ASK, None),
    ("linkat unlinkat", _ASK, (0, _ALL, kernel.AT_FDCWD & _ALL)),
]
# Landlock lets the owner of a file change its mode, group, times and attributes, wherever the file is.
METADATA: list[Rule] = [
    ("chmod fchmod fchmodat utimensat", _ASK, None),
    ("chown fchown lchown fchownat", _PRETEND, None),
    ("utime utimes futimesat", _DENY, None),
    ("setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr", _UNSUPPORTED, None),
]
# The next two stand in for what older versions of Landlock lack.
SIGNALS: list[Rule] = [
    ("kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo", _ASK, None),
    ("pidfd_send_signal", _ABSENT, None),
    *[("fcntl", _DENY, (1, _ALL, command)) for command in (8, 15)],  # F_SETOWN aims SIGIO at any process.
    *[("ioctl", _DENY, (1, _ALL, request)) for request in (0x8901, 0x8902)],  # So do these.
]
TRUNCATION: list[Rule] = [
    ("truncate", _DENY, None),
    *[
        (name, _DENY, (flags, os.O_TRUNC | 3, os.O_TRUNC | access))
        for name, flags in (("open", 1), ("openat", 2))
        for access in (0, 3)  # The modes that do not ask to write.
    ],
]


def numbers() -> dict[str, int]:
    """This machine's system calls by name."""
    machine = os.uname().machine
    if machine not in _ARCHITECTURES:
        raise OSError(f"tfrl has no system call filter for {machine}")
    column = _ARCHITECTURES[machine][0]
    return {name: number for name, row in _NUMBERS.items() if (number := row[column]) is not None}


def assemble(rules: list[Rule]) -> bytes:
    known = numbers()
    code = [(_LOAD, 0, 0, 4), (_EQUAL, 1, 0, _ARCHITECTURES[os.uname().machine][1]), (_RETURN, 0, 0, _ABSENT)]
    code += [(_LOAD, 0, 0, 0), (_AT_LEAST, 0, 1, _FIRST_UNKNOWN), (_RETURN, 0, 0, _ABSENT)]
    for names, verdict, condition in rules:
        body = [(_RETURN, 0, 0, verdict)]
        if condition:
            argument, mask, value = condition
            test = [(_LOAD, 0, 0, 16 + 8 * argument), (_AND, 0, 0, mask), (_EQUAL, 0, 1, value)]
            body = [*test, *body, (_LOAD, 0, 0, 0)]
        for name in names.split():
            if name in known:
                code += [(_EQUAL, 0, len(body), known[name]), *body]
    code.append((_RETURN, 0, 0, _ALLOW))
    return b"".join(struct.pack("HBBI", *instruction) for instruction in code)


def install(rules: list[Rule]) -> int | None:
    """Filters this process and its descendants. If a rule asks, returns the descriptor on which questions arrive."""
    program = bytearray(assemble(_ALWAYS + rules))
    asks = any(verdict == _ASK for _, verdict, _ in rules)
    header = struct.pack("HP", len(program) // 8, kernel.address(program))
    listener = kernel.call("syscall", numbers()["seccomp"], 1, 8 if asks else 0, header)
    return listener if asks else None
