"""The records that every part shares, and the protocols of what produces actions.

An episode has two layers. Steps are text and are always there. Spans are token ids, and are there when tfrl holds
the model.
"""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

Ids = tuple[int, ...]
Key = tuple[int, ...]
"""All the randomness of one action: (seed, step, group, member, turn, attempt), each at least 0."""


@dataclass(frozen=True)
class Parameter:
    """One argument of a tool. Every argument is a string."""

    name: str
    description: str = ""
    required: bool = True
    words: bool = False  # For the last one: it takes all the words that are left, in shell quoting.


@dataclass(frozen=True)
class ToolSpec:
    """What the policy is told about a tool."""

    name: str
    description: str
    parameters: tuple[Parameter, ...] = ()


@dataclass(frozen=True)
class Call:
    """A parsed action."""

    tool: str
    args: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Change:
    """What a step did to one file. `None` stands for a file that does not exist."""

    path: str
    before: str | None
    after: str | None

    @property
    def diff(self) -> str:
        before, after = (self.before or "").splitlines(), (self.after or "").splitlines()
        return "\n".join(difflib.unified_diff(before, after, f"a/{self.path}", f"b/{self.path}", lineterm=""))


@dataclass(frozen=True)
class CaseResult:
    """The result of one test. A test file that cannot be imported gives one result, whose id is the file's path."""

    id: str
    outcome: Literal["passed", "failed", "skipped"]
    error: str = ""  # The exception's class, such as "NameError".
    message: str = ""  # Its text. For a failed assertion, pytest's: "assert 1 == 5".
    path: str = ""  # The innermost frame inside the workspace, ...
    line: int = 0
    source: str = ""  # ... and that line's text.
    expected: str | None = None  # The two sides of a failed `actual == expected`, as reprs.
    actual: str | None = None


Status = Literal[
    "ok",  # The tool ran. A command's own failure shows in `exit_status`, and a test's in `tests`.
    "unparsed",
    "unknown_tool",
    "bad_arguments",
    "missing_path",
    "edit_failed",
    "timeout",
    "limit",  # Memory, processes, disk or output.
    "unavailable",  # The tool failed, through no fault of the agent's.
]


@dataclass(frozen=True)
class Step:
    """One action and what came of it."""

    index: int
    action: str
    call: Call | None  # None where the action did not parse.
    observation: str
    status: Status = "ok"
    exit_status: int | None = None
    changes: tuple[Change, ...] = ()
    tests: tuple[CaseResult, ...] | None = None  # Set where the step ran the visible tests.
    attempt: int = 0  # Above 0 for an action sampled again with a hint.
    cut_off: bool = False  # The action reached its token limit.
    span: int | None = None  # The action's tokens, as an index into `Episode.spans`.
    tokens: int = 0  # How many the action has, where the policy says.
    outside: tuple[Change, ...] = ()  # What others did to the workspace since the step before. It precedes `changes`.
    unreliable: bool = False  # The tool failed by itself, so the result says nothing of the action.
    summary: bool = False  # The action is a summary of the context. It calls no tool, and its observation is fixed.
    sees_from: int = 0  # The first step in its context. Of earlier ones it had at most the latest summary.
    advice: str = ""  # The feedback that followed the observation, in the episode's own context.


@dataclass(frozen=True)
class Span:
    """Tokens that follow those of `parent`.

    A retried span hangs from the context without the hint, where it is trained. Its log-probabilities come from the
    context with the hint, so no importance ratio may use them.
    """

    ids: Ids
    parent: int | None
    origin: Literal["sampled", "retried", "given", "imported"]
    logprobs: tuple[float, ...] = ()
    temperature: float = 1.0
    version: int = 0  # Of the weights that sampled it.
    routes: tuple[int, ...] = ()  # As `Sample.routes`.


@dataclass(frozen=True)
class Loss:
    """A fact that a compaction lost or misstated."""

    fact: str
    hurt: int | None = None  # The step that then got it wrong.


@dataclass(frozen=True)
class Compacted:
    """What ground truth says of one summary, or of one dropping of steps."""

    before: int  # The first step in the new context.
    kept: tuple[str, ...]
    lost: tuple[Loss, ...]


Ending = Literal["submitted", "out_of_steps", "out_of_context", "unparsed", "broken"]


@dataclass(frozen=True)
class Episode:
    """One attempt at one task."""

    task_id: str
    prompt: str
    steps: tuple[Step, ...]  # The path that the episode took: `steps[i].index == i`.
    rejected: tuple[Step, ...] = ()  # Dead ends: faulty actions that a retry replaced, and retries that failed.
    spans: tuple[Span, ...] = ()
    reward: float = 0.0
    solved: bool = False
    ending: Ending = "submitted"  # "broken" is the machine's failure, and says nothing about the policy.
    reason: str = ""  # Why it is not solved, or what broke.
    helped: bool = False  # Feedback reached its context, or a retry replaced one of its actions.
    demonstration: bool = False  # It follows the task's reference, and the policy had no part in it.
    # Accepted retries of summaries and edits that hindsight blamed. They come after the end, and nothing follows them.
    revised: tuple[Step, ...] = ()
    compactions: tuple[Compacted, ...] = ()  # For a task that has facts.
    imported: bool = False  # It is another agent's trace.
    rewards: dict[str, float] = field(default_factory=dict)  # By name, before their weights: those that applied.

    @property
    def is_own(self) -> bool:
        """Whether the policy played it."""
        return not (self.demonstration or self.imported)

    @property
    def actions(self) -> int:
        """Its steps but for the summaries."""
        return sum(not step.summary for step in self.steps)

    @property
    def unaided_steps(self) -> int:
        """How many it has up to the first that was retried or followed by feedback, with that one."""
        return next((step.index + 1 for step in self.steps if step.attempt or step.advice), len(self.steps))

    def context(self, span: int) -> Ids:
        """The ids that come before a span."""
        pieces = []
        parent = self.spans[span].parent
        while parent is not None:
            pieces.append(self.spans[parent].ids)
            parent = self.spans[parent].parent
        return tuple(token for piece in reversed(pieces) for token in piece)


