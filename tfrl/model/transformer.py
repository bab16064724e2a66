"""The transformer. Flax modules compute it, and `Model` is all that the rest of tfrl sees of them."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import unflatten_dict
from jaxtyping import Array, Float, Int

from tfrl.errors import InputError
from tfrl.model import device, sharding
from tfrl.model.architecture import Architecture
from tfrl.model.attention import Attend
from tfrl.model.config import Dtype, Lora, Precision
from tfrl.model.layout import Axes, Projection, leaves, projections
from tfrl.model.products import by_output, project, rounded, rows_of
from tfrl.model.rope import Tables, rotate

Weights = dict[str, Any]
"""Nested dicts of arrays: the base under "params", and any adapters under "lora"."""
Hidden = Float[Array, "rows tokens hidden"]

UNKNOWN_LOGIT = -1e9
"""Its probability is exactly zero, yet it stays finite in a KL and under any sensible temperature."""
_MIXED_WIDTH = 512  # A width of 576 gains. Rounding weighs more in narrower models, which have not been measured.


@dataclass(frozen=True)
class Model:
    """Pure functions of weights. It holds no arrays, so it can be a static argument of `jax.jit`."""

    architecture: Architecture
    dtype: Dtype = "float32"  # Of the computation. Trained weights are float32 either way.
    lora: Lora | None = None
    known_ids: int | None = None  # How many ids the tokenizer has. The rest only pad the vocabulary.
    mesh: jax.sharding.Mesh | None = None  # None computes on one device.
    mixed: bool = False  # Products take operands rounded to bfloat16, as is a frozen base. Activations stay in `dtype`.

    def __post_init__(self) -> None:
        if self.dtype not in ("float32", "bfloat16"):
            raise InputError(f"A model's dtype must be float32 or bfloat16, not {self.dtype!r}.")
        if self.known_ids is not None and not 0 < self.known_ids <= self.architecture.vocab_size:
            raise InputError(
                f"The tokenizer has {self.known_ids} ids, but the model has embeddings for "
                f"{self.architecture.vocab_size}. Use the tokenizer that the model was trained with."
            )

    def with_precision(self, precision: Precision) -> "Model":
        """On a mesh, "auto" keeps to float32, since its hosts may have different processors."""
        gains = not self.mesh and self.architecture.hidden_size >= _MIXED_WIDTH and device.multiplies_bfloat16()
        return replace(self, mixed=self.dtype == "float32" and (gains if precision == "auto" else precision == "mixed"))

    def hidden(
        self,
        weights: Weights,
        tokens: Int[Array, "rows tokens"],
        position: Int[Array, "rows tokens"],
        attend: Attend,
        remat: bool = False,
    ) -> Hidden:
        """The states after the final norm.

        Without `remat`, `attend` is called once for each layer, in order, and may keep what it is given. With it, the
        backward pass computes each layer again, and `attend` must be pure. On a CPU that saves memory only in a
        function compiled with `device.compiler_options`.
        """
        return _Transformer(self).apply(weights, tokens, position, attend, remat)  # type: ignore[return-value]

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

    @property
    def operands(self) -> Dtype:
        """What a matrix of weights is rounded to before it is used."""
        return "bfloat16" if self.mixed else self.dtype

    @property
    def base_dtype(self) -> Dtype:
        """How the base is stored. Small updates vanish in bfloat16, so only a frozen base is kept in it."""
        return "float32" if self.lora is None else self.operands

    def init(self, key: Array) -> Weights:
        """Random weights. `jax.eval_shape` of this gives the shapes of loaded ones."""
        base = {}
        for index, leaf in enumerate(leaves(self.architecture)):
            if leaf.role in ("scale", "bias"):
                value = jnp.full(leaf.shape, float(leaf.role == "scale"))
            else:
                value = jax.random.normal(jax.random.fold_in(key, index), leaf.shape) * leaf.shape[1] ** -0.5
            base["params", *leaf.path] = value.astype(self.base_dtype)
        return unflatten_dict(base) | self.init_adapters(jax.random.fold_in(key, len(base)))

    def init_adapters(self, key: Array) -> Weights:
        """Adapters that change nothing yet, or an empty dict without LoRA."""
        adapters = {}
        for index, (path, shape, _) in enumerate(self._adapters()):
            if path[-1] == "a":
                adapters[path] = jax.random.normal(jax.random.fold_in(key, index), shape) * shape[0] ** -0.5
            else:
                adapters[path] = jnp.zeros(shape, jnp.float32)
        return unflatten_dict(adapters)

    def axes(self) -> Weights:
        """A tree like the weights, whose leaves name each array's axes: "vocab", "embed", "heads", "mlp" or None."""
        named = {("params", *leaf.path): leaf.axes for leaf in leaves(self.architecture)}
        named |= {path: axes for path, _, axes in self._adapters()}
        return unflatten_dict({path: jax.sharding.PartitionSpec(*axes) for path, axes in named.items()})

    def shardings(self, weights: Weights) -> Weights:
        """On the mesh, of all weights, the trained ones or the frozen ones. They may be arrays or only shapes."""
        mesh, axes = self.mesh, self.axes()
        assert mesh
        return jax.tree.map(lambda x, a: sharding.named(mesh, x.shape, a), weights, {k: axes[k] for k in weights})

    def constrain(self, x: Array, *axes: str | None) -> Array:
        """Tells the compiler how `x` lies on the mesh, if there is one."""
        return sharding.constrain(self.mesh, x, *axes)

    def _adapters(self) -> Iterator[tuple[tuple[str, ...], tuple[int, int], Axes]]:
        if self.lora is None:
            return
        for index in range(self.architecture.layers):
            for name, projection in projections(self.architecture).items():
                for part, width in projection.parts:
                    if part in self.lora.targets:
                        path = ("lora", f"layer_{index}", name, part)
                        yield (*path, "a"), (projection.inputs, self.lora.rank), (projection.axes[0], None)
                        yield (*path, "b"), (self.lora.rank, width), (None, projection.axes[1])


