"""A run's config: what a recipe returns."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, ClassVar

from msgspec import Meta

from tfrl.bounds import Bounded, Count, Natural, NonNegative, PositiveShare, Seed, Share
from tfrl.config import default_of
from tfrl.credit.config import BatchShape, CreditConfig
from tfrl.errors import InputError
from tfrl.feedback.review import FeedbackConfig
from tfrl.learn.config import LearnConfig
from tfrl.model.config import Dtype, Hosts, Lora, MeshShape, Precision
from tfrl.report.trackers.tensorboard import TensorBoard
from tfrl.report.trackers.tracker import Tracker
from tfrl.rollout.config import Help, RolloutConfig
from tfrl.rollout.helpers.at_each_fault import AtEachFault
from tfrl.rollout.helpers.protocol import Helper
from tfrl.sample.config import SamplerConfig
from tfrl.sandbox.choose import SandboxConfig
from tfrl.tasks.curricula.protocol import Curriculum
from tfrl.tasks.rewards import RewardConfig
from tfrl.tasks.task import TaskSource

_OFFLINE = ("blameless", "verified", "corrections", "distill", "interleave", "successes")
_REPLACED = {  # The settings of the built-in that a plug-in replaces.
    "credit.advantage": ("credit.scale_advantage", "credit.discount", "credit.gae_lambda"),
    "credit.policy_loss": ("learn.clip_low", "learn.clip_high"),
    "credit.teacher": ("learn.teacher_rate",),
    "curriculum": ("focus",),
    "learn.optimizer": ("learn.b1", "learn.b2", "learn.weight_decay"),
}


@dataclass(frozen=True)
class Traces(Bounded):
    path: str = ""  # A file that `tfrl annotate` wrote.
    per_step: Count = 32  # How many traces a step trains on.
    # Keeps each trace's own system prompt, tools and results. Otherwise they become those of `rollout`.
    verbatim: bool = False
    failed: bool = True  # Whether to take traces that are known to have failed. Their unverified edits are not trained.
    cut: bool = False  # Trains only the start of a trace that is longer than a row. Otherwise such a trace is refused.


@dataclass(frozen=True, kw_only=True)
class RunConfig(Bounded):
    derived: ClassVar[Mapping[str, str]] = {}  # In a subclass, the fields that it sets itself, each with what sets it.

    model: str  # A Hugging Face name or a folder.
    tasks: str | TaskSource | None = None  # A string is the path of a task file.
    eval_tasks: str | None = None  # A file of held-out tasks. The files of `tasks` then hold none out.
    traces: Traces | None = None  # Annotated traces to train on, beside any episodes that are played.
    steps: Natural = 100  # Of training. Each plays a batch of episodes, and learns from it.
    seed: Seed = 0  # Of the tasks, the sampling and any new weights.
    checkpoint_every: Count = 20  # Steps between checkpoints. The last step has one too.
    eval_every: Natural = 0  # Held-out evaluations between the first and the last. 0 for none.
    stop_at: PositiveShare | None = None  # The run ends at the first evaluation that solves this share of the tasks.
    # Above 0, it ends with the step in which training has sampled so many tokens, those of retries included.
    sample_budget: Natural = 0

    revision: str | None = None  # Of the model.
    init_from: str | None = None  # A workdir of the same model, whose trained weights this run starts from.
    dtype: Dtype = "float32"  # What the model computes in.
    # Of training in float32. "mixed" rounds the operands of products to bfloat16, and keeps sums and trained weights in
    # float32. "auto" does so on one CPU with bfloat16 instructions, for a model that is wide enough to gain.
    precision: Precision = "auto"
    lora: Lora | None = None
    mesh: MeshShape | None = None  # None is one device, or with `hosts` all of theirs.
    hosts: Hosts | None = None  # None is one process.

    staleness: Natural = (
        0  # Above 0, episodes run this many steps ahead of the learner, on weights that many steps old.
    )
    groups: Natural = 8  # Tasks a step.
    group_size: Count = 4  # Episodes a task.
    # Above 0, tasks that give signal are drawn more often. One that gives none keeps `1 - focus` of their rate.
    focus: Annotated[float, Meta(ge=0, le=0.99)] = 0.0
    curriculum: Curriculum | None = None  # Chooses each step's tasks. None shuffles them, or follows `focus`.
    demonstrations: Natural = 0  # More episodes a step, each of which follows the reference of a task.
    help_rate: Share = 0.5  # The share of groups that get retries and interleaved feedback, where those are on.
    retries: Count = 1  # Of one faulty step.
    rewinds: Natural = 3  # How many of an episode's edits that only hindsight blames are retried, after its end.
    retry_temperature: NonNegative = 0.5  # Of an action that is sampled again with a hint.
    helper: Helper = field(default_factory=AtEachFault)  # When to step in, and which retry to accept.

    keep_checkpoints: Count = 2  # How many of the newest stay.
    keep_episode_steps: Count = 200  # The newest steps, whose episodes all stay. Older ones are thinned out.
    trackers: tuple[Tracker, ...] = (TensorBoard(),)  # Where metrics and sample episodes go, beside the workdir.

    reward: RewardConfig = field(default_factory=RewardConfig)
    rollout: RolloutConfig = field(default_factory=RolloutConfig)  # How an episode is played.
    sandbox: SandboxConfig = field(default_factory=SandboxConfig)  # Where tools and tests run.
    sampler: SamplerConfig = field(default_factory=SamplerConfig)
    feedback: FeedbackConfig = field(default_factory=FeedbackConfig)
    credit: CreditConfig = field(default_factory=CreditConfig)
    batch: BatchShape = field(default_factory=BatchShape)
    learn: LearnConfig = field(default_factory=LearnConfig)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.groups or self.demonstrations or self.traces):
            raise InputError("groups is 0; it must be at least 1, unless there are demonstrations or traces")
        if self.traces and not (self.credit.terms or self.credit.channels or set(_OFFLINE) & set(self.credit.active)):
            raise InputError(f"no term of the loss can train on traces. Give a weight to credit.{', '.join(_OFFLINE)}")
        if self.credit.imitate and not self.demonstrations:
            raise InputError("credit.imitate has nothing to train on. Set demonstrations to the number for each step")
        if not self.feedback.annotators and (self.demonstrations or self.credit.process_model):
            raise InputError("demonstrations and credit.process_model need feedback.annotators, and there are none")
        if self.demonstrations and self.rollout.compaction.budget:
            raise InputError("demonstrations have no summaries. Set them, or rollout.compaction.budget, to 0")
        for plugin, settings in _REPLACED.items():
            for name in settings if operator.attrgetter(plugin)(self) else ():
                section, _, field_name = name.rpartition(".")
                holder = getattr(self, section) if section else self
                if getattr(holder, field_name) != (default := default_of(type(holder), field_name)):
                    raise InputError(f"{name} has no effect beside your own {plugin}. Set it to {default}")

    def idle_plugins(self) -> list[str]:
        """The fields that hold a plug-in which nothing would call."""
        credit = self.credit
        called = {
            "credit.advantage": "policy" in credit.active or credit.channels or credit.terms or credit.value,
            "credit.policy_loss": any(channel.loss == "policy" for channel in credit.active_channels),
            "credit.teacher": credit.needing("teacher"),
            "helper": self.help or self.helper == AtEachFault(),
        }
        return [name for name, used in called.items() if operator.attrgetter(name)(self) and not used]

    def is_reached(self, evaluation: Mapping[str, float] | None) -> bool:
        """Whether an evaluation's summary ends the run."""
        return self.stop_at is not None and evaluation is not None and evaluation["pass_at_1"] >= self.stop_at

    def is_spent(self, sampled_tokens: float) -> bool:
        return 0 < self.sample_budget <= sampled_tokens

    @property
    def help(self) -> Help | None:
        if not (helps := self.credit.helps) and not self.credit.takeover:
            return None
        retries = self.retries if "retry" in helps else 0
        return Help(
            retries,
            self.retry_temperature,
            "interleave" in helps,
            self.credit.hints,
            self.helper,
            self.rewinds,
            self.credit.takeover,
        )
