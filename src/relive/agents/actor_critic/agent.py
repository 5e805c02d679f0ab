"""DDPG (Lillicrap et al., 2016), TD3 (Fujimoto et al., 2018) and SAC (Haarnoja et al., 2018) as one actor-critic.

Critics learn what actions are worth, and an actor learns to choose those that they rate highly. TD3 adds a second
critic, noise on the target's action and a slower actor. SAC has a random actor, and counts its entropy as a reward.
"""

import dataclasses
import functools
import math

import numpy as np
import torch
from torch import Tensor, nn

from relive.agents.actor_critic.networks import action_distribution, actor_and_critics
from relive.agents.actor_critic.settings import DDPG, SAC, ActorCriticSettings
from relive.agents.base import PRIORITY, Agent, Losses, Observation, RunContext
from relive.agents.distributions import MixedPolicy, PolicySample, split_mixed
from relive.agents.torso import branches_for, inputs_for
from relive.core.observation_spec import MASK
from relive.core.types import Batch, Steps
from relive.engine.optimizers import Adam
from relive.engine.update import Update
from relive.envs.spaces import Spaces
from relive.exploration.action_noise import ActionNoiseExplorer
from relive.exploration.base import Explorer
from relive.exploration.branching import epsilon_greedy
from relive.nets.actor_critic import Temperature
from relive.nets.heads import ValueHead
from relive.nets.inputs import Inputs
from relive.nets.mlp import first_linear
from relive.nets.scaling.normalization import RewardNormalizer, ValueLimits
from relive.nets.scaling.value_offset import ValueOffset
from relive.nets.td_variance import TDVariance
from relive.nets.user_module import copied
from relive.ops.losses import squared_loss, td_error

_TARGET_ENTROPY = "target_entropy_per_element"
_JUDGED_ROWS, _EDGE, _PRESSED_SHARE = 2000, 0.95, 0.2


def min_q_values(values: list[Tensor]) -> Tensor:
    """Returns the minimum of the critics' Q-values: clipped double Q-learning (Fujimoto et al., 2018)."""
    return functools.reduce(torch.minimum, values)


