"""Past mistakes with their feedback, and the search for those that fit a new task. It is BM25, by Tantivy."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import tantivy

from tfrl import storage
from tfrl.episode import Episode, Feedback
from tfrl.errors import InputError

FORMAT_VERSION = 1
HEADING = "Lessons from earlier tasks:"

_WITH_LESSONS = re.compile(rf"\A{HEADING}\n(?:- .*\n)+\n|\n\n{HEADING}(?s:.*)")  # An earlier tfrl put them last.
_MISTAKE_CHARS = 200
_QUERY_WORDS = 1000
_FILE = re.compile(
    r"(?<![\w-])[\w-]{2,}\.(?:py[ix]?|[jt]sx?|json|toml|ya?ml|cfg|ini|txt|md|rst|sh|go|rs|java|[ch]|cpp)\b"
)
_WORD = re.compile(r"[^\W_]+")


@dataclass(frozen=True)
class Lesson:
    task: str  # The id of the task, or the name of the trace.
    prompt: str
    kind: str
    mistake: str  # It is searched, and never shown: a model tends to copy it.
    advice: str

    def fits(self, known: str | None) -> bool:
        """Advice about a step is of no use in another episode, nor that about a file where that file is not `known`."""
        is_elsewhere = known is not None and not all(name in known for name in _FILE.findall(self.advice))
        return not (is_elsewhere or re.search(r"\bstep \d", self.advice))


def lessons_of(episode: Episode, feedback: Iterable[Feedback]) -> Iterator[Lesson]:
    """Feedback that is drawn from hidden tests or a reference never goes into a prompt."""
    steps = {(step.index, step.attempt): step for step in (*episode.rejected, *episode.steps)}
    prompt = without_lessons(episode.prompt)
    for piece in feedback:
        if piece.fault and not piece.privileged and (step := steps.get((piece.step, piece.attempt))):
            said = " ".join(map(str, (step.call.tool, *step.call.args.values()))) if step.call else step.action
            mistake = " ".join(said.split())
            mistake = mistake if len(mistake) <= _MISTAKE_CHARS else f"{mistake[:_MISTAKE_CHARS]}..."
            yield Lesson(episode.task_id, prompt, piece.kind, f"`{mistake}`", piece.text)


def write_lessons(path: str | Path, lessons: Iterable[Lesson]) -> None:
    storage.write_atomic(path, (storage.to_json({"format_version": FORMAT_VERSION, **vars(each)}) for each in lessons))


def read_lessons(path: str | Path) -> list[Lesson]:
    lessons = []
    for row, _, where in storage.rows(path, FORMAT_VERSION, "tfrl lessons"):
        try:
            lessons.append(msgspec.convert(row, Lesson))
        except msgspec.ValidationError as error:
            raise InputError(f"{where} is no lesson: {error}. Give a file that `tfrl lessons` wrote") from None
    return lessons


class LessonIndex:
    def __init__(self, lessons: Sequence[Lesson]) -> None:
        self._lessons = lessons
        builder = tantivy.SchemaBuilder()
        builder.add_text_field("text", tokenizer_name="english")
        builder.add_unsigned_field("place", stored=True)
        self._index = tantivy.Index(builder.build())
        analyzer = tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.simple()).filter(tantivy.Filter.stopword("english"))
        self._index.register_tokenizer("english", analyzer.filter(tantivy.Filter.stemmer("english")).build())
        writer = self._index.writer(num_threads=1)  # So ties fall the same way each time.
        for place, lesson in enumerate(lessons):
            document = tantivy.Document(text=" ".join(_words(f"{lesson.prompt} {lesson.mistake} {lesson.advice}")))
            document.add_unsigned("place", place)
            writer.add_document(document)
        writer.commit()
        writer.wait_merging_threads()
        self._index.reload()

    def recall(self, prompt: str, count: int = 3, paths: Iterable[str] | None = None) -> list[Lesson]:
        """The best first, and one of each kind of fault. With the task's `paths`, none that is about another file."""
        known = None if paths is None else " ".join((prompt, *paths))
        words = list(dict.fromkeys(_words(prompt)))[:_QUERY_WORDS]
        if not words or not self._lessons:
            return []
        searcher, found = self._index.searcher(), dict[str, Lesson]()
        query, _ = self._index.parse_query_lenient(" ".join(words), ["text"])  # It may be all stop words.
        for _, address in searcher.search(query, 100 * count).hits:
            lesson = self._lessons[searcher.doc(address)["place"][0]]
            if lesson.fits(known):
                found.setdefault(lesson.kind, lesson)
            if len(found) == count:
                break
        return list(found.values())


def with_lessons(prompt: str, lessons: Sequence[Lesson]) -> str:
    """The task comes last, since a model acts on what it has just read."""
    advice = [f"- {' '.join(lesson.advice.split())}" for lesson in lessons]
    return "\n".join([HEADING, *advice, "", prompt]) if lessons else prompt


def without_lessons(prompt: str) -> str:
    return _WITH_LESSONS.sub("", prompt)


def _words(text: str) -> list[str]:
    """In lower case and without signs, so that none is an operator of the query language."""
    return _WORD.findall(text.lower())
