"""A real model learns from what its failed tests showed, with no reference. Two controls differ only in the hint."""

from dataclasses import replace

from tfrl.chat.hint import HintFormat
from tfrl.credit.config import BatchShape, CreditConfig
from tfrl.episode import Sampling
from tfrl.feedback.diagnosis import Diagnosis, briefly
from tfrl.feedback.review import FeedbackConfig
from tfrl.learn.config import LearnConfig
from tfrl.recipes.builtin import SMALL
from tfrl.rollout.config import RolloutConfig
from tfrl.rollout.tools import Fill
from tfrl.run.config import RunConfig
from tfrl.sample.config import SamplerConfig
from tfrl.tasks.conventions import Conventions

# They show the form of a reply and of a hint. No task has their conventions.
_EXAMPLES = (
    (
        'def get_mean(marks) -> Grade:\n    """Return sum(marks) / 2."""\n    ...',
        "return sum(marks) / 2  # The result is a float, but the test expects an int.",
        "return int(sum(marks) / 2)",
    ),
    (
        'def get_pairs(users) -> Table:\n    """Return users[3:]."""\n    ...',
        "return users[3:]  # The result is a list, but the test expects a dict.",
        "return dict(users[3:])",
    ),
    ('def get_head(text) -> str:\n    """Return text[:2]."""\n    ...', "return text[:2]"),
)


def diagnosis() -> RunConfig:
    """SmolLM2-135M-Instruct learns a project's conventions from diagnoses of its failed tests, with no reference."""
    return RunConfig(
        model=SMALL,
        tasks=Conventions(),
        steps=1000,
        sample_budget=30_000,
        checkpoint_every=20,
        groups=32,
        group_size=2,
        help_rate=1.0,
        retry_temperature=0.5,
        rollout=RolloutConfig(
            system="Reply with the line that completes the function.",
            examples=_EXAMPLES,
            syntax="plain",
            tools=(Fill(),),
            max_steps=1,
            sampling=Sampling(max_tokens=16, temperature=0.5),
        ),
        feedback=FeedbackConfig(annotators=(Diagnosis(wording=briefly),)),
        sampler=SamplerConfig(slots=64, context=512, cache_tokens=8192),
        credit=CreditConfig(successes=1.0, retry=1.0, follow=1.0, hints=HintFormat(turns=("{action}  # {text}",))),
        batch=BatchShape(row_tokens=512),
        learn=LearnConfig(learning_rate=2e-5, updates=8, warmup_steps=1, b1=0.0, b2=0.99),
    )


def diagnosis_empty_hint() -> RunConfig:
    """`diagnosis` with nothing in the hint: the blamed step is sampled again, and the tests verify the retry."""
    config = diagnosis()
    return replace(config, credit=replace(config.credit, hints=HintFormat(turns=())))


def diagnosis_outcome_only() -> RunConfig:
    """`diagnosis` with no feedback: GRPO, and cross-entropy on its own successes."""
    config = diagnosis()
    return replace(config, feedback=FeedbackConfig(annotators=()), credit=replace(config.credit, retry=0.0, follow=0.0))
