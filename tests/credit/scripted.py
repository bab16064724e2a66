"""Episodes written by hand, with spans and feedback as a rollout records them."""

import zlib
from dataclasses import dataclass, replace

import numpy as np

from tfrl.chat.hint import HintFormat
from tfrl.episode import Episode, Feedback, Group, Message, Span, Step

HINTS = HintFormat()


@dataclass(frozen=True)
class Turn:
    """`notes` and `retry_notes` hold "fault", "secret" (a privileged fault) or "progress"."""

    action: str | tuple[int, ...]
    observation: str = "ok"
    notes: tuple[str, ...] = ()
    interleaved: bool = False
    failed_retry: str | None = None
    retry: str | None = None
    retry_notes: tuple[str, ...] = ()
    temperature: float = 1.0
    summary: str | None = None  # The next turn starts again from the prompt and this text.


def action_ids(chat, action):
    if not isinstance(action, str):
        return action
    context = chat.encode([Message("user", "")])
    ids = chat.insert(context, [Message("assistant", action)])[len(context) :]
    return ids[: next(i for i, token in enumerate(ids) if token in chat.stop_ids) + 1]


def made_up_logprobs(context, ids, temperature):
    rng = np.random.default_rng(zlib.crc32(repr((context, ids)).encode()))
    return rng.uniform(-7, -5, len(ids))


def note(index, attempt, kind):
    return Feedback(index, kind, f"{kind} {index}", "", kind == "secret", kind != "progress", attempt)


def play(chat, turns, reward=0.0, prompt="fix", logprobs=made_up_logprobs, ending="submitted"):
    """Returns an episode and its feedback."""
    opening = [Message("system", "s"), Message("user", prompt)]
    context = chat.encode(opening)
    spans, steps, rejected, feedback = [Span(context, None, "given")], [], [], []
    tip, helped = 0, False

    def act(index, turn, action, attempt, notes):
        ids = action_ids(chat, action)
        drawn = tuple(map(float, logprobs(context, ids, turn.temperature)))
        spans.append(Span(ids, tip, "retried" if attempt else "sampled", drawn, turn.temperature))
        feedback.extend(note(index, attempt, kind) for kind in notes)
        return Step(index, str(action), None, turn.observation, attempt=attempt, span=len(spans) - 1)

    for index, turn in enumerate(turns):
        step = act(index, turn, turn.action, 0, turn.notes)
        if turn.failed_retry:
            rejected.append(act(index, turn, turn.failed_retry, 1, ("fault",)))
        if turn.retry:
            rejected.append(step)
            step = act(index, turn, turn.retry, 2 if turn.failed_retry else 1, turn.retry_notes)
        messages = [Message("user", turn.observation)]
        if turn.interleaved:
            messages.append(HINTS.aside([note(index, 0, "fault")]))
            step = replace(step, advice=messages[-1].content)
        steps.append(step)
        helped |= bool(turn.retry or turn.interleaved)
        ids = spans[step.span].ids
        if turn.summary:
            context = chat.encode([*opening, Message("user", turn.summary)])
            spans.append(Span(context, None, "given"))
        else:
            seen, context = len(context) + len(ids), chat.extend(context, ids, messages)
            spans.append(Span(context[seen:], step.span, "given"))
        tip = len(spans) - 1
    episode = Episode("t", prompt, tuple(steps), tuple(rejected), tuple(spans), reward, reward > 0, ending, "", helped)
    return episode, tuple(feedback)


def group(*played):
    return Group(tuple(episode for episode, _ in played), tuple(feedback for _, feedback in played))


def rich_groups(chat, logprobs=made_up_logprobs):
    """Ragged groups that use every channel."""

    def run(prompt, reward, *turns, **options):
        return play(chat, turns, reward, prompt, logprobs, **options)

    read, test = Turn("read", "def a", ("progress",)), Turn("test", "failed", temperature=0.6)
    return [
        group(
            run("fix a", 1, read, test, Turn("submit")),
            run("fix a", 0, read, Turn("edit b", "no", ("fault", "secret"), temperature=0.6), Turn("submit")),
            run("fix a", 1, read, Turn("x", "?", ("fault",), failed_retry="y", retry="edit"), test),
            run("fix a", 0, Turn("shell"), ending="broken"),
        ),
        group(
            run("b", 1, Turn("z", "?", ("fault",), interleaved=True), read),
            run("b", 0.5, Turn("read", summary="short"), test),
            run("b", 0, Turn("q", "?", ("secret",), retry="edit", retry_notes=("fault",)), read),
        ),
        group(run("c", 1, Turn("w", "?", ("fault",)))),
    ]


def seen_by(tokens, at, index):
    """The ids that a token attends to, its own included, by the one rule of attention."""
    ids, position, end = (array[at] for array in tokens)
    visible = [j for j in range(index + 1) if index < end[j]]
    assert position[visible].tolist() == list(range(len(visible)))
    return tuple(ids[visible].tolist())


def read_back(batch, term):
    """(context, target, weight) of each entry that has a weight in a term, sorted."""
    entries = batch.entries
    return sorted(
        (seen_by(batch.student, (m, r), entries.source[m, r, e]), int(entries.target[m, r, e]), float(weight))
        for (m, r, e), weight in ((at, entries.weights[term][tuple(at)]) for at in np.argwhere(entries.weights[term]))
    )
