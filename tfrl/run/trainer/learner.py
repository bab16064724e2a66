"""The state of training on the devices, and all that is computed from it."""

from collections.abc import Sequence

import jax
import numpy as np

from tfrl.credit.pack import Batch
from tfrl.episode import Group
from tfrl.learn.place import place_batch
from tfrl.learn.state import TrainState
from tfrl.learn.step import make_train_step
from tfrl.model import device, hosts
from tfrl.model.transformer import Weights
from tfrl.run.trainer.critic import Scored, score_groups
from tfrl.run.trainer.setup import Setup
from tfrl.run.trainer.team import Team
from tfrl.sample.handover import hand_over, needs_copy, sampling_model


class Learner:
    def __init__(self, setup: Setup, state: TrainState, team: Team) -> None:
        self.state, self._model, self._config, self._team = state, setup.model, setup.config, team
        self._train_step = make_train_step(setup.model, setup.config.learn, setup.config.credit)
        self._teacher = setup.separate_teacher
        self._frozen = self._for_sampler(state.frozen) if state.frozen and self._copies(state.frozen) else None

    def score(self, groups: Sequence[Group]) -> Scored | None:
        """What the value and reward models say of this host's groups, if the run has any."""
        if not self._config.credit.heads:
            return None
        model, weights = sampling_model(self._model, hosts.index()), self.sampler_weights()
        heads = jax.tree.map(lambda leaf: np.asarray(leaf.addressable_data(0)), self.state.params["heads"])
        return self._team.own(lambda: score_groups(model, weights, heads, groups, self._config.batch))

    def update(self, batch: Batch) -> dict[str, float]:
        """`batch` is this host's part."""
        device.make_room()
        self.state, metrics = self._train_step(self.state, place_batch(batch, self._model.mesh), self._teacher)
        return {name: float(value) for name, value in metrics.items()} | {"mixed_precision": float(self._model.mixed)}

    def is_at(self, step: int) -> bool:
        """A failed update has consumed the state."""
        return not self.state.step.is_deleted() and int(self.state.step) == step

    def sampler_weights(self) -> Weights:
        trained = self.state.params["model"]
        trained = self._for_sampler(trained) if self._copies(trained) else trained
        return self._model.merge(trained, self._frozen or self.state.frozen)

    def _for_sampler(self, weights: Weights) -> Weights:
        return hand_over(self._model, weights, hosts.index())

    def _copies(self, weights: Weights) -> bool:
        """Stale episodes outlast the next update, which consumes the state's own arrays."""
        return bool(self._config.staleness) or needs_copy(self._model, weights)
