"""Weighted least squares for TD errors, whose variance may differ a thousandfold between states and actions."""

import torch
from torch import Tensor, nn

from relive.nets.branches import Branches
from relive.nets.heads import precisely

_LOG_RANGE = (-12.0, 8.0)
_LOG_TOLERANCE = 2.0  # half weight at 7 times the usual variance. Small differences are mostly the luck of the outcomes
_LEAST_WEIGHT = 0.02  # or a surprise that could be learned never would be
_LOSS_SHARE = 0.1


class TDVariance(nn.Module):
    """Predicts the log of the squared TD error from a Q-network's last features, which it does not train.

    A weight depends on the state and the action alone, and not on the outcome. So unlike Huber loss it leaves the mean
    of a rare, large penalty as it is.
    """

    def __init__(self, features: int, branches: Branches) -> None:
        super().__init__()
        self.branches = branches
        self.linear = nn.Linear(features, branches.outputs)
        for weight in self.linear.parameters():
            nn.init.zeros_(weight)

    def weighted(self, losses: Tensor, error: Tensor, features: Tensor, choice: Tensor | None) -> Tensor:
        """Returns `losses`, [batch], weighted by about the inverse variance, plus this layer's own Gaussian loss."""
        outputs = self.branches.expand(precisely(self.linear, features.detach()))
        taken = outputs.squeeze(1) if choice is None else self.branches.gather(outputs, choice)
        log_variance = taken.clamp(*_LOG_RANGE)
        weights = torch.sigmoid(log_variance.mean() + _LOG_TOLERANCE - log_variance).detach().clamp(min=_LEAST_WEIGHT)
        own = log_variance + error.detach().square() * (-log_variance).exp()
        return losses * (weights / weights.mean()) + _LOSS_SHARE * own
