"""Progress on standard error: a bar on a terminal, plain lines elsewhere."""

import contextlib
import logging
import sys
import time
from collections import deque
from collections.abc import Iterator
from typing import ClassVar, Self

import rich.console
import rich.progress
import rich.table

_SECONDS_BETWEEN_LINES = 5.0


class Progress:
    """Shows how much of `total` is done, and the time left. One opened inside another adds a row to its display."""

    _shown: ClassVar[rich.progress.Progress | None] = None  # A terminal has room for one live display.

    def __init__(self, total: int, start: int = 0, label: str = "train") -> None:
        self._total, self._start, self._label = total, start, label
        self._recent: deque[tuple[float, int]] = deque([(time.monotonic(), start)], maxlen=30)
        self._printed = float("-inf")
        self._bar: tuple[rich.progress.Progress, rich.progress.TaskID] | None = None
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> Self:
        if Progress._shown is None and sys.stderr.isatty():
            console = rich.console.Console(stderr=True)
            if console.is_interactive:
                self._stack.enter_context(self._display(console))
        if (display := Progress._shown) is not None:
            nested = bool(display.tasks)
            task = display.add_task(self._label, total=self._total, completed=self._start, status="")
            self._bar = display, task
            if nested:
                self._stack.callback(display.remove_task, task)
        return self

    def __exit__(self, *error: object) -> None:
        self._bar = None
        self._stack.close()

    def update(self, done: int, **figures: float | str | None) -> None:
        """`figures` are shown after the time left, but for those that are None."""
        now = time.monotonic()
        self._recent.append((now, done))
        shown = [f"{name} {_figure(value)}" for name, value in figures.items() if value is not None]
        status = "  ".join(self._time_left() + shown)
        if self._bar is not None:
            display, task = self._bar
            display.update(task, completed=done, status=status)
        elif done >= self._total or now - self._printed >= _SECONDS_BETWEEN_LINES:
            self._printed = now
            self.say(f"{self._label} {done}/{self._total}  {status}".rstrip())

    def say(self, text: str) -> None:
        """Prints a line that stays, above the bar."""
        text = text.encode(errors="backslashreplace").decode()
        if self._bar is not None:
            self._bar[0].console.out(text, highlight=False)
        else:
            # A closed pipe, as after `| head`, is no reason to lose a run.
            with contextlib.suppress(OSError):
                print(text, file=sys.stderr, flush=True)

    def _time_left(self) -> list[str]:
        # The first piece of work pays for compiling, so it says little about the rest.
        began, before = self._recent[1]
        now, done = self._recent[-1]
        if not before < done < self._total:
            return []
        minutes, seconds = divmod(round((now - began) / (done - before) * (self._total - done)), 60)
        return [f"{minutes // 60}:{minutes % 60:02d}:{seconds:02d} left"]

    @staticmethod
    @contextlib.contextmanager
    def _display(console: rich.console.Console) -> Iterator[None]:
        display = rich.progress.Progress(
            rich.progress.TextColumn("{task.description}", style="bold", markup=False),
            rich.progress.BarColumn(bar_width=20),
            rich.progress.MofNCompleteColumn(),
            rich.progress.TextColumn("{task.fields[status]}", markup=False, table_column=rich.table.Column()),
            console=console,
            refresh_per_second=2,
            redirect_stdout=False,  # It may be carrying JSON.
        )
        terminal = sys.stderr
        with display, contextlib.ExitStack() as stack:
            # rich reroutes sys.stderr, but log handlers hold on to the stream that they were made with.
            for outer in logging.root.handlers:
                handler = getattr(outer, "python_handler", outer)  # absl wraps the one that writes.
                if isinstance(handler, logging.StreamHandler) and handler.stream is terminal:
                    handler.setStream(sys.stderr)
                    stack.callback(handler.setStream, terminal)
            Progress._shown = display
            try:
                yield
            finally:
                Progress._shown = None


def _figure(value: float | str) -> str:
    if isinstance(value, str):
        return value
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
