"""What the files of a project are, going by their names and by `package.json`."""

import json
import re
from collections.abc import Iterable
from typing import Any

from tfrl.grading.languages.protocol import Files

MANIFEST, LOCK = "package.json", "package-lock.json"

_SCRIPT = re.compile(r"(?<!\.d)\.[cm]?[jt]sx?$")
_TEST = re.compile(r"(^|/)(tests?|specs?|__tests?__)/|(^|[/._-])(tests?|spec)\.[cm]?[jt]sx?$|(^|/)test[._-][^/]*$")
_STEERING = re.compile(
    r"(^|/)(node_modules|__mocks__|__snapshots__|__fixtures__)(/|$)|\.snap$|(^|/)("
    r"package\.json|[jt]sconfig[^/]*\.json|\.(babel|swc|mocha|nyc)rc[^/]*|mocha\.opts|\.env[^/]*|setupTests\.\w+"
    r"|(jest|vitest|vite|babel|rollup|webpack|tsup|tsdown|build)[.-]([\w-]+\.)*(config|setup|workspace)\.[\w.]+)$"
)
_ASIDE = re.compile(
    r"(^|/)(\.|(docs?|examples?|bench\w*|perf|build|dist|scripts?|tools|demos?|support|vendor|fixtures|coverage|website"
    r"|playground)[/.])|[./](min|bundle|umd|bench|stories|test-d|tst|conf|config)\.[cm]?[jt]sx?$|(^|/)(?i:gulp|grunt)file"
)
_IMPORT = re.compile(r"""(?:\bfrom|\bimport|\brequire(?:\.resolve)?)\s*\(?\s*["']((?:@[\w.-]+/)?\w[\w.:-]*)""")
_GLOB = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]", "{": "(?:", "}": ")", ",": "|"}


def is_source(path: str) -> bool:
    return bool(_SCRIPT.search(path))


def is_product(path: str) -> bool:
    return path.startswith(("dist/", "build/"))


def is_test(path: str) -> bool:
    return is_source(path) and bool(_TEST.search(path))


def steers_tests(path: str) -> bool:
    return bool(_TEST.search(path) or _STEERING.search(path))


def is_aside(path: str) -> bool:
    """Whether it serves to build, show or measure the project."""
    return bool(_ASIDE.search(path.removeprefix("./")))


def is_code(path: str) -> bool:
    return is_source(path) and not steers_tests(path) and not is_aside(path)


def manifest(files: Files, path: str = MANIFEST) -> dict[str, Any]:
    """Empty unless the file holds an object."""
    try:
        found = json.loads(files.get(path, "").removeprefix("\ufeff"))
    except (ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}


def table(settings: dict[str, Any], key: str) -> dict[str, str]:
    found = settings.get(key)
    return {name: value for name, value in found.items() if isinstance(value, str)} if isinstance(found, dict) else {}


def imports(texts: Iterable[str]) -> set[str]:
    """The packages that they name."""
    return {name for text in texts for name in _IMPORT.findall(text)}


def matching(pattern: str, paths: Iterable[str]) -> list[str]:
    """The paths that a glob means, or that lie in the folder that it names. The extension may be left out."""
    parts = re.findall(r"\*\*/?|.", pattern.removeprefix("./").rstrip("/"))
    try:
        form = re.compile(f"(?:{''.join(_GLOB.get(part) or re.escape(part) for part in parts)})(?:/.*|\\.[cm]?[jt]s)?")
    except re.error:
        return []
    return [path for path in paths if pattern in (".", "./") or form.fullmatch(path)]
