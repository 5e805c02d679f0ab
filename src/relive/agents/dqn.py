"""Deep Q-learning (Mnih et al., 2015). Its variants are settings."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from relive import references
from relive.agents.dqn_settings import DQN
from relive.agents.exploration import EpsilonGreedy
from relive.agents.extra_loss import ExtraLoss
from relive.agents.protocol import declare_update
from relive.engine.update import Update
from relive.envs.spaces import Spaces
from relive.errors import ReliveError
from relive.experience import Batch, Steps
from relive.nets.custom import Custom, copied
from relive.nets.dense import Join, ValueHead, dense_layers
from relive.nets.inputs import Inputs
from relive.nets.scales import RewardScale
from relive.ops.losses import huber_loss, squared_loss, td_error
from relive.ops.targets import double_q_target, pick, q_target


class QLearner:
    def __init__(self, settings: DQN, spaces: Spaces) -> None:
        self.settings, self.spaces = settings, spaces
        self.inputs = Inputs(spaces.fields, settings.normalize_observations)
        self.scale = RewardScale(settings.reward_clip, settings.normalize_rewards)
        self.online = _q_network(settings, spaces, self.inputs)
        self.target = copied(self.online).eval()
        self.networks: nn.Module = nn.ModuleDict(
            {"inputs": self.inputs, "scale": self.scale, "online": self.online, "target": self.target}
        )
        self.updates: Sequence[Update] = [declare_update(settings, self.loss, self.online, self.target)]
        extra_loss = references.resolve(settings.extra_loss, "extra_loss")
        self.extra_loss = None if extra_loss is None else ExtraLoss(extra_loss, self.online, spaces.fields)

    def loss(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        settings = self.settings
        observation, next_observation = self.inputs(batch.observation), self.inputs(batch.next_observation)
        reward = self.scale(batch.reward)

        with torch.no_grad():
            next_values = self.target(next_observation)
            if settings.double:
                target = double_q_target(reward, batch.discount, self.online.eval()(next_observation), next_values)
            else:
                target = q_target(reward, batch.discount, next_values)

        values = self.online.train()(observation)
        error = td_error(pick(values, batch.action), target)
        losses = huber_loss(error, settings.huber_delta) if settings.loss == "huber" else squared_loss(error)

        metrics = {"target": self.scale.undo(target), "td_error": self.scale.undo(error)}
        if self.extra_loss:
            terms = self.extra_loss(Batch(observation, batch.action, reward, batch.discount, next_observation), values)
            losses, metrics = sum(terms.values(), losses), metrics | terms
        return losses, metrics

    @torch.no_grad()
    def act(self, observation: dict[str, Tensor]) -> dict[str, Tensor]:
        values = self.online.eval()(self.inputs(observation))
        return {"action": values.argmax(1), "values": self.scale.undo(values)}

    def explorer(self, streams: int, seed: int) -> EpsilonGreedy:
        settings = self.settings
        holds = [steps**-settings.hold_exponent for steps in range(1, settings.hold_max_steps + 1)]
        warmup_steps = settings.warmup_steps or 0
        return EpsilonGreedy(settings.epsilons(), warmup_steps, holds, self.spaces.actions.count, streams, seed)

    def observe(self, steps: Steps) -> None:
        self.inputs.observe(steps.observation)
        self.scale.observe(steps.reward, steps.flags)

    def prepare(self) -> None:
        self.inputs.publish()
        factor = self.scale.publish()
        if factor != 1:  # a user's whole network has no head of ours, and has to learn the new unit
            for head in self.networks.modules():
                if isinstance(head, ValueHead):
                    head.scale_outputs(factor)


def _q_network(settings: DQN, spaces: Spaces, inputs: Inputs) -> nn.Module:
    rng, actions = np.random.default_rng(0), spaces.actions.count
    example = inputs({field.name: torch.from_numpy(field.examples(3, rng)) for field in spaces.fields})
    known = {"observation_space": spaces.observation_space, "action_space": spaces.action_space, "actions": actions}

    if settings.network is not None:
        whole = Custom(settings.network, "network", spaces.fields, **known)
        if (width := whole.output_width(example)) != actions:
            raise ReliveError(f"network gives {width} values, but there are {actions} actions. Give one for each.")
        return whole

    network = nn.Sequential()
    if settings.encoder is None:
        network.add_module("encoder", Join())
        features = network(example).shape[1]
    else:
        network.add_module("encoder", encoder := Custom(settings.encoder, "encoder", spaces.fields, **known))
        features = encoder.output_width(example)
    network.add_module("dense", dense_layers(features, settings.hidden, settings.activation, settings.layer_norm))
    network.add_module("head", ValueHead((features, *settings.hidden)[-1], actions, settings.dueling))
    return network
