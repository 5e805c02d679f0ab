"""DDPG (Lillicrap et al., 2016), TD3 (Fujimoto et al., 2018) and SAC (Haarnoja et al., 2018) as one actor-critic.

Critics learn what actions are worth, and an actor learns to choose those that they rate highly. TD3 adds a second
critic, noise on the target's action and a slower actor. SAC has a random actor, and counts its entropy as a reward.
"""

import dataclasses
import functools
import math

import torch
from torch import Tensor, nn

from relive.agents.actor_critic.networks import action_distribution, actor_and_critics
from relive.agents.actor_critic.settings import DDPG, SAC, ActorCriticSettings
from relive.agents.base import PRIORITY, Agent, Losses, Observation
from relive.agents.distributions import PolicySample
from relive.agents.torso import inputs_for
from relive.core.observation_spec import MASK
from relive.core.types import Batch, Steps
from relive.engine.optimizers import Adam
from relive.engine.update import Update
from relive.envs.spaces import Spaces
from relive.exploration.action_noise import ActionNoiseExplorer
from relive.exploration.base import Explorer
from relive.exploration.epsilon_greedy import EpsilonGreedy
from relive.nets.actor_critic import Temperature
from relive.nets.inputs import Inputs
from relive.nets.normalization import RewardNormalizer, ValueLimits
from relive.nets.user_module import copied
from relive.ops.losses import squared_loss, td_error
from relive.ops.td_targets import gather_action


def min_q_values(values: list[Tensor]) -> Tensor:
    """Returns the minimum of the critics' Q-values: clipped double Q-learning (Fujimoto et al., 2018)."""
    return functools.reduce(torch.minimum, values)


