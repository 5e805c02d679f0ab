"""Losses for distributions of returns."""

import torch
from torch import Tensor

from relive.ops.losses import huber_loss


def categorical_projection(returns: Tensor, probs: Tensor, support: Tensor) -> Tensor:
    """Shares each return's chance between the two atoms beside it, by nearness (Bellemare et al., 2017).

    returns, chances: [batch, count]. support: [atoms], evenly spaced and rising. Returns [batch, atoms].
    """
    last = len(support) - 1
    places = ((returns - support[0]) * (last / (support[-1] - support[0]))).clamp(0, last)
    if returns.is_cuda:  # where a scatter adds in no fixed order, so that a run would not repeat
        return projection_by_pairs(places, probs, len(support))
    below = places.floor().clamp(max=last - 1)
    # A NaN has no place. Any will do, as its chance becomes NaN too, and that is reported.
    raised, index = probs * (places - below), below.long().clamp(0, last - 1)
    empty = probs.new_zeros(len(probs), len(support))
    return empty.scatter_add(1, index, probs - raised).scatter_add(1, index + 1, raised)


def projection_by_pairs(places: Tensor, probs: Tensor, atoms: int) -> Tensor:
    """The same from each return's nearness to every atom, which takes `atoms` times the arithmetic."""
    numbers = torch.arange(atoms, dtype=places.dtype, device=places.device).unsqueeze(1)
    return ((1 - (places.unsqueeze(1) - numbers).abs()).relu() * probs.unsqueeze(1)).sum(2)


def cross_entropy(logits: Tensor, probs: Tensor) -> Tensor:
    """logits, chances: [batch, atoms]."""
    return -(probs * logits.log_softmax(1)).sum(1)


def quantile_loss(quantiles: Tensor, taus: Tensor, returns: Tensor, kappa: float) -> Tensor:
    """Quantile regression, smooth within `kappa` of each return (Dabney et al., 2018).

    quantiles: [batch, count]. fractions: [batch or 1, count]. returns: [batch, samples].
    It is summed over the quantiles and averaged over the returns.
    """
    errors = returns.unsqueeze(1) - quantiles.unsqueeze(2)
    lean = (taus.unsqueeze(2) - (errors.detach() < 0).float()).abs()
    sizes = huber_loss(errors, kappa) if kappa else errors.abs()
    return (lean * sizes).sum((1, 2)) / (returns.shape[1] * (kappa or 1))
