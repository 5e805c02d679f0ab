"""Fully connected layers."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor, nn

from relive.core.errors import ReliveError
from relive.core.hardware import usable_memory_bytes

MakeLinear = Callable[[int, int], nn.Module]

_BYTES_PER_WEIGHT = 32  # with its target, gradient, moments and saved copies
_BATCH_NORM: dict[str, Any] = {"momentum": 0.01, "eps": 1e-3}  # CrossQ's
ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "leaky_relu": nn.LeakyReLU,
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "tanh": nn.Tanh,
    "none": nn.Identity,
}


def dense_layers(
    features: int, hidden: Sequence[int], activation: str, layer_norm: bool, linear: MakeLinear
) -> nn.Sequential:
    """Returns an MLP with these hidden widths, each layer followed by any layer norm and the activation."""
    check_size(features, hidden, f"hidden={list(hidden)}")
    layers = nn.Sequential()
    for width in hidden:
        layers.append(linear(features, width))
        if layer_norm:
            layers.append(nn.LayerNorm(width))
        layers.append(ACTIVATIONS[activation]())
        features = width
    return layers


def batch_normed_layers(features: int, hidden: Sequence[int], activation: str) -> nn.Sequential:
    """Returns CrossQ's MLP, with batch norm on its input and after each activation."""
    check_size(features, hidden, f"hidden={list(hidden)}")
    layers = nn.Sequential(nn.BatchNorm1d(features, **_BATCH_NORM))
    for inputs, width in itertools.pairwise([features, *hidden]):
        layers.extend([nn.Linear(inputs, width), ACTIVATIONS[activation](), nn.BatchNorm1d(width, **_BATCH_NORM)])
    return layers


def check_size(features: int, hidden: Sequence[int], cause: str) -> None:
    """Raises ReliveError, naming `cause`, if such an MLP would not fit in memory."""
    weights = sum(inputs * outputs for inputs, outputs in itertools.pairwise([features, *hidden]))
    if weights * _BYTES_PER_WEIGHT > usable_memory_bytes():
        raise ReliveError(f"{cause} makes {weights:,} weights, too many for memory. Use smaller layers.")


def first_linear(network: nn.Module) -> Tensor:
    """Returns the weights, [outputs, inputs], of a network's first linear layer."""
    return next(layer.weight for layer in network.modules() if isinstance(layer, nn.Linear))
