"""Everything that the train step changes or reads."""

import dataclasses
import functools
import hashlib
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from tfrl.credit.config import CreditConfig
from tfrl.learn.config import LearnConfig
from tfrl.learn.heads import init_heads
from tfrl.learn.optimizers.adamw import AdamW
from tfrl.learn.optimizers.protocol import Optimizer
from tfrl.model import sharding
from tfrl.model.transformer import Model, Weights


class TrainState(NamedTuple):
    """The teacher and the reference mirror `params["model"]` and share `frozen`, so LoRA's base exists once."""

    step: Int[Array, ""]
    params: dict[str, Weights]  # What is trained, in float32: "model" and "heads".
    frozen: Weights
    opt_state: Any
    teacher: Weights | None
    reference: Weights | None
    nonfinite_steps: Int[Array, ""]
    nonfinite_in_a_row: Int[Array, ""]


def init_state(
    model: Model, weights: Weights, learn: LearnConfig, credit: CreditConfig, consume: bool = False
) -> TrainState:
    """The state at step 0. The train step consumes its arrays, so they are copies unless it may `consume` `weights`."""
    trained, frozen = model.split(weights if consume else _copy(weights))
    rest = functools.partial(_all_but_weights, learn, credit, model.architecture.hidden_size)
    if model.mesh:
        shardings = _shardings(model, jax.eval_shape(rest, trained), trained)
        rest = jax.jit(rest, out_shardings=shardings)  # type: ignore[assignment]
    state, weights = rest(trained), jax.tree.map(lambda leaf: leaf.astype(jnp.float32), trained)
    return state._replace(params=state.params | {"model": weights}, frozen=frozen)


def optimizer_of(learn: LearnConfig) -> Optimizer:
    return learn.optimizer or AdamW(learn.b1, learn.b2, learn.weight_decay)


def _all_but_weights(learn: LearnConfig, credit: CreditConfig, width: int, trained: Weights) -> TrainState:
    heads = init_heads(credit.heads, width)
    return TrainState(
        step=jnp.zeros((), jnp.int32),
        params={"model": {}, "heads": heads},
        frozen={},
        opt_state=optimizer_of(learn).init({"model": trained, "heads": heads}),
        teacher=_copy(trained, jnp.float32) if credit.needing("teacher") and not credit.separate_teacher else None,
        reference=_copy(trained) if credit.needing("reference") else None,
        nonfinite_steps=jnp.zeros((), jnp.int32),
        nonfinite_in_a_row=jnp.zeros((), jnp.int32),
    )


def state_shapes(model: Model, learn: LearnConfig, credit: CreditConfig) -> TrainState:
    """A state of shapes, with their shardings if the model has a mesh. It takes no memory."""
    plain = dataclasses.replace(model, mesh=None)
    shapes = jax.eval_shape(lambda: init_state(plain, plain.init(jax.random.key(0)), learn, credit))
    if model.mesh is None:
        return shapes
    return jax.tree.map(
        lambda shape, where: shape.update(sharding=where), shapes, _shardings(model, shapes, shapes.params["model"])
    )


def params_shardings(model: Model, params: dict[str, Weights]) -> dict[str, Weights]:
    """Of `TrainState.params`, or anything like them."""
    assert model.mesh
    whole = sharding.named(model.mesh, ())
    return {"model": model.shardings(params["model"]), "heads": jax.tree.map(lambda _: whole, params["heads"])}


def _shardings(model: Model, state: TrainState, trained: Weights) -> TrainState:
    """Whatever mirrors a weight lies as that weight does."""
    assert model.mesh
    whole: Any = sharding.named(model.mesh, ())
    places, shapes = named_leaves({"model": model.shardings(trained)}), named_leaves({"model": trained})

    def place(name: str, leaf: Any) -> Any:
        mirrored = name[name.find("model.") :]
        return places[mirrored] if mirrored in places and shapes[mirrored].shape == leaf.shape else whole

    opt_state = [place(name, leaf) for name, leaf in named_leaves(state.opt_state).items()]
    return TrainState(
        step=whole,
        params=params_shardings(model, state.params),
        frozen=model.shardings(state.frozen),
        opt_state=jax.tree.unflatten(jax.tree.structure(state.opt_state), opt_state),
        teacher=state.teacher and model.shardings(state.teacher),
        reference=state.reference and model.shardings(state.reference),
        nonfinite_steps=whole,
        nonfinite_in_a_row=whole,
    )


def policy_weights(model: Model, state: TrainState) -> Weights:
    """The weights to sample with. They are the state's own arrays, so the next train step invalidates them."""
    return model.merge(state.params["model"], state.frozen)


def params_sha256(state: TrainState) -> str:
    """A hash of the names, shapes and bits of the trained parameters. On a mesh, every host must call this."""
    digest = hashlib.sha256()
    for name, leaf in named_leaves(state.params).items():
        digest.update(f"{name} {leaf.dtype} {leaf.shape}\n".encode())
        digest.update(sharding.on_host(leaf).tobytes())
    return digest.hexdigest()


def named_leaves(tree: Any) -> dict[str, Any]:
    """A tree's leaves in order, under names such as "model.params.embedding"."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in jax.tree.leaves_with_path(tree)
    }


def _copy(tree: Weights, dtype: Any = None) -> Weights:
    return jax.tree.map(lambda leaf: jnp.array(leaf, dtype, copy=True), tree)
