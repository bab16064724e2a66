"""The settings of an episode."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from tfrl.bounds import Bounded, Count, Natural, Positive
from tfrl.chat.hint import HintFormat
from tfrl.chat.syntax import SyntaxName, syntax_named
from tfrl.episode import Message, Sampling, ToolSpec
from tfrl.errors import InputError
from tfrl.rollout.helpers.at_each_fault import AtEachFault
from tfrl.rollout.helpers.protocol import Helper
from tfrl.rollout.tools import BUILT_IN, Tool
from tfrl.tasks.task import Task


@dataclass(frozen=True)
class Compaction(Bounded):
    """What happens when the context nears its budget."""

    budget: Natural = 0  # Tokens of a context with its reply. 0 never compacts.
    # The policy writes a summary; or the model as it was before any training does; or the oldest steps are dropped.
    method: Literal["summary", "frozen", "truncate"] = "summary"
    summary_tokens: Count = 256  # The most that a summary may have.
    # The last steps that stay after the summary: the very last always, and more as far as they fill half the room.
    keep_steps: Natural = 0
    # The message that asks for a summary.
    request: str = (
        "Your context is nearly full. Call no tool. Summarize what you have learnt and done, with every fact that the "
        "rest of the task needs. You will go on from the task and this summary."
    )
    resume: str = "Go on with the task."  # The message that follows a summary.

    @property
    def summarizes(self) -> bool:
        return bool(self.budget) and self.method != "truncate"

    @property
    def is_frozen(self) -> bool:
        return bool(self.budget) and self.method == "frozen"


@dataclass(frozen=True)
class RolloutConfig(Bounded):
    system: str = "You are a coding agent. Do the task with the tools, then submit."  # The system prompt.
    syntax: SyntaxName = "bash"  # How the policy writes a call of a tool.
    # Whether the model may think before it acts, and if so whether that stays in later contexts.
    thinking: Literal["off", "kept", "stripped"] = "off"
    tools: tuple[Tool, ...] = BUILT_IN  # What the policy may call.
    max_steps: Count = 30  # Summaries do not count.
    max_unparsed: Natural = 0  # So many replies in a row that call no tool end the episode. 0 for no limit.
    sampling: Sampling = field(default_factory=Sampling)
    observation_chars: Count = 4000  # A longer observation loses its middle.
    episodes_at_once: Count = 64  # The most that are played at a time.
    wait_seconds: Positive = 1800.0  # The longest wait for the policy or a tool, queues included.
    # The workspace is read before each action as well as after it, to tell apart what others have changed.
    shared_workspace: bool = True
    # A failed call that is about to cause blame is run again up to this often, in a copy of the workspace, and is not
    # held against the agent unless the failure holds. A tool opts out with `replayable = False`.
    replays: Natural = 3
    compaction: Compaction = field(default_factory=Compaction)
    # Worked exchanges between the system prompt and the task. Each is one or more turns of the user's, then the reply.
    examples: tuple[tuple[str, ...], ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sampling.max_tokens < 1 or self.sampling.temperature < 0 or not 0 < self.sampling.top_p <= 1:
            raise InputError(
                f"rollout.sampling needs max_tokens >= 1, temperature >= 0, 0 < top_p <= 1: {self.sampling}"
            )
        if any(len(example) < 2 for example in self.examples):
            raise InputError("each of rollout.examples needs at least one turn of the user's, and then the reply")
        if self.syntax == "plain" and not (self.tools and len(self.specs[0].parameters) == 1):
            raise InputError(
                "with the syntax plain, the first of rollout.tools gets the reply, so it takes one argument"
            )
        for tool in self.tools:
            if not isinstance(getattr(tool, "spec", None), ToolSpec):
                raise InputError(f"rollout.tools: {tool!r} has no `spec` that is a tfrl.episode.ToolSpec")
        for name, count in Counter(spec.name for spec in self.specs).items():
            if count > 1:
                raise InputError(f"rollout.tools has {count} tools named {name!r}")

    @property
    def specs(self) -> tuple[ToolSpec, ...]:
        return tuple(tool.spec for tool in self.tools)

    @property
    def observation_role(self) -> Literal["tool", "user"]:
        return "tool" if syntax_named(self.syntax).native else "user"

    def opening(self, task: Task) -> list[Message]:
        """The messages before the first action."""
        system = "\n".join(filter(None, (self.system, syntax_named(self.syntax).instructions(self.specs))))
        messages = [Message("system", system)]
        for *turns, reply in self.examples:
            messages += [*(Message("user", turn) for turn in turns), Message("assistant", reply)]
        return [*messages, Message("user", task.prompt)]


@dataclass(frozen=True)
class Help:
    """What happens at a faulty step. It is retried first, and interleaved where retries are off or fail."""

    retries: int = 0
    temperature: float = 0.5  # Of a retry.
    interleave: bool = False
    hints: HintFormat = field(default_factory=HintFormat)
    helper: Helper = field(default_factory=AtEachFault)
    rewinds: int = 0  # How many edits that only hindsight blames are retried, after the episode's end.
    takeover: bool = False  # Where feedback suggests an action, that is played before any retry.
