"""Everything that the train step changes or reads."""

import hashlib
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Int

from tfrl.credit.config import CreditConfig
from tfrl.learn.config import LearnConfig
from tfrl.learn.optimizer import init_moments
from tfrl.model.transformer import Model, Weights


class TrainState(NamedTuple):
    """The teacher and the reference mirror `params["model"]` and share `frozen`, so LoRA's base exists once."""

    step: Int[Array, ""]
    params: dict[str, Weights]  # What is trained, in float32: "model" and "heads".
    frozen: Weights
    opt_state: optax.ScaleByAdamState
    teacher: Weights | None
    reference: Weights | None
    nonfinite_steps: Int[Array, ""]
    nonfinite_in_a_row: Int[Array, ""]


def init_state(model: Model, weights: Weights, learn: LearnConfig, credit: CreditConfig) -> TrainState:
    """The state at step 0. Each array is a copy, since the train step consumes them: drop `weights` to free its own."""
    trained, frozen = model.split(weights)
    params = {"model": _copy(trained, jnp.float32), "heads": {}}
    return TrainState(
        step=jnp.zeros((), jnp.int32),
        params=params,
        frozen=_copy(frozen),
        opt_state=init_moments(params),
        teacher=_copy(trained, jnp.float32) if credit.distill else None,
        reference=_copy(trained) if credit.reference_kl else None,
        nonfinite_steps=jnp.zeros((), jnp.int32),
        nonfinite_in_a_row=jnp.zeros((), jnp.int32),
    )


def policy_weights(model: Model, state: TrainState) -> Weights:
    """The weights to sample with. They are the state's own arrays, so the next train step invalidates them."""
    return model.merge(state.params["model"], state.frozen)


def params_sha256(state: TrainState) -> str:
    """A hash of the names, shapes and bits of the trained parameters."""
    digest = hashlib.sha256()
    for name, leaf in named_leaves(state.params).items():
        digest.update(f"{name} {leaf.dtype} {leaf.shape}\n".encode())
        digest.update(np.asarray(leaf).tobytes())
    return digest.hexdigest()


def named_leaves(tree: Any) -> dict[str, Any]:
    """A tree's leaves in order, under names such as "model.params.embedding"."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in jax.tree.leaves_with_path(tree)
    }


def _copy(tree: Weights, dtype: Any = None) -> Weights:
    return jax.tree.map(lambda leaf: jnp.array(leaf, dtype, copy=True), tree)