# The modules only read their variables, which `layout` declares. `self.param` would trace an initializer for every
# array on every call.


class _Transformer(nn.Module):
    model: Model

    @nn.compact
    def __call__(self, tokens: Array, position: Array, attend: Attend, remat: bool) -> Hidden:
        architecture = self.model.architecture
        tables = architecture.rope.tables(jnp.asarray(position), architecture.head_dim)
        x = rows_of(jnp.asarray(self.get_variable("params", "embedding")), tokens)
        x = rounded(x, self.model.operands).astype(self.model.dtype)
        x = self.model.constrain(x, "rows", None, "features")
        trained = "lora" if self.model.lora else "params"
        # Unrolled: on a CPU, a scan copies each layer's weights for every token that is decoded.
        for index in range(architecture.layers):
            layer, name = _Layer(self.model, index, attend, remat, parent=None), f"layer_{index}"
            own = {kind: variables[name] for kind, variables in self.variables.items()}
            if remat:
                # Its transpose finishes this layer's gradient before the next is recomputed. A compiler that put that
                # off would hold the activations of many layers.
                x, own[trained] = jax.lax.optimization_barrier((x, own[trained]))
            apply: Any = jax.checkpoint(layer.apply) if remat else layer.apply
            x = apply(own, x, tables)
        return _rms_norm(x, self.get_variable("params", "norm"), architecture.norm_epsilon)


class _Layer(nn.Module):
    model: Model
    index: int
    attend: Attend
    remat: bool

    @nn.compact
    def __call__(self, x: Hidden, tables: Tables) -> Hidden:
        architecture = self.model.architecture
        rows, tokens, _ = x.shape
        linear = {name: _Linear(p, self.model, rows, name=name) for name, p in projections(architecture).items()}

        def norm(name: str, x: Array) -> Array:
            return _rms_norm(x, self.get_variable("params", name), architecture.norm_epsilon)

        x = x.reshape(rows * tokens, -1)
        qkv = linear["qkv"](norm("attention_norm", x))
        q, k, v = (part.reshape(rows, tokens, -1, architecture.head_dim) for part in qkv)
        if architecture.qk_norm:
            q, k = norm("q_norm", q), norm("k_norm", k)
        attended = self.attend(self.index, rotate(q, tables), rotate(k, tables), v)
        x += linear["out"](attended.reshape(rows * tokens, -1).astype(x.dtype))[0]

        gate, up = linear["gate_up"](norm("mlp_norm", x))
        # To compute its parts again saves a sixth of a layer's memory, unless the whole layer is recomputed.
        x += linear["down"]((_swiglu if self.remat else jax.checkpoint(_swiglu))(gate, up))[0]
        return self.model.constrain(x.reshape(rows, tokens, -1), "rows", None, "features")


class _Linear(nn.Module):
    projection: Projection
    model: Model
    rows: int

    def __call__(self, x: Float[Array, "tokens inputs"]) -> list[Float[Array, "tokens _width"]]:
        """One output for each part."""
        model, lora = self.model, self.model.lora
        kernel: Array = self.get_variable("params", "kernel")
        names, widths = zip(*self.projection.parts, strict=True)
        edges = list(itertools.accumulate(widths[:-1]))
        rows = "rows" if self.rows % sharding.ways(model.mesh, "rows") == 0 else None
        inner, outer = self.projection.axes
        x = model.constrain(x, rows, None if inner == "embed" else inner)
        if model.mesh and len(x) > x.shape[1]:
            # The weights are smaller than the activations, so it is they that are gathered, and cut into even parts.
            whole = [None if axis == "embed" else axis for axis in (outer, inner)]
            parts = [model.constrain(part, outer, inner) for part in jnp.split(kernel.astype(x.dtype), edges)]
            outputs = [project(x, model.constrain(part, *whole), model.operands) for part in parts]
        else:
            outputs = jnp.split(project(x, kernel, model.operands), edges, axis=-1)
        if self.projection.bias:
            biases = jnp.split(self.get_variable("params", "bias").astype(x.dtype), edges)
            outputs = [y + bias for y, bias in zip(outputs, biases, strict=True)]
        for index, name in enumerate(names):
            if lora is not None and name in lora.targets:
                adapter: Weights = self.get_variable("lora", name)
                a, b = (rounded(adapter[half], model.operands).astype(x.dtype) for half in "ab")
                outputs[index] += lora.scale * (x @ a) @ b
        return [model.constrain(y, rows, "features" if outer == "embed" else outer) for y in outputs]


def _swiglu(gate: Array, up: Array) -> Array:
    return nn.silu(gate) * up


@jax.jit  # Traced once for all layers.
def _rms_norm(x: Float[Array, "... width"], scale: Float[Array, " width"], epsilon: float) -> Array:
    wide = x.astype(jnp.float32)
    return (wide * jax.lax.rsqrt(jnp.mean(wide * wide, axis=-1, keepdims=True) + epsilon) * scale).astype(x.dtype)
