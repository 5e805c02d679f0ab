"""Implicit Q-learning (Kostrikov et al., 2022): an actor-critic that never asks the value of an action it has not seen.

A state's value is a high expectile of its logged actions' values, and the actor copies the better of those actions.
"""

import functools

import torch
from torch import Tensor

from relive.agents.actor_critic.agent import ActorCriticAgent, min_q_values
from relive.agents.base import Losses
from relive.agents.offline.settings import IQL
from relive.core.observation_spec import MASK
from relive.core.types import Batch
from relive.envs.spaces import Spaces
from relive.nets.actor_critic import Critics
from relive.ops.losses import expectile_loss, squared_loss, td_error

LARGEST_LOG_WEIGHT = 4.6  # so that no sample counts for more than 100


class IQLAgent(ActorCriticAgent):
    """It acts and keeps its scales as the other actor-critics do. Only its losses are its own."""

    settings: IQL

    def __init__(self, settings: IQL, spaces: Spaces) -> None:
        super().__init__(settings, spaces)
        self.hyperparameters.declare_graph_input("advantage_weight", settings.advantage_weight)

    def critic_loss(self, batch: Batch) -> Losses:
        observation = self.inputs(batch.observation)
        critics = self.critics
        with torch.no_grad():
            next_value = critics.state_value(critics.eval().encoder(self.inputs(batch.next_observation))).squeeze(1)
            next_value = self.limits(next_value, self.scale) if self.limits else next_value
            target = self._td_target(batch, next_value)
            q_value = self._target_q_value(observation, batch.action)
        features = critics.train().encoder(observation)
        errors = [td_error(one, target) for one in self._q_values(critics, features, batch.action)]
        losses = functools.reduce(torch.add, map(squared_loss, errors))
        gap = td_error(critics.state_value(features).squeeze(1), q_value)
        return self._weighted(losses + expectile_loss(gap, self.settings.expectile), target, errors, batch.weight)

    def actor_loss(self, batch: Batch) -> Losses:
        observation = self.inputs(batch.observation)
        settings = self.settings
        with torch.no_grad():
            features = self.critics.eval().encoder(observation)
            advantage = self._target_q_value(observation, batch.action) - self.critics.state_value(features).squeeze(1)
            # In units of its own standard deviation, so that one weight suits rewards of any size and steps of any
            # length.
            centered = advantage - advantage.mean()
            scores = centered / (centered.square().mean() + 1e-12).sqrt()
            weights = (batch.hyperparameters["advantage_weight"] * scores).clamp(max=LARGEST_LOG_WEIGHT).exp()
        outputs = self.actor(features)
        imitation_losses = self.distribution.imitation_loss(outputs, observation.get(MASK), batch.action)
        losses = imitation_losses * weights / weights.mean()
        if settings.action_penalty:
            losses = (
                losses
                + batch.hyperparameters["action_penalty"]
                * self.distribution.rsample(outputs, observation.get(MASK)).size
            )
        return losses, {"imitation_error": imitation_losses.detach()}

    def _target_q_value(self, observation: dict[str, Tensor], action: Tensor) -> Tensor:
        assert self.target_critics
        return min_q_values(self._q_values(self.target_critics, self.target_critics.encoder(observation), action))

    def _q_values(self, critics: Critics, features: Tensor, action: Tensor) -> list[Tensor]:
        choice, numbers = self._parts(action)
        return [self._taken(values, choice) for values in critics(features, numbers)]
