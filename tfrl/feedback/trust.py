"""Whether an edit that wins a test deserves praise, where the task has a reference."""

import ast
import difflib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from tfrl.episode import Change
from tfrl.feedback import blame, diffs, static
from tfrl.feedback.behaviour import behaviour
from tfrl.feedback.probe import Place
from tfrl.feedback.route import Files, Route
from tfrl.feedback.scope import is_rearranged, outline, scope
from tfrl.feedback.signs import Signs, literals, signs_of
from tfrl.tasks.repository import changes_between

_MOST_PLACES = 12
_REWRITTEN = 5  # Tokens that each of two versions has and the other lacks.
IN_GENERAL = "Change the code so that it is right for any input, and not only for those of the tests."


@dataclass(frozen=True)
class Judgement:
    """A "half" fix is at fault only if it is left so."""

    kind: Literal["sound", "half", "wrong", "unknown"]
    evidence: str = ""
    advice: str = IN_GENERAL


async def examine(route: Route, changes: Sequence[Change]) -> Judgement:
    """`changes` lead from `route.before` to `route.after`, and have won a test."""
    if route.after == route.target or all(route.follows(change) for change in changes):
        return Judgement("sound")
    signs = signs_of(changes, route.view, route.target)
    if signs.wrecks:
        return Judgement("wrong", f"It did away with {signs.wrecks}.", "Leave working code as it is.")
    rest, in_place = route.with_other_fixes(changes), any(map(route.rewrites_fault, changes))
    # Code that leaves the faulty lines alone must show by itself that it mends more than the tests' inputs.
    if await route.passes(route.after):
        alone = await _compared(route, changes, signs, route.after)
        hopeful = alone.kind != "sound" and not signs.suspect and (in_place or alone.kind != "wrong")
        if hopeful and rest != route.after and await route.passes(rest):
            # The tests may be blind to another bug, which is not this edit's.
            together = await _compared(route, changes, signs, rest)
            alone = together if together.kind in ("sound", "unknown") else alone
        return Judgement("wrong", alone.evidence) if alone.kind == "half" else alone
    if await route.passes(rest):
        found = await _compared(route, changes, signs, rest)
        if (
            found.kind == "sound"
            and not in_place
            and (await _compared(route, changes, signs, route.after)).kind == "wrong"
        ):
            return Judgement("unknown")
        return found
    own_doing = await route.passes(route.completed(route.before))
    after, before = await route.grader.hidden(route.after), await route.grader.hidden(route.before)
    if own_doing and (after.broken or before.passing - after.passing):
        return Judgement("wrong", "It breaks a test that passed before.", "Leave working code as it is.")
    found = await _compared(route, changes, signs, rest)
    if found.kind in ("wrong", "half") or not own_doing:
        return Judgement("unknown") if found.kind == "sound" else found
    return Judgement("wrong" if signs.suspect else "half", "With the rest of the reference, the tests still fail.")


async def is_done(route: Route, files: Files) -> bool:
    """Whether a workspace passes, and nothing shows that it does so by a shortcut."""
    if files == route.target or not await route.passes(files):
        return files == route.target
    whole = route.between(route.start, files)
    changes = (Change(path, route.start.get(path), text) for path, text in changes_between(route.start, files).items())
    return (await examine(whole, whole.essential(changes))).kind != "wrong"


async def is_on_the_way(route: Route) -> bool:
    """Whether the last step mended one fault of several, though no test may show it yet."""
    changes = route.essential(blame.code_changes(route.view.steps[-1]))
    if not changes or any(static.brought_in(change) or static.left_broken(change) for change in changes):
        return False
    if all(map(route.approaches, changes)):
        return True
    return any(map(route.rewrites_fault, changes)) and await route.passes(route.completed(route.after))


