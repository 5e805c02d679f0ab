"""Sampling from action distributions."""

import math

import torch
from torch import Tensor

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


def squashed_gaussian(mean: Tensor, log_std: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the action tanh(mean + std × draws), and its log-probability (Haarnoja et al., 2018).

    mean, log_std and the standard normal draws: [batch, size]. The log-density: [batch].
    """
    unsquashed = mean + log_std.exp() * draws
    # log(1 - tanh²), in a form that stays exact where tanh has rounded to ±1.
    distance = unsquashed.abs()
    log_slope = 2 * (math.log(2) - distance - torch.log1p(torch.exp(-2 * distance)))
    log_normal = -0.5 * draws.square() - _LOG_ROOT_TWO_PI - log_std
    return unsquashed.tanh(), (log_normal - log_slope).sum(1)


def smoothed(action: Tensor, draws: Tensor, sigma: float, clip: float) -> Tensor:
    """Returns `action`, [batch, size], with TD3's target policy smoothing (Fujimoto et al., 2018)."""
    return (action + (sigma * draws).clamp(-clip, clip)).clamp(-1, 1)


def gumbel(like: Tensor) -> Tensor:
    """Returns Gumbel noise, which makes the argmax of logits a sample from their softmax."""
    return -(-torch.rand_like(like).clamp(1e-20, 1 - 1e-7).log()).log()


def unsquashed(action: Tensor) -> Tensor:
    """Returns the inverse of tanh, kept finite at -1 and 1."""
    inside = action.clamp(-1 + 1e-6, 1 - 1e-6)
    return 0.5 * ((1 + inside) / (1 - inside)).log()
