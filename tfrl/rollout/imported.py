"""Gives tokens to an episode that the policy did not sample. They have no log-probabilities."""

import dataclasses
import itertools
import math
from collections.abc import Sequence

from tfrl.chat.syntax import syntax_named
from tfrl.chat.template import Chat
from tfrl.episode import Episode, Message, Span
from tfrl.rollout.config import RolloutConfig
from tfrl.rollout.spans import SpanLog
from tfrl.tasks.task import Task


def imported(episode: Episode, chat: Chat, config: RolloutConfig, limit: float = math.inf) -> Episode:
    """With the tokens that the model would have had in a rollout."""
    messages, native = config.opening(Task(episode.task_id, episode.prompt)), syntax_named(config.syntax).native
    for step in episode.steps:
        action = chat.written(step.action) if native else chat.reply(step.action)
        messages += [action, Message(config.observation_role, step.observation)]
    return tokenized(episode, chat, messages, limit)


def tokenized(episode: Episode, chat: Chat, messages: Sequence[Message], limit: float = math.inf) -> Episode:
    """Each of the assistant's messages is the action of one step, but for those of worked examples before them.

    It stops after the first beyond `limit`.
    """
    replies = [place for place, message in enumerate(messages) if message.role == "assistant"]
    places = [*replies[len(replies) - len(episode.steps) :], len(messages)]
    context, log, steps = chat.encode(messages[: places[0]]), SpanLog(), []
    for step, (place, end) in zip(episode.steps, itertools.pairwise(places), strict=True):
        ids, start = chat.aside(context, messages[place])
        steps.append(dataclasses.replace(step, span=log.put(ids[:start], Span(ids[start:], None, "imported"))))
        if start > limit:
            break
        context = chat.insert(context, messages[place:end])
    return dataclasses.replace(episode, steps=(*steps, *episode.steps[len(steps) :]), spans=tuple(log.spans))
