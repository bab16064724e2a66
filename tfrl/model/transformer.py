"""The transformer. The modules in `layers` compute it, and `Model` is all that the rest of tfrl sees of them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from flax.traverse_util import unflatten_dict
from jaxtyping import Array, Float, Int

from tfrl.model import device, sharding
from tfrl.model.attention import Attend
from tfrl.model.config import Precision
from tfrl.model.delta_rule import Recur
from tfrl.model.layers import Hidden, Outputs, Transformer
from tfrl.model.layout import Axes, leaves, projections
from tfrl.model.products import by_output
from tfrl.model.spec import Spec

Weights = dict[str, Any]
"""Nested dicts of arrays: the base under "params", and any adapters under "lora"."""

UNKNOWN_LOGIT = -1e9
"""Its probability is exactly zero, yet it stays finite in a KL and under any sensible temperature."""
_MIXED_WIDTH = 512  # A width of 576 gains. Rounding weighs more in narrower models, which have not been measured.


@dataclass(frozen=True)
class Model(Spec):
    """Pure functions of weights. It holds no arrays, so it can be a static argument of `jax.jit`."""

    def with_precision(self, precision: Precision) -> "Model":
        """On a mesh, "auto" keeps to float32, since its hosts may have different processors."""
        gains = not self.mesh and self.architecture.hidden_size >= _MIXED_WIDTH and device.multiplies_bfloat16()
        return replace(self, mixed=self.dtype == "float32" and (gains if precision == "auto" else precision == "mixed"))

    def apply(
        self,
        weights: Weights,
        tokens: Int[Array, "rows tokens"],
        position: Int[Array, "rows tokens"],
        attend: Attend,
        remat: bool = False,
        recur: Recur | None = None,
    ) -> Outputs:
        """`attend` mixes the tokens, within its layer's window, and so does `recur` in a layer of linear attention.

        Without `remat`, they are called once for each layer, in order, and may keep what they are given. With it, the
        backward pass computes each layer again, and they must be pure. On a CPU that saves memory only in a function
        compiled with `device.compiler_options`.
        """
        return Transformer(self).apply(weights, tokens, position, attend, recur, remat)  # type: ignore[return-value]

    def hidden(self, weights: Weights, *arguments: Any, **options: Any) -> Hidden:
        """Of `apply`."""
        return self.apply(weights, *arguments, **options).hidden

    def logits(self, weights: Weights, hidden: Float[Array, "... hidden"]) -> Float[Array, "... vocab"]:
        """In float32."""
        return jnp.moveaxis(self.logits_by_id(weights, hidden), 0, -1)

    def logits_by_id(self, weights: Weights, hidden: Float[Array, "*tokens hidden"]) -> Float[Array, "vocab ..."]:
        """With the vocabulary first, the form in which a CPU computes them and their gradient fastest."""
        table = weights["params"]["embedding" if self.architecture.tied_embeddings else "head"]
        logits = by_output(hidden.reshape(-1, hidden.shape[-1]), table, self.operands)
        logits = self.constrain(logits, "vocab", "rows" if hidden.ndim > 2 else None)
        if self.known_ids not in (None, len(table)):
            logits = jnp.where(jnp.arange(len(table))[:, None] < self.known_ids, logits, UNKNOWN_LOGIT)
        return logits.reshape(len(table), *hidden.shape[:-1])

    def split(self, weights: Weights) -> tuple[Weights, Weights]:
        """The weights that are trained, and those that are frozen."""
        if self.lora is None:
            return weights, {}
        return {"lora": weights["lora"]}, {"params": weights["params"]}

    def merge(self, trained: Weights, frozen: Weights) -> Weights:
        """The inverse of `split`."""
        return {**frozen, **trained}

    def init(self, key: Array) -> Weights:
        """Random weights."""
        base = {}
        for index, leaf in enumerate(leaves(self.architecture)):
            if leaf.role in ("scale", "bias"):
                value = jnp.full(leaf.shape, float(leaf.role == "scale"))
            else:
                value = jax.random.normal(jax.random.fold_in(key, index), leaf.shape) * leaf.shape[-1] ** -0.5
            base["params", *leaf.path] = value.astype(self.base_dtype)
        return unflatten_dict(base) | self.init_adapters(jax.random.fold_in(key, len(base)))

    def shapes(self) -> Weights:
        """Of the weights, with their shardings on a mesh."""
        shapes = jax.eval_shape(self.init, jax.random.key(0))
        return jax.tree.map(lambda x, s: x.update(sharding=s), shapes, self.shardings(shapes)) if self.mesh else shapes

    def init_adapters(self, key: Array) -> Weights:
        """Adapters that change nothing yet, or an empty dict without LoRA."""
        adapters = {}
        for index, (path, shape, _) in enumerate(self._adapters()):
            if path[-1] == "a":
                adapters[path] = jax.random.normal(jax.random.fold_in(key, index), shape) * shape[-2] ** -0.5
            else:
                adapters[path] = jnp.zeros(shape, jnp.float32)
        return unflatten_dict(adapters)

    def axes(self) -> Weights:
        """A tree like the weights, whose leaves name each array's axes, as in `sharding.AXES`."""
        named = {("params", *leaf.path): leaf.axes for leaf in leaves(self.architecture)}
        named |= {path: axes for path, _, axes in self._adapters()}
        return unflatten_dict({path: jax.sharding.PartitionSpec(*axes) for path, axes in named.items()})

    def shardings(self, weights: Weights) -> Weights:
        """On the mesh, of all weights, the trained ones or the frozen ones. They may be arrays or only shapes."""
        mesh, axes = self.mesh, self.axes()
        assert mesh
        return jax.tree.map(lambda x, a: sharding.named(mesh, x.shape, a), weights, {k: axes[k] for k in weights})

    def _adapters(self) -> Iterator[tuple[tuple[str, ...], tuple[int, ...], Axes]]:
        if self.lora is None:
            return
        for index, layer in enumerate(self.architecture.stack):
            for name, p in projections(self.architecture, layer).items():
                count, axis = ((p.experts,), ("experts",)) if p.experts else ((), ())
                for part, width in p.parts:
                    if self.lora.adapts(part):
                        path = ("lora", f"layer_{index}", name, part)
                        yield (*path, "a"), (*count, p.inputs, self.lora.rank), (*axis, p.axes[0], None)
                        yield (*path, "b"), (*count, self.lora.rank, width), (*axis, None, p.axes[1])
