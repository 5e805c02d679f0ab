"""What a Q-network's outputs stand for, where they are a distribution of returns. dqn.py has the plain form."""

from typing import Protocol

import torch
from torch import Tensor

from relive.agents.dqn.settings import DQN
from relive.nets.categorical_support import Support
from relive.nets.normalization import RewardNormalizer
from relive.ops.distributional import categorical_projection, cross_entropy, quantile_loss


class QHead(Protocol):
    def taus(self, like: Tensor, are_drawn: bool) -> Tensor | None:
        """Where quantiles are taken, for a batch `like` this. Acting never draws them, so that it repeats."""

    def estimate(self, outputs: Tensor) -> Tensor:
        """The outputs in the form in which those of several actions can be averaged."""

    def mean(self, estimate: Tensor) -> Tensor: ...

    def loss(self, outputs: Tensor, at: Tensor | None, reward: Tensor, discount: Tensor, following: Tensor) -> Tensor:
        """For each sample: from the taken action's outputs `at` some fractions, and the next state's estimate."""


class CategoricalQ:
    """Logits of evenly spaced returns: C51 (Bellemare et al., 2017)."""

    def __init__(self, support: Support, scale: RewardNormalizer) -> None:
        self._support, self._scale = support, scale

    def taus(self, like: Tensor, are_drawn: bool) -> Tensor | None:
        return None

    def estimate(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(-1)

    def mean(self, estimate: Tensor) -> Tensor:
        return (estimate * self._scale.forward(self._support.atoms)).sum(-1)

    def loss(self, outputs: Tensor, at: Tensor | None, reward: Tensor, discount: Tensor, following: Tensor) -> Tensor:
        atoms = self._scale.forward(self._support.atoms)
        returns = reward.unsqueeze(1) + discount.unsqueeze(1) * atoms
        return cross_entropy(outputs, categorical_projection(returns, following, atoms))


class QuantileQ:
    """Returns at evenly spaced fractions, as in QR-DQN, or at random ones, as in IQN (Dabney et al., 2018)."""

    def __init__(self, settings: DQN) -> None:
        self._count, self._kappa = settings.quantiles or 0, settings.quantile_kappa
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

    def loss(self, outputs: Tensor, at: Tensor | None, reward: Tensor, discount: Tensor, following: Tensor) -> Tensor:
        assert at is not None
        return quantile_loss(outputs, at, reward.unsqueeze(1) + discount.unsqueeze(1) * following, self._kappa)
