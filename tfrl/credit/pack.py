"""The arrays of a batch: rows of token trees, and the entries that are predicted from them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrl.credit.config import BatchShape
from tfrl.credit.rows import Continuation, fill_rows
from tfrl.credit.tree import Tokens
from tfrl.episode import Group

# The leading axis is a power of two and at least this long, so that its length seldom forces a new compilation.
_MIN_MICRO_BATCHES = 64


class Entries(NamedTuple):
    """Predictions: the token at `source` should be followed by the id `target`. A row's real entries come first."""

    source: np.ndarray
    target: np.ndarray
    action: np.ndarray  # The same for the entries of one continuation, from 1 in each row.
    real: np.ndarray  # False for padding.
    sampled: np.ndarray  # Whether `logprob` and `temperature` are the sampler's.
    logprob: np.ndarray
    temperature: np.ndarray
    teacher_source: np.ndarray
    label: np.ndarray  # For a head.
    route: np.ndarray  # As `Sample.routes`, or 0.
    weights: dict[str, np.ndarray]  # By term, with the denominator folded in: the device only sums.


class Batch(NamedTuple):
    """Every array but `micro_batches` has the axes (micro-batch, row, token or entry)."""

    student: Tokens
    teacher: Tokens  # Of length 0 where no loss needs it.
    entries: Entries
    micro_batches: np.ndarray  # How many are real. The rest are padding, and are never computed.


class Place(NamedTuple):
    """Where a continuation's entries are: an index into any array of `Entries`."""

    micro_batch: int
    row: int
    entries: slice


def pack(
    items: Sequence[Continuation], terms: Sequence[str], shape: BatchShape, taught: bool = False
) -> tuple[Batch, list[Place], dict[str, float]]:
    """Packs continuations that each fit `shape`. Returns the batch, the place of each, and the sizes used.

    Only a batch that is `taught` has rows for the teacher.
    """
    rows = fill_rows(items, shape)
    count = -(-len(rows) // shape.rows)
    lead = (_capacity(count), shape.rows)
    size = (*lead, shape.max_entries)
    student = Tokens.padding(*lead, shape.row_tokens)
    teacher = Tokens.padding(*lead, shape.max_teacher_tokens if taught else 0)
    entries = Entries(
        source=np.zeros(size, np.int32),
        target=np.zeros(size, np.int32),
        action=np.zeros(size, np.int32),
        real=np.zeros(size, bool),
        sampled=np.zeros(size, bool),
        logprob=np.zeros(size, np.float32),
        temperature=np.ones(size, np.float32),
        teacher_source=np.zeros(size, np.int32),
        label=np.zeros(size, np.float32),
        route=np.zeros(size, np.int32),
        weights={term: np.zeros(size, np.float32) for term in terms},
    )
    places = {}
    for number, row in enumerate(rows):
        at = divmod(number, shape.rows)
        sources = row.student.lay_out(Tokens(*(array[at] for array in student)))
        teacher_sources = row.teacher.lay_out(Tokens(*(array[at] for array in teacher)))
        used = 0
        # The teacher's entries stay together, so that few chunks need its logits.
        for action, member in enumerate(sorted(row.members, key=lambda member: not items[member].hinted), start=1):
            item = items[member]
            place = places[member] = Place(*at, slice(used, used + len(item.targets)))
            used += len(item.targets)
            entries.source[place] = sources[item.path][len(item.context) - 1 :]
            entries.target[place] = item.targets
            entries.action[place] = action
            entries.real[place] = True
            entries.label[place] = item.label
            if item.logprobs:
                entries.sampled[place] = True
                entries.logprob[place] = item.logprobs
                entries.temperature[place] = item.temperature
                entries.route[place] = item.routes or 0
            if item.hinted:
                entries.teacher_source[place] = teacher_sources[item.teacher_path][len(item.hinted) - 1 :]
            for term, weight in item.weights.items():
                entries.weights[term][place] = weight

    tokens = sum(row.student.size for row in rows)
    sizes = {
        "rows": len(rows),
        "row_tokens": tokens,
        "teacher_tokens": sum(row.teacher.size for row in rows),
        "entries": sum(row.entries for row in rows),
        "padding": 1 - tokens / (count * shape.rows * shape.row_tokens) if rows else 0.0,
    }
    batch = Batch(student, teacher, entries, np.asarray(count, np.int32))
    return batch, [places[member] for member in range(len(items))], sizes


def width_for(items: Sequence[Continuation], shape: BatchShape, most: int) -> int:
    """What to give `shape.widened` so that each item fits. It doubles, since every new width costs a compilation."""
    width = 0
    while width < most and not all(item.fits(shape.widened(width)) for item in items):
        width = min(2 * width or shape.row_tokens, most)
    return width


def longest_action(groups: Sequence[Group]) -> int:
    """In tokens, with its context. Traces do not count."""
    longest = 0
    for episode in (episode for group in groups for episode in group.episodes if not episode.imported):
        ends: list[int] = []
        for span in episode.spans:
            ends.append(len(span.ids) + (0 if span.parent is None else ends[span.parent]))
        longest = max([longest, *ends])
    return longest


def as_part(batch: Batch, share: float, micro_batches: int) -> Batch:
    """One host's batch as a part of all hosts': it has this `share` of the action tokens, and as many micro-batches."""
    more = _capacity(micro_batches) - len(batch.entries.real)

    def pad(array: np.ndarray, fill: Any = 0) -> np.ndarray:
        return np.pad(array, ((0, more), (0, 0), (0, 0)), constant_values=fill) if more else array

    student, teacher = (
        Tokens(*map(np.concatenate, zip(tokens, Tokens.padding(more, *tokens.ids.shape[1:]), strict=True)))
        for tokens in (batch.student, batch.teacher)
    )
    arrays = batch.entries._asdict()
    weights = {term: pad(weight * np.float32(share)) for term, weight in arrays.pop("weights").items()}
    entries = Entries(**{name: pad(array, name == "temperature") for name, array in arrays.items()}, weights=weights)
    return Batch(student, teacher, entries, np.asarray(micro_batches, np.int32))


def _capacity(micro_batches: int) -> int:
    return max(_MIN_MICRO_BATCHES, 1 << max(micro_batches - 1, 0).bit_length())
