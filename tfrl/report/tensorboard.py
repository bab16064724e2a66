"""Metrics as TensorBoard event files."""

import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary

from tfrl import storage
from tfrl.errors import RunError
from tfrl.report.text import printable


class Board:
    """Writes scalars. What an earlier process wrote after `resumed_step` is withdrawn.

    SummaryWriter queues events for a thread, and so loses the newest when a run is killed. Here they are in the file
    when `write` returns.
    """

    def __init__(self, folder: str | Path, resumed_step: int = 0) -> None:
        self._folder = storage.locate(folder)
        # An object cannot grow, so it is replaced by a local file that does.
        self._staging = tempfile.TemporaryDirectory(prefix="tfrl-") if storage.in_bucket(folder) else None
        self._local = Path(self._staging.name) if self._staging else self._folder
        # Files are read in the order of their names, whose time stamps count only seconds.
        suffix = f".{len(storage.names(self._folder)):05d}"
        try:
            self._local.mkdir(parents=True, exist_ok=True)
            # Absolute, since tensorboardX takes whatever comes before a colon for a cloud's name.
            self._writer = EventsWriter(str(self._local.absolute() / "events"), suffix)
        except OSError as error:
            raise RunError(f"Cannot write {self._folder}: {error.strerror}.") from error
        self._closed = False
        # TensorBoard discards from this step on at every START but the first, so a new run needs one too.
        self._emit(Event(step=resumed_step + 1, session_log=SessionLog(status=SessionLog.START)))

    def write(self, step: int, metrics: Mapping[str, float | None]) -> None:
        values = [
            Summary.Value(tag=printable(name), simple_value=float(value))
            for name, value in metrics.items()
            if name != "step" and value is not None
        ]
        self._emit(Event(step=step, summary=Summary(value=values)))

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._writer.close()
            if self._staging:
                self._staging.cleanup()

    def _emit(self, event: Event) -> None:
        event.wall_time = time.time()
        try:
            self._writer.write_event(event)
            self._writer.flush()
            for file in self._local.iterdir() if self._staging else ():
                storage.write_atomic(self._folder / file.name, file.read_bytes())
        except OSError as error:
            raise RunError(f"Cannot write {self._folder}: {error.strerror}.") from error
