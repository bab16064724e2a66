"""Writes the study's plots to results/, and publishes its tables."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from scipy.special import stdtrit

from experiments.pages import publish, table
from experiments.study.sweeps import METHODS, RATES, RESULTS, best_rate
from tfrl.report.chart import line_chart

_COLUMNS = ("Reached 80%", "Episodes", "Tokens, thousands", "CPU seconds", "Last success")

Runs = Sequence[Mapping[str, Any]]  # Of one condition, a seed each.


def _number(value: float) -> str:
    return f"{value:,.0f}"


def _middle(values: Iterable[float]) -> float:
    return statistics.geometric_mean(values)


def _interval(values: Sequence[float]) -> str:
    """Student's 95% interval for the geometric mean."""
    if len(set(values)) < 2:
        return ""
    logs = list(map(math.log, values))
    factor = math.exp(stdtrit(len(logs) - 1, 0.975) * statistics.stdev(logs) / math.sqrt(len(logs)))
    return f" ({_number(_middle(values) / factor)} to {_number(_middle(values) * factor)})"


def _cells(runs: Runs) -> list[str]:
    """A seed that never got there counts with its whole budget, which makes each cost a lower bound."""
    reached = sum(run["reached"] for run in runs)
    bound, episodes = "" if reached == len(runs) else "> ", [run["episodes"] for run in runs]
    return [
        f"{reached} of {len(runs)}",
        bound + _number(_middle(episodes)) + ("" if bound else _interval(episodes)),
        bound + _number(_middle(run["tokens"] for run in runs) / 1000),
        bound + _number(_middle(run["seconds"] for run in runs)),
        ", ".join(f"{run['curve'][-1][1]:.0%}" for run in runs),
    ]


def _costs(first: str, rows: Mapping[str, Runs]) -> str:
    return table((first, *_COLUMNS), ([name, *_cells(runs)] for name, runs in rows.items() if runs))


def _headline(rows: Mapping[str, Runs]) -> str:
    cells = ([name, *_cells(runs)[1:3]] for name, runs in rows.items() if runs)
    return table(("Method and steps", "Episodes to 80%", "Tokens, thousands"), cells)


def _mean_curve(runs: Runs) -> list[tuple[float, float]]:
    """A run that stopped at the target keeps its last figure."""
    points = sorted({episodes for run in runs for episodes, _ in run["curve"]})
    return [(x, statistics.fmean([y for at, y in run["curve"] if at <= x][-1] for run in runs)) for x in points]


def _plot(name: str, title: str, rows: Mapping[str, Runs]) -> None:
    curves = {label: _mean_curve(runs) for label, runs in rows.items() if runs}
    chart = line_chart(curves, title, "training episodes", "tasks solved, mean of the seeds", percent=True)
    RESULTS.with_name(f"{name}.svg").write_text(chart)


def _tuning(found: Mapping[str, Runs]) -> str:
    def cell(method: str, rate: float) -> str:
        (run,) = found[f"tuning/{method} at {rate:g}"]
        text = _number(run["episodes"]) if run["reached"] else f"{run['curve'][-1][1]:.0%}"
        return f"**{text}**" if rate == best_rate(method) else text

    rows = ([method, *(cell(method, rate) for rate in RATES)] for method in METHODS)
    return table(("Method", *(f"{rate:g}" for rate in RATES)), rows)


def _blame(figures: Mapping[str, Any]) -> str:
    def cells(counts: Mapping[str, int]) -> list[str]:
        false = f"{counts['falsely_blamed']} of {counts['blameless']:,}"
        return [
            f"{false} ({counts['falsely_blamed'] / counts['blameless']:.1%})",
            f"{counts['found']} of {counts['faults']}",
        ]

    head = ("World", "Test bed: false blame", "Faults found", "Repairs: false blame", "Faults found")
    return table(head, ([name, *cells(each["test bed"]), *cells(each["repairs"])] for name, each in figures.items()))


def _real_model(rows: Mapping[str, Runs]) -> str:
    def cells(run: Mapping[str, Any]) -> list[str]:
        costs = (run["episodes"], run["tokens"] / 1000, run["seconds"])
        return [*map(_number, costs), f"{run['curve'][0][1]:.0%}", f"{run['curve'][-1][1]:.0%}"]

    head = ("Method", *_COLUMNS[1:4], "Held-out, before", "After")
    return table(head, ([name, *cells(run)] for name, runs in rows.items() for run in runs))


def write(results: Mapping[str, Any]) -> None:
    found: defaultdict[str, list[Mapping[str, Any]]] = defaultdict(list)
    for name, run in sorted(results.get("runs", {}).items()):
        found[name.rpartition("/")[0]].append(run)

    def part(name: str, labels: Iterable[str]) -> dict[str, Runs]:
        return {label: found[f"{name}/{label}"] for label in labels}

    clean = found["horizons/feedback at 12"]
    horizons = part("horizons", (f"{method} at {steps}" for steps in (4, 12, 30) for method in ("feedback", "GRPO")))
    longest = {method: found[f"horizons/{method} at 30"] for method in METHODS}
    hints = {"named action": clean} | part("hints", ("diagnosis", "verdict only", "reference"))
    reference = {12: hints["reference"], 30: longest["reference"]}
    faulty = (
        f"{share} {kind}, gate {gate}"
        for kind in ("wrong", "vague")
        for share in ("20%", "50%")
        for gate in ("on", "off")
    )
    tables = {
        "study": _headline(horizons | {f"reference at {steps}": runs for steps, runs in reference.items()}),
        "horizons": _costs("Method and steps", horizons),
        "baselines": _costs("At 30 steps", longest),
        "hints": _costs("Hints", hints),
        "quality": _costs("Faulty hints", {"0%, gate on": clean} | part("quality", ("0%, gate off", *faulty))),
        "false blame": _blame(results.get("blame", {})),
        "real_model": _real_model(part("real_model", ("feedback", "GRPO"))),
    }
    if all(found[f"tuning/{method} at {rate:g}"] for method in METHODS for rate in RATES):
        tables["tuning"] = _tuning(found)
    _plot("horizons", "Feedback and GRPO at 4, 12 and 30 steps", horizons)
    _plot("baselines", "Every method at 30 steps", longest)
    _plot("hints", "What a hint says, at 12 steps", hints)
    publish(tables)