async def _compared(route: Route, changes: Sequence[Change], signs: Signs, files: Files) -> Judgement:
    mine, whole = _places(route, changes)
    fixes = [Change(path, route.start.get(path), route.target[path]) for path in route.faulty]
    faulty = _places(route, fixes)[0]
    left = [
        Change(path, route.target.get(path), files.get(path)) for path in {each.path for each in (*changes, *fixes)}
    ]
    differing = _places(route, left)[0]
    if all(map(is_rearranged, left)) and (files == route.after or any(map(route.rewrites_fault, changes))):
        return Judgement("sound")
    watched = sorted(mine | (faulty & differing))
    found = {}
    if route.view.prober and 0 < len(watched) <= _MOST_PLACES:
        samples = await route.view.prober.compare(files, watched, _worth_trying(route, files, watched))
        for place in watched:
            rewritten = _is_rewritten(place, files, route.target)
            found[place] = behaviour(samples[place], rewritten, signs.suspect or signs.catches)
    agreeing = {place for place, kind in found.items() if kind in ("mended", "as tested", "same")}
    # A fix further up from where the reference has it changes what a function returns, and rightly.
    upstream = mine.isdisjoint(faulty) and faulty & differing and agreeing >= faulty & differing and not signs.suspect
    for kind in () if upstream else ("wrong", "half"):
        for path, name in (place for place in sorted(mine) if found.get(place) == kind):
            # A private function may change its ways along with its callers.
            if len(mine) == 1 or not re.search(r"(^|\.)_[^_]\w*$", name) or signs.suspect:
                return Judgement(kind, f"On some arguments, {name} in {path} differs from the reference's.")
    if not agreeing >= mine and (signs.constant or signs.answers):
        return Judgement("wrong", "It returns a fixed answer where the reference works one out.")
    # Where only the tests' own arguments show the bug, a special case would agree with the reference too.
    proofs = ("mended", "as tested") if any(map(route.rewrites_fault, changes)) and not signs.invents else ("mended",)
    mends = any(found.get(place) in proofs for place in (mine if files == route.after else mine & faulty))
    if whole and mends and agreeing == set(watched) and not signs.suspect:
        # No argument that was tried may reach the part of a condition that is left out, or fail one that is made up.
        extras = [_extra_conditions(place, files, route.target) for place in mine]
        return Judgement("unknown" if any(each < 0 or (each and signs.invents) for each in extras) else "sound")
    return Judgement("unknown")


def _places(route: Route, changes: Sequence[Change]) -> tuple[set[Place], bool]:
    """The functions of the reference that changes can affect, and whether they can affect nothing else."""
    places, whole = set(), True
    for change in changes:
        if change.path.endswith(".py") and static.parse(change.after or ""):
            found = scope(change.before or "", change.after or "", route.target.get(change.path, ""))
            places |= {(change.path, name) for name in found.functions}
            whole &= found.whole or change.after == route.target.get(change.path)
        else:
            whole &= change.after == route.target.get(change.path)
    return places, whole


def _worth_trying(route: Route, files: Files, places: Sequence[Place]) -> list[object]:
    """The literals of each version, where a function is likely to change its ways."""
    versions = ((each.get(path, ""), name) for each in (route.start, route.target, files) for path, name in places)
    found = literals(node for source, name in versions for node in outline(source).functions.get(name, ()))
    numbers = sorted(each for each in found if isinstance(each, int | float) and abs(each) <= 10_000)
    return [*numbers[:40], *sorted(each for each in found if isinstance(each, str) and len(each) <= 16)[:40]]


def _extra_conditions(place: Place, files: Mapping[str, str], target: Mapping[str, str]) -> int:
    """How many more parts of conditions a function has than the reference's, of which it is a variant."""

    def parts(source: str) -> int:
        nodes = [node for root in outline(source).functions.get(place[1], ()) for node in ast.walk(root)]
        joined = sum(len(node.values) - 1 for node in nodes if isinstance(node, ast.BoolOp))
        chained = sum(len(node.ops) - 1 for node in nodes if isinstance(node, ast.Compare))
        return joined + chained + sum(isinstance(node, ast.If | ast.IfExp) for node in nodes)

    return 0 if _is_rewritten(place, files, target) else parts(files.get(place[0], "")) - parts(target[place[0]])


def _is_rewritten(place: Place, files: Mapping[str, str], target: Mapping[str, str]) -> bool:
    """Whether a function works in another way than the reference's, and is no mere variant of it."""

    def tokens(source: str) -> list[str]:
        text = "\n".join(ast.unparse(node) for node in outline(source).functions.get(place[1], ()))
        return diffs.words(text)

    ours, theirs = tokens(files.get(place[0], "")), tokens(target[place[0]])
    shared = sum(
        block.size for block in difflib.SequenceMatcher(None, ours, theirs, autojunk=False).get_matching_blocks()
    )
    return min(len(ours), len(theirs)) - shared >= _REWRITTEN