class ActorCriticAgent(Agent):
    """An off-policy actor-critic, for continuous or discrete actions."""

    settings: ActorCriticSettings
    inputs: Inputs

    def __init__(self, settings: ActorCriticSettings, spaces: Spaces) -> None:
        super().__init__(settings, spaces)
        self._is_discrete = spaces.actions.is_discrete
        self._sac = sac = settings if isinstance(settings, SAC) else None
        self.inputs = inputs_for(settings, spaces)
        self.scale = RewardNormalizer(settings.reward_clip, settings.normalize_rewards)
        self.limits = ValueLimits(settings.gamma, settings.reward_clip) if settings.clamp_targets else None
        if self.limits:
            self.gamma.listeners.append(self.limits.set_gamma)
        self.distribution = action_distribution(settings, spaces)
        self.actor, self.critics = actor_and_critics(settings, spaces, self.inputs, self.distribution.outputs)
        self.target_actor = copied(self.actor).eval() if isinstance(settings, DDPG) else None
        self.target_critics = None if sac and sac.batch_norm else copied(self.critics).eval()
        self.temperature = Temperature(sac.temperature_start) if sac else None
        names = ("inputs", "scale", "limits", "actor", "critics", "target_actor", "target_critics", "temperature")
        self.networks = nn.ModuleDict({name: part for name in names if (part := getattr(self, name))})

        if settings.action_penalty:
            self.hyperparameters.declare_graph_input("action_penalty", settings.action_penalty)
        every = settings.actor_every_updates
        rates = self.hyperparameters.declare(
            "actor_learning_rate", settings.learning_rates(settings.actor_learning_rate)
        )
        actor_update = self.declare_update(self.actor_loss, self.actor, self.target_actor)
        updates = [
            self.declare_update(self.critic_loss, self.critics, self.target_critics),
            dataclasses.replace(actor_update, learning_rate=rates, every=every, prefix="actor_"),
        ]
        if sac and self.temperature and sac.learn_temperature:
            rate = self.hyperparameters.declare("temperature_learning_rate", sac.temperature_learning_rate)
            updates.append(Update(self.temperature.loss, self.temperature, Adam(), rate, every=every, prefix=None))
        self.updates = updates

    def critic_loss(self, batch: Batch) -> Losses:
        observation = self.inputs(batch.observation)
        next_observation = self.inputs(batch.next_observation)
        with torch.no_grad():
            next_features, sample = self._next_sample(next_observation)
        features = self.critics.train().encoder(observation)
        action = None if self._is_discrete else batch.action
        if self.target_critics:
            values = self.critics(features, action)
            with torch.no_grad():
                next_values = self.target_critics(next_features, sample.action)
        else:
            values, next_values = self._in_one_pass(features, action, next_features, sample.action)

        next_q_value = sample.expected(min_q_values(next_values))
        if self._sac and self._sac.entropy_in_targets:
            next_q_value = next_q_value + self._entropy_bonus(sample)
        if self.limits:
            next_q_value = self.limits(next_q_value, self.scale)
        target = self.scale(batch.reward) + batch.discount * next_q_value
        q_values = [gather_action(one, batch.action) if self._is_discrete else one.squeeze(1) for one in values]
        errors = [td_error(one, target) for one in q_values]
        return self._weighted(functools.reduce(torch.add, map(squared_loss, errors)), target, errors, batch.weight)

    def _weighted(self, losses: Tensor, target: Tensor, errors: list[Tensor], weight: Tensor | None) -> Losses:
        metrics = {"target": self.scale.undo(target), "td_error": self.scale.undo(errors[0].detach())}
        if weight is None:
            return losses, metrics
        return losses * weight, metrics | {PRIORITY: torch.stack(errors).detach().abs().mean(0)}

    def _next_sample(self, observation: Observation) -> tuple[Tensor, PolicySample]:
        """Returns the critics' features of the next observation, and the policy's sample there."""
        features = (self.target_critics or self.critics).eval().encoder(observation)
        if self.target_actor:
            outputs = self.target_actor(features)
        else:  # the actor knows only the features that it is trained on
            outputs = self.actor(self.critics.eval().encoder(observation) if self.target_critics else features)
        return features, self.distribution.rsample(outputs, observation.get(MASK), is_target=True)

    def _in_one_pass(
        self, features: Tensor, action: Tensor | None, next_features: Tensor, next_action: Tensor | None
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Returns current and next Q-values from one batch-normed pass, as in CrossQ (Bhatt et al., 2024)."""
        actions = None if action is None or next_action is None else torch.cat([action, next_action])
        halves = [both.split(len(features)) for both in self.critics(torch.cat([features, next_features]), actions)]
        return [now for now, _ in halves], [then.detach() for _, then in halves]

    def actor_loss(self, batch: Batch) -> Losses:
        observation = self.inputs(batch.observation)
        with torch.no_grad():  # only the critics train the encoder (Yarats et al., 2021)
            features = self.critics.eval().encoder(observation)
        sample = self.distribution.rsample(self.actor(features), observation.get(MASK))
        objective = sample.expected(min_q_values(self.critics(features, sample.action, None if self._sac else 1)))
        if self.settings.action_penalty:
            objective = objective - batch.hyperparameters["action_penalty"] * sample.size
        if self._sac and self.temperature and sample.entropy is not None:
            objective = objective + self._entropy_bonus(sample)
            if self._sac.learn_temperature:
                excess = sample.entropy.detach() - self._target_entropy(self._sac, observation.get(MASK))
                self.temperature.excess.copy_(excess.mean())
        return -objective, {} if sample.entropy is None else {"entropy": sample.entropy}

    def _entropy_bonus(self, sample: PolicySample) -> Tensor:
        assert self.temperature and sample.entropy is not None
        bonus: Tensor = self.temperature() * sample.entropy
        return bonus

    def _target_entropy(self, settings: SAC, mask: Tensor | None) -> Tensor | float:
        if not self._is_discrete:
            return settings.target_entropy_per_element * self.spaces.actions.size
        most = math.log(self.spaces.actions.count) if mask is None else mask.float().sum(1).log()
        return settings.target_entropy_share * most

    @torch.no_grad()
    def act(self, observation: Observation) -> dict[str, Tensor]:
        features = self._features(observation)
        chosen = self.distribution.act(self.actor(features), observation.get(MASK))
        return chosen | {"values": self._values(features, None)} if self._is_discrete else chosen

    @torch.no_grad()
    def explore(self, observation: Observation) -> dict[str, Tensor]:
        outputs = self.actor(self._features(observation))
        mask = observation.get(MASK)
        drawn = self.distribution.act(outputs, mask, explores=True)
        share = self.settings.action_noise_share
        if not self._is_discrete or share == 1:  # a continuous action gets its noise from the explorer
            return drawn
        is_drawn = torch.rand_like(outputs)[:, 0] < share
        return {"action": torch.where(is_drawn, drawn["action"], self.distribution.act(outputs, mask)["action"])}

    @torch.no_grad()
    def value(self, observation: Observation) -> Tensor:
        features = self._features(observation)
        action = self.distribution.act(self.actor(features), observation.get(MASK))["action"]
        return (
            gather_action(self._values(features, None), action)
            if self._is_discrete
            else self._values(features, action)[:, 0]
        )

    def _features(self, observation: Observation) -> Tensor:
        features: Tensor = self.critics.eval().encoder(self.inputs(observation))
        return features

    def _values(self, features: Tensor, action: Tensor | None) -> Tensor:
        return self.scale.undo(min_q_values(self.critics(features, action)))

    def explorer(self, streams: int, seed: int) -> Explorer:
        settings = self.settings
        actions = self.spaces.actions
        randomness = (settings.epsilons(), settings.random_steps(), settings.hold_weights())
        if self._is_discrete:
            return EpsilonGreedy(*randomness, actions.count, streams, seed, self._temperature)
        noise = (*settings.noise(), settings.action_noise_share)
        return ActionNoiseExplorer(*randomness, actions.size, streams, seed, self._temperature, *noise)

    def _temperature(self) -> float:
        """Returns the entropy temperature, in unscaled reward units."""
        return float(self.temperature()) * self.scale.current_unit() if self.temperature else 0.0

    def observe(self, steps: Steps) -> None:
        self.inputs.observe(steps.observation)
        self.scale.observe(steps.reward, steps.flags)
        if self.limits:
            self.limits.observe(steps.reward, steps.flags)

    def prepare(self) -> None:
        """Publishes the normalisers. If the reward scale changes, the critics and the temperature follow it."""
        self.inputs.publish()
        if self.limits:
            self.limits.publish()
        if (factor := self.scale.publish()) != 1:
            self.critics.scale_outputs(factor)
            if self.target_critics:
                self.target_critics.scale_outputs(factor)
            if self.temperature and self._sac and self._sac.learn_temperature:
                self.temperature.scale(factor)
