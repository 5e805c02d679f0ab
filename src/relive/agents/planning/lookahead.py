"""Fitted value iteration through a learned model: it learns what states are worth, and tries each action's step."""

import torch
from torch import Tensor, nn

from relive.agents.auxiliary.dynamics.dyna import Advance
from relive.agents.base import PRIORITY, Agent, Losses, Observation
from relive.agents.planning.settings import Lookahead
from relive.agents.torso import dense_for, encoder_for, inputs_for
from relive.core.observation_spec import MASK
from relive.core.types import Batch, Steps
from relive.envs.spaces import Spaces
from relive.exploration.base import Explorer
from relive.exploration.epsilon_greedy import EpsilonGreedy
from relive.nets.heads import ValueHead
from relive.nets.inputs import Inputs
from relive.nets.scaling.normalization import RewardNormalizer, ValueLimits
from relive.nets.user_module import copied
from relive.ops.losses import squared_loss, td_error
from relive.ops.td_targets import gather_action, masked_argmax


class LookaheadAgent(Agent):
    """Learns state values, and acts by one step of lookahead in a learned model."""

    settings: Lookahead
    inputs: Inputs
    advance: Advance  # the model's, which CompositeAgent gives it

    def __init__(self, settings: Lookahead, spaces: Spaces) -> None:
        super().__init__(settings, spaces)
        self._actions = spaces.actions.count
        self.hyperparameters.freeze("gamma", "lookahead's acting graph holds it")
        self.inputs = inputs_for(settings, spaces)
        self.scale = RewardNormalizer(settings.reward_clip, settings.normalize_rewards)
        self.limits = ValueLimits(settings.gamma, settings.reward_clip) if settings.clamp_targets else None
        encoder, features = encoder_for(settings, spaces, self.inputs)
        dense, width = dense_for(settings, spaces, features, settings.hidden)
        self.online = nn.Sequential(encoder, dense, ValueHead(width, 1, dueling=False))
        self.target = copied(self.online).eval()
        names = ("inputs", "scale", "limits", "online", "target")
        parts = {name: part for name in names if (part := getattr(self, name)) is not None}
        self.networks = nn.ModuleDict(parts)
        self.updates = [self.declare_update(self.loss, self.online, self.target)]

    def loss(self, batch: Batch) -> Losses:
        """Returns the value loss. Only the batch's observations are used, as the model gives their successors."""
        td_targets = self._td_targets(self.target, batch.observation)
        target = gather_action(td_targets, masked_argmax(td_targets, batch.observation.get(MASK)))
        error = td_error(self.online.train()(self.inputs(batch.observation)).squeeze(1), target)
        metrics = {"target": self.scale.undo(target), "td_error": self.scale.undo(error.detach())}
        if batch.weight is None:
            return squared_loss(error), metrics
        return squared_loss(error) * batch.weight, metrics | {PRIORITY: error.detach().abs()}

    @torch.no_grad()
    def _td_targets(self, network: nn.Module, observation: Observation) -> Tensor:
        """Returns each action's predicted reward plus the discounted value of where it leads, [batch, actions]."""
        first = next(iter(observation.values()))
        each = {
            name: values.unsqueeze(1).expand(-1, self._actions, *values.shape[1:]).flatten(0, 1)
            for name, values in observation.items()
        }
        actions = torch.arange(self._actions, device=first.device).expand(len(first), -1).flatten()
        next_observation, reward, ending = self.advance(each, actions, False)
        value = network(self.inputs(next_observation)).squeeze(1)
        value = self.limits(value, self.scale) if self.limits else value
        td_targets: Tensor = self.scale(reward) + self.settings.gamma * (1 - ending) * value
        return td_targets.reshape(-1, self._actions)

    def act(self, observation: Observation) -> dict[str, Tensor]:
        td_targets = self._td_targets(self.online.eval(), observation)
        return {"action": masked_argmax(td_targets, observation.get(MASK)), "values": self.scale.undo(td_targets)}

    @torch.no_grad()
    def value(self, observation: Observation) -> Tensor:
        return self.scale.undo(self.online.eval()(self.inputs(observation)).squeeze(1))

    def explorer(self, streams: int, seed: int) -> Explorer:
        settings = self.settings
        randomness = (settings.epsilons(), settings.random_steps(), settings.hold_weights())
        return EpsilonGreedy(*randomness, self._actions, streams, seed)

    def observe(self, steps: Steps) -> None:
        self.inputs.observe(steps.observation)
        self.scale.observe(steps.reward, steps.flags)
        if self.limits:
            self.limits.observe(steps.reward, steps.flags)

    def prepare(self) -> None:
        self.inputs.publish()
        if self.limits:
            self.limits.publish()
        if (factor := self.scale.publish()) != 1:
            for head in self.networks.modules():
                if isinstance(head, ValueHead):
                    head.scale_outputs(factor)
