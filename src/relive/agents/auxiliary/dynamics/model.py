"""A learned dynamics model: from an observation and an action to the next observation, reward and termination."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from relive.agents.auxiliary.base import Auxiliary
from relive.agents.auxiliary.dynamics.data_range import survey
from relive.agents.auxiliary.dynamics.settings import ModelSettings
from relive.agents.auxiliary.files import ModelFile
from relive.agents.base import Losses, Observation, RunContext
from relive.agents.torso import example_inputs, known_to_users, plain_encoder
from relive.core.observation_spec import ACTION, MASK, PAST_ACTIONS
from relive.core.run_dir import RunFolder
from relive.core.schedules import Schedule
from relive.core.types import Arrays, Batch, Field, Steps
from relive.engine.dynamic_batch import portable_graph
from relive.engine.executors import Engine
from relive.engine.optimizers import Adam
from relive.engine.update import Update
from relive.envs.spaces import Spaces
from relive.nets.categories import action_encoder
from relive.nets.heads import precisely
from relive.nets.inputs import Inputs
from relive.nets.mlp import check_size, dense_layers
from relive.nets.prediction_heads import Bits, Categories, Forecast, Numbers
from relive.nets.scaling.target_normalizer import TargetNormalizer
from relive.nets.user_module import Custom
from relive.ops.losses import binary_cross_entropy, squared_loss

_RARE_END_LOGIT = -4.0


class Outcome(NamedTuple):
    """A batch of the model's predicted steps."""

    observation: Observation  # as it is seen
    reward: Tensor
    ending: Tensor  # the probability of termination


