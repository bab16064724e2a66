import asyncio
import random
import subprocess
import sys
from dataclasses import dataclass, replace

import psutil
import pytest

from tfrl.episode import Action, ContextOverflow, Sample, ToolSpec
from tfrl.errors import RunError
from tfrl.feedback.review import FeedbackConfig
from tfrl.rollout.config import Help, RolloutConfig
from tfrl.rollout.service import Job, RolloutService
from tfrl.rollout.tools import BUILT_IN, Outcome
from tfrl.sandbox.protocol import Limits
from tfrl.tasks.rewards import RewardConfig

LINE = RolloutConfig(syntax="line", max_steps=6)
FIX = "edit calc.py - +"


class Script:
    """Says `actions[turn]`, or `retries[turn]` when it is asked again. Its tokens are the bytes of the text."""

    def __init__(self, *actions, retries=None):
        self.actions, self.retries, self.seen = actions, retries or {}, {}

    async def act(self, messages, key, limits):
        *_, turn, attempt = key
        self.seen[turn, attempt] = "|".join(message.content for message in messages) + "|"
        text = self.retries[turn] if attempt else self.actions[turn]
        ids = tuple(text.encode(errors="surrogatepass"))
        context = tuple(self.seen[turn, attempt].encode(errors="surrogatepass"))
        return Action(text, context, Sample(ids, (-1.0,) * len(ids), limits.temperature, 0, not text.endswith("...")))


def collect(sandboxes, policy, jobs, config=LINE, **settings):
    return asyncio.run(RolloutService(sandboxes, config, **settings).collect(policy, jobs))


def play(sandboxes, task, *actions, config=LINE, **settings):
    config = replace(config, max_steps=len(actions))
    return collect(sandboxes, Script(*actions), [Job(task, (0, 0, 0))], config, **settings).episodes[0]


def helped(sandboxes, task, policy, help):
    config = replace(LINE, max_steps=len(policy.actions))
    (group,) = collect(sandboxes, policy, [Job(task, (0, 0, 0), help=help)], config, feedback=FeedbackConfig()).groups
    return group.episodes[0], group.feedback[0]


@pytest.mark.parametrize(
    ("syntax", "actions"),
    [
        ("line", [FIX, "submit"]),
        ("bash", ["I will fix it.\n```bash\nsed -i 's/-/+/' calc.py\n```", "```bash\nsubmit\n```"]),
        (
            "json",
            [
                '<tool_call>{"name": "edit", "arguments": {"path": "calc.py", "old": "-", "new": "+"}}</tool_call>',
                '<tool_call>{"name": "submit", "arguments": {}}</tool_call>',
            ],
        ),
    ],
)
def test_each_syntax_solves_a_task(sandboxes, add_task, syntax, actions):
    episode = play(sandboxes, add_task, *actions, config=RolloutConfig(syntax=syntax))
    assert (episode.solved, episode.reward, episode.ending) == (True, 1.0, "submitted")
    assert "+    return a + b" in episode.steps[0].changes[0].diff


def test_what_the_tools_say(sandboxes, add_task):
    said = {
        "test": ("ok", "1 failed.\ntest_calc.py:4: assert add(2, 3) == 5\nexpected 5, got -1"),
        "read calc.py": ("ok", "def add(a, b):\n    return a - b"),
        "read clac.py": ("missing_path", "Error: clac.py does not exist."),
        "read": ("bad_arguments", "Error: read takes path."),
        "edit calc.py * +": ("edit_failed", "Error: the old text does not occur in calc.py."),
        "edit calc.py b c": ("edit_failed", "Error: the old text occurs 2 times in calc.py. Give more of it."),
        'edit new/a.py "" x': ("ok", "Edited new/a.py."),
        "grep add": ("unknown_tool", "Error: no such tool. The tools are shell, read, edit, write, test, submit."),
        "shell rm calc.py ...": ("unparsed", "Error: the reply is too long."),
        "shell echo hi; exit 3": ("ok", "hi\nExit status 3."),
        "shell python -c 'print(object(), \"in 0.12s\")'": ("ok", "<object object at 0x...> in ...s"),
    }
    episode = play(sandboxes, add_task, *said)
    assert [(step.status, step.observation) for step in episode.steps] == list(said.values())
    assert (episode.ending, episode.solved) == ("out_of_steps", False)


