"""What stays out of a workspace that is made from someone's own folder, since the model reads all that gets in."""

import os
import re
from pathlib import Path

from tfrl.sandbox import project

_BUILT = re.compile(r"\.(pyi?|pyd|[ch]|[ch]pp|cc|[cm]?[jt]s|java|go|rs|o|a|class|jar|mo)$")
_TELLING = re.compile(r"(?i)secret|credential|passw|private|token|keys?\b|settings|local")
_ROWS = re.compile(r"\.(jsonl?|ndjson)$")
_ANSWERS = re.compile(rb'"(hidden_tests|reference|reference_patch|test_patch)"\s*:')


class Personal:
    """Task files, tfrl's runs, and what git ignores unless a build made it. Ask about a folder before its entries."""

    def __init__(self, folder: str) -> None:
        self._folder, self._ignored = folder, project.Ignored(folder)
        self._within: set[str] = set()  # Folders that are ignored as a whole.

    def __call__(self, path: str) -> bool:
        ignored = os.path.dirname(path) in self._within or self._ignored(path)
        if os.path.isdir(path) and not os.path.islink(path):
            if ignored:
                self._within.add(path)
            return project.is_apart(path)
        return (ignored and not self._is_product(path)) or _holds_tasks(path)

    def _is_product(self, path: str) -> bool:
        if project.PRODUCT.search(os.path.relpath(path, self._folder)):
            return True
        return bool(_BUILT.search(path) or os.access(path, os.X_OK)) and not _TELLING.search(os.path.basename(path))


def _holds_tasks(path: str) -> bool:
    if not _ROWS.search(path) or not os.path.isfile(path):
        return False
    content = Path(path).read_bytes()
    return b'"environment"' in content and b'"folder"' in content and _ANSWERS.search(content) is not None
