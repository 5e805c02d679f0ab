"""Deep Q-learning (Mnih et al., 2015). Its variants are settings."""

import dataclasses
from typing import assert_never

import torch
from torch import Tensor, nn

from relive.agents.base import PRIORITY, Agent, Losses, Observation, greedy_value
from relive.agents.dqn.extra_loss import ExtraLoss
from relive.agents.dqn.heads import CategoricalQ, QHead, QuantileQ
from relive.agents.dqn.networks import QNetwork, q_network
from relive.agents.dqn.settings import DQN
from relive.agents.torso import branches_for, inputs_for
from relive.core import import_paths
from relive.core.observation_spec import MASK
from relive.core.types import Batch, State, Steps
from relive.engine.update import Update
from relive.envs.spaces import Spaces
from relive.exploration.base import Explorer
from relive.exploration.boltzmann import Boltzmann
from relive.exploration.branching import epsilon_greedy
from relive.nets.categorical_support import Support
from relive.nets.heads import ValueHead
from relive.nets.inputs import Inputs
from relive.nets.mlp import first_linear
from relive.nets.noisy import NoisyLinear, noise
from relive.nets.scaling.normalization import RewardNormalizer, ValueLimits
from relive.nets.scaling.value_offset import ValueOffset
from relive.nets.td_variance import TDVariance
from relive.nets.user_module import copied
from relive.ops.losses import huber_loss, squared_loss, td_error
from relive.ops.td_targets import expected_value

NOISY_POLICY_EPSILON = 0.01  # a saved policy has no noise, so it explores with this


class ScalarQ:
    """The plain `QHead`: one Q-value for each action."""

    def __init__(self, settings: DQN) -> None:
        self._delta = settings.huber_delta if settings.loss == "huber" else None

    def taus(self, like: Tensor, are_drawn: bool) -> Tensor | None:
        return None

    def estimate(self, outputs: Tensor) -> Tensor:
        return outputs

    def mean(self, estimate: Tensor) -> Tensor:
        return estimate

    def loss(
        self, outputs: Tensor, at: Tensor | None, reward: Tensor, discount: Tensor, next_q_values: Tensor
    ) -> Tensor:
        error = td_error(outputs, reward + discount * next_q_values)
        return huber_loss(error, self._delta) if self._delta else squared_loss(error)


