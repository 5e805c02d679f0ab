"""Packs weights into one vector, which an optimiser can then step in one pass."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from relive.core.types import Array

Flat = TypeVar("Flat", Array, Tensor)
LINE = 16  # float32s in a cache line. Aligned arrays are faster, and are summed in the same order on every start.


def aligned_zeros(size: int) -> Array:
    """Returns float32s that begin at a cache line."""
    return torch.zeros(size, dtype=torch.float32).numpy()


def _padded(weight: Tensor) -> int:
    return -(-weight.numel() // LINE) * LINE


def parts(flat: Flat, weights: Sequence[Tensor]) -> list[Flat]:
    """Views of a packed vector, shaped as the weights are."""
    starts = np.cumsum([0, *map(_padded, weights)]).tolist()
    return [flat[start : start + one.numel()].reshape(one.shape) for start, one in zip(starts, weights, strict=False)]


def pack(weights: list[nn.Parameter]) -> Array:
    """Moves the weights into one vector, which they then are views of."""
    flat = aligned_zeros(sum(map(_padded, weights)))
    for weight, part in zip(weights, parts(flat, weights), strict=True):
        part[...] = weight.detach().numpy()
        weight.data = torch.from_numpy(part)
    return flat