def test_the_workspace_holds_no_solution_and_no_hidden_test(sandboxes, add_task):
    episode = play(
        sandboxes, add_task, "test", "shell find . $TMPDIR -xdev -type f | sort; grep -rl -e 417 -e 'a + b' ."
    )
    assert episode.steps[1].observation == "./calc.py\n./test_calc.py\nExit status 1."


def test_strange_files_and_text_stay_the_agents_own_problem(sandboxes, add_task):
    actions = ["shell ln -s /etc/passwd link; mkfifo pipe", "read link", "read pipe", "read ../x", "read a\0b"]
    episode = play(sandboxes, add_task, *actions, "shell echo \0", "edit calc.py add \ud800", "test")
    assert [step.status for step in episode.steps] == ["ok", *["bad_arguments"] * 5, "ok", "ok"]
    assert episode.ending == "out_of_steps"


def test_long_output_is_cut_and_marked(sandboxes, add_task):
    (step,) = play(sandboxes, add_task, "shell head -c 100000000 /dev/urandom").steps
    assert len(step.observation) < LINE.observation_chars + 50 and "output cut" in step.observation


def test_a_crash_or_limit_of_the_agents_own_is_a_failed_episode(sandboxes, add_task):
    episode = play(sandboxes, add_task, "shell kill -9 $$", "shell while :; do :; done", limits=Limits(cpu_seconds=1))
    assert [(step.status, step.exit_status) for step in episode.steps] == [("ok", 137), ("timeout", 137)]
    assert (episode.ending, episode.reward) == ("out_of_steps", 0.0)


def test_a_sandbox_killed_from_outside_breaks_only_its_episode(sandboxes, add_task):
    class Policy:
        async def act(self, messages, key, limits):
            return Action(["shell sleep 31.5" if key[3] else FIX, "submit"][key[4]])

    async def kill_the_sleeper():
        for _ in range(600):
            await asyncio.sleep(0.05)
            for child in psutil.Process().children():
                try:
                    if any(inner.cmdline() == ["sleep", "31.5"] for inner in child.children(recursive=True)):
                        return child.kill()
                except psutil.Error:
                    pass

    async def both():
        jobs = [Job(add_task, (0, 0, 0), size=2)]
        return (await asyncio.gather(RolloutService(sandboxes, LINE).collect(Policy(), jobs), kill_the_sleeper()))[0]

    whole, broken = asyncio.run(both()).episodes
    assert whole.solved and broken.ending == "broken" and "SandboxError" in broken.reason


def test_a_task_that_cannot_be_staged_breaks_only_its_own_episodes(sandboxes, add_task):
    bad = replace(add_task, start_patch="--- a/calc.py\n+++ b/calc.py\n@@ -1 +1 @@\n-no such line\n+x\n")
    jobs = [Job(bad, (0, 0, 0), size=2), Job(add_task, (0, 0, 1))]
    first, second, whole = collect(sandboxes, Script(FIX, "submit"), jobs).episodes
    assert whole.solved and first == second and first.ending == "broken" and "calc.py" in first.reason


def test_a_task_has_limits_of_its_own(sandboxes, add_task):
    (step,) = play(sandboxes, replace(add_task, limits={"output_bytes": 200}), "shell seq 500").steps
    assert len(step.observation) < 400 and step.observation.endswith("500")


def test_a_reward_changes_what_an_episode_is_worth_and_not_whether_it_is_solved(sandboxes, add_task):
    zero = "\ndef test_zero():\n    assert add(1, 0) == 1\n"
    task = replace(add_task, hidden_tests={"test_secret.py": add_task.hidden_tests["test_secret.py"] + zero})
    reward = RewardConfig(all_tests=0, fraction=1, step_cost=0.125, token_cost=1 / 64)
    episode = play(sandboxes, task, "submit", reward=reward)
    assert (episode.solved, episode.reward) == (False, 0.5 - 0.125 - 6 / 64)

    broken = play(sandboxes, task, "submit", reward=RewardConfig(own=(lambda *_: float("nan"),)))
    assert broken.ending == "broken" and "gave nan" in broken.reason


