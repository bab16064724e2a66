"""Times what a resume costs, and writes experiments/results/resume.json.

    .venv/bin/python experiments/resume.py

A run takes two steps, loses its second checkpoint, and is resumed. The cost is the time from that command until the
second step is recorded again, less the time that the same step took the first time.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence

from absl import app, flags
from results_file import FOLDER, Results

from tfrl.workdir import Workdir

_RECIPE = flags.DEFINE_string("recipe", "quickstart", "A recipe whose tasks have the field `heldout`.")
_OUT = flags.DEFINE_string("out", str(FOLDER / "resume.json"), "The file of results.")


def main(argv: Sequence[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        # A resumed run evaluates nothing before its next step, so held-out tasks would only lengthen the rest.
        train = [sys.executable, "-m", "tfrl", "train", f"--recipe={_RECIPE.value}", f"--workdir={folder}"]
        train += ["--set=tasks.heldout=0", "--set=steps=2", "--set=checkpoint_every=1"]
        subprocess.run(train, check=True)
        workdir = Workdir(folder)
        undisturbed = workdir.read_metrics()[-1]["seconds/step"]
        shutil.rmtree(max(workdir.checkpoints.iterdir()))
        workdir.rewind(1)
        began = time.monotonic()
        with subprocess.Popen(train) as resumed:
            while (workdir.last_metrics() or {"step": 0})["step"] < 2 and resumed.poll() is None:
                time.sleep(0.05)
            recorded = time.monotonic() - began
        if resumed.returncode:
            sys.exit("The resumed run failed.")
        again = workdir.read_metrics()[-1]["seconds/step"]
    figures = {
        "seconds_lost": recorded - undisturbed,
        "seconds_until_the_step_begins": recorded - again,
        "seconds_of_the_step": again,  # With the tracing and loading of its programs.
        "seconds_of_the_step_undisturbed": undisturbed,
    }
    Results(_OUT.value).put(_RECIPE.value, figures)


if __name__ == "__main__":
    app.run(main)
