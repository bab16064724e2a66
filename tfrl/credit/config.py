"""What is trained: the weight of each built-in channel, the plug-ins of the method, and a batch's shape."""

import functools
import inspect
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import get_args

from tfrl.bounds import Bounded, Count, Finite, Natural, NonNegative, PositiveShare, Share
from tfrl.chat.hint import HintFormat
from tfrl.credit.channels.blameless import Blameless
from tfrl.credit.channels.corrections import Corrections
from tfrl.credit.channels.distill import Distill
from tfrl.credit.channels.fade import Fade
from tfrl.credit.channels.follow import Follow
from tfrl.credit.channels.heads import Head
from tfrl.credit.channels.imitate import Imitate
from tfrl.credit.channels.interleave import Interleave
from tfrl.credit.channels.policy import PolicyGradient
from tfrl.credit.channels.protocol import Channel
from tfrl.credit.channels.reference_kl import ReferenceKl
from tfrl.credit.channels.retry import Retry
from tfrl.credit.channels.successes import Successes
from tfrl.credit.channels.term import Term, TermChannel
from tfrl.credit.channels.unblamed import Unblamed
from tfrl.credit.channels.verified import Verified
from tfrl.credit.estimators.gae import Gae
from tfrl.credit.estimators.group_mean import GroupMean
from tfrl.credit.estimators.protocol import Estimator
from tfrl.credit.loss import Loss, LossName, Need, needs_of
from tfrl.credit.teachers.protocol import Teacher
from tfrl.credit.teachers.separate import SeparateTeacher
from tfrl.errors import InputError

HEADS = ("value", "outcome_model", "process_model")
_POLICY = ("outcome", "step_penalty", "step_bonus", "shaping", "outcome_model", "process_model")