class ActorCriticAgent(Agent):
    """An off-policy actor-critic, for continuous, discrete or mixed actions."""

    settings: ActorCriticSettings
    inputs: Inputs

    def __init__(self, settings: ActorCriticSettings, spaces: Spaces) -> None:
        super().__init__(settings, spaces)
        self._actions = spaces.actions
        self.branches = branches_for(settings, spaces)
        self._sac = sac = settings if isinstance(settings, SAC) else None
        self.inputs = inputs_for(settings, spaces)
        self.scale = RewardNormalizer(settings.reward_clip, settings.normalize_rewards)
        self.limits = ValueLimits(settings.gamma, settings.reward_clip) if settings.clamp_targets else None
        if self.limits:
            self.gamma.listeners.append(self.limits.set_gamma)
        self.distribution = action_distribution(settings, spaces, self.branches)
        self.actor, self.critics = actor_and_critics(settings, spaces, self.inputs, self.distribution.outputs)
        self.variance: TDVariance | None = None
        if settings.weight_by_variance:
            head = next(one for one in self.critics.members.modules() if isinstance(one, ValueHead))
            self.variance = self.critics.variance = TDVariance(head.features, branches_for(settings, spaces))
            self.spare = [self.variance]
        self.target_actor = copied(self.actor).eval() if isinstance(settings, DDPG) else None
        self.target_critics = None if sac and sac.batch_norm else copied(self.critics).eval()
        self.temperature = Temperature(sac.temperature_start, len(spaces.actions.parts)) if sac else None
        names = ("inputs", "scale", "limits", "actor", "critics", "target_actor", "target_critics", "temperature")
        self.networks = nn.ModuleDict({name: part for name in names if (part := getattr(self, name))})
        self.networks.add_module("branches", self.branches)
        self.offset = ValueOffset() if settings.center_rewards else None
        if self.offset:
            self.networks.add_module("offset", self.offset)

        if settings.action_penalty:
            self.hyperparameters.declare_graph_input("action_penalty", settings.action_penalty)
        if sac and sac.final_target_entropy_per_element is not None:
            self.hyperparameters.declare_graph_input(_TARGET_ENTROPY, sac.target_entropy_per_element)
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
        choice, action = self._parts(batch.action)
        if self.target_critics:
            values, hidden = self.critics.with_features(features, action)
            with torch.no_grad():
                next_values = self.target_critics(next_features, sample.action)
        else:
            values, next_values = self._in_one_pass(features, action, next_features, sample.action)

        next_q_value = sample.expected(min_q_values(next_values))
        if self._sac and self._sac.entropy_in_targets:
            next_q_value = next_q_value + self._entropy_bonus(sample)
        if self.limits:
            next_q_value = self.limits(next_q_value, self.scale)
        target = self._td_target(batch, next_q_value)
        q_values = [self._taken(one, choice) for one in values]
        errors = [td_error(one, target) for one in q_values]
        losses = functools.reduce(torch.add, map(squared_loss, errors))
        if self.variance:
            losses = self.variance.weighted(losses, errors[0], hidden, choice)
        return self._weighted(losses, target, errors, batch.weight)

    def _td_target(self, batch: Batch, next_value: Tensor) -> Tensor:
        reward = self.offset(batch.reward, batch.discount) if self.offset else batch.reward
        target: Tensor = self.scale(reward) + batch.discount * next_value
        if self.offset:
            self.offset.follow(self.scale.undo(target), batch.discount, batch.weight)
        return target

    def _in_reward_units(self, values: Tensor) -> Tensor:
        return self.scale.undo(values) + self.offset.value if self.offset else self.scale.undo(values)

    def _parts(self, action: Tensor) -> tuple[Tensor | None, Tensor | None]:
        """Returns the discrete part of stored actions, which picks a critic's output, and the continuous, its input."""
        if self._actions.is_mixed:
            return split_mixed(action, self.branches)
        return (action, None) if self._actions.is_discrete else (None, action)

    def _taken(self, values: Tensor, choice: Tensor | None) -> Tensor:
        return values.squeeze(1) if choice is None else self.branches.gather(values, choice)

    def _weighted(self, losses: Tensor, target: Tensor, errors: list[Tensor], weight: Tensor | None) -> Losses:
        metrics = {"target": self._in_reward_units(target), "td_error": self.scale.undo(errors[0].detach())}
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
                excess = sample.entropy.detach() - self._target_entropy(self._sac, sample, batch)
                self.temperature.excess.copy_(excess.mean(0) if self._actions.is_mixed else excess.mean())
        return -objective, {} if sample.entropy is None else {"entropy": sample.entropy}

    def _entropy_bonus(self, sample: PolicySample) -> Tensor:
        assert self.temperature and sample.entropy is not None
        bonus: Tensor = self.temperature() * sample.entropy
        return bonus.sum(1) if self._actions.is_mixed else bonus

    def _target_entropy(self, settings: SAC, sample: PolicySample, batch: Batch) -> Tensor | float:
        mask = batch.observation.get(MASK)
        per_element = batch.hyperparameters.get(_TARGET_ENTROPY, settings.target_entropy_per_element)
        continuous: Tensor | float = per_element * self._actions.size
        if sample.probs is None:
            return continuous
        if self._actions.is_index and mask is None:
            return settings.target_entropy_share * math.log(self._actions.count)
        discrete = settings.target_entropy_share * self.branches.most_entropy(sample.probs, mask)
        return (
            torch.stack([discrete, torch.zeros_like(discrete) + continuous], 1) if self._actions.is_mixed else discrete
        )

    @torch.no_grad()
    def act(self, observation: Observation) -> dict[str, Tensor]:
        features = self._features(observation)
        outputs = self.actor(features)
        chosen = self.distribution.act(outputs, observation.get(MASK))
        choice, _ = self._parts(chosen["action"])
        if choice is None:
            return chosen
        numbers = self.distribution.greedy_numbers(outputs) if isinstance(self.distribution, MixedPolicy) else None
        return chosen | {
            "values": self._in_reward_units(self.branches.deviations(self._values(features, numbers), choice))
        }

    @torch.no_grad()
    def explore(self, observation: Observation) -> dict[str, Tensor]:
        outputs = self.actor(self._features(observation))
        mask = observation.get(MASK)
        drawn = self.distribution.act(outputs, mask, explores=True)
        share = self.settings.action_noise_share
        if self._actions.is_continuous or share == 1:  # a continuous action gets its noise from the explorer
            return drawn
        is_drawn = torch.rand_like(outputs)[:, 0] < share
        is_drawn = is_drawn if self._actions.is_index else is_drawn.unsqueeze(1)
        greedy = self.distribution.act(outputs, mask)
        return {name: torch.where(is_drawn, drawn[name], greedy[name]) for name in drawn}

    @torch.no_grad()
    def value(self, observation: Observation) -> Tensor:
        features = self._features(observation)
        choice, action = self._parts(self.distribution.act(self.actor(features), observation.get(MASK))["action"])
        return self._in_reward_units(self._taken(self._values(features, action), choice))

    def _features(self, observation: Observation) -> Tensor:
        features: Tensor = self.critics.eval().encoder(self.inputs(observation))
        return features

    def _values(self, features: Tensor, action: Tensor | None) -> Tensor:
        return min_q_values(self.critics(features, action))

    def input_layers(self) -> list[tuple[Tensor, Update]]:
        actor = first_linear(self.actor)
        critics = [(first_linear(one)[:, : actor.shape[1]], self.updates[0]) for one in self.critics.members]
        return [*critics, (actor, self.updates[1])]

    def reward_size(self) -> float:
        return self.scale.typical_size(self.settings.least_unit(self.hyperparameters.counters))

    def explorer(self, streams: int, seed: int) -> Explorer:
        settings = self.settings
        actions = self.spaces.actions
        randomness = (settings.epsilons(), settings.random_steps(), settings.hold_weights())
        if actions.discrete and not actions.continuous:
            return epsilon_greedy(*randomness, actions.discrete, streams, seed, self._temperature)
        noise = (*settings.noise(), settings.action_noise_share)
        return ActionNoiseExplorer(*randomness, actions, streams, seed, self._temperature, *noise)

    def _temperature(self) -> float:
        """Returns the entropy temperature, in unscaled reward units."""
        return float(self.temperature()[0]) * self.scale.current_unit() if self.temperature else 0.0

    def final_warning(self, context: RunContext) -> str:
        """Tells if the policy presses against an end of its action range that is no bound of the environment's."""
        buffer, ours = context.buffer, self._actions.continuous
        if not (ours and (self.settings.action_low or self.settings.action_high) and buffer.transitions):
            return ""
        bounds = context.actions.continuous or ours
        slots = np.arange(max(buffer.oldest, buffer.end - _JUDGED_ROWS), buffer.end) % buffer.capacity
        actions = buffer.action[slots, -ours.size :]
        is_pressed = ((actions > _EDGE) & (ours.high < bounds.high)) | ((actions < -_EDGE) & (ours.low > bounds.low))
        if is_pressed.mean(0).max() < _PRESSED_SHARE:
            return ""
        return "The policy often acts at an end of action_low or action_high, so a wider range may do better."

    def observe(self, steps: Steps) -> None:
        self.inputs.observe(steps.observation)
        self.scale.observe(steps.reward, steps.flags)
        if self.limits:
            self.limits.observe(steps.reward, steps.flags)

    def prepare(self) -> None:
        """Publishes the normalisers. If the reward scale changes, the critics and the temperature follow it."""
        self.inputs.publish()
        if (sac := self._sac) and (final := sac.final_target_entropy_per_element) is not None:
            left = min(max(0, 3 * self.hyperparameters["learning_rate"] / sac.learning_rate - 0.5), 1)
            self.hyperparameters.adapt(_TARGET_ENTROPY, final + left * (sac.target_entropy_per_element - final))
        if self.limits:
            self.limits.publish()
        if (factor := self.scale.publish(self.settings.least_unit(self.hyperparameters.counters))) != 1:
            self.critics.scale_outputs(factor)
            if self.target_critics:
                self.target_critics.scale_outputs(factor)
            if self.temperature and self._sac and self._sac.learn_temperature:
                self.temperature.scale(factor)
