"""The advantage actor-critic (Mnih et al., 2016), with V-trace (Espeholt et al., 2018) for its actors' lag."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from relive.agents.base import declare_update
from relive.agents.distributions import CategoricalPolicy, SquashedGaussian
from relive.agents.on_policy.settings import A3C
from relive.agents.torso import dense_for, encoder_for
from relive.core.observation_spec import MASK
from relive.core.types import RolloutBatch, State, Steps
from relive.engine.update import Update
from relive.envs.spaces import Spaces
from relive.exploration.base import Explorer
from relive.exploration.discrete import OnPolicy
from relive.nets.actor_critic import PolicyNetwork
from relive.nets.heads import ValueHead
from relive.nets.normalization import RewardNormalizer
from relive.ops.losses import squared_loss, td_error
from relive.ops.targets import gather_action, v_trace

Observation = dict[str, Tensor]


class A3CAgent:
    def __init__(self, settings: A3C, spaces: Spaces) -> None:
        self.settings, actions, hidden = settings, spaces.actions, settings.hidden
        self.inputs, self._is_discrete = settings.inputs(spaces.obs_spec), actions.count > 0
        self.scale = RewardNormalizer(settings.reward_clip, settings.normalize_rewards)
        self.distribution = CategoricalPolicy(actions.count) if actions.count else SquashedGaussian(actions.size)
        self.encoder, features = encoder_for(settings, spaces, self.inputs)
        (policy_layers, width), (value_layers, _) = (dense_for(settings, spaces, features, hidden) for _ in range(2))
        self.actor = PolicyNetwork(policy_layers, width, self.distribution.outputs)
        # The state's value, and then each discrete action's advantage, which serves only `policy.values`.
        self._head = ValueHead(width, 1 + actions.count, dueling=False)
        self.critic = nn.Sequential(value_layers, self._head)
        self.trained = nn.ModuleDict({"encoder": self.encoder, "actor": self.actor, "critic": self.critic})
        self.networks: nn.Module = nn.ModuleDict({"inputs": self.inputs, "scale": self.scale, "online": self.trained})
        self.updates: Sequence[Update] = [declare_update(settings, self.loss, self.trained, None)]
        self.least_epsilon = 0.01 * self._is_discrete

    def loss(self, batch: RolloutBatch) -> tuple[Tensor, dict[str, Tensor]]:
        settings, observation = self.settings, self.inputs(batch.observation)
        with torch.no_grad():
            next_value = self.critic(self._features(batch.next_observation))[:, 0]
        features = self.encoder.train()(observation)
        outputs, estimates = self.actor(features), self.critic(features)
        log_prob, entropy = self.distribution.log_prob_and_entropy(outputs, observation.get(MASK), batch.action)
        value = estimates[:, 0]

        with torch.no_grad():
            ratio = (log_prob - batch.log_prob).clamp(max=20).exp()
            steps = (value, self.scale(batch.reward), batch.discount, next_value, batch.successor, batch.is_followed)
            target, advantage = v_trace(*steps, ratio, settings.importance_clip, settings.n_step)
            weight = ratio.clamp(max=settings.importance_clip) * advantage
            weight = weight / (weight.square().mean() + 1e-8).sqrt()  # so that no unit of reward needs tuning
        error = td_error(value, target)
        losses = squared_loss(error) - weight * log_prob - settings.entropy_weight * entropy
        if self._is_discrete:
            losses = losses + squared_loss(td_error(gather_action(estimates, batch.action + 1), advantage))
        metrics = {"target": self.scale.undo(target), "td_error": self.scale.undo(error.detach())}
        return losses, metrics | {"entropy": entropy, "importance_ratio": ratio}

    def _features(self, observation: Observation) -> Tensor:
        features: Tensor = self.encoder.eval()(self.inputs(observation))
        return features

    @torch.no_grad()
    def act(self, observation: Observation) -> dict[str, Tensor]:
        features = self._features(observation)
        chosen = self.distribution.act(self.actor(features), observation.get(MASK))
        if not self._is_discrete:
            return chosen
        value, advantages = self.critic(features).split_with_sizes([1, self.distribution.outputs], 1)
        return chosen | {"values": self.scale.undo(value + advantages)}

    @torch.no_grad()
    def explore(self, observation: Observation) -> dict[str, Tensor]:
        outputs, mask = self.actor(self._features(observation)), observation.get(MASK)
        action = self.distribution.draw(outputs, mask)
        return {"action": action, "log_chance": self.distribution.log_prob_and_entropy(outputs, mask, action)[0]}

    @torch.no_grad()
    def value(self, observation: Observation) -> Tensor:
        return self.scale.undo(self.critic(self._features(observation))[:, 0])

    def explorer(self, streams: int, seed: int) -> Explorer:
        return OnPolicy(streams)

    def observe(self, steps: Steps) -> None:
        self.inputs.observe(steps.observation)
        self.scale.observe(steps.reward, steps.flags)

    def prepare(self) -> None:
        self.inputs.publish()
        if (factor := self.scale.publish()) != 1:
            self._head.scale_outputs(factor)

    def diagnostics(self) -> dict[str, float]:
        return {}

    def state_dict(self) -> State:
        return {}

    def load_state_dict(self, state: State) -> None:
        pass  # all that it knows is in its networks