class _Layers(nn.Module):
    """The model's body, from an observation and an action to features."""

    def __init__(self, encoder: nn.Module, dense: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder
        self.dense = dense

    def forward(self, observation: Observation, action: Tensor) -> Tensor:
        features: Tensor = self.dense(torch.cat([self.encoder(observation).float(), action], 1))
        return features


class Dynamics(Auxiliary):
    """A one-step dynamics model. It is frozen unless given learning `rates`."""

    name = "model"

    def __init__(self, settings: ModelSettings, spaces: Spaces, rates: Schedule | None, every: int = 1) -> None:
        self.obs_spec = spaces.obs_spec
        self._settings = settings
        self._is_frozen = rates is None
        self._actions = spaces.actions
        self._graph: bytes | None = None
        self.inputs = Inputs(spaces.obs_spec, standardize=True)
        self.action = action_encoder(spaces.actions.stored_field, spaces.actions.branches)
        self._forecasts = {field.name: _forecast(field) for field in spaces.obs_spec.stored}
        self._widths = [*(one.width for one in self._forecasts.values()), 1, 1]
        self.reward = TargetNormalizer(1)
        if settings.model_reward_scale:
            self.reward.fix(settings.model_reward_scale)
        self.body, width = self._body(settings, spaces)
        check_size(width, [sum(self._widths)], "A model of this observation")
        self.head = nn.Linear(width, sum(self._widths))
        with torch.no_grad():
            self.head.weight.mul_(0.1)
            self.head.bias.zero_()[-1] = _RARE_END_LOGIT

        trained = nn.ModuleDict({"body": self.body, "head": self.head}).requires_grad_(rates is not None)
        scales = {"inputs": self.inputs, "action": self.action, "reward": self.reward}
        self.networks = nn.ModuleDict(scales | {"fields": nn.ModuleList(self._forecasts.values()), "layers": trained})
        if rates:
            rows = settings.model_batch_size
            self.updates = [Update(self.loss, trained, Adam(), rates, every=every, prefix="model_", own_rows=rows)]

    def _body(self, settings: ModelSettings, spaces: Spaces) -> tuple[nn.Module, int]:
        actions = spaces.actions.width
        example = example_inputs(spaces, self.inputs)
        if settings.model_network is not None:
            own = Custom(settings.model_network, "model_network", self.obs_spec.features, **known_to_users(spaces))
            return own, own.output_width(example, torch.zeros(3, actions))
        encoder = plain_encoder(self.obs_spec.features)
        features = encoder(example).shape[1] + actions
        dense = dense_layers(features, settings.model_hidden, "silu", False, nn.Linear)
        return _Layers(encoder, dense), (features, *settings.model_hidden)[-1]

    def _outputs(self, observation: Observation, action: Tensor, is_training: bool = False) -> list[Tensor]:
        features = self.body.train(is_training)(self.inputs(observation), self.action(action))
        return list(precisely(self.head, features).split_with_sizes(self._widths, 1))

    def loss(self, batch: Batch) -> Losses:
        *fields, reward, ending = self._outputs(batch.observation, batch.action, is_training=True)
        now = self.obs_spec.latest(batch.observation)
        then = self.obs_spec.latest(batch.next_observation)
        parts = zip(self._forecasts.items(), fields, strict=True)
        terms = {
            "model_observation_loss": torch.stack(
                [forecast.loss(outputs, now[name], then[name]) for (name, forecast), outputs in parts]
            ).sum(0),
            "model_reward_loss": squared_loss(reward - self.reward(batch.reward.unsqueeze(1))).squeeze(1),
            "model_ending_loss": binary_cross_entropy(ending.squeeze(1), (batch.discount == 0).float()),
        }
        return torch.stack(list(terms.values())).sum(0), {name: term.detach() for name, term in terms.items()}

    @torch.no_grad()
    def advance(self, observation: Observation, action: Tensor, is_drawn: bool) -> Outcome:
        """Categories are drawn by their probabilities, or else the likeliest is taken.

        Numbers are always their means.
        """
        *fields, reward, ending = self._outputs(observation, action)
        now = self.obs_spec.latest(observation)
        next_observation = {}
        for field, outputs in zip(self.obs_spec.stored, fields, strict=True):
            new = self._forecasts[field.name].outcome(outputs, now[field.name], is_drawn)
            next_observation[field.name] = self._pushed(field, observation[field.name], new)
        if self.obs_spec.masked:  # something is always legal
            next_observation[MASK] = next_observation[MASK] | (next_observation[MASK].float().sum(1, keepdim=True) == 0)
        if self.obs_spec.past_actions:
            next_observation[PAST_ACTIONS] = torch.cat([observation[PAST_ACTIONS][:, 1:], action.unsqueeze(1)], 1)
        return Outcome(next_observation, self.reward.undo(reward).squeeze(1), ending.sigmoid().squeeze(1))

    def _pushed(self, field: Field, stack: Tensor, new: Tensor) -> Tensor:
        if self.obs_spec.history == 1 or field.name == MASK:
            return new
        if field.is_image:
            return torch.cat([stack[..., field.shape[2] :], new], 3)
        return torch.cat([stack[:, 1:], new.unsqueeze(1)], 1)

    @torch.no_grad()
    def outlook(self, inputs: Observation) -> dict[str, Tensor]:
        """Returns each field's predicted mean or probabilities, as a saved model does.

        `inputs` holds the action too.
        """
        *fields, reward, ending = self._outputs(inputs, inputs[ACTION])
        now = self.obs_spec.latest(inputs)
        parts = zip(self._forecasts.items(), fields, strict=True)
        expected = {f"next/{name}": forecast.expected(outputs, now[name]) for (name, forecast), outputs in parts}
        return expected | {"reward": self.reward.undo(reward).squeeze(1), "ending": ending.sigmoid().squeeze(1)}

    def observe(self, steps: Steps) -> None:
        if not self._is_frozen:
            self.inputs.observe(steps.observation)

    def see(self, batch: Batch) -> None:
        now: dict[str, Any] = self.obs_spec.latest(batch.observation)
        for name, then in self.obs_spec.latest(batch.next_observation).items():
            if isinstance(forecast := self._forecasts[name], Numbers):
                forecast.observe(now[name], then)
        self.reward.observe(batch.reward)

    def prepare(self) -> None:
        if self._is_frozen:
            return
        self.inputs.publish()
        for forecast in self._forecasts.values():
            if isinstance(forecast, Numbers):
                forecast.spread.publish()
        if not self._settings.model_reward_scale:
            self.reward.publish()

    def graph(self, engine: Engine, weights: Arrays, prefix: str = "") -> bytes:
        """Returns `outlook` as ONNX, or nothing if it cannot be traced. The engine puts `prefix` before names."""

        def examples(rows: int) -> Arrays:
            rng = np.random.default_rng(rows)
            seen = {field.name: field.examples(rows, rng) for field in self.obs_spec.seen}
            masks = {MASK: np.ones_like(seen[MASK])} if self.obs_spec.masked else {}
            return seen | masks | {ACTION: self._actions.stored_field.examples(rows, rng)}

        if self._graph is None:
            try:
                self._graph = portable_graph(engine, self.outlook, examples, weights, prefix)
            except Exception:  # whoever needs the graph says so
                self._graph = b""
        return self._graph

    def save_artifacts(self, folder: RunFolder, context: RunContext) -> None:
        """Saves the model, unless it is frozen, and so has a file, or predicts latents, which need their run."""
        if context.buffer.transitions and not (self._is_frozen or context.settings.vae):
            weights = context.auxiliary_weights(self.name)
            graph = self.graph(context.engine, weights, f"{self.name}.")
            hidden = None if self._settings.model_network else self._settings.model_hidden
            ModelFile(context.spaces, hidden, weights, graph, survey(context.buffer)).save(folder.model)


def _forecast(field: Field) -> Forecast:
    return Categories(field) if field.counts else Bits(field, field.name == MASK) if field.binary else Numbers(field)
