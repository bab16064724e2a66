"""`tfrl serve`. Requests are handled on a thread of their own, and the calling thread samples and trains."""

import contextlib
import dataclasses
import json
import logging
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web

from tfrl import config as configs
from tfrl import storage
from tfrl.errors import InputError, RunError
from tfrl.model.transformer import Weights
from tfrl.rollout.service import Collected
from tfrl.run.config import RunConfig
from tfrl.run.stop import Stop
from tfrl.run.train import claimed
from tfrl.run.trained import open_policy
from tfrl.run.trained_with import TrainedWith, inherited_opening, is_url, is_workdir
from tfrl.run.trainer.background import Background
from tfrl.run.trainer.feed import Fed
from tfrl.run.trainer.loop import Run
from tfrl.sample.handover import sampling_model
from tfrl.sample.stream import StreamingSampler
from tfrl.serve.access import Listen
from tfrl.serve.app import App
from tfrl.serve.completions import Completer
from tfrl.serve.inbox import Inbox
from tfrl.serve.recorder import Recorder
from tfrl.serve.screen import Screen
from tfrl.workdir import Workdir

_log = logging.getLogger(__name__)

_SHUTDOWN_SECONDS = 1.0


@dataclass(frozen=True)
class ServeResult:
    requests: int  # Answered by this call.
    steps: int | None = None  # Of the run, where it records.
    episodes: int | None = None
    report: str | None = None


def with_policy(config: RunConfig, policy: str) -> RunConfig:
    """With the model of `policy` and, for a workdir or an export, what it was trained with, but for its sampling."""
    if is_url(policy):
        raise InputError(f"serve holds the model itself, and {policy} is a URL. Give a name, a folder or a workdir")
    if not is_workdir(policy):
        found = TrainedWith.of_model(policy, config.revision)
        return dataclasses.replace(_as_trained(config, found) if found else config, model=policy)
    stored, pins = Workdir(policy).read_config(), Workdir(policy).read_pins()
    kept = configs.from_json(RunConfig, {name: stored[name] for name in ("model", "lora")})
    return dataclasses.replace(
        _as_trained(config, TrainedWith.of_workdir(Workdir(policy))),
        model=pins["model"] if storage.is_folder(pins["model"]) else kept.model,
        revision=pins["revision"],
        init_from=policy,
        lora=kept.lora,
    )


def _as_trained(config: RunConfig, found: TrainedWith) -> RunConfig:
    """Traces are spelt as the recipe says, and tools of the user's own are never loaded."""
    names = ("thinking",) if config.traces or found.foreign else ("thinking", "system", "syntax", "tools")
    rollout = {name: value for name, value in found.config["rollout"].items() if name in names}
    return configs.override(config, [f"rollout={json.dumps(rollout)}", f"dtype={found.config['dtype']}"])


def serve(
    config: RunConfig,
    listen: Listen | None = None,
    workdir: str | Path | None = None,
    on_ready: Callable[[str], None] = lambda url: print(f"Serving on {url}/v1", file=sys.stderr, flush=True),
    stopping: threading.Event | None = None,
) -> ServeResult:
    """Serves `config.model`, or the weights in `config.init_from`, until a signal or `stopping`.

    With a `workdir` it also records episodes, trains on them and serves the new weights. The same call resumes it.
    """
    configs.validate(config)
    listen, stop = (
        listen or Listen(),
        Stop(lambda: "the server is stopping" if stopping and stopping.is_set() else None),
    )
    name = storage.absolute(policy).name if storage.is_folder(policy := config.init_from or config.model) else policy
    with contextlib.closing(listen.bind()) as bound:
        if workdir is not None:
            return _serve_and_train(config, workdir, name, _Front(listen, bound, on_ready), stop)
        source, model, chat, load = open_policy(policy, config.dtype, config.rollout.thinking, config.revision)
        sampler, weights = StreamingSampler(model, config.sampler, chat.stop_ids), load()
        if chat.thinks and config.rollout.thinking == "kept":
            _log.warning("clients send no thinking back, so contexts lack what thinking='kept' has in training")
        opening = inherited_opening(config)
        app = App(Completer(name, source.folder, config.rollout, sampler, opening), None, listen)
        with stop.listening(), _Front(listen, bound, on_ready).open(app), contextlib.suppress(RunError):
            sampler.serve(weights, 0, lambda: False, stop.check)
        return ServeResult(app.answered)


