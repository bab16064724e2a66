"""The repair tasks as an agent with only a shell does them."""

import re
import shlex

from tfrl.feedback import diffs

TEST = "python -m pytest -q --tb=short"
SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"


def sed(path: str, before: str, after: str) -> str | None:
    """The shortest substitution that turns one text into the other, if one line's will do."""
    for old, new in diffs.edits(before, after):
        lines = before.splitlines(keepends=True)
        if "\n" not in old + new and "".join(line.replace(old, new, 1) for line in lines) == after:
            old, new = re.sub(r"[.*\[\]^$\\|]", r"\\\g<0>", old), re.sub(r"[&\\|]", r"\\\g<0>", new)
            return f"sed -i {shlex.quote(f's|{old}|{new}|')} {path}"
    return None


def fenced(command: str) -> str:
    return f"```bash\n{command}\n```"
