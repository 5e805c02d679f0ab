"""Makes an agent of the three methods that a user's Algorithm has."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from relive.agents.base import PRIORITY, Agent, Losses, Observation
from relive.agents.custom.settings import Algorithm
from relive.agents.torso import encoder_for, inputs_for
from relive.core.errors import ReliveError
from relive.core.observation_spec import MASK
from relive.core.types import Batch, Steps
from relive.envs.spaces import Spaces
from relive.exploration.action_noise import ActionNoiseExplorer
from relive.exploration.base import Explorer
from relive.exploration.epsilon_greedy import EpsilonGreedy
from relive.nets.inputs import Inputs
from relive.nets.scaling.normalization import RewardNormalizer
from relive.nets.user_module import copied
from relive.ops.sampling import unsquashed
from relive.ops.td_targets import gather_action, masked_argmax


@dataclass(frozen=True)
class EncodedBatch:
    """What `Algorithm.losses` is given."""

    observation: Tensor
    action: Tensor
    reward: Tensor
    discount: Tensor
    next_observation: Tensor
    mask: Tensor | None
    next_mask: Tensor | None


class CustomAgent(Agent):
    """Runs a user's `Algorithm`, and gives it normalisers, an encoder, target networks and exploration."""

    settings: Algorithm
    inputs: Inputs

    def __init__(self, settings: Algorithm, spaces: Spaces) -> None:
        super().__init__(settings, spaces)
        self._name = type(settings).__name__
        self.inputs = inputs_for(settings, spaces)
        self.scale = RewardNormalizer(settings.reward_clip, settings.normalize_rewards)
        encoder, features = encoder_for(settings, spaces, self.inputs)
        self._width = spaces.actions.width
        own = settings.networks(features, self._width)
        if not (own and isinstance(own, dict) and all(map(_is_named_module, own, own.values()))):
            raise ReliveError(f'{self._name}.networks must return modules by name, as in {{"q": nn.Linear(4, 2)}}.')

        # Only the first network's loss trains the encoder, as only the critics' does in an actor-critic.
        trained = [nn.ModuleList([module] if place else [module, encoder]) for place, module in enumerate(own.values())]
        self._trained = nn.ModuleList(trained)
        self._targets = copied(nn.ModuleList(trained)).eval()
        self._targets.requires_grad_(False)
        self.networks = nn.ModuleDict(
            {"inputs": self.inputs, "scale": self.scale, "online": self._trained, "target": self._targets}
        )
        targets: list[Any] = list(self._targets)
        self._encoder = encoder
        self._target_encoder = targets[0][1]
        self._online = SimpleNamespace(**own)
        self._target = SimpleNamespace(**{name: target[0] for name, target in zip(own, targets, strict=True)})
        self.updates = [
            dataclasses.replace(
                self.declare_update(functools.partial(self._loss, name, not place), trained[place], target),
                prefix=f"{name}_" if place else "",
            )
            for place, (name, target) in enumerate(zip(own, targets, strict=True))
        ]

    def _loss(self, name: str, is_first: bool, batch: Batch) -> Losses:
        self._trained.train()
        with torch.no_grad():
            next_features = self._target_encoder(self.inputs(batch.next_observation))
        features = self._encoder(self.inputs(batch.observation))
        reward = self.scale(batch.reward)
        masks = (self._mask(batch.observation, features), self._mask(batch.next_observation, features))
        given = EncodedBatch(features, batch.action, reward, batch.discount, next_features, *masks)
        entries = self.settings.losses(self._online, self._target, given)
        if not (isinstance(entries, dict) and name in entries and all(map(torch.is_tensor, entries.values()))):
            raise ReliveError(f'{self._name}.losses must return tensors by name, with one for "{name}".')
        losses = self._checked(entries[name], reward.shape, f'losses["{name}"]', "one for each sample")
        if not losses.requires_grad:
            raise ReliveError(f'{self._name}.losses["{name}"] has no gradient. Compute it from online.{name}.')
        if not is_first:
            return losses, {}
        metrics = {f"own_{key}": value.detach() for key, value in entries.items() if key not in vars(self._online)}
        if batch.weight is None:
            return losses, metrics
        return losses * batch.weight, metrics | {PRIORITY: losses.detach().abs().sqrt()}

    def _mask(self, observation: Observation, features: Tensor) -> Tensor | None:
        if MASK in observation or self.settings.continuous:
            return observation.get(MASK)
        return torch.ones(len(features), self._width, dtype=torch.bool, device=features.device)

    def _checked(self, result: Any, shape: Sequence[int], source: str, meaning: str) -> Tensor:
        if not isinstance(result, Tensor) or result.shape != tuple(shape):
            found = f"has shape {list(result.shape)}" if isinstance(result, Tensor) else "is no tensor"
            raise ReliveError(f"{self._name}.{source} {found}. It must have shape {list(shape)}: {meaning}.")
        return result

    @torch.no_grad()
    def act(self, observation: Observation) -> dict[str, Tensor]:
        self._trained.eval()
        features = self._encoder(self.inputs(observation))
        outputs = self.settings.act(self._online, features)
        outputs = self._checked(outputs, (len(features), self._width), "act", "a row for each observation")
        if not self.settings.continuous:
            return {"action": masked_argmax(outputs, observation.get(MASK)), "values": self.scale.undo(outputs)}
        return {"action": outputs.clamp(-1, 1), "center": unsquashed(outputs), "spread": torch.zeros_like(outputs)}

    def value(self, observation: Observation) -> Tensor:
        """Returns the greedy action's Q-value, or NaN, which is not logged, for continuous actions."""
        outputs = self.act(observation)
        return (
            gather_action(outputs["values"], outputs["action"])
            if "values" in outputs
            else outputs["action"][:, 0] * torch.nan
        )

    def explorer(self, streams: int, seed: int) -> Explorer:
        settings = self.settings
        actions = self.spaces.actions
        randomness = (settings.epsilons(), settings.random_steps(), settings.hold_weights())
        if settings.continuous:
            noise = ((0.0,), settings.action_noise_sigma, settings.action_noise_share)
            return ActionNoiseExplorer(*randomness, actions, streams, seed, float, *noise)
        return EpsilonGreedy(*randomness, actions.count, streams, seed)

    def observe(self, steps: Steps) -> None:
        self.inputs.observe(steps.observation)
        self.scale.observe(steps.reward, steps.flags)

    def prepare(self) -> None:
        self.inputs.publish()
        self.scale.publish()


def _is_named_module(name: Any, module: Any) -> bool:
    return isinstance(name, str) and name.isidentifier() and isinstance(module, nn.Module)
