"""The annotator for the repository tools: run the tests, read the failure, open the place, edit, test again."""

import builtins
import dataclasses
import itertools
import keyword
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from tfrl.episode import Call, Feedback, Step
from tfrl.feedback import diffs, trust
from tfrl.feedback.annotator import Needs, View, When
from tfrl.feedback.reference import Reference
from tfrl.feedback.repeats import repeated
from tfrl.feedback.route import Route
from tfrl.feedback.steps import quote, runs_tests, tool
from tfrl.grading.languages import outline
from tfrl.tasks import places
from tfrl.tasks.patch_text import split_lines

_TOKEN = re.compile(r"\w+|[-+*/<>=!%&|]+|\s+|.", re.DOTALL)
_NAME = re.compile(r"[^\W\d]\w*")
_OFFERED = re.compile(r'^(\S+):\d+: .*\nNameError: .*"((?:from \S+ )?import [^"]+)"', re.MULTILINE)
_CITED = re.compile(r"^(\S+):(\d+):", re.MULTILINE)
_COMMON_KNOWLEDGE = frozenset(keyword.kwlist).union(vars(builtins), *map(dir, (str, list, dict, set)))
_MOST_CONTEXT = 8  # Tokens on either side of a change, to make it unique on its line.


class _Move(NamedTuple):
    advice: str
    call: Call | None = None


@dataclass(frozen=True)
class Guide:
    """A hint holds only what the student could work out from what it has seen.

    The reference chooses among the places and names that are on the screen, and never adds one. Where the fault is not
    within sight of any, the hint says how to look, and suggests no action. `Reference` judges each edit.
    """

    when: ClassVar[When] = "step"
    needs: ClassVar[Needs] = frozenset({"reference", "hidden_tests", "sandbox"})
    around: int = 10  # As the tool `view` has it.

    async def annotate(self, view: View) -> list[Feedback]:
        if view.task is None or view.task.reference is None or view.grader is None:
            return []
        route = Route(view, view.task, view.grader)
        move = await self._next_move(route)
        return [_retold(piece, move, view) for piece in await self._judge(view.steps[-1], route, move)]

    async def in_hindsight(self, view: View) -> list[Feedback]:
        pieces = []
        for piece in await Reference().in_hindsight(view):
            assert view.task and view.grader
            then = view.until(piece.step)
            pieces.append(_retold(piece, await self._next_move(Route(then, view.task, view.grader)), then))
        return pieces

    async def _judge(self, step: Step, route: Route, move: _Move) -> list[Feedback]:
        def verdict(fault: bool, evidence: str) -> list[Feedback]:
            kind = "departure" if fault else "progress"
            return [Feedback(step.index, kind, move.advice, evidence, privileged=True, fault=fault)]

        if step.status != "ok" and not runs_tests(step):
            return verdict(True, f"The step ended as {step.status}: {quote(step.observation)}")
        if step.call == move.call:
            return verdict(False, "It is the next step on the way to the reference.")
        if tool(step) == "submit" or (step.changes and not runs_tests(step)):
            return list(await Reference().annotate(route.view))
        if repeated(route.view.steps):
            return verdict(True, "An earlier step showed this.")
        return []

    async def _next_move(self, route: Route) -> _Move:
        since = list(itertools.takewhile(lambda step: not _edits(step), reversed(route.earlier)))
        tested = any(map(runs_tests, since)) or (route.before == route.start and route.tested())
        if not tested:
            return _Move("Run the tests to see what fails.", Call("test"))
        if await trust.is_done(route, route.before):
            return _Move("The tests pass, so submit the work.", Call("submit"))
        changed = (path for path, text in route.start.items() if route.before.get(path) != text)
        on_the_way = all(diffs.towards(route.start[p], route.before.get(p, ""), route.target[p]) for p in changed)
        if not on_the_way and not await _mends_a_part(route):
            return _Move("Your change does not mend the fault, so take it back.", Call("reset"))
        if move := await _import(route):
            return move
        return next(itertools.chain(_replacements(route), self._looks(route)), None) or _Move(
            "Open a line that the failure points at, and compare what it does with what the test expects."
        )

    def _looks(self, route: Route) -> Iterator[_Move]:
        """At a place or a function that has been named, and that has a faulty line in sight."""
        files, asked = route.before, [step.call for step in route.earlier]
        seen = _names_seen(route)
        for path, hunk in _faults(route):
            line, name = hunk.start + 1, places.short(path, files)
            cited = (
                int(found[2])
                for step in route.earlier
                for found in _CITED.finditer(step.observation)
                if places.meant(found[1], files) == [path]
            )
            sights = [f"{name}:{each}" for each in cited if line in places.window(files[path], each, self.around)]
            for qualified, lines in outline.spans(path, files[path]):
                if line in lines and f" {qualified} in {path}" in route.view.prompt:
                    sights.insert(0, qualified)
                # Outside Python no lines are ranked, so the way leads through the functions that have been named.
                elif line in lines and not path.endswith(".py") and (word := qualified.rpartition(".")[2]) in seen:
                    sights.append(word)
            calls = [Call("view", {"place": sight}) for sight in sights]
            if calls and not any(call in asked for call in calls):
                yield _Move(f"Open {sights[0]}, and read the code around it.", calls[0])


