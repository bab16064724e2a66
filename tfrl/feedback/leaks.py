"""Finds what only the hidden tests know in a piece of text."""

import ast
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence

from tfrl.feedback import static

_NUMBER = re.compile(r"(?<![\w.])\d+(?:\.\d+)?(?!\w|\.\d)")
_POSITION = re.compile(r"\b(?:lines?|steps?|column) \d+", re.IGNORECASE)
_ANSWER = r"(?:\b(?:returns?|expect(?:s|ed)?|equals?|gives?|yields?|produces?|should be|must be):? |== ?)"
_SHORTEST_LINE = 10  # Without spaces. Anything shorter, such as `else:`, is in every program.


class Secrets:
    """The names, paths, lines and literal values of a task's hidden tests."""

    def __init__(self, hidden_tests: Mapping[str, str]) -> None:
        self._names: set[str] = set()
        self._code: set[str] = set()
        self._numbers: set[str] = set()
        self._strings: set[str] = set()
        for path, text in hidden_tests.items():
            self._names |= {path, posixpath.basename(path)}
            self._code |= {line for line in map(_squeeze, text.splitlines()) if len(line) >= _SHORTEST_LINE}
            tree = static.parse(text) if path.endswith(".py") else None
            if tree is None:
                self._numbers.update(_NUMBER.findall(text))
                self._strings.update(re.findall(r'"([^"\n]+)"', text))
            for node in ast.walk(tree) if tree else ():
                self._collect(node)

    def _collect(self, node: ast.AST) -> None:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            if node.name.lower().startswith("test") and node.name.lower() not in ("test", "tests"):
                self._names.add(node.name)
        elif isinstance(node, ast.Constant):
            if isinstance(node.value, str) and node.value.strip():
                self._strings.add(node.value)
            elif isinstance(node.value, int | float) and not isinstance(node.value, bool):
                self._numbers.add(repr(node.value))
        elif isinstance(node, ast.List | ast.Tuple | ast.Set | ast.Dict | ast.Call):
            # Each number of `add(2, 3)` may be known, and the case still be a secret.
            parts = [part for part in ast.iter_child_nodes(node) if isinstance(part, ast.Constant)]
            if len(parts) > 1 or (parts and isinstance(node, ast.Call)):
                self._code.add(_squeeze(ast.unparse(node)))

    def found_in(self, text: str, known: Sequence[str]) -> bool:
        """Whether `text` gives away something that none of `known` holds. That may be a whole repository."""
        return not all(self._excuses(text, known))

    def _excuses(self, text: str, known: Sequence[str]) -> Iterator[bool]:
        """For each secret in `text`, whether it is known."""
        for name in self._names:
            if _has_word(text, name):
                yield any(_has_word(each, name) for each in known)
        squeezed = _squeeze(text)
        for piece in self._code:
            if piece in squeezed:
                yield any(piece in _squeeze(each) for each in known)
        for number in self._numbers.intersection(_NUMBER.findall(_POSITION.sub("", text))):
            yield any(number in each and number in _NUMBER.findall(each) for each in known)
        for value in self._strings:
            if value in text and _gives(text, value):
                yield any(value in each for each in known)


def _gives(text: str, value: str) -> bool:
    """Plain words also turn up in advice by chance, so they count only when they are quoted or given as an answer."""
    if len(value) >= (16 if re.fullmatch(r"[A-Za-z .,]+", value) else 4):
        return _has_word(text, value)
    escaped = re.escape(value)
    return bool(re.search(rf"(['\"`]){escaped}\1|{_ANSWER}{escaped}(?!\w)", text))


def _has_word(text: str, word: str) -> bool:
    return word in text and bool(re.search(rf"(?<!\w){re.escape(word)}(?!\w)", text))


def _squeeze(text: str) -> str:
    return "".join(text.split()).replace('"', "'")
