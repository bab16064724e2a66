"""Which terms the loss has, and the shape of the batches that carry them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from tfrl.chat.hint import HintFormat
from tfrl.episode import Episode, Feedback, Step
from tfrl.errors import InputError

HEADS = ("value", "outcome_model", "process_model")
CROSS_ENTROPIES = ("interleave", "retry", "follow", "verified", "corrections", "blameless", "imitate", "successes")
_BUILT_IN = ("policy", "reference_kl", "distill", *CROSS_ENTROPIES, *HEADS)
_POLICY = ("outcome", "step_penalty", "step_bonus", "shaping", "outcome_model", "process_model")
_WEIGHTS = (*_POLICY, *_BUILT_IN[1:])


class Term(Protocol):
    """A loss term of your own: a frozen dataclass with a half for the host and a half for the device."""

    @property
    def name(self) -> str:
        """Its metric is `loss/<name>`."""
        ...

    def weight(self, episode: Episode, step: Step, feedback: Sequence[Feedback], advantage: float) -> float:
        """The weight of each token of one action, given its feedback and its share of the outcome's advantage."""
        ...

    def loss(self, logprobs: Any, target: Any) -> Any:
        """The loss of each entry, from JAX arrays of shapes `[..., vocab]` and `[...]`. It must be finite."""
        ...


@dataclass(frozen=True)
class CreditConfig:
    """The weight of each term. A weight of 0 switches its term off, and the defaults are plain GRPO."""

    outcome: float = 1.0  # Policy gradient on the episode's advantage.
    reference_kl: float = 0.0  # KL to the initial weights, on sampled actions.
    interleave: float = 0.0  # Cross-entropy on the feedback that follows a faulty step's observation.
    step_penalty: float = 0.0  # Subtracted from the advantage of a faulty step.
    step_bonus: float = 0.0  # Added to the advantage of a step verified as progress.
    distill: float = 0.0  # KL to a teacher that sees the hint, on faulty steps.
    retry: float = 0.0  # Cross-entropy on accepted retries that nothing blames later.
    # The same, after their hints. Without it, a small model unlearns how to follow a hint within a few updates.
    follow: float = 0.0
    verified: float = 0.0  # Cross-entropy on sampled steps verified as progress.
    # `follow` and `verified` leave out an action whose probability was above this, such as 0.9. That is the probability
    # at its sampling temperature, or at 1 if it was greedy, so a temperature between 0 and 1 leaves out more.
    mastered: float = 1.0
    corrections: float = 0.0  # Cross-entropy on the action that feedback suggests, in place of the faulty one.
    blameless: float = 0.0  # Cross-entropy on the steps of traces that no feedback faults.
    distill_steps: int = 3  # How many of an episode's faulty actions are distilled, from the first on.
    scale_advantage: bool = False  # Divide advantages by the group's deviation, or with `value` by the batch's.
    failed_reward: float = 0.0  # What a helped episode counts as: the lowest reward that a task gives.
    hints: HintFormat = field(default_factory=HintFormat)
    terms: tuple[Term, ...] = ()

    # Baselines, which use no text.
    imitate: float = 0.0  # Cross-entropy on the run's `demonstrations`.
    successes: float = 0.0  # Cross-entropy on episodes that were solved without help, and on solved traces.
    value: float = 0.0  # The loss of a value head. With it, GAE takes the place of the group's mean, which is PPO.
    shaping: float = 0.0  # Rewards for single steps, by rules of thumb.
    outcome_model: float = 0.0  # A reward at the end: a learned chance that the episode is solved.
    process_model: float = 0.0  # A reward at each step: a learned chance that the annotators call it progress.
    discount: float = 1.0  # What a step's reward is worth one step earlier. With `value`, the outcome's too.
    gae_lambda: float = 0.95

    def __post_init__(self) -> None:
        for name in _WEIGHTS:
            if not 0 <= getattr(self, name) < math.inf:
                raise InputError(f"{name} is {getattr(self, name)}. Give a weight above 0, or 0 to switch it off.")
        for name in ("discount", "gae_lambda"):
            if not 0 <= getattr(self, name) <= 1:
                raise InputError(f"{name} is {getattr(self, name)}. Give a number from 0 to 1.")
        if self.value and (self.retry or self.interleave):
            raise InputError("value cannot go with retry or interleave: it would learn what help is worth.")
        if not 0 < self.mastered <= 1:
            raise InputError(f"mastered is {self.mastered}. Give a probability above 0, or 1 to train every action.")
        if self.distill_steps < 1:
            raise InputError(f"distill_steps is {self.distill_steps}. Give 1 or more, or set distill to 0.")
        if not math.isfinite(self.failed_reward):
            raise InputError(f"failed_reward is {self.failed_reward}. Give the lowest reward that a task gives.")
        names = [*_BUILT_IN, *(term.name for term in self.terms)]
        for name in names:
            if names.count(name) > 1:
                raise InputError(f"Two loss terms have the name {name!r}. Rename the one in `terms`.")

    @property
    def active(self) -> tuple[str, ...]:
        """The terms that are on. Rewards and step credit add up to one advantage, so they share `policy`."""
        policy = any(getattr(self, name) for name in _POLICY)
        built_in = [name for name in _BUILT_IN if (policy if name == "policy" else getattr(self, name))]
        return (*built_in, *(term.name for term in self.terms))

    @property
    def heads(self) -> tuple[str, ...]:
        """The outputs that are trained beside the logits. Each is a term too."""
        return tuple(name for name in HEADS if getattr(self, name))


@dataclass(frozen=True)
class BatchShape:
    """The sizes that the train step is compiled for. A step with a longer action gets wider rows."""

    row_tokens: int = 1024
    teacher_tokens: int = 0  # The teacher's row also holds hints. 0 means half as long again as `row_tokens`.
    entries: int = 0  # Predictions in a row, where a shared token has one for each episode. 0 means twice `row_tokens`.
    rows: int = 1  # In a micro-batch. On a mesh, it is rounded up to a multiple of `data` times `fsdp`.

    def __post_init__(self) -> None:
        for name, least in (("row_tokens", 1), ("teacher_tokens", 0), ("entries", 0), ("rows", 1)):
            if getattr(self, name) < least:
                raise InputError(f"{name} is {getattr(self, name)}. Give {least} or more.")

    # These are derived late, so that overriding `row_tokens` alone moves them too.
    @property
    def max_teacher_tokens(self) -> int:
        return self.teacher_tokens or self.row_tokens * 3 // 2

    @property
    def max_entries(self) -> int:
        return self.entries or self.row_tokens * 2

    def widened(self, tokens: int) -> "BatchShape":
        """With rows that hold any action which has this many tokens with its context. 0 changes nothing."""
        more = max(tokens - self.row_tokens, 0)
        return replace(
            self,
            row_tokens=self.row_tokens + more,
            teacher_tokens=self.teacher_tokens and self.teacher_tokens + more,
            entries=self.entries and max(self.entries, tokens),
        )
