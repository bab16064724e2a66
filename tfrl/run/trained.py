"""A workdir's trained weights. It reads the stored config as plain data, and so imports no plug-in."""

import dataclasses
import logging
from collections.abc import Callable
from pathlib import Path

import jax

from tfrl import config as configs
from tfrl import storage
from tfrl.chat.template import Chat, Thinking
from tfrl.credit.config import HEADS
from tfrl.episode import Sampling
from tfrl.errors import InputError
from tfrl.learn.checkpoint import restore_params
from tfrl.learn.heads import init_heads
from tfrl.learn.state import params_shardings
from tfrl.model import export as folders
from tfrl.model import hub
from tfrl.model.config import Dtype, Lora
from tfrl.model.folder import DTYPES
from tfrl.model.transformer import Model, Weights
from tfrl.model.weights import read_weights
from tfrl.run import models
from tfrl.run.trained_with import TrainedWith, is_workdir
from tfrl.workdir import Workdir

_log = logging.getLogger(__name__)


def describe_trained(workdir: Workdir) -> tuple[hub.Source, Model]:
    stored, pins = workdir.read_config(), workdir.read_pins()
    # The run may have been on another machine. The revision tells whether this is the same model.
    source = models.resolve(pins["model"] if storage.is_folder(pins["model"]) else stored["model"], pins["revision"])
    known_ids = Chat.load(source.folder, thinking="kept").vocab_size
    return source, hub.describe(source, dtype=stored["dtype"], lora=_lora(workdir), known_ids=known_ids)


def open_policy(
    policy: str, dtype: Dtype, thinking: Thinking, revision: str | None = None
) -> tuple[hub.Source, Model, Chat, Callable[[], Weights]]:
    """A Hugging Face name, a folder or a workdir, with a function that loads its weights."""
    workdir = Workdir(policy) if is_workdir(policy) else None
    if workdir:
        source, model = describe_trained(workdir)
    else:
        source = models.resolve(policy, revision)
        model = hub.describe(source)
    chat = Chat.load(source.folder, thinking=thinking)
    model = dataclasses.replace(model, dtype=dtype, known_ids=chat.vocab_size)

    def load() -> Weights:
        return load_trained(workdir, source, model) if workdir else hub.load(source, dtype=dtype)[1]

    return source, model, chat, load


def check_same_model(workdir: Workdir, source: hub.Source, model: Model) -> None:
    if workdir.read_pins()["revision"] != source.revision or _lora(workdir) != model.lora:
        raise InputError(
            f"{workdir.path} trained another model, or other adapters. Export it, and set model to that folder"
        )


def load_trained(workdir: Workdir, source: hub.Source, model: Model, step: int | None = None) -> Weights:
    """The weights of one checkpoint, by default the newest whole one."""
    trained = _restore(workdir, model, step)
    return model.merge(trained, model.split(read_weights(source.folder, model))[1] if model.lora else {})


def _restore(workdir: Workdir, model: Model, step: int | None) -> Weights:
    trained, _ = model.split(model.shapes())
    names = [name for name in HEADS if workdir.read_config()["credit"].get(name)]
    template = {"model": trained, "heads": jax.eval_shape(lambda: init_heads(names, model.architecture.hidden_size))}
    if model.mesh:
        places = params_shardings(model, template)["heads"]
        template["heads"] = jax.tree.map(lambda leaf, where: leaf.update(sharding=where), template["heads"], places)
    return restore_params(workdir.checkpoints, template, step)[1]["model"]


def export(
    workdir: str | Path, out: str | Path, *, adapter: bool = False, step: int | None = None, dtype: str | None = None
) -> Path:
    """Writes a run's newest checkpoint, or that of `step`, as a folder that transformers loads.

    With `adapter`, it writes only the LoRA, for peft and vLLM. `dtype` is by default the source's, or for an adapter
    float32.
    """
    run, out = Workdir(workdir), storage.locate(out)
    if dtype not in (None, *DTYPES.values()):
        raise InputError(f"dtype is {dtype!r}. Use one of: {', '.join(DTYPES.values())}.")
    if adapter and not _lora(run):
        raise InputError(f"{run.path} trained all weights, so it has no adapter. Export it without --adapter.")
    source, model = describe_trained(run)
    if str(out) == run.read_pins()["model"]:
        raise InputError(f"Cannot export to {out}: it holds the model that training started from. Choose another.")
    folders.check_destination(source, out)
    trained_with = TrainedWith.of_workdir(run)
    rollout, base = trained_with.config["rollout"], models.location(run.read_pins()["model"]) if adapter else None
    weights = _restore(run, model, step) if adapter else load_trained(run, source, model, step)
    sampling, thinking = configs.from_json(Sampling, rollout["sampling"]), rollout["thinking"]
    folders.export(
        model,
        weights,
        source,
        out,
        sampling=sampling,
        trained_with=trained_with.to_json(),
        dtype=dtype,
        adapter_of=base,
    )
    if thinking != "stripped" and Chat.load(source.folder, thinking="kept").thinks:
        _log.warning(
            "Training ran with thinking=%r and never rewrote a turn, but this model's chat template drops the thinking "
            "of earlier turns. Append to the ids that you sampled%s.",
            thinking,
            ", and pass enable_thinking=False" if thinking == "off" else "",
        )
    return out


def _lora(workdir: Workdir) -> Lora | None:
    stored = workdir.read_config()["lora"]
    return configs.from_json(Lora, stored) if stored else None