def _serve_and_train(config: RunConfig, workdir: str | Path, name: str, front: "_Front", stop: Stop) -> ServeResult:
    _check_recording(config, workdir)
    with claimed(config, workdir, fed=True) as (setup, folder), stop.listening(), contextlib.ExitStack() as stack:
        config = setup.config  # As the run began.
        sampler = StreamingSampler(sampling_model(setup.model, 0), config.sampler, setup.chat.stop_ids)
        screen = Screen(setup.chat, front.listen.api_key)
        inbox = Inbox(folder.path / "inbox", config, screen)
        recorder = Recorder(inbox, config, screen)
        run = Run(setup, folder, Stop(), _Harness(sampler, inbox, stop))
        opening = TrainedWith.of_workdir(folder).opening
        app = App(Completer(name, setup.source.folder, config.rollout, sampler, opening), recorder, front.listen)
        inbox.saved(run.journal.step)
        sampler.version = run.journal.step
        stack.enter_context(front.open(app))
        run.loop()
        recorder.training = False
        report = run.journal.report()
        if run.journal.step == config.steps:
            _log.warning(
                "the run has its %d steps. Later episodes are kept, for when steps is raised", run.journal.step
            )
            with contextlib.suppress(RunError):
                sampler.serve(run.learner.sampler_weights(), run.journal.step, lambda: False, stop.check)
        return ServeResult(app.answered, run.journal.step, run.journal.episodes, report)


def _check_recording(config: RunConfig, workdir: str | Path) -> None:
    if config.init_from and storage.absolute(config.init_from) == storage.absolute(workdir):
        raise InputError(f"to go on with {workdir}, give the --policy that it was started with")
    needless = {name: getattr(config, name) for name in ("tasks", "demonstrations", "staleness", "hosts", "stop_at")}
    needless |= config.credit.replacing
    if names := [name for name, value in needless.items() if value]:
        raise InputError(
            f"a harness plays the episodes, so {', '.join(names)} cannot be set. Start from --recipe=harness"
        )
    if not config.groups:
        raise InputError("groups is 0; it must be at least 1 to train on a harness's episodes")


class _Harness:
    """The loop's feed: it serves the newest weights until the inbox has a step's groups."""

    def __init__(self, sampler: StreamingSampler, inbox: Inbox, stop: Stop) -> None:
        self._sampler, self._inbox, self._stop = sampler, inbox, stop

    def saved(self, step: int) -> None:
        self._inbox.saved(step)

    def take(self, step: int, weights: Callable[[], Weights]) -> Fed | None:
        before = dataclasses.asdict(self._sampler.stats)
        try:
            self._stop.check()
            self._sampler.serve(weights(), step - 1, self._inbox.is_ready, self._stop.check)
        except RunError:
            return None
        collected = Collected(tuple(self._inbox.take(step)))
        versions = (span.version for each in collected.episodes for span in each.spans if span.origin == "sampled")
        sampling = {name: value - before[name] for name, value in dataclasses.asdict(self._sampler.stats).items()}
        return Fed(collected, sampling, min(step - 1, *versions))


@dataclass(frozen=True)
class _Front:
    listen: Listen
    bound: socket.socket
    on_ready: Callable[[str], None]

    @contextlib.contextmanager
    def open(self, app: App) -> Iterator[None]:
        runner = web.AppRunner(app.build(), handler_cancellation=True, shutdown_timeout=_SHUTDOWN_SECONDS)

        async def start() -> None:
            await runner.setup()
            await web.SockSite(runner, self.bound).start()

        with contextlib.closing(Background()) as background:
            try:
                background.start(start()).result()
            except OSError as error:
                raise InputError(f"cannot listen on port {self.listen.port}: {error.strerror}") from None
            try:
                host, port = self.bound.getsockname()[:2]
                self.on_ready(f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}")
                yield
            finally:
                background.start(runner.cleanup()).result()
