"""Fully connected layers and the heads that turn features into action values."""

import itertools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from relive.errors import ReliveError
from relive.hardware import usable_memory_bytes

_BYTES_PER_WEIGHT = 32  # with its target, gradient, moments and saved copies
ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "leaky_relu": nn.LeakyReLU,
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "tanh": nn.Tanh,
    "none": nn.Identity,
}


class Join(nn.Module):
    """All the fields of an observation, side by side."""

    def forward(self, fields: dict[str, Tensor]) -> Tensor:
        flat = [values.reshape(len(values), -1) for values in fields.values()]
        return flat[0] if len(flat) == 1 else torch.cat(flat, 1)


def dense_layers(features: int, hidden: Sequence[int], activation: str, layer_norm: bool) -> nn.Sequential:
    weights = sum(inputs * outputs for inputs, outputs in itertools.pairwise([features, *hidden]))
    if weights * _BYTES_PER_WEIGHT > usable_memory_bytes():
        raise ReliveError(f"hidden={list(hidden)} makes {weights:,} weights, too many for memory. Use smaller layers.")
    layers = nn.Sequential()
    for width in hidden:
        layers.append(nn.Linear(features, width))
        if layer_norm:
            layers.append(nn.LayerNorm(width))
        layers.append(ACTIVATIONS[activation]())
        features = width
    return layers


class ValueHead(nn.Module):
    """One value for each action. If dueling, a state's value plus centred advantages (Wang et al., 2016)."""

    def __init__(self, features: int, actions: int, dueling: bool) -> None:
        super().__init__()
        self.dueling = dueling
        self.linear = nn.Linear(features, actions + dueling)

    def forward(self, features: Tensor) -> Tensor:
        outputs: Tensor = self.linear(features)
        if not self.dueling:
            return outputs
        value, advantage = outputs.split([1, outputs.shape[1] - 1], 1)
        centred: Tensor = advantage + (value - advantage.mean(1, keepdim=True))
        return centred

    @torch.no_grad()
    def scale_outputs(self, factor: float) -> None:
        for parameter in self.parameters():
            parameter.mul_(factor)
