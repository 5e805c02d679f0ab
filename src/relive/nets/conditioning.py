"""Ways to condition dense layers on a reward machine's state."""

import torch
from torch import Tensor, nn

from relive.core.types import Field


def joint_state(fields: tuple[Field, ...], inputs: dict[str, Tensor]) -> Tensor:
    """Returns the one-hot joint state, [batch, states], of these fields. The last element changes fastest."""
    parts = [
        part
        for field in fields
        for part in inputs[field.name][:, -sum(field.counts) :].split_with_sizes(list(field.counts), 1)
    ]
    joint = parts[0]
    for part in parts[1:]:
        joint = (joint.unsqueeze(2) * part.unsqueeze(1)).flatten(1)
    return joint


class StateFirst(nn.Module):
    """An encoder's features, after the joint logic state. Whatever is added to them later, that stays in front."""

    def __init__(self, encoder: nn.Module, fields: tuple[Field, ...]) -> None:
        super().__init__()
        self.encoder = encoder
        self._fields = fields

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        return torch.cat([joint_state(self._fields, inputs), self.encoder(inputs).float()], 1)


class ScaleShift(nn.Module):
    """The state scales and shifts each layer's features before their activation: FiLM (Perez et al., 2018)."""

    def __init__(self, layers: nn.Sequential, activation: type, widths: tuple[int, ...], states: int) -> None:
        super().__init__()
        self.layers = layers
        self._activation = activation
        self._states = states
        self.changes = nn.ParameterList(0.1 * torch.randn(states, 2 * width) for width in widths)

    def forward(self, features: Tensor) -> Tensor:
        state, features = features.split_with_sizes([self._states, features.shape[1] - self._states], 1)
        changes = iter(self.changes)
        for layer in self.layers:
            if isinstance(layer, self._activation):
                scale, shift = (state @ next(changes)).chunk(2, 1)
                features = features * (1 + scale) + shift
            features = layer(features)
        return features


class HeadChoice(nn.Module):
    """Gives each state a block of its own in the output, the others' being 0.

    A linear layer that follows has therefore separate weights, and a bias, for each state.
    """

    def __init__(self, layers: nn.Module, states: int) -> None:
        super().__init__()
        self.layers = layers
        self._states = states

    def forward(self, features: Tensor) -> Tensor:
        state, features = features.split_with_sizes([self._states, features.shape[1] - self._states], 1)
        return torch.cat([(state.unsqueeze(2) * self.layers(features).unsqueeze(1)).flatten(1), state], 1)
