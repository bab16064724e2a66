"""Spectrum-based fault localization: ranks lines by which tests ran them. It knows nothing of any reference."""

import math
import re
from collections.abc import Mapping, Sequence

from tfrl.tasks import layout
from tfrl.tasks.patch_text import split_lines

Coverage = tuple[str, int, int, int]  # A path, a line, and how many failing and passing tests ran it.

_TEST_SUPPORT = re.compile(r"(^|/)(tests?/|conftest\.py$)")
_TEXT = re.compile(r""""[^"]*"|'[^']*'|#.*""")
_DECIDES = re.compile(r"\b(if|elif|while|and|or|not|is|True|False|\d+)\b|[=!<>]=|\s[-+*/%<>]+=?\s")
_PLAIN_LINE = 0.3  # The weight of a line with no condition, operator or constant.


def is_code(path: str) -> bool:
    return path.endswith(".py") and not layout.is_test_file(path) and not _TEST_SUPPORT.search(path)


def suspects(coverage: Sequence[Coverage], failed: int, files: Mapping[str, str]) -> list[tuple[str, int]]:
    """The likeliest first. `coverage` is in the order of first running, and of equals the later line goes first.

    The score is Ochiai's, with more weight on the share of the failing tests, since one fault explains them all.
    """
    lines = {path: split_lines(files[path]) for path in {each[0] for each in coverage} & files.keys() if is_code(path)}

    def score(each: Coverage) -> float:
        path, line, failing, passing = each
        decides = _DECIDES.search(_TEXT.sub("", "".join(lines[path][line - 1 : line])))
        return (failing / failed) ** 2 * math.sqrt(failing / (failing + passing)) * (1.0 if decides else _PLAIN_LINE)

    ranked = sorted((each for each in reversed(coverage) if each[0] in lines), key=score, reverse=True)
    return [(path, line) for path, line, *_ in ranked]