@dataclass(frozen=True)
class Nap:
    longest: float
    spec = ToolSpec("nap", "Waits.")

    async def run(self, args, workspace):
        await asyncio.sleep(random.uniform(self.longest / 100, self.longest))
        return Outcome("Awake.")


def test_every_wait_has_a_deadline(sandboxes, add_task):
    config = replace(LINE, tools=(*BUILT_IN, Nap(9999)), wait_seconds=0.2)
    episode = play(sandboxes, add_task, "nap", config=config)
    assert episode.ending == "broken" and "wait_seconds" in episode.reason

    class Hangs:
        async def act(self, messages, key, limits):
            await asyncio.Event().wait()

    with pytest.raises(RunError, match="the policy did not answer"):
        collect(sandboxes, Hangs(), [Job(add_task, (0, 0, 0), size=2)], config)


def test_requests_reach_the_policy_in_an_order_that_tools_cannot_change(sandboxes, add_task):
    def order():
        keys = []

        class Policy:
            async def act(self, messages, key, limits):
                keys.append(key)
                return Action("submit" if key[4] >= key[3] % 3 else "nap")

        config = replace(LINE, tools=(*BUILT_IN, Nap(0.05)), episodes_at_once=3)
        collect(sandboxes, Policy(), [Job(add_task, (0, 0, 0), size=7)], config)
        return keys

    first = order()
    assert first == order() and len(set(first)) == len(first) == 13


def test_a_full_context_ends_the_episode_and_the_work_is_still_graded(sandboxes, add_task):
    class Policy:
        async def act(self, messages, key, limits):
            if key[4]:
                raise ContextOverflow
            return Action(FIX)

    (episode,) = collect(sandboxes, Policy(), [Job(add_task, (0, 0, 0))]).episodes
    assert (episode.ending, episode.solved) == ("out_of_context", True)


def test_an_accepted_retry_leaves_no_trace_of_the_fault_or_the_hint(sandboxes, add_task):
    policy = Script("test", "shell rm calc.py; touch junk", "shell ls", FIX, "submit", retries={1: "read calc.py"})
    episode, feedback = helped(sandboxes, add_task, policy, Help(retries=1))
    (rejected,), retry = episode.rejected, episode.steps[1]
    assert (episode.solved, episode.helped, retry.action, retry.attempt) == (True, True, "read calc.py", 1)
    assert episode.steps[2].observation == "calc.py\ntest_calc.py"
    assert policy.seen[1, 1].startswith(policy.seen[1, 0] + "Hint: ")
    assert "Hint" not in policy.seen[4, 0] and "junk" not in policy.seen[4, 0]
    assert {(piece.step, piece.attempt) for piece in feedback if piece.fault} == {(1, 0)}

    assert [episode.spans[step.span].origin for step in (rejected, retry)] == ["sampled", "retried"]
    for step in (*episode.steps, rejected):
        assert bytes(episode.context(step.span)).decode() == policy.seen[step.index, 0]
    assert sum(len(span.ids) for span in episode.spans) < len(policy.seen[4, 0]) + 50


def test_a_failed_retry_puts_the_first_action_back_and_only_public_feedback_enters(sandboxes, add_task):
    policy = Script("shell touch kept; cat clac.py", "shell ls", retries={0: "shell rm calc.py"})
    episode, feedback = helped(sandboxes, add_task, policy, Help(retries=2, interleave=True))
    assert [(step.index, step.attempt) for step in episode.rejected] == [(0, 1), (0, 2)]
    assert episode.steps[1].observation == "calc.py\nkept\ntest_calc.py"
    faults = [piece for piece in feedback if (piece.step, piece.attempt) == (0, 0)]
    assert faults and all((piece.text in policy.seen[1, 0]) != piece.privileged for piece in faults)
    assert episode.helped


