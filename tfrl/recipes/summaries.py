"""A real model learns to summarize work that outlasts its context. The control differs only in who summarizes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from tfrl.credit.config import BatchShape, CreditConfig
from tfrl.episode import Sampling, ToolSpec
from tfrl.feedback.renames import RenameGuide
from tfrl.feedback.review import FeedbackConfig
from tfrl.feedback.summaries import Summaries
from tfrl.learn.config import LearnConfig
from tfrl.recipes.builtin import quickstart
from tfrl.rollout.config import Compaction, RolloutConfig
from tfrl.rollout.repository.tools import Replace, Search
from tfrl.rollout.tools import Outcome, RunTests, Submit, Workspace
from tfrl.run.config import RunConfig
from tfrl.sample.config import SamplerConfig
from tfrl.tasks.renames import HITS, Renames

_COMPACTION = Compaction(
    budget=288, summary_tokens=32, keep_steps=1, request="Summarize what is left to do.", resume="Go on."
)


@dataclass(frozen=True)
class Install:
    """Like a package manager, it shows a release's notes only when it installs that release."""

    replayable = False
    spec = ToolSpec("install", "Installs the newest release of lib.")

    async def run(self, args: Mapping[str, str], workspace: Workspace) -> Outcome:
        release: dict[str, str] = workspace.extra["release"]
        if release.keys() <= (await workspace.files()).keys():
            return Outcome("Already installed.", overwrote={})
        for path, text in release.items():
            await workspace.sandbox.write(path, text.encode())
        return Outcome(workspace.extra["notes"], overwrote=dict.fromkeys(release))


def summaries() -> RunConfig:
    """SmolLM2-135M-Instruct updates uses of renamed functions, and learns what its summaries must keep."""
    config = quickstart()
    return replace(
        config,
        tasks=Renames(),
        steps=8,
        checkpoint_every=4,
        eval_every=0,
        groups=6,
        rollout=RolloutConfig(
            system="",
            syntax="line",
            tools=(Install(), Search(most_hits=HITS), Replace(), RunTests(), Submit()),
            max_steps=9,
            max_unparsed=2,
            sampling=Sampling(max_tokens=28, temperature=0.0),
            compaction=_COMPACTION,
            episodes_at_once=32,  # As many as the cache holds: with more, each step is prefilled from its start.
        ),
        feedback=FeedbackConfig(annotators=(RenameGuide(), Summaries(suggests=True))),
        sampler=SamplerConfig(slots=8, context=320, cache_tokens=16384),
        credit=CreditConfig(outcome=0.0, corrections=1.0, takeover=True, verified=1.0, mastered=0.9),
        batch=BatchShape(row_tokens=320),
        learn=LearnConfig(learning_rate=1.2e-4, updates=32, warmup_steps=1, decay_steps=7, final_fraction=0.1),
    )


def summaries_frozen() -> RunConfig:
    """`summaries` with the untrained model as the summarizer. The actions are trained alike."""
    config = summaries()
    return replace(config, rollout=replace(config.rollout, compaction=replace(_COMPACTION, method="frozen")))
