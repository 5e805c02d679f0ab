"""Normalisation of regression targets."""

import numpy as np
import torch
from torch import Tensor, nn

from relive.core.jit import kernel
from relive.core.types import Array

LARGEST_SCORE = 20.0  # a very rare value hardly moves the standard deviation, and would otherwise be a huge target


class TargetNormalizer(nn.Module):
    """The running mean and standard deviation of each of `size` targets. One that never varied is predicted exactly.

    With `is_shared` they have one standard deviation, as an image's pixels should. As in normalization.py, `publish`
    follows `observe`.
    """

    totals: Tensor
    center: Tensor
    unit: Tensor
    gain: Tensor

    def __init__(self, size: int, is_shared: bool = False) -> None:
        super().__init__()
        self._is_shared = is_shared
        self.register_buffer("totals", torch.zeros(4, size, dtype=torch.float64))  # count, mean, squares, largest gap
        self.register_buffer("center", torch.zeros(size))
        self.register_buffer("unit", torch.zeros(size))
        self.register_buffer("gain", torch.zeros(size))
        self._arrays = [one.numpy() for one in (self.totals, self.center, self.unit, self.gain)]

    def forward(self, values: Tensor) -> Tensor:
        return ((values - self.center) * self.gain).clamp(-2 * LARGEST_SCORE, 2 * LARGEST_SCORE)

    def undo(self, scores: Tensor) -> Tensor:
        return self.center + self.unit * scores

    def fix(self, gain: float) -> None:
        self._arrays[1][:] = 0
        self._arrays[2][:] = 1 / gain
        self._arrays[3][:] = gain

    def observe(self, values: Array) -> None:
        _add(self._arrays[0], values.reshape(len(values), -1).astype(np.float32, copy=False))

    def publish(self) -> None:
        totals, center, unit, gain = self._arrays
        _publish(totals, center, unit, gain, self._is_shared)


@kernel
def _add(totals: Array, rows: Array) -> None:
    for row in range(rows.shape[0]):
        for i in range(rows.shape[1]):
            gap = rows[row, i] - totals[1, i]
            totals[3, i] = max(totals[3, i], abs(gap) if totals[0, i] else 0.0)
            totals[0, i] += 1
            totals[1, i] += gap / totals[0, i]
            totals[2, i] += gap * (rows[row, i] - totals[1, i])


@kernel
def _publish(totals: Array, center: Array, unit: Array, gain: Array, is_shared: bool) -> None:
    variances = totals[2] / max(totals[0, 0], 1)
    stds = np.maximum(np.sqrt(variances), totals[3] / LARGEST_SCORE)
    if is_shared:
        stds[:] = max(np.sqrt(variances.mean()), totals[3].max() / LARGEST_SCORE)
    for i in range(len(center)):
        center[i], unit[i], gain[i] = totals[1, i], stds[i], 1 / stds[i] if stds[i] > 1e-30 else 0.0
