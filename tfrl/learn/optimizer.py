"""AdamW in two parts, so that the learning rate follows the run's step and not the count of updates applied."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Real

from tfrl.learn.config import LearnConfig

_EPSILON = 1e-8


def init_moments(params: Any) -> optax.ScaleByAdamState:
    return optax.scale_by_adam().init(params)


def adamw(
    learn: LearnConfig, rate: Array, wanted: Bool[Array, ""], gradient: Any, params: Any, old: optax.ScaleByAdamState
) -> tuple[Any, optax.ScaleByAdamState]:
    """The parameters and the moments after one update, or as they were unless it is `wanted`."""
    _, new = optax.scale_by_adam(learn.b1, learn.b2).update(gradient, old)
    # The change is formed from the stored moments. From the old ones, XLA would copy those before it overwrites them.
    new = jax.lax.optimization_barrier(optax.tree.where(wanted, new, old))
    first, second = (1 / (1 - decay**new.count) for decay in (learn.b1, learn.b2))

    def move(param: Array, mu: Array, nu: Array) -> Array:
        change = first * mu / (jnp.sqrt(second * nu) + _EPSILON)
        return jnp.where(wanted, param - rate * (change + learn.weight_decay * param), param)

    return jax.tree.map(move, params, new.mu, new.nu), new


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
