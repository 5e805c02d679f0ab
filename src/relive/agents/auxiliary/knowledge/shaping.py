"""A heuristic as potential-based shaping, which leaves the best policy as it is (Ng et al., 1999).

The agent learns each value less its state's potential. A policy file holds no code, so to report whole values it
carries the potentials as weights: their table for a discrete observation, and else a network that has learned them.
"""

import dataclasses

import numpy as np
import torch
from torch import Tensor, nn

from relive.agents.auxiliary.base import Auxiliary
from relive.agents.base import Losses, Observation
from relive.agents.settings.base import AgentSettings
from relive.agents.torso import example_inputs, plain_encoder
from relive.core.observation_spec import ObservationSpec
from relive.core.types import NO_TRANSITION, TERMINATED, Batch, State, Steps
from relive.engine.optimizers import Adam
from relive.engine.update import Update
from relive.envs.potentials import Heuristic, StateIndex
from relive.envs.spaces import Spaces
from relive.nets.inputs import Inputs
from relive.nets.mlp import dense_layers
from relive.nets.scaling.target_normalizer import TargetNormalizer
from relive.ops.losses import squared_loss
from relive.replay.sampler import Sampler

_HIDDEN = (64, 64)
_ROWS = 64
_LEARNING_RATE = 3e-3
_EVERY = 2


class _Listed(nn.Module):
    """The potentials of a discrete observation, as a table."""

    starts: Tensor
    strides: Tensor
    values: Tensor

    def __init__(self, state_index: StateIndex, obs_spec: ObservationSpec) -> None:
        super().__init__()
        self._names = state_index.names
        self._obs_spec = obs_spec
        self.register_buffer("starts", torch.tensor(state_index.starts), persistent=False)
        self.register_buffer("strides", torch.tensor(state_index.strides), persistent=False)
        self.register_buffer("values", torch.zeros(state_index.size))
        self.on_host = self.values.numpy()

    def forward(self, observation: Observation) -> Tensor:
        latest = self._obs_spec.latest(observation)
        elements = torch.cat([latest[name].long().reshape(len(latest[name]), -1) for name in self._names], 1)
        return self.values.index_select(0, ((elements - self.starts) * self.strides).sum(1))


class _Learned(nn.Module):
    """A network that imitates the potentials."""

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        self.inputs = Inputs(spaces.obs_spec, standardize=True)
        self.spread = TargetNormalizer(1)
        encoder = plain_encoder(spaces.obs_spec.features)
        features = encoder(example_inputs(spaces, self.inputs)).shape[1]
        dense = dense_layers(features, _HIDDEN, "silu", False, nn.Linear)
        self.layers = nn.Sequential(encoder, dense, nn.Linear(_HIDDEN[-1], 1))

    def forward(self, observation: Observation) -> Tensor:
        return self.spread.undo(self.layers(self.inputs(observation))).squeeze(1)

    def loss(self, batch: Batch) -> Losses:
        """Returns the regression loss. The batch's rewards hold its observations' potentials."""
        error = self.layers(self.inputs(batch.observation)).float() - self.spread(batch.reward.unsqueeze(1))
        return squared_loss(error.squeeze(1)), {}


class PotentialShaping(Auxiliary):
    """Potential-based reward shaping.

    `obs_spec` is the buffer's and `spaces` the agent's, which differ behind a VAE.
    """

    name = "heuristic"

    def __init__(self, settings: AgentSettings, obs_spec: ObservationSpec, spaces: Spaces) -> None:
        self._obs_spec = obs_spec
        self._gamma = settings.gamma
        self._clip = settings.reward_clip or np.inf
        self.heuristic = Heuristic(settings.heuristic, settings.heuristic_weight, obs_spec.frames)
        state_index = None if obs_spec.images else self.heuristic.state_index
        self.networks = self.potential = _Listed(state_index, obs_spec) if state_index else _Learned(spaces)
        if isinstance(own := self.potential, _Learned):
            rates = settings.learning_rates(_LEARNING_RATE)
            self.updates = [
                Update(own.loss, own.layers, Adam(), rates, every=_EVERY, prefix="heuristic_copy_", own_rows=_ROWS)
            ]
        self._latest: dict[int, float] = {}  # the potential of each stream's last row

    def shape(self, sampler: Sampler) -> None:
        """Adds shaping to a sampler's rewards. An n-step return needs only the potentials at its two ends."""
        batch = sampler.batch
        now = self._obs_spec.latest(batch.observation)
        then = self._obs_spec.latest(batch.next_observation)

        def add_shaping() -> None:
            batch.reward[:] += batch.discount * self.heuristic(then) - self.heuristic(now)

        sampler.append(add_shaping)

    def label(self, sampler: Sampler) -> None:
        """Makes a sampler give potentials in place of rewards, for this module's own update."""
        now = self._obs_spec.latest(sampler.batch.observation)
        potentials = np.zeros_like(sampler.batch.reward)
        sampler.batch = dataclasses.replace(sampler.batch, reward=potentials)
        sampler.append(lambda: np.copyto(potentials, self.heuristic(now)))

    def shaped(self, steps: Steps) -> Steps:
        """Returns the steps with shaped rewards, for the agent's reward normaliser."""
        if not len(steps.flags):
            return steps
        rewards = steps.reward.clip(-self._clip, self._clip)
        potentials = self.heuristic(steps.observation).tolist()
        for row, (stream, flags) in enumerate(zip(steps.stream.tolist(), steps.flags.tolist(), strict=True)):
            if not flags & NO_TRANSITION:
                next_potential = 0.0 if flags & TERMINATED else self._gamma * potentials[row]
                rewards[row] += next_potential - self._latest.get(stream, 0.0)
            self._latest[stream] = potentials[row]
        return dataclasses.replace(steps, reward=rewards)

    def observe(self, steps: Steps) -> None:
        if isinstance(self.potential, _Learned):
            self.potential.inputs.observe(steps.observation)

    def see(self, batch: Batch) -> None:
        assert isinstance(self.potential, _Learned)
        self.potential.spread.observe(batch.reward)

    def prepare(self) -> None:
        if isinstance(self.potential, _Learned):
            self.potential.inputs.publish()
            self.potential.spread.publish()
        elif self.heuristic.has_new_values:
            self.potential.on_host[:] = np.nan_to_num(self.heuristic.table)
            self.heuristic.has_new_values = False

    def state_dict(self) -> State:
        return {"listed": self.heuristic.table, "latest": sorted(self._latest.items())}

    def load_state_dict(self, state: State) -> None:
        self.heuristic.table[:] = state["listed"]
        self.heuristic.has_new_values = True
        self._latest = dict(state["latest"])
