"""The advantage actor-critic (Mnih et al., 2016), with V-trace (Espeholt et al., 2018) for its actors' lag."""

import torch
from torch import Tensor, nn

from relive.agents.base import Agent, Losses, Observation
from relive.agents.distributions import CategoricalPolicy, SquashedGaussian
from relive.agents.on_policy.settings import A3C
from relive.agents.sampling import SamplerFactory
from relive.agents.torso import dense_for, encoder_for, inputs_for
from relive.core.observation_spec import MASK
from relive.core.types import Batch, Field, Steps
from relive.envs.spaces import Spaces
from relive.exploration.base import Explorer
from relive.exploration.on_policy import OnPolicy
from relive.nets.actor_critic import PolicyNetwork
from relive.nets.heads import ValueHead
from relive.nets.inputs import Inputs
from relive.nets.normalization import RewardNormalizer
from relive.ops.losses import squared_loss, td_error
from relive.ops.td_targets import gather_action, v_trace
from relive.replay.sampler import Sampler
from relive.replay.transforms import LinkSuccessors


class A3CAgent(Agent):
    """An advantage actor-critic: A2C without actors, and IMPALA with them."""

    settings: A3C
    inputs: Inputs
    extras = (Field("log_prob", (), (), "float32"),)  # the behaviour policy's, of each action

    def __init__(self, settings: A3C, spaces: Spaces) -> None:
        super().__init__(settings, spaces)
        actions = spaces.actions
        hidden = settings.hidden
        self.inputs = inputs_for(settings, spaces)
        self._is_discrete = actions.is_discrete
        self.scale = RewardNormalizer(settings.reward_clip, settings.normalize_rewards)
        self.distribution = CategoricalPolicy(actions.count) if actions.is_discrete else SquashedGaussian(actions.size)
        self.encoder, features = encoder_for(settings, spaces, self.inputs)
        (policy_layers, width), (value_layers, _) = (dense_for(settings, spaces, features, hidden) for _ in range(2))
        self.actor = PolicyNetwork(policy_layers, width, self.distribution.outputs)
        # The state's value, and then each discrete action's advantage, which serves only `policy.values`.
        self._head = ValueHead(width, 1 + actions.count, dueling=False)
        self.critic = nn.Sequential(value_layers, self._head)
        self.trained = nn.ModuleDict({"encoder": self.encoder, "actor": self.actor, "critic": self.critic})
        self.networks = nn.ModuleDict({"inputs": self.inputs, "scale": self.scale, "online": self.trained})
        self.updates = [self.declare_update(self.loss, self.trained, None)]
        self.hyperparameters.declare_graph_input("entropy_weight", settings.entropy_weight)
        self.least_epsilon = 0.01 if self._is_discrete else 0.0

    def loss(self, batch: Batch) -> Losses:
        settings = self.settings
        observation = self.inputs(batch.observation)
        with torch.no_grad():
            next_value = self.critic(self._features(batch.next_observation))[:, 0]
        features = self.encoder.train()(observation)
        outputs = self.actor(features)
        estimates = self.critic(features)
        log_prob, entropy = self.distribution.log_prob_and_entropy(outputs, observation.get(MASK), batch.action)
        value = estimates[:, 0]

        with torch.no_grad():
            ratio = (log_prob - batch.extras["log_prob"]).clamp(max=20).exp()
            steps = (
                value,
                self.scale(batch.reward),
                batch.discount,
                next_value,
                batch.extras["successor"],
                batch.extras["is_followed"],
            )
            target, advantage = v_trace(*steps, ratio, settings.importance_clip, settings.n_step)
            weight = ratio.clamp(max=settings.importance_clip) * advantage
            weight = weight / (weight.square().mean() + 1e-8).sqrt()  # so that no unit of reward needs tuning
        error = td_error(value, target)
        losses = squared_loss(error) - weight * log_prob - batch.hyperparameters["entropy_weight"] * entropy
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
        outputs = self.actor(self._features(observation))
        mask = observation.get(MASK)
        action = self.distribution.sample(outputs, mask)
        return {"action": action, "log_prob": self.distribution.log_prob_and_entropy(outputs, mask, action)[0]}

    @torch.no_grad()
    def value(self, observation: Observation) -> Tensor:
        return self.scale.undo(self.critic(self._features(observation))[:, 0])

    def explorer(self, streams: int, seed: int) -> Explorer:
        return OnPolicy(seed)

    def sampler(self, factory: SamplerFactory) -> Sampler:
        """Returns single steps, which V-trace joins itself."""
        sampler = factory.sampler(n_step=1)
        sampler.transforms.append(LinkSuccessors(sampler.reader))
        return sampler

    def observe(self, steps: Steps) -> None:
        self.inputs.observe(steps.observation)
        self.scale.observe(steps.reward, steps.flags)

    def prepare(self) -> None:
        self.inputs.publish()
        if (factor := self.scale.publish()) != 1:
            self._head.scale_outputs(factor)
