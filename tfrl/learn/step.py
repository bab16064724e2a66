"""One step of the weights, the optimizer and the teacher."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Real

from tfrl.credit.config import CreditConfig
from tfrl.credit.pack import Batch
from tfrl.credit.teachers.hinted_self import HintedSelf
from tfrl.learn.config import LearnConfig
from tfrl.learn.gradient import Scorer, sums_and_gradient
from tfrl.learn.objective import Metrics, Objective, summarize
from tfrl.learn.state import TrainState, optimizer_of, state_shapes
from tfrl.model import device
from tfrl.model.transformer import Model


class _Tally(NamedTuple):
    """Over the updates of one step."""

    sums: Metrics
    grad_norm: Array
    updated: Array  # Any of them.
    finite: Array  # All of them.


def make_train_step(model: Model, learn: LearnConfig, credit: CreditConfig) -> jax.stages.Wrapped:
    """A pure, jitted `train_step(state, batch) -> (state, metrics)`. It consumes the state that it is given.

    An update with no entries, or whose loss or gradient is not finite, changes no weights or optimizer. If that holds
    for all of a step's updates, the teacher stays too. The step advances either way. A separate teacher is no part of
    the state, but a third argument.
    """
    optimizer, follow = optimizer_of(learn), (credit.teacher or HintedSelf(learn.teacher_rate)).update
    placed: dict[str, Any] = {}
    if model.mesh:
        shardings = jax.tree.map(lambda leaf: leaf.sharding, state_shapes(model, learn, credit))
        placed = {"out_shardings": (shardings, shardings.step)}

    @functools.partial(jax.jit, donate_argnums=0, compiler_options=device.compiler_options(model.operands), **placed)
    def train_step(state: TrainState, batch: Batch, separate: Scorer | None = None) -> tuple[TrainState, Metrics]:
        updates: Any = jnp.clip(batch.micro_batches, 1, learn.updates) if learn.updates > 1 else 1

        def update(number: Any, carry: tuple[TrainState, _Tally]) -> tuple[TrainState, _Tally]:
            state, tally = carry
            first, end = (edge * batch.micro_batches // updates for edge in (number, number + 1))
            sums, gradient = sums_and_gradient(model, learn, credit, state, batch, first, end, separate)
            # Weights are shares of the whole batch, so this factor gives a part's gradient the size of the whole's.
            scale = batch.micro_batches / jnp.maximum(end - first, 1)
            norm = scale * optax.tree.norm(gradient)
            finite = jnp.isfinite(sums["loss"]) & jnp.isfinite(norm)
            wanted = finite & batch.entries.real.any()
            clip = jnp.minimum(1.0, learn.max_grad_norm / norm) if learn.max_grad_norm else 1.0
            rate = learning_rate(learn, state.step + ((number + 1) / updates - 1))
            gradient = optax.tree.scale(scale * clip, gradient)
            params, opt_state = optimizer.update(gradient, state.params, state.opt_state, rate, wanted)
            state = state._replace(params=params, opt_state=opt_state)
            sums = optax.tree.add(tally.sums, sums)
            return state, _Tally(sums, tally.grad_norm + norm / updates, tally.updated | wanted, tally.finite & finite)

        no_sums = Objective(learn, credit).zeros(model.architecture)
        start = state, _Tally(no_sums, jnp.zeros(()), jnp.asarray(False), jnp.asarray(True))
        state, tally = jax.lax.fori_loop(0, updates, update, start) if learn.updates > 1 else update(0, start)

        rate, teacher = learning_rate(learn, state.step), state.teacher
        if teacher is not None:
            moved = jax.tree.map(lambda old, new: follow(old, new, state.step + 1), teacher, state.params["model"])
            teacher = optax.tree.where(tally.updated, moved, teacher)
        state = state._replace(
            step=state.step + 1,
            teacher=teacher,
            nonfinite_steps=state.nonfinite_steps + ~tally.finite,
            # An empty batch says nothing about whether the run has recovered.
            nonfinite_in_a_row=jnp.where(tally.updated & tally.finite, 0, state.nonfinite_in_a_row + ~tally.finite),
        )
        metrics = summarize(tally.sums) | {
            "grad_norm": tally.grad_norm,
            "learning_rate": rate,
            "updated": tally.updated,
            "nonfinite": ~tally.finite,
            "nonfinite_steps": state.nonfinite_steps,
            "nonfinite_in_a_row": state.nonfinite_in_a_row,
        }
        return state, {name: jnp.asarray(value, jnp.float32) for name, value in metrics.items()}

    return train_step


def learning_rate(learn: LearnConfig, step: Real[Array, ""]) -> Float[Array, ""]:
    """The rate at the last update of a step, counted from 0. Its earlier updates lie between it and the step before.

    The warm-up starts above zero, so that no batch is wasted.
    """
    rate = jnp.asarray(learn.learning_rate, jnp.float32)
    if learn.warmup_steps:
        rate *= jnp.minimum(1.0, (step + 1) / learn.warmup_steps)
    if learn.decay_steps:
        decay = optax.cosine_decay_schedule(1.0, learn.decay_steps, learn.final_fraction)
        rate *= decay(jnp.maximum(step - learn.warmup_steps, 0))
    return rate
