"""Measures, before a long run, whether a recipe has anything to learn from, and whether the model can use its hints."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from tfrl.chat.hint import HintFormat
from tfrl.chat.template import Chat
from tfrl.episode import Episode, Feedback, Group, Ids, Key, suggestion_of
from tfrl.errors import InputError
from tfrl.learn.score import action_logprobs
from tfrl.report.intervals import paired
from tfrl.rollout.config import Help
from tfrl.rollout.helpers.protocol import Attempt, Helper, Moment, ask
from tfrl.run.config import RunConfig
from tfrl.run.stop import Stop
from tfrl.run.trainer.actor import Actor
from tfrl.run.trainer.schedule import jobs_at
from tfrl.run.trainer.setup import prepare
from tfrl.sample.handover import hand_over, needs_copy, sampling_model

_STEPS_SCORED = 64
_STEPS_RETRIED = 150  # Enough to tell 8% from 1%.
_MOST_BATCHES = 4

_Place = tuple[Key, int, str]  # An episode's key, an action's index, and its text.


@dataclass(frozen=True)
class ProbeResult:
    episodes: int
    base_success: float
    groups_without_signal: float  # The share whose rewards are all equal, so that the outcome teaches nothing.
    failures_with_feedback: float | None  # The share of failed episodes with a fault named. None without a failure.
    hint_lift: float | None  # What a hint adds to the right action's log-probability. None where none is known.
    hinted_steps: int  # How many faulty steps `hint_lift` is the mean of.
    retried_steps: int  # Faulty steps that were sampled again, once with their hint and once without.
    mended_with_hint: float | None  # The share of them whose retry would be accepted.
    mended_without_hint: float | None
    # By the 95% interval of the difference. It is "no" where hints mend at most one step in twenty more.
    uses_hints: Literal["yes", "no", "unclear"] | None


@dataclass(frozen=True)
class _Watching:
    """A helper that notes what another would accept, and accepts nothing, so that each episode goes its own way."""

    helper: Helper
    seconds: float
    mended: dict[_Place, bool]

    def steps_in(self, faulty: Attempt, moment: Moment) -> bool:
        return True

    async def accepts(self, faulty: Attempt, retry: Attempt, moment: Moment) -> bool:
        place = moment.key, faulty.step.index, faulty.step.action
        self.mended[place] = await ask(self.helper.accepts, faulty, retry, moment, seconds=self.seconds)
        return False


def probe(config: RunConfig) -> ProbeResult:
    """Plays the first steps' groups with feedback, and trains nothing. No retry takes a faulty step's place."""
    if config.hosts:
        raise InputError("probe runs on one host. Give --set=hosts=null")
    if not config.groups:
        raise InputError("groups is 0, so there are no episodes to probe")
    setup, stop = prepare(config), Stop()
    model, weights = sampling_model(setup.model, 0), setup.initial_weights()
    if needs_copy(setup.model, weights):
        weights = hand_over(setup.model, weights, 0)
    actor = Actor(setup, stop)

    def play(step: int, help: Help) -> Sequence[Group]:
        jobs = jobs_at(step, setup.trainable, config, setup.tasks.weights)
        jobs = [job if job.demonstration else dataclasses.replace(job, help=help) for job in jobs]
        return actor.collect(weights, 0, jobs).groups

    with stop.listening():
        played, retried = _retried(config, play)
    groups = [
        [pair for pair in zip(group.episodes, group.feedback, strict=True) if pair[0].ending != "broken"]
        for group in played
    ]
    whole = [(episode, [piece for piece in said if not piece.attempt]) for group in groups for episode, said in group]
    explained = [any(piece.fault for piece in feedback) for episode, feedback in whole if not episode.solved]

    cases = [case for pair in whole for case in _right_actions(*pair, setup.chat, config.credit.hints)]
    room = min(config.batch.row_tokens, config.sampler.context)
    cases = [(plain, hinted, action) for plain, hinted, action in cases if len(hinted) + len(action) <= room]
    cases = cases[:: -(-len(cases) // _STEPS_SCORED) or 1]
    pairs = [(context, action) for *contexts, action in cases for context in contexts]
    scores = [float(values.sum()) for values in action_logprobs(model, weights, pairs, config.batch)]
    return ProbeResult(
        episodes=len(whole),
        base_success=fmean(episode.solved for episode, _ in whole),
        groups_without_signal=fmean(len({episode.reward for episode, _ in group}) < 2 for group in groups),
        failures_with_feedback=fmean(explained) if explained else None,
        hint_lift=fmean(scores[1::2]) - fmean(scores[::2]) if cases else None,
        hinted_steps=len(cases),
        retried_steps=len(retried),
        mended_with_hint=fmean(hinted for hinted, _ in retried) if retried else None,
        mended_without_hint=fmean(bare for _, bare in retried) if retried else None,
        uses_hints=_verdict(retried) if retried else None,
    )


def _retried(
    config: RunConfig, play: Callable[[int, Help], Sequence[Group]]
) -> tuple[Sequence[Group], list[tuple[bool, bool]]]:
    """The first step's groups, and for each faulty step whether a retry mended it with its hint, and without."""
    hinted, bare = (_Watching(config.helper, config.rollout.wait_seconds, {}) for _ in range(2))
    help = Help(1, config.retry_temperature, False, config.credit.hints, hinted, config.rewinds)
    control = dataclasses.replace(help, hints=HintFormat((), ()), helper=bare)
    first, pairs = play(1, help), list[tuple[bool, bool]]()
    for step in range(1, _MOST_BATCHES + 1) if hinted.mended else ():
        if step > 1:
            play(step, help)
        play(step, control)
        pairs = [(mended, bare.mended[place]) for place, mended in hinted.mended.items() if place in bare.mended]
        if len(pairs) >= _STEPS_RETRIED or _verdict(pairs) != "unclear":
            break
    return first, pairs


def _verdict(pairs: Sequence[tuple[bool, bool]]) -> Literal["yes", "no", "unclear"]:
    low, high = paired([hinted - bare for hinted, bare in pairs])
    return "yes" if low > 0 else "no" if high <= 0.05 else "unclear"


def _right_actions(
    episode: Episode, feedback: Sequence[Feedback], chat: Chat, hints: HintFormat
) -> Iterator[tuple[Ids, Ids, Ids]]:
    """For each faulty step whose right action is known: its context, the same with the hint, and that action."""
    for step in episode.steps:
        faults = [piece for piece in feedback if piece.fault and piece.step == step.index]
        if (suggestion := suggestion_of(faults)) and step.span is not None:
            context = episode.context(step.span)
            ids, start = chat.aside(context, chat.written(suggestion))
            yield context, chat.insert(context, hints.messages(faults, step.action)), ids[start:]
