"""Proximal policy optimisation (Schulman et al., 2017), with GAE (Schulman et al., 2016)."""

import math

import torch
from torch import Tensor

from relive.agents.base import Losses, Observation
from relive.agents.on_policy.base import PolicyGradientAgent
from relive.agents.on_policy.ppo_settings import PPO
from relive.agents.sampling import SamplerFactory
from relive.core.observation_spec import MASK
from relive.core.schedules import PINK_DECAYS, Schedule
from relive.core.types import Batch
from relive.engine.executors import Engine
from relive.envs.spaces import Spaces
from relive.exploration.action_noise import ActionNoiseExplorer
from relive.exploration.base import Explorer
from relive.exploration.on_policy import OnPolicy
from relive.ops.losses import clipped_surrogate, squared_loss, td_error
from relive.replay.epochs import EpochSelector, RolloutTargets
from relive.replay.sampler import Sampler

_LARGEST_VALUE_SCALE = 30
# Slow noise gets far from the start, but it biases the gradient. So it gives way to white noise.
_SLOW_DECAYS = tuple(math.exp(-1 / steps) for steps in (4, 16, 64))
_FADING = Schedule([(8000, 0.0), (24_000, 1.0)])


class PPOAgent(PolicyGradientAgent):
    """Learns from each rollout for several epochs of minibatches.

    The old log-probabilities are by the weights at the rollout's end, which in one process are the ones that acted.
    """

    settings: PPO

    def __init__(self, settings: PPO, spaces: Spaces) -> None:
        super().__init__(settings, spaces, settings.entropy_weight)
        # About the size of a sum of independent scaled rewards, so that the critic's outputs stay near 1.
        self.value_scale = min(_LARGEST_VALUE_SCALE, 1 / math.sqrt(max(1 - settings.gamma, 1e-9)))
        self.hyperparameters.declare_graph_input("clip_range", settings.clip_range)

    def loss(self, batch: Batch) -> Losses:
        observation = self.inputs(batch.observation)
        features = self.encoder.train()(observation)
        estimates = self.critic(features)
        log_prob, entropy = self.distribution.log_prob_and_entropy(
            self.actor(features), observation.get(MASK), batch.action
        )

        log_ratio = (log_prob - batch.extras["old_log_prob"]).clamp(-20, 20)
        surrogate = clipped_surrogate(
            log_ratio.exp(), batch.extras["normalized_advantage"], batch.hyperparameters["clip_range"]
        )
        # The rows that only end others do not count.
        weight = None if batch.weight is None else batch.weight / batch.weight.mean().clamp(min=1e-6)
        kl = log_ratio.exp() - 1 - log_ratio
        if self.settings.target_kl:
            is_near = (kl if weight is None else kl * weight).detach().mean() < self.settings.target_kl
            surrogate = torch.where(is_near, surrogate, -kl)
        error = td_error(estimates[:, 0], batch.extras["return"] / self.value_scale)
        value_loss = squared_loss(error)
        if self.spaces.actions.discrete:
            advantage = batch.extras["advantage"] / self.value_scale
            value_loss = value_loss + self._advantage_loss(estimates, batch.action, advantage)
        losses = self.settings.value_weight * value_loss - surrogate - batch.hyperparameters["entropy_weight"] * entropy

        metrics = {
            "target": self.scale.undo(batch.extras["return"]),
            "td_error": self._in_reward_units(error.detach()),
            "entropy": entropy.detach(),
            "approx_kl": kl.detach(),
        }
        if weight is None:
            return losses, metrics
        return losses * weight, {name: values * weight for name, values in metrics.items()}

    @torch.no_grad()
    def evaluate(self, batch: Batch) -> dict[str, Tensor]:
        """Returns each step's `value`, `td_error` and `log_prob`, [batch], in scaled rewards."""
        features = self._features(batch.observation)
        value = self.critic(features)[:, 0] * self.value_scale
        next_value = self.critic(self._features(batch.next_observation))[:, 0] * self.value_scale
        log_prob, _ = self.distribution.log_prob_and_entropy(
            self.actor(features), batch.observation.get(MASK), batch.action
        )
        target = self.scale(batch.reward) + batch.discount * next_value
        return {"value": value, "td_error": td_error(value, target), "log_prob": log_prob}

    @torch.no_grad()
    def explore(self, observation: Observation) -> dict[str, Tensor]:
        return self.distribution.act(self.actor(self._features(observation)), observation.get(MASK), explores=True)

    def explorer(self, streams: int, seed: int) -> Explorer:
        actions = self.spaces.actions
        if actions.is_discrete:
            return OnPolicy(seed)
        # Each step's draw is standard normal, so the log-probabilities hold (Hollenstein et al., 2024).
        noise = self.settings.action_noise
        decays = {"fading": _SLOW_DECAYS, "pink": PINK_DECAYS, "gaussian": (0.0,)}[noise]
        white_share = _FADING if noise == "fading" else None
        return ActionNoiseExplorer(
            Schedule.constant(0), 0, [1.0], actions, streams, seed, float, decays, 0.0, white_share=white_share
        )

    def sampler(self, factory: SamplerFactory) -> Sampler:
        settings = self.settings
        self._epochs = EpochSelector(
            factory.buffer,
            factory.obs_spec.history,
            rollout_steps=settings.rollout_steps,
            updates=settings.updates_per_rollout,
            sequence_steps=factory.sequence_steps,
        )
        sampler = factory.sampler(n_step=1, selector=self._epochs)
        self._targets = RolloutTargets(sampler.reader, settings.gae_lambda)
        sampler.transforms.append(self._targets)
        return sampler

    def bind_sampler(self, sampler: Sampler, engine: Engine) -> None:
        outputs = engine.probe(self.evaluate, sampler.batch)
        evaluate = engine.compile(self.evaluate, sampler.batch, outputs)

        def on_rollout() -> None:
            self._targets.clear()
            for _ in self._epochs.one_pass(len(sampler.ids)):
                batch = sampler.sample()
                evaluate()
                self._targets.note(outputs, batch)
            self._targets.finish(self._epochs.rollout)

        self._epochs.on_rollout = on_rollout
