"""Where an episode that is not solved was lost. It goes by what the steps changed or tried to."""

import difflib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from tfrl.episode import Episode
from tfrl.tasks import patch_text
from tfrl.tasks.places import after_imports, meant
from tfrl.tasks.task import Task

UNSOLVED = "unsolved/"  # The prefix of the stages' metrics.
STAGES = {
    "context": "ran out of context",
    "parsing": "ended on replies that did not parse, or changed nothing and half its replies did not",
    "locating": "never changed, or aimed an edit at, a place that the reference changes",
    "editing": "changed the right place, wrongly",
    "unknown": "no reference to compare with",
}
_NEAR = 2  # Lines. Another spelling of a fix need not be on the reference's own line.

_Lines = tuple[int, int]  # A slice of a file at the start. It is empty where lines are inserted.


def count_unsolved(episodes: Iterable[Episode], tasks: Mapping[str, Task]) -> dict[str, int]:
    """Of the policy's own whole episodes, for every stage."""
    lost = (each for each in episodes if each.is_own and not each.solved and each.ending != "broken")
    counts = Counter(lost_at(episode, tasks.get(episode.task_id)) for episode in lost)
    return {stage: counts[stage] for stage in STAGES}


def lost_at(episode: Episode, task: Task | None) -> str:
    """Without a task, the episode is a harness's, whose changes are not recorded."""
    if episode.ending == "out_of_context":
        return "context"
    changes = [change for step in episode.steps for change in step.changes]
    unparsed = sum(step.status in ("unparsed", "unknown_tool", "bad_arguments") for step in episode.steps)
    if episode.ending == "unparsed" or (unparsed and not changes and 2 * unparsed >= episode.actions):
        return "parsing"
    aims = _aims(episode)
    if not (task and (changes or aims)):
        return "locating" if task else "unknown"
    starts = {change.path: change.before or "" for change in reversed(changes)}
    if not (places := _places(task, starts)):
        return "unknown"
    touched: defaultdict[str, list[_Lines]] = defaultdict(list)
    for change in changes:
        if any(path == change.path for path, _ in places):
            touched[change.path] += _differences(starts[change.path], change.after or "")
    for path, place in places:
        touched[path] += [(line - 1, line) for name, line in aims if meant(name, [path])]
        if path in starts and place[0] <= (end := after_imports(starts[path])):  # An import may stand anywhere there.
            touched[path] += [place for low, _ in touched[path] if end and low <= end]
    found = [any(a <= high + _NEAR and low <= b + _NEAR for a, b in touched[path]) for path, (low, high) in places]
    # Each injected bug has to be found, whereas a person's fix may change more than it must.
    return "editing" if (all if task.start_patch else any)(found) else "locating"


def _aims(episode: Episode) -> list[tuple[str, int]]:
    """The path and line of each edit that did not apply, where its call has them."""
    failed = (step.call for step in episode.steps if step.status == "edit_failed")
    found = (re.match(r"(.+):(\d{1,9})", str(call.args.get("place"))) for call in failed if call)
    return [(each[1], int(each[2])) for each in found if each]


def _places(task: Task, starts: Mapping[str, str]) -> list[tuple[str, _Lines]]:
    if not task.reference_patch.strip():
        return [
            (path, lines)
            for path, text in (task.reference or {}).items()
            for lines in _differences(starts.get(path, task.files.get(path, "")), text or "")
        ]
    places = []
    for part in patch_text.parse(task.reference_patch):
        for hunk in part.hunks:
            at = hunk.start
            for line in hunk.lines:
                if line[0] != " ":
                    places.append((part.old or part.new or "", (at, at + (line[0] == "-"))))
                at += line[0] != "+"
    return _joined(places)


def _joined(places: Iterable[tuple[str, _Lines]]) -> list[tuple[str, _Lines]]:
    joined: list[tuple[str, _Lines]] = []
    for path, (low, high) in places:
        if joined and joined[-1][0] == path and joined[-1][1][1] == low:
            low = joined.pop()[1][0]
        joined.append((path, (low, high)))
    return joined


def _differences(before: str, after: str) -> list[_Lines]:
    matcher = difflib.SequenceMatcher(None, patch_text.split_lines(before), patch_text.split_lines(after))
    return [(low, high) for kind, low, high, _, _ in matcher.get_opcodes() if kind != "equal"]
