"""The test bed's annotator of departures from the reference, which can be made to err.

The built-in one suggests the reference's next edit, which here no student could work out before it has run the tests.
This one suggests only what follows from the observations. Its texts say what went wrong, and never what to do.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from tfrl.episode import Call, CaseResult, Feedback, Step
from tfrl.errors import InputError
from tfrl.feedback.actions import BadCall, FailedEdit, Loop, MissingPath, Unparsed
from tfrl.feedback.annotator import Annotator, Needs, View, When
from tfrl.feedback.steps import argument, tool
from tfrl.testbed.program import RESULTS, Module
from tfrl.testbed.tasks import Chain

TOO_SMALL = "The result is too small with {}."
TOO_LARGE = "The result is too large with {}."
NO_NEED = "Nothing showed a fault in that module."
NO_NEWS = "No file has changed since the tests ran."
UNFINISHED = "Some module is still unrepaired."
NO_EFFECT = "That command repaired no module."
VAGUE = "Something went wrong, so try again."


@dataclass(frozen=True)
class Mentor:
    """At a share of the steps it is `wrong`, or `vague`. It is so for every attempt at such a step.

    Where it is wrong, it takes another function for the right one, in its hints and when it verifies a retry. Half of
    those times, it also has the module's present text wrong, so that the edit which it suggests does not apply.
    """

    when: ClassVar[When] = "step"
    needs: ClassVar[Needs] = frozenset({"reference"})

    wrong: float = 0.0  # The share of steps at which it takes another function for the right one.
    vague: float = 0.0  # The share at which its hint names no action.

    def __post_init__(self) -> None:
        if not (self.wrong >= 0 and self.vague >= 0 and self.wrong + self.vague <= 1):
            raise InputError(f"wrong is {self.wrong} and vague is {self.vague}. Give shares that add up to at most 1")

    async def annotate(self, view: View) -> list[Feedback]:
        if not isinstance(view.task, Chain):
            return []
        index, judge = view.steps[-1].index, _Judge(view, view.task.modules)
        rng = random.Random(f"{view.task.id} {index}") if self.wrong or self.vague else None
        draw = rng.random() if rng else 1.0
        if rng and draw < self.wrong:
            judge.mistake(rng)
        if (found := judge.verdict()) is None:
            return []
        text, call = found
        if not text:
            return [Feedback(index, "progress", "The step was needed.", "It lies on a shortest route.", fault=False)]
        if draw < self.wrong / 2 and call and call.tool == "edit":
            absent = next(function for function in RESULTS if function not in call.args.values())
            call = Call("edit", call.args | {"old": absent})
        elif self.wrong <= draw < self.wrong + self.vague:
            text, call = VAGUE, None
        suggestion = view.spell(call) if call else None
        return [Feedback(index, "mistake", text, "The reference differs.", suggestion=suggestion)]


OF_ACTIONS: tuple[Annotator, ...] = (Unparsed(), BadCall(), MissingPath(), FailedEdit(), Loop())
ANNOTATORS = (*OF_ACTIONS, Mentor())


def in_its_words(case: CaseResult, steps: Sequence[Step]) -> str:
    """For `Diagnosis`, since the model knows no other sentences. It reads only the failure and the steps."""
    if len(steps) > 1 and (steps[-2].changes or steps[-2].exit_status == 0):
        return NO_NEED
    written, (check, _, wanted) = argument(steps[-1], "new"), case.source.partition(" == ")
    if check != "assert value" or written not in RESULTS:
        return NO_EFFECT
    return (TOO_SMALL if RESULTS[written] < int(wanted) else TOO_LARGE).format(written)


class _Judge:
    def __init__(self, view: View, modules: tuple[Module, ...]) -> None:
        *earlier, self._step = view.steps
        self._modules = {module.path: module for module in modules}
        self._right = {module.path: module.function for module in modules}
        self._before = view.files_before(self._step.index)
        telling = next((step for step in reversed(earlier) if step.changes or step.tests), None)
        self._shown = telling.tests[0] if telling and telling.tests else None  # By a run since the last edit.

    def mistake(self, rng: random.Random) -> None:
        """From now on it errs about each module that awaits repair."""
        for path, module in self._modules.items():
            if (now := module.calls(self._before)) != module.function:
                self._right[path] = rng.choice([other for other in RESULTS if other not in (module.function, now)])

    def verdict(self) -> tuple[str, Call | None] | None:
        """What went wrong, and a good action in its place. The text is empty for progress."""
        step = self._step
        if tool(step) == "submit" and step.status == "ok":
            if not all(module.calls(self._before) == module.function for module in self._modules.values()):
                return UNFINISHED, self._good_move()
            return ("", None) if self._shown else None
        if step.tests is not None:
            return (NO_NEWS, self._good_move()) if self._shown else ("", None)
        if not step.changes:
            return (NO_EFFECT, self._good_move()) if step.status != "ok" or tool(step) == "edit" else None
        change = step.changes[0]
        module = self._modules.get(change.path)
        if module is None or module.calls(self._before) == module.function:
            return NO_NEED, self._good_move()
        written = module.calls({change.path: change.after or ""})
        if written == self._right[module.path]:
            return "", None
        if written not in RESULTS:
            return NO_EFFECT, self._repair(module)
        text = TOO_SMALL if RESULTS[written] < RESULTS[self._right[module.path]] else TOO_LARGE
        return text.format(written), self._repair(module)

    def _good_move(self) -> Call | None:
        """None where the total is wrong, since nothing that the agent has seen says which module is to blame."""
        if self._shown is None:
            return Call("test")
        if self._shown.outcome == "passed":
            return None if tool(self._step) == "submit" else Call("submit")
        module = self._modules.get(self._shown.path)
        return self._repair(module) if module else None

    def _repair(self, module: Module) -> Call | None:
        now = module.calls(self._before)
        return Call("edit", {"path": module.path, "old": now, "new": self._right[module.path]}) if now else None
