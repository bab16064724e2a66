"""One step of fixed size, sampling plus update, which another trainer can be given too."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any

import jax
import numpy as np

from tfrl import config as configs
from tfrl.bounds import Bounded, Count
from tfrl.chat.template import Chat
from tfrl.credit.batch import make_batch
from tfrl.credit.config import BatchShape, CreditConfig
from tfrl.episode import Episode, Feedback, Group, Ids, Message, Sample, Sampling, Step
from tfrl.errors import InputError, RunError
from tfrl.learn.config import LearnConfig
from tfrl.learn.state import init_state, policy_weights
from tfrl.learn.step import make_train_step
from tfrl.model import device, hub
from tfrl.model.config import Precision
from tfrl.model.transformer import Model, Weights
from tfrl.model.weights import read_weights
from tfrl.report.progress import Progress
from tfrl.rollout.spans import SpanLog
from tfrl.run import models
from tfrl.run.bench import meters
from tfrl.run.bench.flops import forward_flops
from tfrl.run.stop import Stop
from tfrl.sample.config import SamplerConfig
from tfrl.sample.handover import hand_over, needs_copy
from tfrl.sample.sampler import LocalSampler

HINT_TOKENS = 32


@dataclass(frozen=True)
class Workload:
    prompts: int = 2
    prompt_tokens: int = 384
    group_size: int = 8
    completion_tokens: int = 64

    @property
    def completions(self) -> int:
        return self.prompts * self.group_size


@dataclass(frozen=True, kw_only=True)
class StepConfig(Bounded):
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    steps: Count = 3  # Measured, after one that compiles.
    feedback: bool = False  # A teacher scores every completion after its prompt's hint, and the KL is trained.
    precision: Precision = "float32"
    matmul_size: Count = 4096
    sampler: SamplerConfig = field(
        default_factory=lambda: SamplerConfig(context=512, cache_tokens=2048, prefill_tokens=384)
    )
    # A group's tree has 888 tokens, and 920 with its hint.
    batch: BatchShape = field(default_factory=lambda: BatchShape(row_tokens=896, teacher_tokens=928))
    learn: LearnConfig = field(default_factory=lambda: LearnConfig(logit_chunk=256))


def bench_step(config: StepConfig) -> dict[str, Any]:
    """Medians over the steps after the first. The matrix product is timed before and after them."""
    configs.validate(config)
    source = models.resolve(config.model)
    chat = Chat.load(source.folder)
    model = hub.describe(source, known_ids=chat.vocab_size).with_precision(config.precision)
    bench = Steps(config, Workload(), model, read_weights(source.folder, model), chat)
    rate = meters.matmul_rate(config.matmul_size, model.operands)
    typical = bench.measure(config.steps)
    rate = max(rate, meters.matmul_rate(config.matmul_size, model.operands))
    return {
        **typical,
        "peak_bytes": meters.peak_bytes(),
        "matmul_flops_per_second": rate,
        "update_share_of_matmul": typical["update_flops"] / typical["update_seconds"] / rate,
        "precision": "mixed" if model.mixed else "float32",
        "jax": jax.__version__,
    }


class Steps:
    def __init__(self, config: StepConfig, work: Workload, model: Model, weights: Weights, chat: Chat) -> None:
        self._config, self._work, self._model, self._chat = config, work, model, chat
        self._credit = CreditConfig(distill=float(config.feedback))
        self._sampler = LocalSampler(self._model, config.sampler, stop_ids=())  # So every completion has one length.
        if self._sampler.context_limit < (length := work.prompt_tokens + work.completion_tokens):
            raise InputError(f"sampler.context, and the model, must hold {length} tokens")
        self._opening = self._chat.encode([Message("user", "Go on.")])
        self._faults = (self._fault(),) if config.feedback else ()
        self._state = init_state(self._model, weights, config.learn, self._credit)
        self._train_step = make_train_step(self._model, config.learn, self._credit)

    def measure(self, steps: int) -> dict[str, Any]:
        """Medians over `steps`, after one that compiles."""
        rows = []
        with meters.compilations() as compiled, Progress(steps + 1, label="bench") as progress:
            for step in range(steps + 1):
                rows.append(self.step(step))
                progress.update(step + 1, seconds=rows[-1]["seconds_per_step"])
        return {name: median(row[name] for row in rows[1:]) for name in rows[0]} | {
            "compile_seconds": sum(seconds for _, seconds in compiled),
            "seconds_of_each_step": [row["seconds_per_step"] for row in rows],
        }

    def step(self, step: int) -> dict[str, float]:
        # The random part comes first, so that prompts share no prefix.
        size = (self._work.prompts, self._work.prompt_tokens - len(self._opening))
        starts = np.random.default_rng(step).integers(self._chat.vocab_size, size=size).tolist()
        prompts = [(*start, *self._opening) for start in starts]

        began, prefill_seconds = time.perf_counter(), self._sampler.stats.prefill_seconds
        weights = policy_weights(self._model, self._state)
        self._sampler.set_weights(
            hand_over(self._model, weights, 0) if needs_copy(self._model, weights) else weights, step
        )
        samples = Stop().run(self._sample(step, prompts))
        self._sampler.release()
        sampled = time.perf_counter()
        groups = [self._group(prompt, members) for prompt, members in zip(prompts, samples, strict=True)]
        batch, stats = make_batch(groups, self._chat, self._credit, self._config.batch)
        if stats["skipped_too_long"] or stats["skipped_hints"]:
            raise InputError("a completion does not fit a row with its prompt or hint. Raise the sizes in batch")
        device.make_room()
        self._state, learned = jax.block_until_ready(self._train_step(self._state, batch))
        ended = time.perf_counter()
        if not learned["updated"]:
            raise RunError(f"the update of step {step} was not finite. Lower learn.learning_rate")

        pairs = [(prompt, sample.ids) for prompt, members in zip(prompts, samples, strict=True) for sample in members]
        hinted = [(self._hinted(prompt, fault), ids) for prompt, ids in pairs for fault in self._faults]
        student, teacher = (forward_flops(self._model.architecture, each) for each in (pairs, hinted))
        return {
            "seconds_per_step": ended - began,
            "sampling_seconds": sampled - began,
            "prefill_seconds": self._sampler.stats.prefill_seconds - prefill_seconds,
            "update_seconds": ended - sampled,
            "flops_per_step": 4 * student + teacher,
            "update_flops": 3 * student + teacher,
            "trained_entries": stats["entries_policy"],
            "distilled_entries": stats.get("entries_distill", 0.0),
            "padding": stats["padding"],
            "logprob_gap": float(learned["logprob_gap"]),
        }

    async def _sample(self, step: int, prompts: Sequence[Ids]) -> list[list[Sample]]:
        limits, size = Sampling(max_tokens=self._work.completion_tokens), self._work.group_size
        keys = [(0, step, group, member, 0, 0) for group in range(len(prompts)) for member in range(size)]
        samples = await asyncio.gather(*(self._sampler.sample(prompts[key[2]], key, limits) for key in keys))
        return [samples[start : start + size] for start in range(0, len(samples), size)]

    def _group(self, prompt: Ids, samples: Sequence[Sample]) -> Group:
        """No reward equals the mean, so every completion has an advantage."""
        episodes = []
        for member, sample in enumerate(samples):
            log = SpanLog()
            step = Step(0, "", None, "", span=log.add(prompt, sample, retried=False))
            episodes.append(Episode("bench", "", (step,), spans=tuple(log.spans), reward=member / (len(samples) - 1)))
        return Group(tuple(episodes), (self._faults,) * len(episodes))

    def _hinted(self, context: Ids, fault: Feedback) -> Ids:
        return self._chat.insert(context, self._credit.hints.messages([fault]))

    def _fault(self) -> Feedback:
        """Feedback whose hint, with the template's markup, takes exactly `HINT_TOKENS`."""
        for words in range(1, HINT_TOKENS):
            fault = Feedback(0, "bench", " ".join(["a"] * words), "")
            if len(self._hinted(self._opening, fault)) - len(self._opening) == HINT_TOKENS:
                return fault
        raise InputError(f"the chat template of {self._config.model} allows no hint of {HINT_TOKENS} tokens")
