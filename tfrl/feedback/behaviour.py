"""What the samples of one function say of an edit to it.

A true fix may differ from the reference on arguments that the function was never meant for. So a difference counts
against an edit only where the arguments are close to a test's, or where the edit does just what the bug did.
"""

from collections.abc import Sequence
from typing import Literal

from tfrl.feedback.probe import Sample, Trial

Behaviour = Literal[
    "mended",  # As the reference throughout, also on new arguments where the start is not.
    "as tested",  # As the reference throughout, but only the tests' own arguments show the bug.
    "same",  # As the reference, but so is the start.
    "half",  # As the reference on some new arguments, and as the bug on all the others.
    "wrong",
    "unknown",
]

_FEW_TESTS = 3  # With fewer calls than this, the tests vouch for little.


def behaviour(samples: Sequence[Sample], rewritten: bool, suspect: bool) -> Behaviour:
    """A function that is `rewritten` may well assume other things of its arguments. A `suspect` one has a sign."""
    tested = {each.reference.given for each in samples if each.reference.tier == "own"}
    usable = [each for each in samples if _is_valid(each.reference)]
    known = [each for each in usable if each.candidate]
    own = [each for each in usable if each.reference.tier == "own" and "/" not in each.reference.function]
    if not own or 2 * sum(bool(each.candidate) for each in own) < len(own):
        return "unknown"
    differing = [each for each in known if not _agree(each.reference, each.candidate)]
    started = any(each.start for each in samples)  # The bug may keep the tests from reaching the function at all.
    buggy = [each for each in known if not started or (each.start and not _agree(each.reference, each.start))]
    mended = [each for each in buggy if _agree(each.reference, each.candidate)]
    left = [each for each in differing if each.start and _agree(each.start, each.candidate)]
    firm = [each for each in differing if _is_firm(each)]
    general = any(each.reference.given not in tested for each in mended)
    free = rewritten and not suspect and len(tested) >= _FEW_TESTS
    if left and len(left) == sum(bool(each.start) for each in differing) and (firm or not free):
        return "half" if general and not suspect else "wrong"
    if not differing or (free and not firm and all(each.reference.tier == "far" for each in differing)):
        return "mended" if general else "as tested" if mended else "same"
    close = [each for each in known if each.reference.tier != "far"]
    if suspect:
        return "wrong" if firm or (not rewritten and 4 * len(differing) > len(known) - len(close)) else "unknown"
    if free or any(each.reference.tier == "own" and each in buggy and each not in left for each in differing):
        return "unknown"  # What a test calls and does not check may be the author's free choice.
    return "wrong" if len(firm) > (len(close) / 2 if rewritten else 1) else "unknown"


def _is_valid(reference: Trial) -> bool:
    return reference.end not in ("slow", "unsteady") and (reference.end != "crashed" or reference.tier == "own")


def _agree(standard: Trial, other: Trial | None) -> bool:
    """A print that the standard lacks is taken for debugging."""
    if other is None or standard.printed not in ("", other.printed):
        return False
    return (standard.result, standard.state) == (other.result, other.state)


def _is_firm(sample: Sample) -> bool:
    reference, candidate = sample.reference, sample.candidate
    if candidate is None or reference.tier == "far" or candidate.end == "slow":
        return False
    if reference.end == "raised" and candidate.end in ("raised", "crashed"):
        return False
    return reference.result != candidate.result or reference.end == "none"
