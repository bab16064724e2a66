import contextvars
import time

from tfrl.run.bench.clock import Clock


def test_a_moment_is_shared_and_an_inner_activity_belongs_to_the_outer(monkeypatch):
    monkeypatch.setattr(time, "perf_counter", iter([10.0, 11.0, 15.0, 17.0]).__next__)
    clock, other_task = Clock(), contextvars.copy_context()
    grading = clock.charging("grading")
    with clock.charging("tools"), clock.charging("grading"):
        other_task.run(grading.__enter__)
    other_task.run(grading.__exit__, None, None, None)
    assert clock.seconds == {"tools": 1 + 4 / 2, "grading": 4 / 2 + 2}
