"""The built-in recipes. Each is a function without arguments, as a recipe of your own is."""

from dataclasses import replace

from tfrl.autoinstall import tools as install_tools
from tfrl.autoinstall.annotators import ANNOTATORS
from tfrl.autoinstall.setups import Setups
from tfrl.chat.hint import HintFormat
from tfrl.credit.config import BatchShape, CreditConfig
from tfrl.episode import Sampling
from tfrl.feedback.review import FeedbackConfig
from tfrl.learn.config import LearnConfig
from tfrl.model.config import TINY
from tfrl.rollout.config import RolloutConfig
from tfrl.rollout.tools import Edit, Read, RunTests, Shell, Submit
from tfrl.run.config import RunConfig, Traces
from tfrl.sample.config import SamplerConfig
from tfrl.tasks.repairs import Repairs

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_LONG_ROWS = BatchShape(row_tokens=4096)
# So small a model ignores a sentence of advice, but follows a worked exchange. This spells out the whole action.
_SAY = HintFormat(spelt_out=("Say: ls", "ls", "Say: {suggestion}"))
_REPAIR_TOOLS = (Shell(), Read(), Edit(), RunTests(), Submit())  # A repair writes no whole file.


def quickstart() -> RunConfig:
    """SmolLM2-135M-Instruct learns to repair functions from retries with hints, on two cores."""
    return RunConfig(
        model=SMALL,
        tasks=Repairs(),
        steps=12,
        checkpoint_every=6,
        eval_every=6,
        groups=32,  # Many at once keep the sampler's passes and the learner's rows full.
        group_size=1,  # Feedback needs no group to compare with, and another task teaches more than a second try.
        help_rate=1.0,
        retry_temperature=0.0,
        rollout=RolloutConfig(
            system="Reply with one command.",
            syntax="line",
            tools=_REPAIR_TOOLS,
            max_steps=6,
            sampling=Sampling(max_tokens=16, temperature=0.0),  # Hints do the exploring.
        ),
        sampler=SamplerConfig(context=512, cache_tokens=8192),
        credit=CreditConfig(retry=1.0, follow=1.0, verified=1.0, mastered=0.9, hints=_SAY),
        batch=BatchShape(row_tokens=640),  # Two early episodes, or four late ones.
        learn=LearnConfig(learning_rate=1.2e-4, updates=32, warmup_steps=1, decay_steps=11, final_fraction=0.1),
    )


def quickstart_outcome_only() -> RunConfig:
    """The quickstart with every feedback channel off, which is plain GRPO. It has as many episodes, in groups."""
    config = quickstart()
    exploring = replace(config.rollout, sampling=replace(config.rollout.sampling, temperature=1.0))
    return replace(config, groups=8, group_size=4, rollout=exploring, credit=CreditConfig(hints=_SAY))


def quickstart_interleaved() -> RunConfig:
    """The quickstart as GRPO plus feedback in the context, and a loss for predicting it.

    Half the groups get no help, since a helped episode counts as failed and so gives the outcome no signal.
    """
    return replace(quickstart_outcome_only(), help_rate=0.5, credit=CreditConfig(interleave=1.0, hints=_SAY))


def install() -> RunConfig:
    """The quickstart's model and method, on broken set-ups. The verifier gives the reward."""
    config = quickstart()
    tools = (install_tools.Install(), install_tools.Test(), Submit())
    return replace(
        config,
        tasks=Setups(),
        steps=6,
        checkpoint_every=3,
        eval_every=0,
        groups=16,
        rollout=replace(config.rollout, tools=tools, max_steps=5),
        feedback=FeedbackConfig(annotators=ANNOTATORS),
        learn=replace(config.learn, updates=16, decay_steps=9),
    )


def offline() -> RunConfig:
    """Trains on annotated traces in their own words, and needs no sandbox."""
    return RunConfig(
        model=SMALL,
        traces=Traces(per_step=8, verbatim=True),
        groups=0,
        credit=CreditConfig(outcome=0.0, blameless=1.0, corrections=1.0),
        batch=_LONG_ROWS,
        learn=LearnConfig(learning_rate=5e-5, updates=8, warmup_steps=2, remat=True),
    )


def harness() -> RunConfig:
    """For `tfrl serve`: GRPO on the outcomes that a harness posts, and its feedback on single steps."""
    return RunConfig(
        model=SMALL,
        steps=1000,
        checkpoint_every=5,
        rollout=RolloutConfig(sampling=Sampling(max_tokens=1024)),
        sampler=SamplerConfig(context=8192, cache_tokens=24576),
        credit=CreditConfig(step_penalty=0.2, verified=1.0, corrections=1.0),
        batch=_LONG_ROWS,
        learn=LearnConfig(remat=True),
    )


def smoke() -> RunConfig:
    """Every part and every channel on a tiny random model, with no download. It learns nothing of use."""
    return RunConfig(
        model=TINY,
        tasks=Repairs(train=16, heldout=2),
        steps=4,
        checkpoint_every=1,
        groups=2,
        group_size=3,
        help_rate=0.75,
        retries=2,
        retry_temperature=1.0,
        rollout=RolloutConfig(
            system="Fix it.", syntax="line", tools=_REPAIR_TOOLS, max_steps=3, sampling=Sampling(max_tokens=6)
        ),
        sampler=SamplerConfig(slots=8, context=1024),
        credit=CreditConfig(
            reference_kl=0.01,
            interleave=0.1,
            step_penalty=0.1,
            step_bonus=0.1,
            distill=0.1,
            retry=1.0,
            follow=1.0,
            verified=1.0,
        ),
        batch=BatchShape(row_tokens=1024),
        learn=LearnConfig(learning_rate=1e-3, teacher_rate=0.05),
    )
