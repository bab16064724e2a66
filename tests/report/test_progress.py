import contextlib
import os
import pty
import re
import subprocess
import sys
import types

from tfrl.report import progress
from tfrl.report.progress import Progress

ON_A_TERMINAL = """
import logging, time
from absl import flags, logging as absl_logging
from tfrl.report.progress import Progress
flags.FLAGS(["test"])
logging.basicConfig()
logging.root.addHandler(absl_logging.get_absl_handler())
with Progress(4) as bar:
    bar.update(1)
    bar.update(2, loss=0.25)
    logging.warning("logged")
    with Progress(2, label="eval") as inner:
        inner.say("said [/bold] \\ud800")
    print("{}")
logging.warning("afterwards")
"""


def test_plain_lines_give_the_time_left_from_this_process_alone(capsys, monkeypatch):
    # The first step compiles, and each later one takes 10 s but for one that comes too soon to print.
    clock = iter([0, 100, 110, 111, 130, 131])
    monkeypatch.setattr(progress, "time", types.SimpleNamespace(monotonic=lambda: next(clock)))
    with Progress(100, start=50) as bar:
        for done in (51, 52, 53, 54, 100):
            bar.update(done, loss=0.12345, episodes=12000, success=None)
        bar.say("saved \ud800")
    out, err = capsys.readouterr()
    assert out == ""
    assert err.splitlines() == [
        "train 51/100  loss 0.123  episodes 12000",
        "train 52/100  0:08:00 left  loss 0.123  episodes 12000",
        "train 54/100  0:07:40 left  loss 0.123  episodes 12000",
        "train 100/100  loss 0.123  episodes 12000",
        "saved \\ud800",
    ]


def test_on_a_terminal_log_lines_erase_the_bar_first():
    ours, theirs = pty.openpty()
    environment = {"TERM": "xterm", "COLUMNS": "120", "LANG": "C.UTF-8"}
    command = [sys.executable, "-c", ON_A_TERMINAL]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=theirs, env=environment) as child:
        os.close(theirs)
        data = b""
        with contextlib.suppress(OSError):  # How Linux signals that the other end has closed.
            while chunk := os.read(ours, 4096):
                data += chunk
        os.close(ours)
        assert child.stdout.read() == b"{}\n"
    assert child.returncode == 0, data
    screen = [re.sub(r"\x1b\[[\d;?]*\w", "", line.split("\x1b[2K")[-1]) for line in data.decode().split("\r\n")]
    logged = [line for line in screen if "logged" in line]
    assert len(logged) == 2 and not any("train" in line for line in logged)
    assert "said [/bold] \\ud800" in screen
    assert any(re.match(r"train +━.* 2/4 \d:\d\d:\d\d left  loss 0.25", line) for line in screen)
    assert re.search(rb"train.*\r\n.*eval.*0/2", data)
    assert "WARNING:root:afterwards" in screen
