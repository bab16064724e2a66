"""Which tests are steady, going by several runs of all of them."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from tfrl.autoinstall.record import Record
from tfrl.episode import CaseResult
from tfrl.grading.languages.known import function_of


def tally(record: Record, runs: Sequence[Sequence[CaseResult]], left_out: Collection[str] = ()) -> Record:
    """A test is steady if every run has it, with the same outcome.

    Parameters such as a path, or the order of a set, give a case another id each time. Their function is `renamed`,
    and is steady if every run has as many cases of each outcome. The ids are then those of the first run.
    """
    outcomes: dict[str, list[str]] = defaultdict(list)
    functions: dict[str, list[dict[str, str]]] = defaultdict(lambda: [{} for _ in runs])
    for number, run in enumerate(runs):
        for case in (case for case in run if case.id not in left_out):
            outcomes[case.id].append(case.outcome)
            functions[function_of(case.id)][number][case.id] = case.outcome
    steady = {test: seen[0] for test, seen in outcomes.items() if seen == seen[:1] * len(runs)}
    renamed = {
        name: first
        for name, (first, *others) in functions.items()
        if any(other.keys() != first.keys() for other in others)
        and all(Counter(other.values()) == Counter(first.values()) for other in others)
    }
    steady = {test: outcome for test, outcome in steady.items() if function_of(test) not in renamed}
    steady |= {test: outcome for first in renamed.values() for test, outcome in first.items()}
    passed, failed, skipped = (
        tuple(test for test in outcomes if steady.get(test) == name) for name in ("passed", "failed", "skipped")
    )
    flaky = tuple(test for test in outcomes if test not in steady and function_of(test) not in renamed)
    return dataclasses.replace(
        record, passed=passed, failed=failed, skipped=skipped, flaky=flaky, renamed=tuple(renamed), runs=len(runs)
    )
