"""The advantage actor-critic (Mnih et al., 2016), with V-trace (Espeholt et al., 2018) for its actors' lag."""

import torch
from torch import Tensor

from relive.agents.base import Losses, Observation
from relive.agents.on_policy.base import PolicyGradientAgent
from relive.agents.on_policy.settings import A3C
from relive.agents.sampling import SamplerFactory
from relive.core.observation_spec import MASK
from relive.core.types import Batch, Field
from relive.envs.spaces import Spaces
from relive.exploration.base import Explorer
from relive.exploration.on_policy import OnPolicy
from relive.ops.losses import squared_loss, td_error
from relive.ops.td_targets import v_trace
from relive.replay.sampler import Sampler
from relive.replay.transforms import LinkSuccessors


class A3CAgent(PolicyGradientAgent):
    """An advantage actor-critic: A2C without actors, and IMPALA with them."""

    settings: A3C
    extras = (Field("log_prob", (), (), "float32"),)  # the behaviour policy's, of each action

    def __init__(self, settings: A3C, spaces: Spaces) -> None:
        super().__init__(settings, spaces, settings.entropy_weight)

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
        if self.spaces.actions.discrete:
            losses = losses + self._advantage_loss(estimates, batch.action, advantage)
        metrics = {"target": self.scale.undo(target), "td_error": self.scale.undo(error.detach())}
        return losses, metrics | {"entropy": entropy, "importance_ratio": ratio}

    @torch.no_grad()
    def explore(self, observation: Observation) -> dict[str, Tensor]:
        outputs = self.actor(self._features(observation))
        mask = observation.get(MASK)
        action = self.distribution.sample(outputs, mask)
        return {"action": action, "log_prob": self.distribution.log_prob_and_entropy(outputs, mask, action)[0]}

    def explorer(self, streams: int, seed: int) -> Explorer:
        return OnPolicy(seed)

    def sampler(self, factory: SamplerFactory) -> Sampler:
        """Returns single steps, which V-trace joins itself."""
        sampler = factory.sampler(n_step=1)
        sampler.transforms.append(LinkSuccessors(sampler.reader))
        return sampler
