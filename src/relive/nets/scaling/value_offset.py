"""Reward centring (Naik et al., 2024), in a form that stays exact when episodes terminate."""

import torch
from torch import Tensor, nn

_RATE = 0.01  # of the way to the best offset, in one update
_HORIZON_RATE = 0.05
_LONGEST_HORIZON = 1000


class ValueOffset(nn.Module):
    """A constant, in reward units, that is part of every Q-value. The network learns only what is left.

    A large common part would otherwise drown the small differences between actions. As in relative value iteration,
    it moves so that the network's TD targets average 0.
    """

    value: Tensor
    fading: Tensor
    is_moved_by_loss = True  # so on a GPU, the device's copy is the true one

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("value", torch.zeros(1))
        self.register_buffer("fading", torch.ones(1))  # the running mean of 1 - discount

    def forward(self, reward: Tensor, discount: Tensor) -> Tensor:
        """Returns the rewards, [batch], whose Q-values are the true ones less the offset."""
        return reward - self.value * (1 - discount)

    @torch.no_grad()
    def follow(self, target: Tensor, discount: Tensor, weight: Tensor | None) -> None:
        """Takes one step on a batch of the network's TD targets, in reward units."""
        shares = 1 / len(target) if weight is None else weight / weight.sum().clamp(min=1e-6)
        fading = self.fading + _HORIZON_RATE * (((1 - discount) * shares).sum() - self.fading)
        self.value.copy_(self.value + _RATE * (target * shares).sum() / fading.clamp(min=1 / _LONGEST_HORIZON))
        self.fading.copy_(fading)

    @torch.no_grad()
    def rescale(self, factor: float) -> None:
        """Follows a change of γ that multiplies the mean of 1 - discount by `factor`. The mean reward is unchanged."""
        self.value.div_(factor)
        self.fading.mul_(factor)