def _retold(piece: Feedback, move: _Move, view: View) -> Feedback:
    """`Reference` names the faulty line and spells out its fix, whatever the student has seen."""
    suggestion = view.spell(move.call) if move.call and move.call != view.steps[-1].call else None
    return dataclasses.replace(piece, text=move.advice, suggestion=suggestion, paths=()) if piece.fault else piece


def _names_seen(route: Route) -> set[str]:
    return set(_NAME.findall("\n".join([route.view.prompt, *(step.observation for step in route.earlier)])))


def _edits(step: Step) -> bool:
    return bool(step.changes) and not runs_tests(step)


async def _mends_a_part(route: Route) -> bool:
    """In other words than the reference's, so that only the task's other faults are left."""
    completed = route.completed(route.before)
    faults = ((path, diffs.hunks(route.start.get(path, ""), route.target[path])) for path in route.faulty)
    rewritten = any(
        diffs.rewrites(made, fault)
        for path, hunks in faults
        for made in diffs.hunks(route.start.get(path, ""), route.before.get(path, ""))
        for fault in hunks
    )
    return rewritten and completed != route.before and await trust.is_done(route, completed)


def _faults(route: Route) -> Iterator[tuple[str, diffs.Hunk]]:
    """Those that the student has left alone, while there are any."""
    completed = route.completed(route.before)
    for path in filter(route.before.__contains__, route.faulty):
        alone = diffs.hunks(route.before[path], completed[path])
        for hunk in diffs.hunks(route.before[path], route.target[path]):
            if completed == route.before or any(diffs.rewrites(hunk, each) for each in alone):
                yield path, hunk


async def _import(route: Route) -> _Move | None:
    """The one that the last run of the tests offered, if it is the right one."""
    offer = _OFFERED.search(next(step for step in reversed(route.earlier) if runs_tests(step)).observation)
    for path in places.meant(offer[1], route.before) if offer else ():
        assert offer
        lines = split_lines(route.before[path])
        lines.insert(places.after_imports(route.before[path]), f"{offer[2]}\n")
        if await route.passes({**route.before, path: "".join(lines)}):
            return _Move("Add the import that the error names.", Call("insert", {"place": offer[1], "text": offer[2]}))
    return None


def _replacements(route: Route) -> Iterator[_Move]:
    """On a line that has been shown, and with no name that has not."""
    files, seen = route.before, [step.observation for step in route.earlier]
    known = _COMMON_KNOWLEDGE | _names_seen(route)
    for path, hunk in _faults(route):
        line = hunk.start + 1
        if hunk.end != line or hunk.new_end != hunk.new_start + 1:
            continue
        pair = _smallest(split_lines(files[path])[hunk.start], split_lines(route.target[path])[hunk.new_start])
        shown = any(places.is_shown(text, path, line, files) for text in seen)
        if pair and shown and known.issuperset(_NAME.findall(" ".join(pair))):
            place = f"{places.short(path, files)}:{line}"
            call = Call("replace", {"place": place, "old": pair[0], "new": pair[1]})
            yield _Move("Correct the line that explains the failure. It is among those shown.", call)


def _smallest(line: str, wanted: str) -> tuple[str, str] | None:
    """The old and the new text that change a line so, on whole tokens, with as few names and tokens as will do."""
    old, new = _TOKEN.findall(line), _TOKEN.findall(wanted)
    head, tail = diffs.common_ends(old, new)
    pairs = (
        ("".join(old[start : len(old) - end]).strip(), "".join(new[start : len(new) - end]).strip())
        for start in range(head, max(head - _MOST_CONTEXT, 0) - 1, -1)
        for end in range(tail, max(tail - _MOST_CONTEXT, 0) - 1, -1)
    )
    right = (pair for pair in pairs if pair[0] and places.replaced(line, *pair) == [wanted])

    def size(pair: tuple[str, str]) -> tuple[int, int]:
        return len(_TOKEN.findall(pair[0])), sum(not keyword.iskeyword(name) for name in _NAME.findall(pair[0]))

    return min(right, key=size, default=None)
