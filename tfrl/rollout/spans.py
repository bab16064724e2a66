"""Keeps an episode's tokens as a tree of spans, so that what its actions share is stored once."""

import dataclasses
from collections import defaultdict
from typing import Literal

from tfrl.episode import Ids, Sample, Span


class SpanLog:
    def __init__(self) -> None:
        self.spans: list[Span] = []
        self._children: defaultdict[int | None, list[int]] = defaultdict(list)

    def add(self, context: Ids, sample: Sample, retried: bool) -> int:
        """Records an action after `context`, and returns its span."""
        origin: Literal["retried", "sampled"] = "retried" if retried else "sampled"
        span = Span(sample.ids, None, origin, sample.logprobs, sample.temperature, sample.version, sample.routes)
        return self.put(context, span)

    def put(self, context: Ids, span: Span) -> int:
        parent, known = self._longest_prefix(context)
        if known < len(context):
            parent = self._append(Span(context[known:], parent, "given"))
        return self._append(dataclasses.replace(span, parent=parent))

    def _append(self, span: Span) -> int:
        self._children[span.parent].append(len(self.spans))
        self.spans.append(span)
        return len(self.spans) - 1

    def _longest_prefix(self, context: Ids) -> tuple[int | None, int]:
        """The span that ends the longest recorded prefix of `context`, and that prefix's length."""
        ends: list[tuple[int | None, int]] = [(None, 0)]
        for parent, start in ends:
            for index in self._children[parent]:
                if context[start : start + len(ids := self.spans[index].ids)] == ids:
                    ends.append((index, start + len(ids)))
        return max(ends, key=lambda end: (end[1], -1 if end[0] is None else end[0]))
