"""Annotated traces as episodes to train on."""

import dataclasses
import hashlib
import logging
import math
import zlib
from collections.abc import Iterable, Mapping

import msgspec

from tfrl import storage
from tfrl.chat.syntax import syntax_named
from tfrl.chat.template import Chat
from tfrl.chat.wire import WireMessage, opened
from tfrl.episode import Episode, Feedback, Group, Step
from tfrl.errors import InputError
from tfrl.feedback.annotator import View
from tfrl.feedback.doubts import doubtful
from tfrl.feedback.steps import misfit, tool
from tfrl.rollout.config import RolloutConfig
from tfrl.rollout.execute import shorten
from tfrl.rollout.imported import imported, tokenized
from tfrl.rollout.tools import describe_command
from tfrl.run.config import Traces
from tfrl.tasks.task import Split
from tfrl.traces.heldout import Heldout
from tfrl.traces.masking import MASK
from tfrl.traces.notes import Note, read_notes

_log = logging.getLogger(__name__)


class TraceSet:
    """It holds the rows compressed, and tokenizes each when its turn comes."""

    def __init__(self, config: Traces, rollout: RolloutConfig, tasks: Split) -> None:
        if not config.path:
            raise InputError("traces.path is not set. Give the file that `tfrl annotate` wrote")
        self._config, self._rollout = config, rollout
        self._view = View("", (), rollout.specs, syntax_named(rollout.syntax))
        self._rows: list[bytes] = []
        trained = {task.prompt for task in tasks.train}  # A prompt that both sets have singles out no task.
        heldout = Heldout([task for task in tasks.heldout if task.prompt not in trained])
        digest, leaks, steps, unspelt = hashlib.sha256(), 0, 0, 0
        for note, line in read_notes(config.path):
            digest.update(line)
            if heldout.has(note.trace, note.prompt) or heldout.has("", note.asked):
                leaks += 1
            elif note.steps and (config.failed or note.solved is not False):
                self._rows.append(zlib.compress(line, 1))
                steps += len(note.steps)
                unspelt += sum(map(self._is_foreign, note.steps))
                if config.verbatim:
                    _messages(note)
        self.digest = digest.hexdigest()
        if leaks:
            _log.warning("%d traces are of held-out tasks, and are left out", leaks)
        if steps == unspelt:
            cause = "no step calls one of rollout.tools. Set traces.verbatim" if steps else "it holds no step"
            cause += "" if steps or config.failed else ", but for any of failed traces. Set traces.failed to take those"
            raise InputError(f"there is nothing to train on in {config.path}: {cause}")
        if unspelt:
            _log.warning("%d of the traces' %d calls fit none of rollout.tools, and are not trained", unspelt, steps)

    def __len__(self) -> int:
        return len(self._rows)

    def check_lengths(self, indices: Iterable[int], chat: Chat, limits: Mapping[str, int]) -> None:
        """Refuses a trace with an action that could not be trained. The likeliest come first."""
        name, limit = min(limits.items(), key=lambda item: item[1])
        for index in sorted(indices, key=lambda index: -len(self._rows[index])):
            (episode,) = self.group(index, chat).episodes
            last = max((step.span for step in episode.steps if step.span is not None), default=None)
            if last is not None and (length := len(episode.context(last)) + len(episode.spans[last].ids) - 1) > limit:
                raise InputError(
                    f"the trace {episode.task_id} needs a row of {length} tokens, and {name} is {limit}. Raise that "
                    "limit, or set traces.cut=true to train only the actions that fit batch.row_tokens"
                )

    def group(self, index: int, chat: Chat, limit: float = math.inf) -> Group:
        """`limit` is the longest context that can be trained."""
        note = msgspec.convert(storage.from_json(zlib.decompress(self._rows[index]), self._config.path), Note)
        if self._config.verbatim:
            messages = _messages(note)
            places = [place for place, message in enumerate(messages) if message.role == "assistant"]
            episode, feedback = _with_answers(note, messages)
            episode = tokenized(episode, chat, opened([message.for_model(chat) for message in messages]), limit)
        else:
            places = note.places
            episode = dataclasses.replace(note.episode, steps=tuple(map(self._respelt, note.steps)))
            episode, feedback = imported(episode, chat, self._rollout, limit), note.feedback
        # These stay in the context, and are not trained.
        excluded = {index for index, place in enumerate(places) if place in note.excluded}
        excluded |= doubtful(episode.steps, feedback, note.solved)
        steps = (
            dataclasses.replace(step, span=None)
            if self._is_foreign(step) or MASK in step.action or step.index in excluded
            else step
            for step in episode.steps
        )
        return Group((dataclasses.replace(episode, steps=tuple(steps)),), (feedback,))

    def _respelt(self, step: Step) -> Step:
        observation = step.observation
        if tool(step) == "shell" and step.status != "unavailable":
            observation = describe_command(observation, step.exit_status)
        observation = shorten(observation, self._rollout.observation_chars)
        return dataclasses.replace(step, action=self._spelling(step) or step.action, observation=observation)

    def _spelling(self, step: Step) -> str | None:
        spec = next((spec for spec in self._rollout.specs if spec.name == tool(step)), None)
        return self._view.spell(step.call) if spec and step.call and not misfit(step.call, spec) else None

    def _is_foreign(self, step: Step) -> bool:
        return not self._config.verbatim and step.call is not None and self._spelling(step) is None


def _messages(note: Note) -> list[WireMessage]:
    try:
        messages = msgspec.convert(note.messages, list[WireMessage])
    except msgspec.ValidationError as error:
        raise InputError(f"the messages of the trace {note.trace} are damaged: {error}") from None
    replies = [place for place, message in enumerate(messages) if message.role == "assistant"]
    if len(note.places) != len(note.steps) or not set(note.places) <= set(replies):
        raise InputError(f"the messages of the trace {note.trace} do not match its steps. Annotate it again")
    return messages


def _with_answers(note: Note, messages: list[WireMessage]) -> tuple[Episode, tuple[Feedback, ...]]:
    """A reply with no action, such as the last, becomes a step too, so that the model learns how to end."""
    steps, own = list[Step](), dict(zip(note.places, note.steps, strict=True))
    numbers = dict[int, int]()
    for place, message in enumerate(messages):
        if message.role == "assistant":
            numbers[place] = len(steps)
            steps.append(dataclasses.replace(own.get(place) or Step(0, message.text, None, ""), index=len(steps)))
    feedback = (dataclasses.replace(piece, step=numbers[note.places[piece.step]]) for piece in note.feedback)
    return dataclasses.replace(note.episode, steps=tuple(steps)), tuple(feedback)
