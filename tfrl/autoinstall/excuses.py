"""Failures that no install could mend, and that therefore say nothing about one."""

import re
from collections.abc import Collection

from tfrl.autoinstall.goal import Goal
from tfrl.autoinstall.names import is_helper
from tfrl.autoinstall.parts import is_test

_NO_SERVER = re.compile(
    r"gaierror|name resolution|Name or service not known|Network is unreachable|[Cc]onnection ?[Rr]efused"
    r"|Max retries exceeded|urlopen error|ConnectError|ServerSelectionTimeout|ECONNREFUSED|ENETUNREACH|getaddrinfo"
    r"|NoCredentialsError|DefaultCredentialsError"
    r"|^PermissionError: \[Errno 1\] Operation not permitted$|could not bind on any address"  # Landlock has no sockets.
)
_NO_MODULE = re.compile(r"No module named '([\w.]+)'|cannot import name '\w+' from '([\w.]+)' \(unknown location")
_NO_FILE = re.compile(r"No such file or directory: b?'([^']+)'")


def is_excused(goal: Goal, error: str, nowhere: Collection[str] = ()) -> bool:
    """For want of the network, a server, or a helper or data of the tests, which releases often leave out.

    `nowhere` are those of `goal.undeclared` that the index does not have either.
    """
    if found := _NO_MODULE.search(error):
        module = found[1] or found[2]
        if (top := module.partition(".")[0]) not in goal.local:
            return top in nowhere or (top in goal.undeclared and (top == "tests" or is_helper(top)))
        return is_test(module.replace(".", "/") + "/")
    if found := _NO_FILE.search(error):
        path = found[1]
        is_data = (not path.startswith("/") or "/workspace/" in path) and "." in path.rpartition("/")[2]
        return (is_test(path) or is_data) and "-packages/" not in path
    return bool(_NO_SERVER.search(error)) or "relative import with no known parent package" in error
