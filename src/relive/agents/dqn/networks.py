"""Builds the Q-network from its settings."""

import functools

import torch
from torch import Tensor, nn

from relive.agents.dqn.settings import DQN
from relive.agents.torso import branches_for, dense_for, encoder_for, example_inputs, known_to_users
from relive.core.errors import ReliveError
from relive.core.observation_spec import MASK
from relive.envs.spaces import Spaces
from relive.nets.heads import ImplicitHead, ValueHead
from relive.nets.inputs import Inputs
from relive.nets.mlp import MakeLinear, dense_layers
from relive.nets.noisy import NoisyLinear
from relive.nets.user_module import Custom


class QNetwork(nn.Module):
    """An encoder, an MLP and a head, from an observation to Q-values or their distributions."""

    def __init__(self, encoder: nn.Module, dense: nn.Module, head: ValueHead) -> None:
        super().__init__()
        self.encoder = encoder
        self.dense = dense
        self.head = head

    def forward(self, observation: dict[str, Tensor], taus: Tensor | None = None) -> Tensor:
        return self.with_features(observation, taus)[0]

    def with_features(self, observation: dict[str, Tensor], taus: Tensor | None) -> tuple[Tensor, Tensor]:
        """Returns the outputs, and the features that the head read."""
        features = self.dense(self.encoder(observation))
        return self.head(features, observation.get(MASK), taus), features


class _OwnNetwork(Custom):
    """The user's whole Q-network."""

    def forward(self, fields: dict[str, Tensor], *taus: Tensor) -> Tensor:
        values: Tensor = super().forward(fields)
        return values.float() if getattr(values, "dtype", None) == torch.bfloat16 else values


def q_network(settings: DQN, spaces: Spaces, inputs: Inputs) -> nn.Module:
    """Returns the online Q-network."""
    actions = spaces.actions.count
    if settings.network is None:
        encoder, features = encoder_for(settings, spaces, inputs)
        return QNetwork(encoder, *_dense_and_head(settings, spaces, features))
    whole = _OwnNetwork(settings.network, "network", spaces.obs_spec.features, **known_to_users(spaces))
    if (width := whole.output_width(example_inputs(spaces, inputs))) != actions:
        raise ReliveError(f"network gives {width} values, but there are {actions} actions. Give one for each.")
    return whole


def _dense_and_head(settings: DQN, spaces: Spaces, features: int) -> tuple[nn.Module, ValueHead]:
    actions = branches_for(settings, spaces)
    linear: MakeLinear = nn.Linear
    if settings.noisy:
        is_factorized = settings.noise == "factorized"
        linear = functools.partial(NoisyLinear, is_factorized=is_factorized, sigma=settings.noise_sigma or 0.0)

    shared = settings.hidden[:-1] if settings.dueling_streams else settings.hidden
    dense, after_shared = dense_for(settings, spaces, features, shared, linear)
    own_layer = (after_shared, settings.hidden[-1:], settings.activation, settings.layer_norm, linear)
    stream = functools.partial(dense_layers, *own_layer) if settings.dueling_streams else None
    last = settings.hidden[-1] if stream else after_shared
    if settings.head == "implicit":
        return dense, ImplicitHead(last, actions, settings.dueling, None, linear, stream).embed_for(after_shared)
    width = {"categorical": settings.atoms, "quantile": settings.quantiles}.get(settings.head)
    return dense, ValueHead(last, actions, settings.dueling, width, linear, stream)
