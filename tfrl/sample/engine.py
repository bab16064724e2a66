"""Runs one batch of requests to its end, on the calling thread."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import jax

from tfrl.episode import Ids, Key, Sample, Sampling
from tfrl.errors import RunError
from tfrl.model import device
from tfrl.model.transformer import Model, Weights
from tfrl.sample import forward, prefill
from tfrl.sample.cache import PrefixCache
from tfrl.sample.config import SamplerConfig
from tfrl.sample.draw import draw
from tfrl.sample.states import StateCache


@dataclass
class Stats:
    """Totals since the sampler was made. The last token of a context counts as neither prefilled nor reused."""

    prefilled: int = 0  # Tokens of contexts that were computed ...
    reused: int = 0  # ... and that were not, being cached or shared with another request.
    decoded: int = 0  # Tokens sampled.
    decode_steps: int = 0
    prefill_seconds: float = 0.0
    decode_seconds: float = 0.0


@dataclass(eq=False)
class Request:
    """One action being sampled. Its `limits.max_tokens` fit in the context window."""

    context: Ids
    key: Key
    limits: Sampling
    abandoned: bool = False  # Set, from any thread, when nobody waits for it any more.
    on_token: Callable[["Request"], None] = lambda request: None
    arrived: int = 0  # The steps that its batch had decoded when it joined.
    path: list[int] = field(default_factory=list)
    ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    routes: list[int] = field(default_factory=list)

    @property
    def tokens(self) -> Ids:
        return (*self.context, *self.ids)

    @property
    def remaining(self) -> int:
        return self.limits.max_tokens - len(self.ids)


class Engine:
    """The weights, with the cache that they filled."""

    def __init__(self, model: Model, config: SamplerConfig, stop_ids: Iterable[int]) -> None:
        self.model, self.config, self.stop_ids = model, config, frozenset(stop_ids)
        self.context = min(config.context, model.architecture.max_positions)
        self.stats = Stats()
        self._pool: forward.Pool = []
        self.set_weights(None, 0)

    @property
    def tokens_held(self) -> int:
        """The room of the pages that running requests hold."""
        return len(self._cache.filled) - self._cache.available * self._cache.page_tokens

    def set_weights(self, weights: Weights | None, version: int) -> None:
        """Forgets every prefix."""
        if not device.choices().keep_pool:
            self._pool = []
        self._weights, self._version = weights, version
        self._forget()

    def run(self, requests: Sequence[Request], more: Callable[[], Sequence[Request]] = tuple) -> list[Sample]:
        """The requests' samples, which do not depend on their order. `more` gives others that join after a token."""
        if self._weights is None:
            raise RunError("The sampler has no weights. Call set_weights first, and again after release.")
        waiting = deque(
            sorted(
                requests, key=lambda r: (r.key, r.context, r.limits.max_tokens, r.limits.temperature, r.limits.top_p)
            )
        )
        live: list[Request] = []
        began = self.stats.decode_steps
        try:
            self._pool = self._pool or forward.empty_pool(self.model, self.config)
            while waiting or live:
                if admitted := self._admit(waiting, live):
                    self._prefill(admitted, live)
                live = self._retire(live + admitted)
                if live:
                    self._decode(live)
                    live = self._retire(live)
                for request in more():
                    request.arrived = self.stats.decode_steps - began
                    waiting.append(request)
        except BaseException:
            # The pool may have been donated, or may hold less than the cache says.
            self._pool = []
            self._forget()
            raise
        return list(map(self.sample_of, requests))

    def sample_of(self, request: Request) -> Sample:
        """As far as it has got."""
        ids, logprobs, routes = tuple(request.ids), tuple(request.logprobs), tuple(request.routes)
        return Sample(ids, logprobs, request.limits.temperature, self._version, self._stopped(request), routes)

    def has_ended(self, request: Request) -> bool:
        return not request.remaining or self._stopped(request)

    def _forget(self) -> None:
        self._cache = PrefixCache(forward.page_count(self.config), device.choices().page_tokens)
        self._states = StateCache(self.config.state_count) if self.model.architecture.delta_net else None

    def _copy(self, source: int, target: int, tokens: int) -> None:
        self._pool = forward.copy_page(self.model, self._pool, self._cache.page_tokens, source, target, tokens)

    def _stopped(self, request: Request) -> bool:
        return bool(request.ids) and request.ids[-1] in self.stop_ids

    def _admit(self, waiting: deque[Request], live: Sequence[Request]) -> list[Request]:
        """Starts the next requests, for as long as the cache has room for the longest action of each."""
        admitted: list[Request] = []
        promised = sum(self._cache.growth(len(request.path), request.remaining) for request in live)
        while waiting and not (self._states and len(live) + len(admitted) == self.config.slots):  # Each holds a state.
            growth = self._cache.growth(len(waiting[0].context), waiting[0].remaining)
            if promised + growth + self._cache.cost(waiting[0].context) > self._cache.available:
                break
            request = waiting.popleft()
            if request.abandoned:
                continue
            self._cache.extend(request.path, request.context, self._copy)
            promised += growth
            admitted.append(request)
        return admitted

    def _retire(self, requests: Sequence[Request]) -> list[Request]:
        """Lets go of the finished requests' pages, and returns the other requests."""
        live = []
        for request in requests:
            if request.abandoned or self.has_ended(request):
                self._cache.release(request.path)
                request.path = []
            else:
                live.append(request)
        return live

    def _prefill(self, requests: Sequence[Request], live: Sequence[Request]) -> None:
        started, filled, size = time.perf_counter(), self._cache.filled, self.config.prefill_tokens
        histories, computed = [prefill.History(r.path[:-1], r.context[:-1]) for r in requests], 0
        passes: Iterable[list[forward.Run]]
        if self._states:
            passes = prefill.passes_with_states(histories, filled, size, self._states, [r.tokens[:-1] for r in live])
        else:
            passes = prefill.passes(histories, filled, size)
        for runs in passes:
            plan = self._plan(runs, decoding=False)
            self._pool = jax.block_until_ready(forward.prefill(self.model, self._weights, self._pool, plan))
            computed += sum(len(run.tokens) for run in runs)
            if all(request.abandoned for request in requests):
                break
        else:
            self.stats.reused += sum(len(history.path) for history in histories) - computed
        self.stats.prefilled += computed
        self.stats.prefill_seconds += time.perf_counter() - started

    def _decode(self, live: Sequence[Request]) -> None:
        """Samples one more token for as many requests as there are slots. Equal sequences share a slot."""
        started = time.perf_counter()
        chosen: dict[int, Request] = {}
        # Those furthest behind go first, so that a long action does not start late and then run alone. Those that
        # joined count from then, or a stream of them would starve the others.
        for request in sorted(live, key=lambda r: r.arrived + len(r.ids)):
            if len(chosen) < self.config.slots:
                chosen[request.path[-1]] = request
        ordered = sorted(chosen.values(), key=lambda r: r.path)
        rows = {request.path[-1]: row for row, request in enumerate(ordered)}
        served = [request for request in live if request.path[-1] in rows]

        plan = self._plan(self._last_tokens(ordered), decoding=True)
        self._pool, logits, routes = forward.decode(self.model, self._weights, self._pool, plan)
        drawn = draw(logits, [(rows[r.path[-1]], r.key, len(r.ids), r.limits) for r in served])
        marks = None if routes is None else routes.tolist()

        for request, (token, logprob) in zip(served, drawn, strict=True):
            if not math.isfinite(logprob):
                raise RunError(
                    f"The model's logits are not finite at version {self._version} of its weights. If training has"
                    " diverged, go back to an earlier checkpoint and lower the learning rate."
                )
            request.ids.append(token)
            request.logprobs.append(logprob)
            if marks:
                request.routes.append(marks[rows[request.path[-1]]])
            request.on_token(request)
            if not self.has_ended(request):
                self._cache.extend(request.path, [token], self._copy)
        self.stats.decoded += len(served)
        self.stats.decode_steps += 1
        self.stats.decode_seconds += time.perf_counter() - started

    def _last_tokens(self, requests: Sequence[Request]) -> list[forward.Run]:
        runs = [forward.Run(request.path, (request.ids or request.context)[-1:]) for request in requests]
        if not self._states:
            return runs
        moves = self._states.moves([(request.tokens[:-1], request.tokens) for request in requests])
        for request in requests:
            if request.ids:
                self._states.pass_by(request.tokens[:-1])
        return [run._replace(move=move) for run, move in zip(runs, moves, strict=True)]

    def _plan(self, runs: Sequence[forward.Run], decoding: bool) -> forward.Plan:
        """Plans a pass, and counts the blocks that it writes as filled."""
        plan = forward.plan(self.model, self.config, runs, self._cache.filled, decoding)
        self._cache.filled[plan.write[plan.write < len(self._cache.filled)]] = True
        return plan