@dataclass(frozen=True)
class CreditConfig(Bounded):
    """A weight of 0 switches its channel off, and the defaults are plain GRPO."""

    outcome: NonNegative = 1.0  # Policy gradient on the episode's advantage.
    reference_kl: NonNegative = 0.0  # KL to the initial weights, on sampled actions.
    interleave: NonNegative = 0.0  # Cross-entropy on the feedback that follows a faulty step's observation.
    step_penalty: NonNegative = 0.0  # Subtracted from the advantage of a faulty step.
    step_bonus: NonNegative = 0.0  # Added to the advantage of a step verified as progress.
    distill: NonNegative = 0.0  # KL to a teacher that sees the hint, on faulty steps.
    retry: NonNegative = 0.0  # Cross-entropy on accepted retries that nothing blames later.
    # The same, after their hints. Without it, a small model unlearns how to follow a hint within a few updates.
    follow: NonNegative = 0.0
    verified: NonNegative = 0.0  # Cross-entropy on sampled steps verified as progress.
    # `follow` and `verified` leave out an action whose probability was above this, such as 0.9. That is the probability
    # at its sampling temperature, or at 1 if it was greedy, so a temperature between 0 and 1 leaves out more.
    mastered: PositiveShare = 1.0
    corrections: NonNegative = 0.0  # Cross-entropy on the action that feedback suggests, in place of the faulty one.
    blameless: NonNegative = 0.0  # Cross-entropy on the steps of traces that no feedback faults.
    distill_steps: Count = 3  # How many of an episode's faulty actions are distilled, from the first on.
    scale_advantage: bool = False  # Divide by the group's deviation, or with `value` by the batch's.
    failed_reward: Finite = 0.0  # What a helped episode counts as: the lowest reward that a task gives.
    hints: HintFormat = field(default_factory=HintFormat)  # How feedback is put to the model.

    advantage: Estimator | None = None  # None is the group's mean, or with `value` GAE.
    policy_loss: Loss | None = None  # None is PPO's clipped surrogate.
    teacher: Teacher | None = None  # None is the student's average at `learn.teacher_rate`, which reads the hint.
    channels: tuple[Channel, ...] = ()  # Your own, beside the built-in ones.
    terms: tuple[Term, ...] = ()  # The same, in a short form.

    # Baselines, which use no text.
    imitate: NonNegative = 0.0  # Cross-entropy on the run's `demonstrations`.
    successes: NonNegative = 0.0  # Cross-entropy on episodes that were solved without help, and on solved traces.
    value: NonNegative = (
        0.0  # The loss of a value head. With it, GAE takes the place of the group's mean, which is PPO.
    )
    shaping: NonNegative = 0.0  # Rewards for single steps, by rules of thumb.
    outcome_model: NonNegative = 0.0  # A reward at the end: a learned chance that the episode is solved.
    process_model: NonNegative = 0.0  # A reward at each step: a learned chance that the annotators call it progress.
    discount: Share = 1.0  # What a step's reward is worth one step earlier. With `value`, the outcome's too.
    gae_lambda: Share = 0.95  # With `value`: 0 trusts the value head, and 1 the rewards alone.

    _: KW_ONLY
    # Cross-entropy on the unblamed steps after interleaved feedback, in the context without it.
    fade: NonNegative = 0.0
    # Cross-entropy on sampled steps that no feedback faults. It anchors retries where nothing can verify a step.
    unblamed: NonNegative = 0.0
    # With `corrections`: the suggested action is also played in place of the faulty one, as in DAgger. The episode then
    # goes on even if the model cannot follow a hint.
    takeover: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        for place, channel in enumerate(self.channels):
            if missing := [name for name in ("name", "loss", "targets") if not hasattr(channel, name)]:
                raise InputError(f"channels.{place} must satisfy Channel, but has no {', '.join(missing)}")
        names = [channel.name for channel, _ in self._switches]
        for name in names:
            if names.count(name) > 1:
                raise InputError(f"Two channels have the name {name!r}. Rename the one in `channels` or `terms`.")
        for name, loss in self.losses.items():
            if isinstance(loss, type) or not (callable(loss) or loss in get_args(LossName)):
                raise InputError(f"the loss of {name} is {loss!r}. Give an instance, or one of {get_args(LossName)}")
            if not set(needs_of(loss)) <= set(get_args(Need)):
                raise InputError(f"the loss of {name} needs {needs_of(loss)!r}. Give a tuple among {get_args(Need)}")
        if not self.helps <= {"retry", "interleave"}:
            raise InputError(f"a channel's help must be 'retry' or 'interleave', but they have {sorted(self.helps)}")
        if self.takeover and not self.corrections:
            raise InputError("takeover needs corrections above 0, which trains the actions that are taken over")
        if self.value and (self.helps or self.takeover):
            raise InputError("value cannot go with retry, interleave or takeover: it would learn what help is worth.")

    @functools.cached_property
    def _switches(self) -> list[tuple[Channel, float]]:
        teaches_all = self.separate_teacher is not None and self.separate_teacher.actions == "all"
        return [
            (PolicyGradient(self.outcome, self.step_penalty, self.step_bonus), any(getattr(self, n) for n in _POLICY)),
            (ReferenceKl(self.reference_kl), self.reference_kl),
            (Distill(self.distill, self.distill_steps, teaches_all), self.distill),
            (Retry(self.retry), self.retry),
            (Follow(self.follow, self.mastered), self.follow),
            (Verified(self.verified, self.mastered), self.verified),
            (Corrections(self.corrections), self.corrections),
            (Interleave(self.interleave), self.interleave),
            (Fade(self.fade), self.fade),
            (Blameless(self.blameless), self.blameless),
            (Unblamed(self.unblamed), self.unblamed),
            (Imitate(self.imitate), self.imitate),
            (Successes(self.successes), self.successes),
            (Head("value", self.value), self.value),
            (Head("outcome_model"), self.outcome_model),
            (Head("process_model"), self.process_model),
            *((channel, True) for channel in self.channels),
            *((TermChannel(term.name, term), True) for term in self.terms),
        ]

    @property
    def active_channels(self) -> list[Channel]:
        return [channel for channel, on in self._switches if on]

    @property
    def active(self) -> tuple[str, ...]:
        """Their names."""
        return tuple(channel.name for channel in self.active_channels)

    @property
    def losses(self) -> dict[str, Loss | LossName]:
        losses = {channel.name: _unbound(channel.loss) for channel in self.active_channels}
        return {name: (self.policy_loss or loss) if loss == "policy" else loss for name, loss in losses.items()}

    def needing(self, need: Need) -> list[str]:
        """The names of the active channels whose losses have this need."""
        return [name for name, loss in self.losses.items() if need in needs_of(loss)]

    @property
    def separate_teacher(self) -> SeparateTeacher | None:
        return self.teacher if isinstance(self.teacher, SeparateTeacher) else None

    @property
    def helps(self) -> set[str]:
        """A channel is the one switch of its kind of help, in the rollout as in the loss."""
        return {help for channel in self.active_channels if (help := getattr(channel, "help", ""))}

    @property
    def replacing(self) -> dict[str, float]:
        """The settings, by their paths, that put another action in a faulty one's place. No harness allows that."""
        return {f"credit.{name}": getattr(self, name) for name in ("retry", "follow", "takeover")}

    @property
    def estimator(self) -> Estimator:
        if self.value:
            return self.advantage or Gae(self.discount, self.gae_lambda, self.outcome)
        return self.advantage or GroupMean(self.scale_advantage, self.discount)

    @property
    def heads(self) -> tuple[str, ...]:
        """The outputs that are trained beside the logits. Each is a channel too."""
        return tuple(name for name in HEADS if getattr(self, name))


def _unbound(loss: Loss | LossName) -> Loss | LossName:
    """`loss = function` in a channel's class makes a method of it, whose one parameter is then the channel."""
    return loss.__func__ if inspect.ismethod(loss) and not inspect.signature(loss).parameters else loss


@dataclass(frozen=True)
class BatchShape(Bounded):
    """The sizes that the train step is compiled for. A step with a longer action gets wider rows."""

    row_tokens: Count = 1024  # The tokens of the tree in one row.
    teacher_tokens: Natural = 0  # The teacher's row also holds hints. 0 means half as long again as `row_tokens`.
    # Predictions in a row, where a shared token has one for each episode. 0 means twice `row_tokens`.
    entries: Natural = 0
    rows: Count = 1  # In a micro-batch. On a mesh, it is rounded up to a multiple of `data` times `fsdp`.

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
