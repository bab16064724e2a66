"""The steps of a shell command, and which of them run tests."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tfrl.grading.languages.javascript import layout

# Each program that runs tests, with the runner in it.
RUNNERS = {
    **dict.fromkeys(("mocha", "_mocha", "ts-mocha"), "mocha"),
    **dict.fromkeys(("node", "tsx", "ts-node", "babel-node"), "node"),
    **{name: name for name in ("jest", "vitest", "tape")},
}
JEST_KITS = ("react-scripts", "tsdx", "dts", "kcd-scripts")  # Their `test` takes jest's options.
MANAGERS = ("npm", "pnpm", "yarn", "bun")

_WORD = re.compile(r"""(?:\\.|\$\([^()]*\)|[^\s'"&|;()]|'[^']*'|"(?:\\.|[^"\\])*")+|&&|\|\||[;|&]""")
REDIRECTION = re.compile(r"\d?>")
_JOINED_STREAMS = re.compile(r"\s\d?>&\d")
_VARIABLE = re.compile(r"[A-Za-z_]\w*=")
_VALUED = re.compile(
    r"-[rcgt]|\d?>>?|--(require|file|import|loader|config|ignore|exclude|rootDir|roots?|dir|setupFiles\w*|grep"
    r"|test(Match|Regex|PathIgnorePatterns)|[\w.]*[cC]overage[\w.]+)"
)


@dataclass(frozen=True)
class Step:
    variables: tuple[str, ...]
    words: tuple[str, ...]  # As the shell gets them, with their quotes.

    @property
    def program(self) -> str:
        return program_of(self.words[0])

    @property
    def runner(self) -> str:
        if self.program in JEST_KITS:
            return "jest" if self.words[1:2] == ("test",) else ""
        runner = RUNNERS.get(self.program, "")
        paths = (plain(word) + end for word in self.places() for end in ("", ".js", "/index.js"))
        tests = "--test" in self.words or any(layout.is_test(path) and not layout.is_aside(path) for path in paths)
        return "" if (runner == "node" and not tests) or "bench" in self.words[1:2] else runner

    def places(self) -> list[str]:
        """The words that could name tests."""
        pairs = zip(self.words, self.words[1:], strict=False)
        return [word for before, word in pairs if not re.match(r"-|\d?>", word) and not _VALUED.fullmatch(before)]

    def __str__(self) -> str:
        return " ".join((*self.variables, *self.words))


def split(text: str) -> Iterator[Step]:
    """Without what only formats a step's output, or runs if it fails."""
    words: list[str] = []
    wanted = True
    for word in [*_WORD.findall(_JOINED_STREAMS.sub("", text)), ";"]:
        if word not in ("&&", "||", ";", "|", "&"):
            words.append(word)
            continue
        if wanted and (step := step_of((), words)):
            yield step
        words, wanted = [], word not in ("|", "||")


def step_of(variables: Sequence[str], words: Sequence[str]) -> Step | None:
    first = next((number for number, word in enumerate(words) if not _VARIABLE.match(word)), None)
    return None if first is None else Step((*variables, *words[:first]), tuple(words[first:]))


def program_of(word: str) -> str:
    return re.sub(r"\.[cm]?js$", "", posixpath.basename(plain(word))) if "node_modules" in word else plain(word)


def plain(word: str) -> str:
    try:
        return "".join(shlex.split(word))
    except ValueError:
        return word
