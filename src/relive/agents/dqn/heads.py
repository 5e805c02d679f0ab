"""Distributional Q-value heads: C51, QR-DQN and IQN. agent.py has the scalar one."""

from typing import Protocol

import torch
from torch import Tensor

from relive.agents.dqn.settings import DQN
from relive.nets.categorical_support import Support
from relive.nets.scaling.normalization import RewardNormalizer
from relive.ops.distributional import categorical_projection, cross_entropy, quantile_loss


class QHead(Protocol):
    """What a Q-network's outputs for each action stand for, and their loss."""

    def taus(self, like: Tensor, are_drawn: bool) -> Tensor | None:
        """Returns the quantile levels for a batch `like` this, if any. Acting never draws them, so that it repeats."""

    def estimate(self, outputs: Tensor) -> Tensor:
        """Returns the outputs in a form in which those of several actions can be averaged."""

    def mean(self, estimate: Tensor) -> Tensor: ...

    def loss(
        self, outputs: Tensor, at: Tensor | None, reward: Tensor, discount: Tensor, next_q_values: Tensor
    ) -> Tensor:
        """Returns each sample's loss, from the taken action's outputs at the levels `at`, and the next estimate."""


class CategoricalQ:
    """Logits of evenly spaced returns: C51 (Bellemare et al., 2017)."""

    def __init__(self, support: Support, scale: RewardNormalizer) -> None:
        self._support = support
        self._scale = scale

    def taus(self, like: Tensor, are_drawn: bool) -> Tensor | None:
        return None

    def estimate(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(-1)

    def mean(self, estimate: Tensor) -> Tensor:
        return (estimate * self._scale.forward(self._support.atoms)).sum(-1)

    def loss(
        self, outputs: Tensor, at: Tensor | None, reward: Tensor, discount: Tensor, next_q_values: Tensor
    ) -> Tensor:
        atoms = self._scale.forward(self._support.atoms)
        returns = reward.unsqueeze(1) + discount.unsqueeze(1) * atoms
        return cross_entropy(outputs, categorical_projection(returns, next_q_values, atoms))


class QuantileQ:
    """Quantiles of the return: at even levels in QR-DQN, and at random ones in IQN (Dabney et al., 2018)."""

    def __init__(self, settings: DQN) -> None:
        self._count = settings.quantiles or 0
        self._kappa = settings.quantile_kappa
        self._is_implicit = settings.head == "implicit"

    def taus(self, like: Tensor, are_drawn: bool) -> Tensor | None:
        if self._is_implicit and are_drawn:
            return torch.rand(len(like), self._count, device=like.device)
        count = max(self._count, 32) if self._is_implicit else self._count
        return ((torch.arange(count, dtype=torch.float32, device=like.device) + 0.5) / count).unsqueeze(0)

    def estimate(self, outputs: Tensor) -> Tensor:
        return outputs

    def mean(self, estimate: Tensor) -> Tensor:
        return estimate.mean(-1)

    def loss(
        self, outputs: Tensor, at: Tensor | None, reward: Tensor, discount: Tensor, next_q_values: Tensor
    ) -> Tensor:
        assert at is not None
        return quantile_loss(outputs, at, reward.unsqueeze(1) + discount.unsqueeze(1) * next_q_values, self._kappa)
