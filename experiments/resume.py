"""Times a resumed run from its command to its next step, and writes experiments/results/resume.json.

.venv/bin/python experiments/resume.py
"""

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
        train.append("--set=tasks.heldout=0")
        subprocess.run([*train, "--set=steps=1"], check=True)
        workdir, began = Workdir(folder), time.monotonic()
        with subprocess.Popen([*train, "--set=steps=3"]) as resumed:
            while (workdir.last_metrics() or {"step": 0})["step"] < 2 and resumed.poll() is None:
                time.sleep(0.05)
            recorded = time.monotonic() - began
        if resumed.returncode:
            sys.exit("The resumed run failed.")
        _, first, second = (row["seconds/step"] for row in workdir.read_metrics())
    figures = {
        "seconds_until_the_step_begins": recorded - first,
        "seconds_until_it_is_recorded": recorded,
        "seconds_of_that_step": first,  # With whatever it compiles, or loads from the cache.
        "seconds_of_the_next": second,
    }
    Results(_OUT.value).put(_RECIPE.value, figures)


if __name__ == "__main__":
    app.run(main)
