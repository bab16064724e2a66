"""One update of the weights, the optimizer and the teacher."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax

from tfrl.credit.config import CreditConfig
from tfrl.credit.pack import Batch
from tfrl.learn.config import LearnConfig
from tfrl.learn.gradient import Metrics, loss_and_gradient
from tfrl.learn.optimizer import direction, learning_rate
from tfrl.learn.state import TrainState
from tfrl.model import device
from tfrl.model.transformer import Model


def make_train_step(model: Model, learn: LearnConfig, credit: CreditConfig) -> jax.stages.Wrapped:
    """A pure, jitted `train_step(state, batch) -> (state, metrics)`. It consumes the state that it is given.

    A batch with no entries, or a loss or gradient that is not finite, advances the step and changes no weights,
    optimizer or teacher.
    """

    @functools.partial(jax.jit, donate_argnums=0, compiler_options=device.compiler_options())
    def train_step(state: TrainState, batch: Batch) -> tuple[TrainState, Metrics]:
        metrics, gradient = loss_and_gradient(model, learn, credit, state, batch)
        grad_norm = optax.tree.norm(gradient)
        finite = jnp.isfinite(metrics["loss"]) & jnp.isfinite(grad_norm)
        updated = finite & batch.entries.real.any()

        def if_updated(new: Any, old: Any) -> Any:
            return optax.tree.where(updated, new, old)

        rate = learning_rate(learn, state.step)
        change, opt_state = direction(learn).update(gradient, state.opt_state, state.params)
        params = if_updated(optax.tree.add_scale(state.params, -rate, change), state.params)
        teacher = state.teacher
        if teacher is not None and learn.teacher_rate:
            teacher = if_updated(optax.incremental_update(params["model"], teacher, learn.teacher_rate), teacher)
        state = state._replace(
            step=state.step + 1,
            params=params,
            opt_state=if_updated(opt_state, state.opt_state),
            teacher=teacher,
            nonfinite_steps=state.nonfinite_steps + ~finite,
            # An empty batch says nothing about whether the run has recovered.
            nonfinite_in_a_row=jnp.where(updated, 0, state.nonfinite_in_a_row + ~finite),
        )
        metrics |= {
            "grad_norm": grad_norm,
            "learning_rate": rate,
            "updated": updated,
            "nonfinite": ~finite,
            "nonfinite_steps": state.nonfinite_steps,
            "nonfinite_in_a_row": state.nonfinite_in_a_row,
        }
        return state, {name: jnp.asarray(value, jnp.float32) for name, value in metrics.items()}

    return train_step