class DQNAgent(Agent):
    """DQN, with double, dueling, noisy, distributional, Munchausen and conservative variants."""

    settings: DQN
    inputs: Inputs

    def __init__(self, settings: DQN, spaces: Spaces) -> None:
        super().__init__(settings, spaces)
        self.inputs = inputs_for(settings, spaces)
        self.scale = RewardNormalizer(settings.reward_clip, settings.normalize_rewards)
        self.online = q_network(settings, spaces, self.inputs)
        self.variance: TDVariance | None = None
        if settings.weight_by_variance and isinstance(self.online, QNetwork):
            self.variance = self.online.variance = TDVariance(self.online.head.features, branches_for(settings, spaces))
            self.spare = [self.variance]
        self.target = copied(self.online).eval()
        self.networks = nn.ModuleDict(
            {"inputs": self.inputs, "scale": self.scale, "online": self.online, "target": self.target}
        )
        self.branches = branches_for(settings, spaces)
        self.networks.add_module("branches", self.branches)
        self.head: QHead = ScalarQ(settings) if settings.head == "scalar" else QuantileQ(settings)
        self.support: Support | None = None
        if settings.head == "categorical":
            ends = (settings.value_min, settings.value_max)
            self.support = Support(settings.atoms, *ends, settings.gamma, settings.reward_clip)
            self.networks.add_module("support", self.support)
            self.gamma.listeners.append(self.support.set_gamma)
            self.head = CategoricalQ(self.support, self.scale)
        self.limits = ValueLimits(settings.gamma, settings.reward_clip) if settings.clamp_targets else None
        if self.limits:
            self.networks.add_module("limits", self.limits)
            self.gamma.listeners.append(self.limits.set_gamma)
        self.offset = ValueOffset() if settings.center_rewards else None
        if self.offset:
            self.networks.add_module("offset", self.offset)
        self._noisy = [layer for layer in self.networks.modules() if isinstance(layer, NoisyLinear)]
        self._heads = [head for head in self.networks.modules() if isinstance(head, ValueHead)]
        self.least_epsilon = NOISY_POLICY_EPSILON if self._noisy and settings.exploration == "epsilon" else 0.0

        self.updates = [self.declare_update(self.loss, self.online, self.target)]
        if settings.conservatism:
            self.hyperparameters.declare_graph_input("conservatism", settings.conservatism)
        extra_loss = import_paths.resolve(settings.extra_loss, "extra_loss")
        self.extra_loss = (
            None if extra_loss is None else ExtraLoss(extra_loss, self.online, self._values, spaces.obs_spec)
        )

    def loss(self, batch: Batch) -> Losses:
        head = self.head
        action = batch.action
        discount = batch.discount
        observation = self.inputs(batch.observation)
        next_observation = self.inputs(batch.next_observation)
        reward = self.scale(self.offset(batch.reward, discount) if self.offset else batch.reward)
        scaled = dataclasses.replace(batch, observation=observation, reward=reward, next_observation=next_observation)

        with noise(self._noisy):
            reward, next_q_values = self._td_target(scaled)
            taus = head.taus(reward, are_drawn=True)
            if isinstance(online := self.online.train(), QNetwork):
                outputs, features = online.with_features(observation, taus)
            else:
                outputs = self.online(observation, taus)
        taken = self.branches.gather(outputs, action)
        losses = head.loss(taken, taus, reward, discount, next_q_values)

        target = reward + discount * head.mean(next_q_values)
        error = td_error(head.mean(head.estimate(taken.detach())), target)
        metrics = {"target": self._in_reward_units(target), "td_error": self.scale.undo(error)}
        if self.offset:
            self.offset.follow(self.scale.undo(target), discount, batch.weight)
        if self.variance:
            losses = self.variance.weighted(losses, error, features, action)
        if batch.weight is not None:
            metrics[PRIORITY] = losses.detach() if self.settings.priority_by == "loss" else error.abs()
        if self.settings.conservatism:
            # CQL (Kumar et al., 2020): the log-sum-exp of the legal Q-values, less the taken action's.
            _, log_policy = self.branches.soft_policy(head.mean(head.estimate(outputs)), observation.get(MASK), 1.0)
            penalty = -self.branches.gather(log_policy, action)
            losses = losses + batch.hyperparameters["conservatism"] * penalty
            metrics = metrics | {"conservative_gap": penalty}
        if batch.weight is not None:
            losses = losses * batch.weight
        if self.extra_loss:
            terms = self.extra_loss(scaled, head.mean(head.estimate(outputs)))
            losses = sum(terms.values(), losses)
            metrics = metrics | terms
        return losses, metrics

    @torch.no_grad()
    def _td_target(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Returns the TD target's two parts: the reward, and the target network's estimate of the next Q-value."""
        settings = self.settings
        head = self.head
        mask = batch.next_observation.get(MASK)
        taus = head.taus(batch.reward, are_drawn=True)
        estimates = head.estimate(self.target(batch.next_observation, taus))
        if settings.double:  # one network picks the action and the other prices it (van Hasselt et al., 2016)
            values = self._values(self.online.eval(), batch.next_observation)
        elif settings.head == "implicit":  # picking by the quantile levels that were drawn would favour the lucky draws
            values = self._values(self.target, batch.next_observation)
        else:
            values = head.mean(estimates)
        if not settings.munchausen:
            best = self.branches.gather(estimates, self.branches.argmax(values, mask))
            return batch.reward, self.limits(best, self.scale) if self.limits else best

        temperature = settings.munchausen_temperature
        policy, scaled_logs = self.branches.soft_policy(values, mask, temperature)
        _, before = self.branches.soft_policy(
            self._values(self.target, batch.observation), batch.observation.get(MASK), temperature
        )
        # Munchausen RL (Vieillard et al., 2020) adds the action's clipped, scaled log-probability to its reward.
        bonus = settings.munchausen_alpha * self.branches.gather(before, batch.action).clamp(
            -settings.munchausen_clip, 0
        )
        return batch.reward + bonus - batch.discount * expected_value(scaled_logs, policy), expected_value(
            estimates, policy
        )

    def _values(self, network: nn.Module, observation: Observation) -> Tensor:
        taus = self.head.taus(next(iter(observation.values())), are_drawn=False)
        return self.head.mean(self.head.estimate(network(observation, taus)))

    def _in_reward_units(self, values: Tensor) -> Tensor:
        return self.scale.undo(values) + self.offset.value if self.offset else self.scale.undo(values)

    @torch.no_grad()
    def act(self, observation: Observation) -> dict[str, Tensor]:
        values = self._values(self.online.eval(), self.inputs(observation))
        action = self.branches.argmax(values, observation.get(MASK))
        return {"action": action, "values": self._in_reward_units(self.branches.deviations(values, action))}

    def explore(self, observation: Observation) -> dict[str, Tensor]:
        with noise(self._noisy):
            outputs = self.act(observation)
        if limit := self.settings.epsilon_max_regret:
            regrets = self.scale(greedy_value(outputs).unsqueeze(1) - outputs["values"])
            outputs["acceptance"] = limit / regrets.clamp(min=limit)
        return outputs

    def input_layers(self) -> list[tuple[Tensor, Update]]:
        return [(first_linear(self.online.get_submodule("dense")), self.updates[0])]

    def reward_size(self) -> float:
        return self.scale.typical_size(self.settings.least_unit(self.hyperparameters.counters))

    def explorer(self, streams: int, seed: int) -> Explorer:
        settings = self.settings
        actions = self.spaces.actions.discrete
        assert actions
        warmup_steps = settings.random_steps()
        if settings.exploration == "boltzmann":
            return Boltzmann(settings.temperatures(), self.scale.current_unit, warmup_steps, actions, seed)
        if settings.exploration != "epsilon":
            assert_never(settings.exploration)
        return epsilon_greedy(settings.epsilons(), warmup_steps, settings.hold_weights(), actions, streams, seed)

    def observe(self, steps: Steps) -> None:
        self.inputs.observe(steps.observation)
        self.scale.observe(steps.reward, steps.flags)
        if self.limits:
            self.limits.observe(steps.reward, steps.flags)
        if self.support:
            self.support.observe(steps)

    def prepare(self) -> None:
        """Publishes the normalisers.

        If the reward scale changes the heads follow it; a user's network must learn it.
        """
        self.inputs.publish()
        if self.limits:
            self.limits.publish()
        factor = self.scale.publish(self.settings.least_unit(self.hyperparameters.counters))
        if self.support:
            bonus = self.settings.munchausen * self.settings.munchausen_clip * self.scale.current_unit()
            if mixture := self.support.publish(margin=bonus):
                for head in self._heads:
                    head.mix_outputs(*mixture)
        elif factor != 1:
            for head in self._heads:
                head.scale_outputs(factor)

    def diagnostics(self) -> dict[str, float]:
        layers = [layer for layer in self.online.modules() if isinstance(layer, NoisyLinear)]
        diagnostics = {f"snr_layer_{number}": layer.signal_to_noise() for number, layer in enumerate(layers, 1)}
        return diagnostics | (self.support.ends() if self.support else {})

    def state_dict(self) -> State:
        return {"sums": self.support.sums} if self.support else {}

    def load_state_dict(self, state: State) -> None:
        if self.support:
            self.support.sums = state["sums"].copy()
