"""A JSON file of results that is written after every measurement, so that a script can resume."""

import datetime
import json
import os
import platform
import re
from pathlib import Path
from typing import Any


def results_of(script: str) -> str:
    """The script's own file, in the folder `results` beside it."""
    return str(Path(script).with_name("results") / f"{Path(script).stem}.json")


class Results:
    def __init__(self, path: str | Path) -> None:
        self._path = Path(path)
        self.values: dict[str, Any] = json.loads(self._path.read_text()) if self._path.exists() else {}

    def put(self, name: str, value: Any, within: str = "") -> None:
        """In a file with `runs`, of which there may be hundreds, each takes one line."""
        (self.values.setdefault(within, {}) if within else self.values)[name] = value
        self.values["machine"] = {
            "cores": len(os.sched_getaffinity(0)),
            "processor": platform.machine(),
            "python": platform.python_version(),
            "date": datetime.date.today().isoformat(),
        }
        partial = self._path.with_suffix(".partial")
        partial.parent.mkdir(exist_ok=True)
        text = json.dumps(self.values, indent=2)
        partial.write_text((re.sub(r"\n {6,}|\n {4}(?=[\]}])", "", text) if "runs" in self.values else text) + "\n")
        partial.replace(self._path)
        print(f"{name}: {json.dumps(value)}", flush=True)
