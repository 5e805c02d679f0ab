"""The networks and the acting that A3C and PPO share: a stochastic actor, and a critic of states."""

import torch
from torch import Tensor, nn

from relive.agents.base import Agent, Losses, Observation
from relive.agents.distributions import SquashedGaussian, distribution_for, split_mixed
from relive.agents.settings.network import NetworkSettings
from relive.agents.torso import branches_for, dense_for, encoder_for, inputs_for
from relive.core.observation_spec import MASK
from relive.core.types import Batch, Steps
from relive.envs.spaces import Spaces
from relive.nets.actor_critic import PolicyNetwork
from relive.nets.heads import ValueHead
from relive.nets.inputs import Inputs
from relive.nets.scaling.normalization import RewardNormalizer
from relive.ops.losses import squared_loss, td_error


class PolicyGradientAgent(Agent):
    """An actor and a critic on one encoder, trained by one loss. The critic's outputs are in units of `value_scale`."""

    inputs: Inputs
    value_scale = 1.0

    def __init__(self, settings: NetworkSettings, spaces: Spaces, entropy_weight: float) -> None:
        super().__init__(settings, spaces)
        actions = spaces.actions
        self.inputs = inputs_for(settings, spaces)
        self.scale = RewardNormalizer(settings.reward_clip, settings.normalize_rewards)
        self.branches = branches_for(settings, spaces)
        self.distribution = distribution_for(actions, self.branches, SquashedGaussian(actions.size))
        self.encoder, features = encoder_for(settings, spaces, self.inputs)
        policy_layers, width = dense_for(settings, spaces, features, settings.hidden)
        value_layers, _ = dense_for(settings, spaces, features, settings.hidden)
        self.actor = PolicyNetwork(policy_layers, width, self.distribution.outputs)
        # The state's value, and then each discrete choice's advantage, which serves only `policy.values`.
        self._head = ValueHead(width, 1 + (self.branches.outputs if actions.discrete else 0), dueling=False)
        self.critic = nn.Sequential(value_layers, self._head)
        self.trained = nn.ModuleDict({"encoder": self.encoder, "actor": self.actor, "critic": self.critic})
        self.networks = nn.ModuleDict(
            {"inputs": self.inputs, "scale": self.scale, "online": self.trained, "branches": self.branches}
        )
        self.updates = [self.declare_update(self.loss, self.trained, None)]
        self.hyperparameters.declare_graph_input("entropy_weight", entropy_weight)
        self.least_epsilon = 0.01 if actions.is_discrete else 0.0

    def loss(self, batch: Batch) -> Losses:
        raise NotImplementedError

    def _features(self, observation: Observation) -> Tensor:
        features: Tensor = self.encoder.eval()(self.inputs(observation))
        return features

    def _choice(self, action: Tensor) -> Tensor:
        return split_mixed(action, self.branches)[0] if self.spaces.actions.is_mixed else action

    def _advantage_loss(self, estimates: Tensor, action: Tensor, advantage: Tensor) -> Tensor:
        """Returns the loss, [batch], of the critic's outputs for the discrete choices."""
        taken = self.branches.gather(self.branches.expand(estimates[:, 1:]), self._choice(action))
        return squared_loss(td_error(taken, advantage))

    def _in_reward_units(self, estimates: Tensor) -> Tensor:
        return self.scale.undo(estimates if self.value_scale == 1 else estimates * self.value_scale)

    @torch.no_grad()
    def act(self, observation: Observation) -> dict[str, Tensor]:
        features = self._features(observation)
        chosen = self.distribution.act(self.actor(features), observation.get(MASK))
        if self.spaces.actions.is_continuous:
            return chosen
        value, advantages = self.critic(features).split_with_sizes([1, self.branches.outputs], 1)
        advantages = self.branches.deviations(self.branches.expand(advantages), self._choice(chosen["action"]))
        return chosen | {"values": self._in_reward_units(value + advantages)}

    @torch.no_grad()
    def value(self, observation: Observation) -> Tensor:
        return self._in_reward_units(self.critic(self._features(observation))[:, 0])

    def observe(self, steps: Steps) -> None:
        self.inputs.observe(steps.observation)
        self.scale.observe(steps.reward, steps.flags)

    def prepare(self) -> None:
        self.inputs.publish()
        if (factor := self.scale.publish()) != 1:
            self._head.scale_outputs(factor)
