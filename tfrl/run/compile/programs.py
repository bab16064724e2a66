"""The programs of a run, as training builds them, compiled from shapes alone. Sizes are bytes on one device."""

import math
import re
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from tfrl.credit.pack import pack
from tfrl.errors import RunError
from tfrl.learn.gradient import Scorer
from tfrl.learn.place import host_shape, shapes_on_mesh
from tfrl.learn.state import policy_weights, state_shapes
from tfrl.learn.step import make_train_step
from tfrl.model.transformer import Model, Weights
from tfrl.run.config import RunConfig
from tfrl.sample import forward, handover

_UNITS = {"K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}
_ON_CPU = {
    "xla_backend_optimization_level": 0,  # The machine code is never run.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    # The first widens float16. The others drop the barriers that keep a layer from being recomputed too early.
    "xla_disable_hlo_passes": "change-op-data-type,cse_barrier_expander,optimization-barrier-expander",
}


@dataclass(frozen=True)
class Compiled:
    scratch: int  # While it runs, beyond its arguments.
    code: int  # For as long as the process lives.


class Programs:
    def __init__(self, config: RunConfig, model: Model, first_device: Any, teacher: Model | None = None) -> None:
        self._config, self._model, self._sampling = config, model, handover.sampling_model(model, 0)
        self._alone = jax.sharding.SingleDeviceSharding(first_device)
        self.state = self._placed(state_shapes(model, config.learn, config.credit))
        self.teacher = teacher and Scorer(teacher, self._placed(teacher.shapes()))
        widest = config.batch.widened(min(config.sampler.context, model.architecture.max_positions))
        taught = bool(config.credit.needing("teacher"))
        batch = pack([], config.credit.active, host_shape(widest, model.mesh), taught)[0]
        self.batch = shapes_on_mesh(batch, model.mesh) if model.mesh else self._placed(batch)
        self.pool = self._placed(forward.pool_shapes(self._sampling, config.sampler))

    def for_sampler(self, weights: Weights) -> Weights:
        return self._placed(handover.shapes(self._model, weights, 0))

    def update(self) -> Compiled:
        step = make_train_step(self._model, self._config.learn, self._config.credit)
        return _compile(step, self.state, self.batch, self.teacher)

    def hand_over(self) -> Compiled:
        """The copy itself is not counted."""
        if self._model.mesh is None:
            return Compiled(0, 0)
        trained = self.state.params["model"]
        compiled = _compile(handover.spread_to_hosts, self._model, trained)
        return Compiled(max(compiled.scratch - size(self.for_sampler(trained)), 0), compiled.code)

    def prefill(self) -> Compiled:
        return self._pass(forward.prefill, decoding=False)

    def decode(self) -> Compiled:
        return self._pass(forward.decode, decoding=True)

    def _pass(self, function: Any, decoding: bool) -> Compiled:
        filled = np.zeros(forward.block_count(self._config.sampler), bool)
        plan = forward.plan(self._sampling, self._config.sampler, [forward.Run([0], [0])], filled, decoding)
        shapes = jax.tree.map(lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype), plan)
        weights = self.for_sampler(policy_weights(self._model, self.state))
        return _compile(function, self._sampling, weights, self.pool, shapes)

    def _placed(self, tree: Any) -> Any:
        if self._model.mesh:
            return tree
        return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=self._alone), tree)


def size(shapes: Any) -> int:
    return sum(math.prod(leaf.sharding.shard_shape(leaf.shape)) * leaf.dtype.itemsize for leaf in _on_devices(shapes))


def _on_devices(shapes: Any) -> list[Any]:
    return [leaf for leaf in jax.tree.leaves(shapes) if getattr(leaf, "sharding", None)]


def _compile(function: Any, *arguments: Any) -> Compiled:
    on_cpu = any(each.platform == "cpu" for leaf in _on_devices(arguments) for each in leaf.sharding.device_set)
    try:
        memory = function.lower(*arguments).compile(_ON_CPU if on_cpu else None).memory_analysis()
    except jax.errors.JaxRuntimeError as error:
        if not (used := re.search(r"Used ([\d.]+)([KMGT]) of [\d.]+[KMGT] hbm", str(error))):
            raise RunError(f"the compiler failed: {str(error)[:1000]}") from error
        return Compiled(round(float(used[1]) * _UNITS[used[2]]) - size(arguments), 0)
    # The compiler's layouts may pad the arguments, and it drops those that a program does not read.
    padding = max(memory.argument_size_in_bytes - size(arguments), 0)
    scratch = memory.temp_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes + padding
    return Compiled(scratch, memory.generated_code_size_in_bytes)