@pytest.mark.parametrize(
    ("reference", "first", "retry", "accepted"),
    [
        (True, "edit calc.py * +", "shell true", False),
        (True, "edit calc.py * +", FIX, True),
        (False, "edit calc.py * +", "shell rm calc.py", False),
        (False, "edit calc.py * +", "edit calc.py 'a - b' 'b + a'", True),
        (False, "read clac.py", "read calc.py", True),
        (False, "What now?", "shell false", False),
        (False, "What now?", "shell ls", True),
    ],
)
def test_a_retry_needs_positive_evidence(sandboxes, add_task, reference, first, retry, accepted):
    task = add_task if reference else replace(add_task, reference=None)
    episode, _ = helped(sandboxes, task, Script(first, retries={0: retry}), Help(retries=1))
    assert (episode.helped, episode.steps[0].action) == (accepted, retry if accepted else first)


def test_feedback_that_overflows_the_context_is_skipped_and_counted(sandboxes, add_task):
    class Tight(Script):
        async def act(self, messages, key, limits):
            if messages[-1].content.startswith(("Hint", "Feedback")):
                raise ContextOverflow
            return await super().act(messages, key, limits)

    jobs = [Job(add_task, (0, 0, 0), help=Help(retries=1, interleave=True))]
    collected = collect(sandboxes, Tight("What now?", FIX, "submit"), jobs, feedback=FeedbackConfig())
    assert collected.episodes[0].solved and collected.dropped["overflow"] == 2


def test_the_caches_of_tools_are_no_edits(sandboxes, add_task):
    (step,) = play(sandboxes, add_task, "shell python -m pytest -q; ls -d .pytest_cache").steps
    assert ".pytest_cache" in step.observation and step.changes == ()


def test_privileged_feedback_never_becomes_context(sandboxes, add_task):
    policy = Script("What now?", "submit")
    _, feedback = helped(sandboxes, add_task, policy, Help(interleave=True))
    shown = {piece.kind: piece.text in policy.seen[1, 0] for piece in feedback if piece.step == 0}
    assert shown == {"parse": True, "departure": False}


def test_a_retry_that_an_annotator_could_not_check_is_rejected(sandboxes, add_task):
    @dataclass(frozen=True)
    class Raises:
        when, needs = "step", frozenset()

        async def annotate(self, view):
            raise KeyError

    feedback = FeedbackConfig((*FeedbackConfig().annotators, Raises()))
    jobs = [Job(add_task, (0, 0, 0), help=Help(retries=1))]
    collected = collect(sandboxes, Script("submit", retries={0: "test"}), jobs, feedback=feedback)
    assert (collected.annotator_errors, collected.episodes[0].helped) == (2, False)


def test_a_group_without_help_is_annotated_but_sees_nothing(sandboxes, add_task):
    policy = Script("What now?", "submit")
    episode, feedback = helped(sandboxes, add_task, policy, None)
    assert feedback and not episode.helped
    assert policy.seen[1, 0] == f"{policy.seen[0, 0]}What now?|{episode.steps[0].observation}|"


def test_a_text_only_policy_runs_without_jax():
    program = """
import asyncio, sys
from tfrl.episode import Action
from tfrl.feedback.review import FeedbackConfig, review_steps
from tfrl.rollout.config import RolloutConfig
from tfrl.rollout.service import Job, RolloutService
from tfrl.sandbox.choose import SandboxConfig, choose_backend
from tfrl.tasks.repairs import Repairs

class Policy:
    async def act(self, messages, key, limits):
        return Action(["shell ls", "read test_ti.py", "submit"][len(messages) // 2 - 1])

service = RolloutService(choose_backend(SandboxConfig()), RolloutConfig(syntax="line"), feedback=FeedbackConfig())
(episode,) = asyncio.run(service.collect(Policy(), [Job(Repairs(train=1).load(0).train[0], (0, 0, 0))])).episodes
stored = asyncio.run(review_steps(episode.prompt, episode.steps))
print(episode.ending, episode.spans, (stored[0].step, stored[0].kind), "jax" in sys.modules)
"""
    output = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert output == "submitted () (1, 'path') False\n"
