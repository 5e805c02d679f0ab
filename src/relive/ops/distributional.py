"""Losses of distributional RL: C51's projection and cross-entropy, and quantile regression."""

import torch
from torch import Tensor

from relive.ops.losses import huber_loss


def categorical_projection(returns: Tensor, probs: Tensor, support: Tensor) -> Tensor:
    """Returns C51's projection of each return's probability onto its two nearest atoms (Bellemare et al., 2017).

    returns, probabilities: [batch, count]. support: [atoms], evenly spaced and rising. Returns [batch, atoms].
    """
    last = len(support) - 1
    places = ((returns - support[0]) * (last / (support[-1] - support[0]))).clamp(0, last)
    if returns.is_cuda:  # where a scatter adds in no fixed order, so that a run would not repeat
        return projection_by_pairs(places, probs, len(support))
    below = places.floor().clamp(max=last - 1)
    # A NaN has no place. Any will do, as its probability becomes NaN too, and that is reported.
    raised = probs * (places - below)
    index = below.long().clamp(0, last - 1)
    empty = probs.new_zeros(len(probs), len(support))
    return empty.scatter_add(1, index, probs - raised).scatter_add(1, index + 1, raised)


def projection_by_pairs(places: Tensor, probs: Tensor, atoms: int) -> Tensor:
    """Returns the same projection from the distance to every atom, which takes `atoms` times the arithmetic."""
    numbers = torch.arange(atoms, dtype=places.dtype, device=places.device).unsqueeze(1)
    return ((1 - (places.unsqueeze(1) - numbers).abs()).relu() * probs.unsqueeze(1)).sum(2)


def cross_entropy(logits: Tensor, probs: Tensor) -> Tensor:
    """Returns the cross-entropy, [batch], of `logits` against `probs`, both [batch, atoms]."""
    return -(probs * logits.log_softmax(1)).sum(1)


def quantile_loss(quantiles: Tensor, taus: Tensor, returns: Tensor, kappa: float) -> Tensor:
    """Returns the quantile Huber loss, [batch], with threshold `kappa` (Dabney et al., 2018).

    quantiles: [batch, count]. taus: [batch or 1, count]. returns: [batch, samples].
    It is summed over the quantiles and averaged over the returns.
    """
    errors = returns.unsqueeze(1) - quantiles.unsqueeze(2)
    lean = (taus.unsqueeze(2) - (errors.detach() < 0).float()).abs()
    sizes = huber_loss(errors, kappa) if kappa else errors.abs()
    return (lean * sizes).sum((1, 2)) / (returns.shape[1] * (kappa or 1))
