"""Recipes on the test bed, where a run takes a minute or two."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

from tfrl.bounds import Natural
from tfrl.credit.config import BatchShape, CreditConfig
from tfrl.feedback.diagnosis import Diagnosis
from tfrl.feedback.outcomes import Unfinished
from tfrl.feedback.review import FeedbackConfig
from tfrl.learn.config import LearnConfig
from tfrl.run.config import RunConfig
from tfrl.sample.config import SamplerConfig
from tfrl.testbed import TESTBED, TESTBED_INBOX, language, mentor
from tfrl.testbed.inbox import clerk
from tfrl.testbed.inbox import language as inbox_language
from tfrl.testbed.inbox.tasks import Inboxes
from tfrl.testbed.tasks import Chains


@dataclass(frozen=True, kw_only=True)
class HorizonConfig(RunConfig):
    """A run whose tasks and step limit follow from one field."""

    derived: ClassVar[Mapping[str, str]] = {"tasks.horizon": "horizon", "rollout.max_steps": "spare_steps"}

    horizon: int = 30  # The actions on the reference's route.
    spare_steps: Natural = 2  # How many more an episode may take.

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.tasks, Chains):
            object.__setattr__(self, "tasks", replace(self.tasks, horizon=self.horizon))
        steps = self.horizon + self.horizon % 2 + self.spare_steps
        object.__setattr__(self, "rollout", replace(self.rollout, max_steps=steps))


def testbed() -> HorizonConfig:
    """A tiny model learns generated repairs of `horizon` actions, from hints that name the right action."""
    return HorizonConfig(
        model=TESTBED,
        tasks=Chains(),
        steps=12,
        checkpoint_every=64,
        eval_every=2,
        groups=16,
        group_size=1,
        help_rate=1.0,
        retry_temperature=1.0,
        rollout=language.ROLLOUT,
        sampler=SamplerConfig(slots=32, context=640, cache_tokens=16384),
        feedback=FeedbackConfig(annotators=mentor.ANNOTATORS),
        credit=CreditConfig(retry=1.0, follow=1.0, verified=1.0, hints=language.HINTS),
        batch=BatchShape(row_tokens=512),
        learn=LearnConfig(learning_rate=1.2e-3, updates=16),
    )


def testbed_outcome_only() -> HorizonConfig:
    """Plain GRPO on the tasks of `testbed`."""
    return replace(
        testbed(),
        steps=256,
        eval_every=8,
        groups=8,
        group_size=8,
        feedback=FeedbackConfig(annotators=()),
        credit=CreditConfig(reference_kl=0.02, scale_advantage=True, hints=language.HINTS),
        learn=LearnConfig(learning_rate=6e-4, updates=16),
    )


def testbed_diagnosis() -> HorizonConfig:
    """No task has a reference. The visible tests blame an edit in hindsight, and verify its retry."""
    config = testbed()
    annotators = (*mentor.OF_ACTIONS, Unfinished(), Diagnosis(wording=mentor.in_its_words, edits=64))
    return replace(
        config,
        tasks=Chains(ground_truth=0.0),
        steps=128,
        eval_every=8,
        retries=3,
        feedback=FeedbackConfig(annotators=annotators),
        credit=CreditConfig(
            retry=1.0, follow=1.0, unblamed=1.0, corrections=1.0, reference_kl=0.05, hints=language.HINTS
        ),
    )


def testbed_distill() -> HorizonConfig:
    """Distillation alone: on each faulty step, a KL to the first weights, which read the hint."""
    credit = CreditConfig(distill=1.0, distill_steps=16, hints=language.HINTS)
    return replace(testbed(), horizon=12, steps=192, eval_every=16, credit=credit)


def testbed_interleaved() -> HorizonConfig:
    """Feedback follows each faulty step in the episode's own context, and the model learns to predict it."""
    diagnosis = Diagnosis(when="step", wording=mentor.in_its_words)
    hints = replace(language.HINTS, interleaved="Hint: {text}")
    return replace(
        testbed_distill(),
        feedback=FeedbackConfig(annotators=(*mentor.OF_ACTIONS, diagnosis, mentor.Mentor())),
        # The KL keeps alive the actions that are right only at the end, which few early episodes reach.
        credit=CreditConfig(interleave=0.003, fade=1.0, verified=1.0, reference_kl=0.1, hints=hints),
        learn=LearnConfig(learning_rate=6e-4, updates=16),
    )


def testbed_summaries() -> RunConfig:
    """Summaries that must carry three facts out of 24, trained with the compaction annotator's feedback."""
    return RunConfig(
        model=TESTBED_INBOX,
        tasks=Inboxes(),
        steps=24,
        checkpoint_every=64,
        eval_every=8,
        groups=16,
        group_size=1,
        help_rate=1.0,
        retries=2,
        retry_temperature=0.5,
        rollout=inbox_language.ROLLOUT,
        sampler=SamplerConfig(slots=32, context=256, cache_tokens=8192),
        feedback=FeedbackConfig(annotators=clerk.ANNOTATORS),
        credit=CreditConfig(retry=1.0, follow=1.0, verified=1.0, hints=language.HINTS),
        batch=BatchShape(row_tokens=256),
        learn=LearnConfig(learning_rate=1.5e-4, updates=16),
    )
