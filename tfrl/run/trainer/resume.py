"""Decides whether a config may continue a workdir, and from what state."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any

from tfrl import config as configs
from tfrl import migration, storage
from tfrl.errors import InputError, RunError
from tfrl.learn.checkpoint import Checkpoints
from tfrl.learn.state import TrainState, init_state, params_sha256, state_shapes
from tfrl.run.changes import changed_fields
from tfrl.run.config import RunConfig
from tfrl.run.pins import OwnCode, binding, changed_pins, project_pins
from tfrl.run.preflight import load_tasks, rule_of, trained_of
from tfrl.run.trained_with import opening_of
from tfrl.run.trainer.ledger import Ledger
from tfrl.run.trainer.offline import TraceSet
from tfrl.run.trainer.setup import Setup
from tfrl.run.trainer.team import Team
from tfrl.tasks.files import digest
from tfrl.tasks.heldout import trained_after
from tfrl.tasks.task import Split
from tfrl.workdir import Workdir

_log = logging.getLogger(__name__)

# They say how a run is carried out, and not what it learns.
_EXECUTION = (
    "steps",
    "checkpoint_every",
    "eval_every",
    "stop_at",
    "sample_budget",
    "keep_checkpoints",
    "keep_episode_steps",
    "trackers",
    "hosts",
    "precision",
    "learn.remat",
    "learn.logit_chunk",
)
_PINNED = {
    "tasks": "the content of tasks or eval_tasks",
    "tasks_too_long": "which tasks fit batch.row_tokens",
    "traces": "the content of traces.path",
    "init_from": "the weights in init_from",
    "teacher": "the weights in credit.teacher.model",
}


def as_begun(workdir: Workdir, config: RunConfig) -> RunConfig:
    """With the defaults of the tfrl that began the run."""
    begun = migration.as_begun(config, workdir.read_config(), workdir.config_version())
    if kept := configs.differences(configs.to_json(config), configs.to_json(begun)):
        old = ", ".join(f"{name}={value}" for name, _, value in kept)
        _log.warning("an earlier tfrl began %s, so it keeps %s", workdir.path, old)
    return begun


def check_config(workdir: Workdir, config: RunConfig) -> None:
    # With several updates a step, the batch's shape decides what each of them sees.
    free: tuple[str, ...] = (*_EXECUTION, "batch", "mesh") if config.learn.updates == 1 else _EXECUTION
    if config.tasks is None:  # The context's size then only decides which of a harness's requests are refused.
        free = (*free, "sampler.context")
    if config.tasks is None and not config.traces:  # A harness brings its own.
        free = (*free, "rollout.system", "rollout.syntax", "rollout.tools")
    stored = workdir.read_config()
    changed = changed_fields(stored, migration.as_begun(config, stored, workdir.config_version()), free)
    if changed := changed + changed_pins(workdir.read_pins(), OwnCode(config).pins, workdir.path):
        raise _refusal(workdir, ", ".join(changed))


def is_finished(workdir: Workdir, config: RunConfig) -> bool:
    """Whether a run of this config and data has its last checkpoint and, if it holds tasks out, last evaluation."""
    try:
        check_config(workdir, config)
        step = Checkpoints(workdir.checkpoints).latest_step()
        last = None if step is None else workdir.evaluation(step)
        ledger = Checkpoints(workdir.checkpoints).ledger(step) if step else None
        is_over = step == config.steps or (ledger and config.is_spent(Ledger.from_json(ledger).sampled_tokens))
        if not (config.is_reached(last) or (is_over and (last or not workdir.evaluation(0)))):
            return False
        split = load_tasks(config, rule_of(workdir), trained_of(workdir))
        traces = TraceSet(config.traces, config.rollout, split) if config.traces else None
        _check_pins(workdir, _data_pins(split, traces) | project_pins([*split.train, *split.heldout]))
        return True
    except InputError:
        return False


def check_shared(workdir: Workdir, team: Team) -> None:
    what = f"whether {workdir.path} holds a run. Give a workdir that all share, such as a gs:// path"
    team.agree(what, team.own(workdir.exists))


def starting_point(
    setup: Setup, workdir: Workdir, checkpoints: Checkpoints, team: Team
) -> tuple[TrainState, dict[str, Any]]:
    """The newest whole checkpoint, or else the state at step 0; and the pins to store."""
    config = setup.config

    def first_state() -> TrainState:
        return init_state(setup.model, team.own(setup.initial_weights), config.learn, config.credit, consume=True)

    pins = _pins_of(setup)
    team.agree("their tasks or their model's files", [pins["tasks"], pins.get("traces"), pins["revision"]])
    # A checkpoint leaves out only a frozen base and a KL's reference. Without those, shapes are all that it needs.
    exists = team.first(workdir.exists)
    saved = exists and team.first(checkpoints.latest_step) is not None
    shapes_suffice = saved and not (config.lora or config.credit.needing("reference"))
    state = state_shapes(setup.model, config.learn, config.credit) if shapes_suffice else first_state()
    pins |= {"init_from": params_sha256(state)} if setup.parent else {}
    pins |= setup.teacher.pins if setup.teacher else {}
    pins |= team.first(lambda: project_pins([*setup.tasks.train, *setup.tasks.heldout]))
    pins |= {"trained": trained_after(setup.tasks, setup.trained)}
    pins |= setup.code.pins if setup.code else {}
    if not exists:
        opening = team.own(lambda: opening_of(config))
        return state, pins | {"opening": opening and dataclasses.asdict(opening)}
    team.first(lambda: _check_pins(workdir, pins))
    pins = team.first(workdir.read_pins) | pins
    if restored := checkpoints.restore(state):
        return restored, pins
    if config.init_from and not setup.parent:
        raise RunError(f"no checkpoint in {workdir.path} is whole. Run the command again to start over")
    team.first(lambda: _check_restart(workdir))
    return (first_state() if shapes_suffice else state), pins


def _pins_of(setup: Setup) -> dict[str, Any]:
    """What the config names but does not fix."""
    model = setup.config.model
    return {
        "model": str(storage.absolute(model)) if storage.is_folder(model) else model,
        "revision": setup.source.revision,
        "split": setup.rule,
        "tasks_too_long": len(setup.tasks.train) - len(setup.trainable),
        **_data_pins(setup.tasks, setup.traces),
    }


def _data_pins(tasks: Split, traces: TraceSet | None) -> dict[str, Any]:
    return {"tasks": digest([*tasks.train, *tasks.heldout]), **({"traces": traces.digest} if traces else {})}


def _check_pins(workdir: Workdir, pins: Mapping[str, Any]) -> None:
    stored = workdir.read_pins()
    for name, what in _PINNED.items():
        if name in binding(pins) and stored.get(name) != pins[name]:
            raise _refusal(workdir, what)
    if changed := changed_pins(stored, pins, workdir.path):
        raise _refusal(workdir, ", ".join(changed))


def _check_restart(workdir: Workdir) -> None:
    """With no checkpoint a run starts over, which is right only if it never got as far as one."""
    stored, last = workdir.read_config(), (workdir.last_metrics() or {"step": 0})["step"]
    if last > stored["checkpoint_every"] or (last and workdir.evaluation(stored["steps"])):
        raise InputError(
            f"{workdir.path} has records up to step {last}, but no whole checkpoint. "
            f"Put {workdir.checkpoints} back, or give a new --workdir"
        )


def _refusal(workdir: Workdir, what: str) -> InputError:
    advice = f"To go on from its weights, give a new --workdir and --set=init_from={workdir.path}"
    if not workdir.last_metrics():
        advice = "It has not trained a step, so give a new --workdir, and start again"
    return InputError(f"cannot resume {workdir.path}, because this changed: {what}. {advice}")
