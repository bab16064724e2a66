"""Failures that no install could mend, and that therefore say nothing about one."""

import re
from collections.abc import Collection

from packaging.utils import canonicalize_name

from tfrl.autoinstall import names
from tfrl.autoinstall.goal import Goal
from tfrl.autoinstall.parts import is_test

NO_CONFTEST = "--noconftest"

_NO_SERVER = re.compile(
    r"gaierror|name resolution|Name or service not known|Network is unreachable|[Cc]onnection ?[Rr]efused"
    r"|Max retries exceeded|urlopen error|ConnectError|ServerSelectionTimeout|ECONNREFUSED|ENETUNREACH|getaddrinfo"
    r"|NoCredentialsError|DefaultCredentialsError|DockerException|no server answers|'git', 'clone'"
    r"|^PermissionError: \[Errno 1\] Operation not permitted$|could not bind on any address"  # Landlock has no sockets.
)
_NO_MODULE = re.compile(r"No module named '([\w.]+)'|cannot import name '\w+' from '([\w.]+)' \(unknown location")
_NO_FIXTURE = re.compile(r"fixture '(\w+)' not found")
_OF_THE_SYSTEM = re.compile(r"/(usr|etc|lib\w*|s?bin|opt|var|proc|sys|dev)/")
_NO_FILE = re.compile(r"No such file or directory: b?'([^']+)'|(/workspace/[^\s':]+).{0,24}No such file")
_OF_PACKAGES = re.compile(
    r"(Import|ModuleNotFound|PackageNotFound|\bAttribute|\bType|\bName|Syntax)Error\b|Warning\b|No module named"
    r"|^fixture |DJANGO_SETTINGS|VersionConflict|DistributionNotFound|pip install|package to be installed"
)
_OF_THE_MACHINE = re.compile(
    r"command not found|(not|n't) find [\w' -]*(executable|binary|library)|\$DISPLAY|\(wants (a download|the data)"
    r"|(executable|binary|library)[\w' .-]* not (be )?found|^KeyError: '[A-Z0-9]+(_[A-Z0-9]+)+'"
    r"|[Ee]nvironment variable|\b(api_key|API [Kk]ey|credentials)\b"
)
_NO_NAME = re.compile(r"ImportError: cannot import name '\w+' from '(\w+)'")
_NO_PROGRAM = re.compile(
    r"No such file or directory: b?'([\w+-]+)'|(?:lib| (?=[\w-]+:))([\w+-]+)[\w.-]*: cannot open shared object file"
)


def could_be_the_install(error: str) -> bool:
    """Whether a package that is missing, or of another version, usually raises it."""
    return bool(_OF_PACKAGES.search(error))


def needs_more_than_packages(goal: Goal, error: str, in_own_setup: bool) -> bool:
    """Such as a program, an account or downloaded data. It is a guess, so other versions are still tried."""
    if found := _NO_PROGRAM.search(error):
        return canonicalize_name(found[1] or found[2]) not in {goal.package, *map(canonicalize_name, goal.modules)}
    if found := _NO_NAME.match(error):  # The index has a stranger's package by the name of a helper that is left out.
        return found[1] in goal.undeclared
    if _NO_FIXTURE.match(error):
        return NO_CONFTEST in goal.suite.runner
    is_likely = in_own_setup or bool(_OF_THE_MACHINE.search(error) and not error.startswith(("Assertion", "Failed")))
    return is_likely and not could_be_the_install(error)


def guesses(goal: Goal, error: str) -> set[str]:
    """The packages that would have a missing module or fixture, if it were not a helper that the release left out."""
    modules = set(names.MISSING.findall(error)).intersection(goal.undeclared)
    fixtures = () if goal.has_conftest else _NO_FIXTURE.findall(error)
    return {*map(names.package_of, modules), *map(names.plugin_of, fixtures)} - {""}


def is_excused(goal: Goal, error: str, nowhere: Collection[str] = ()) -> bool:
    """For want of the network, a server, or a helper or data of the tests, which releases often leave out.

    `nowhere` are the `guesses` that the index does not have.
    """
    if guesses(goal, error).intersection(nowhere):
        return True
    if found := _NO_MODULE.search(error):
        module = found[1] or found[2]
        if (top := module.partition(".")[0]) not in goal.local:
            return top in goal.undeclared and (top == "tests" or names.is_helper(top))
        return is_test(module.replace(".", "/") + "/")
    if found := _NO_FILE.search(error):
        path = found[1] or found[2]
        is_data = not _OF_THE_SYSTEM.match(path) and "." in path.rpartition("/")[2] and not path.endswith(".so")
        return (is_test(path) or is_data) and "-packages/" not in path
    return bool(_NO_SERVER.search(error)) or "relative import with no known parent package" in error