@dataclass(frozen=True)
class Feedback:
    """What an annotator says about one action."""

    step: int
    kind: str
    text: str  # What to do. It does not quote the wrong action, which a teacher tends to copy.
    evidence: str  # What shows it, for people and for the quality gate. The policy never sees this.
    privileged: bool = False  # Drawn from hidden tests or the reference.
    fault: bool = True  # False for a step verified as progress.
    attempt: int = 0  # Which action at that step.
    suggestion: str | None = None  # The right action, spelt out in the episode's syntax, where it is known.
    paths: tuple[str, ...] = ()  # Files that the text says exist before that step.
    keeps: tuple[str, ...] = ()  # For a summary, what a retry must say: each is words that one clause must have.
    model_labelled: bool = False  # A model said it, and no rule.
    # The name of the one that said it, which the reviewer fills in. Two may say the same.
    annotator: str = field(default="", compare=False)
    # The index and the attempt of the later action whose result showed the fault, which the reviewer fills in too.
    shown_by: tuple[int, int] | None = field(default=None, compare=False)

    def is_about(self, step: Step) -> bool:
        return (self.step, self.attempt) == (step.index, step.attempt)

    def is_said_after(self, step: Step) -> bool:
        return (self.shown_by or (self.step, self.attempt)) == (step.index, step.attempt)


def suggestion_of(feedback: Sequence[Feedback]) -> str:
    """The first action that any of it suggests, or ""."""
    return next((piece.suggestion for piece in feedback if piece.suggestion), "")


@dataclass(frozen=True)
class Dropped:
    """A piece that was not kept. It may quote hidden tests, so it is for people alone: no model may see it."""

    feedback: Feedback
    reason: str  # A check of the quality gate, or why else it was not used.


@dataclass(frozen=True)
class Group:
    """Episodes of one task, whose rewards are compared with each other."""

    episodes: tuple[Episode, ...]
    feedback: tuple[tuple[Feedback, ...], ...]  # For each episode.
    help: bool = False  # Whether the group was drawn for retries and interleaved feedback.
    dropped: tuple[tuple[Dropped, ...], ...] = ()  # For each episode. By default, nothing.

    def __post_init__(self) -> None:
        if not self.dropped:
            object.__setattr__(self, "dropped", ((),) * len(self.episodes))


@dataclass(frozen=True)
class Sampling:
    """How to sample one action. A temperature of 0 is greedy."""

    max_tokens: int = 256  # A longer action is cut off.
    temperature: float = 1.0  # 0 is greedy.
    top_p: float = 1.0  # Draws only from the likeliest tokens, which together have this probability.


@dataclass(frozen=True)
class Sample:
    """Tokens as the sampler drew them, the stop token included.

    `logprobs` are those of the whole distribution at `temperature`, before top-p cuts its tail, so that the learner
    can compute the same numbers. A greedy sample records them at a temperature of 1.
    """

    ids: Ids
    logprobs: tuple[float, ...]
    temperature: float
    version: int
    stopped: bool  # False where it reached `max_tokens`, or the end of the context window, first.
    routes: tuple[int, ...] = ()  # In a mixture of experts: for each token, a hash of some that predicted it.


class ContextOverflow(Exception):
    """The context leaves no room for an action."""


class NoAnswer(Exception):
    """The policy failed at this one request. It breaks the episode, and the others go on."""


class Sampler(Protocol):
    async def sample(self, context: Sequence[int], key: Key, limits: Sampling) -> Sample:
        """Continues `context`. Raises `ContextOverflow` where not one token fits."""
        ...


@dataclass(frozen=True)
class Message:
    """A turn of a conversation. `ids` holds what a model sampled, so that it is never tokenized again."""

    role: Literal["system", "user", "assistant", "tool"]
    content: str
    ids: Ids | None = None
    wire: str | None = None  # A server's own form of its reply, which goes back to it with its tool calls' ids.


@dataclass(frozen=True)
class Action:
    """A policy's reply. `context` and `sample` are set by policies that hold a model, and the rest by servers."""

    text: str
    context: Ids = ()
    sample: Sample | None = None
    cut_off: bool = False
    tokens: int = 0
    wire: str | None = None
    context_tokens: int = 0

    @property
    def is_cut_off(self) -> bool:
        return not self.sample.stopped if self.sample else self.cut_off

    @property
    def length(self) -> int:
        return len(self.sample.ids) if self.sample else self.tokens


class Policy(Protocol):
    """It may also have `count(messages)`, the tokens of their context, and a `summarizer`, the policy of summaries."""

    async def act(self, messages: Sequence[Message], key: Key, limits: Sampling) -> Action:
        """Replies to a conversation. May raise `ContextOverflow` or `NoAnswer`."""
        ...
