"""A tool that fails by itself, and a second actor, in a real sandbox with the built-in annotators."""

from dataclasses import dataclass, replace

import pytest

from tests.rollout.test_service import FIX, LINE, Script, collect
from tfrl.episode import Change, ToolSpec
from tfrl.feedback.review import FeedbackConfig
from tfrl.rollout.config import Help
from tfrl.rollout.service import Job
from tfrl.rollout.tools import Outcome

RIGHT, BROKEN = "def add(a, b):\n    return a + b\n", "def add(a, b):\n    return a * b\n"


@dataclass
class Troubled:
    """Before the calls whose numbers are in `trouble`, it fails with a status or writes calc.py."""

    tool: object
    trouble: dict
    calls: list

    @property
    def spec(self):
        return self.tool.spec

    async def run(self, args, workspace):
        self.calls.append(args)
        event = self.trouble.get(len(self.calls) - 1, "")
        if event.startswith("def"):
            await workspace.sandbox.write("calc.py", event.encode())
        elif event:
            return Outcome("Error.", event)
        return await self.tool.run(args, workspace)


def play(sandboxes, task, trouble, *actions, help=None, **settings):
    calls = []
    tools = tuple(Troubled(tool, trouble, calls) for tool in LINE.tools)
    config = replace(LINE, tools=tools, max_steps=len(actions), **settings)
    policy = Script(*actions, retries=dict.fromkeys(range(9), FIX))
    (group,) = collect(sandboxes, policy, [Job(task, (0, 0, 0), help=help)], config, feedback=FeedbackConfig()).groups
    return group.episodes[0], sorted({piece.step for piece in group.feedback[0] if piece.fault})


@pytest.mark.parametrize(
    ("trouble", "replays", "blamed"),
    [({1: "unavailable", 2: "unavailable"}, 0, []), ({1: "timeout", 3: "timeout"}, 0, [1]), ({1: "timeout"}, 2, [])],
)
def test_a_tool_that_fails_by_itself(sandboxes, add_task, trouble, replays, blamed):
    actions = ["read calc.py", *[FIX] * (2 + (2 in trouble))]
    episode, found = play(sandboxes, add_task, trouble, *actions, replays=replays)
    assert found == blamed and episode.solved
    assert episode.steps[1].unreliable == (not blamed) and not episode.steps[1].changes


def test_a_replay_does_not_excuse_the_agents_own_fault(sandboxes, add_task):
    assert play(sandboxes, add_task, {}, "read calc.py", "edit calc.py / +", replays=2)[1] == [1]


def test_by_default_a_failure_is_confirmed_before_it_is_blamed(sandboxes, add_task):
    episode, blamed = play(sandboxes, add_task, {1: "edit_failed", 2: "timeout"}, "read calc.py", FIX, FIX)
    assert blamed == [] and episode.solved and episode.steps[1].unreliable


def test_a_replay_leaves_the_agents_sandbox_alone(sandboxes, add_task):
    actions = "shell echo kept > $TMPDIR/note", "shell echo x >> log", "shell ls; cat $TMPDIR/note"
    episode, blamed = play(sandboxes, add_task, {1: "timeout"}, *actions)
    assert (blamed, episode.steps[2].observation.split()) == ([], ["calc.py", "test_calc.py", "kept"])


@pytest.mark.parametrize(("replayable", "expected"), [(True, 4), (False, 1)])
def test_only_a_failure_in_doubt_is_replayed(sandboxes, add_task, replayable, expected):
    sent, calls = [], []

    class Send:
        spec = ToolSpec("send", "Sends a letter.")

        async def run(self, args, workspace):
            sent.append(args)
            return Outcome("Error.", "timeout")

    Send.replayable = replayable
    actions = "test", "test", "read nowhere.py", "send"
    tools = (*(Troubled(tool, {}, calls) for tool in LINE.tools), Send())
    config = replace(LINE, tools=tools, max_steps=len(actions))
    (group,) = collect(
        sandboxes, Script(*actions), [Job(add_task, (0, 0, 0))], config, feedback=FeedbackConfig()
    ).groups
    assert (len(calls), len(sent)) == (3, expected)
    assert {piece.step for piece in group.feedback[0] if piece.fault} == {1, 2, 3}


def test_a_regression_that_another_caused_is_not_laid_on_the_agents_edit(sandboxes, add_task):
    actions = "read calc.py", FIX, "test", "edit calc.py b): b):#", "test", "submit"
    assert play(sandboxes, add_task, {4: BROKEN}, *actions, shared_workspace=False)[1] != [5]
    episode, blamed = play(sandboxes, add_task, {4: BROKEN}, *actions)
    assert blamed == [5]  # It submits after it has seen the tests fail.
    assert episode.steps[4].changes == () and episode.steps[4].outside[0].after == BROKEN


def test_an_edit_on_text_that_another_has_changed_is_no_fault_until_the_agent_has_looked(sandboxes, add_task):
    actions = "read calc.py", FIX, "test", FIX, "read calc.py", FIX
    episode, blamed = play(sandboxes, add_task, {1: BROKEN}, *actions, help=Help(retries=1))
    assert blamed == [5] and not episode.helped
    assert episode.steps[1].outside == (Change("calc.py", add_task.files["calc.py"], BROKEN),)


def test_the_agent_gets_no_credit_for_anothers_fix(sandboxes, add_task):
    episode, _ = play(sandboxes, add_task, {1: RIGHT}, "test", "edit calc.py b): b):#")
    assert episode.steps[1].changes[0].before == RIGHT == episode.steps[1].outside[0].after
