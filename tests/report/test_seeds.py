import pytest

from tfrl.report.html import write_report
from tfrl.report.seeds import mean_interval, settings


def test_the_interval_by_hand():
    # The deviation is 0.1, and Student's quantile for 2 degrees of freedom is 4.303.
    assert mean_interval([0.4, 0.5, 0.6]) == pytest.approx((0.5 - 0.4303 / 3**0.5, 0.5 + 0.4303 / 3**0.5), abs=1e-4)
    assert mean_interval([0.0, 1.0]) == (0, 1) and mean_interval([0.5]) is None


def test_seeds_are_compared_where_all_have_arrived_and_count_once():
    def config(seed, rate):
        return {"seed": str(seed), "rate": rate, "model": "m", "pins.tasks": f"tasks of {seed}"}

    ahead, behind = [(0, 0.0), (8, 0.25), (16, 1.0)], [(0, 0.5), (8, 0.75)]
    runs = [(config(0, "1"), ahead), (config(0, "2"), ahead), (config(1, "1"), behind), (config(1, "1"), behind)]
    first, second = settings([*runs, (config(2, "1"), [(0, 0.0)])])
    assert (first.name, first.seeds, first.mean) == ("rate=1", 2, [(0, 0.25), (8, 0.5)])
    assert (second.name, second.seeds, second.mean, second.interval) == ("rate=2", 1, ahead, None)
    assert settings(runs[:2]) == settings([]) == []


def test_the_comparison_has_the_mean_and_its_interval(make_run):
    runs = [make_run(f"seed{seed}", steps=4, final=final) for seed, final in enumerate([30, 32, 34])]
    assert "Over seeds" not in write_report([run.path for run in runs]).read_text()
    for seed, run in enumerate(runs):
        run.write_config({"seed": seed}, {})
    page = write_report([run.path for run in runs]).read_text()
    assert "<b>50%</b>" in page and "42% to 58%" in page
