"""Observation and reward normalisation, by running statistics.

Each is updated in two halves. `observe` counts new rows, and `publish` changes what the networks see. Publishing
only before updates keeps a run the same however its rows were grouped on arrival.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

from relive.core.jit import kernel
from relive.core.types import NO_TRANSITION, Array, Field

STANDARD_SCORE_LIMIT = 10.0
LARGEST_SCALED_REWARD = 20.0  # a very rare reward hardly moves the RMS, and would otherwise be huge
RESCALE_AT_GROWTH = 2.0
IMAGE_RANGE = 4.0  # what the whole range of an image's channel is scaled to


class ObservationNormalizer(nn.Module):
    """Maps each element to its z-score over all observations so far. One that never varied maps to 0."""

    moments: Tensor
    center: Tensor
    gain: Tensor

    def __init__(self, field: Field, clip: float | None = None, score_clip: float = STANDARD_SCORE_LIMIT) -> None:
        super().__init__()
        self._clip = clip
        self._score_clip = score_clip
        # A small signal on a large offset is lost in float32, so wide types are centred before narrowing.
        dtype = torch.float32 if np.can_cast(field.dtype, np.float32) else torch.float64
        self.register_buffer("moments", torch.zeros(3, field.size, dtype=torch.float64))  # count, mean, squares
        self.register_buffer("center", torch.zeros(field.shape, dtype=dtype))
        self.register_buffer("gain", torch.ones(field.shape, dtype=dtype))
        self._moments = self.moments.numpy()
        self._center = self.center.numpy().reshape(-1)
        self._gain = self.gain.numpy().reshape(-1)

    def forward(self, values: Tensor) -> Tensor:
        values = values.to(self.center.dtype)
        scores = ((values.clamp(-self._clip, self._clip) if self._clip else values) - self.center) * self.gain
        return scores.float().clamp(-self._score_clip, self._score_clip)

    def observe(self, values: Array) -> None:
        rows = values.reshape(len(values), len(self._center)).astype(self._center.dtype, copy=False)
        _add_to_moments(self._moments, rows.clip(-self._clip, self._clip) if self._clip else rows)

    def publish(self) -> None:
        _publish_moments(self._moments, self._center, self._gain)


class ImageNormalizer(nn.Module):
    """Takes away the mean image, which leaves what moves, and gives every channel the same range.

    A z-score for each pixel would make a flicker in a quiet corner as loud as the ball.
    Images that are shifted at random have no fixed places, so without `by_place` a channel has one mean.
    """

    totals: Tensor
    limits: Tensor
    center: Tensor
    gain: Tensor

    def __init__(self, frame: Field, history: int, by_place: bool) -> None:
        super().__init__()
        self._by_place = by_place
        height, width, channels = frame.shape
        self.register_buffer("totals", torch.zeros(frame.size + 1, dtype=torch.float64))  # each pixel's; the count
        self.register_buffer("limits", torch.zeros(2, channels, dtype=torch.float64))
        # Both have the input's whole shape, since a short last axis is slow to broadcast along.
        self.register_buffer("center", torch.zeros(height, width, history * channels))
        self.register_buffer("gain", torch.ones(height, width, history * channels))
        self._totals = self.totals.numpy()
        self._limits = self.limits.numpy()
        self._center, self._gain = (one.numpy().reshape(-1, history, channels) for one in (self.center, self.gain))

    def forward(self, images: Tensor) -> Tensor:
        return images.to(torch.float32, copy=True).sub_(self.center).mul_(self.gain)

    def undo(self, scaled: Tensor) -> Tensor:
        return self.center + scaled * self.gain / self.gain.square().clamp(min=1e-30)

    def observe(self, images: Array) -> None:
        rows = images.reshape(len(images), *self._center.shape[::2])
        _add_images(self._totals, self._limits, rows.astype(np.float32) if rows.dtype == np.float16 else rows)

    def publish(self) -> None:
        _publish_images(self._totals, self._limits, self._center, self._gain, self._by_place)


class RewardNormalizer(nn.Module):
    """Scales rewards, and so Q-values, by about the RMS of the rewards so far."""

    totals: Tensor
    unit: Tensor

    def __init__(self, clip: float | None, is_on: bool = True) -> None:
        super().__init__()
        self.is_on = is_on
        self.clip = math.inf if clip is None else clip
        # The rewards' count, their sum of squares, their largest size, and the unit once one is known.
        self.register_buffer("totals", torch.zeros(4, dtype=torch.float64))
        self.register_buffer("unit", torch.ones(()))
        self._totals = self.totals.numpy()
        self._unit = self.unit.numpy()

    def forward(self, rewards: Tensor) -> Tensor:
        return rewards / self.unit if self.is_on else rewards

    def undo(self, values: Tensor) -> Tensor:
        return values * self.unit if self.is_on else values

    def current_unit(self) -> float:
        return float(self._unit)

    def typical_size(self, least: float | None = None) -> float:
        """Returns the unit, but not as far as one huge reward has raised it."""
        count, squares = self._totals[:2].tolist()
        usual = RESCALE_AT_GROWTH * math.sqrt(squares / count) if squares else 1.0
        return min(self.current_unit(), max(usual, least or 0))

    def observe(self, rewards: Array, flags: Array) -> None:
        if self.is_on:
            _add_rewards(self._totals, rewards, flags, self.clip)

    def publish(self, least: float | None = None) -> float:
        """Returns the factor by which outputs learned so far must shrink to keep their meaning, usually 1.

        The unit is set at the first reward and then only grows, in jumps, so targets seldom move.
        With a `least` unit, which fades, it also shrinks.
        """
        if not self.is_on:
            return 1.0
        count, squares, largest, unit = self._totals.tolist()
        wanted: float = max(math.sqrt(squares / max(count, 1)), largest / LARGEST_SCALED_REWARD, least or 0)
        shrinks = least is not None and 0 < RESCALE_AT_GROWTH * wanted < unit
        if wanted <= RESCALE_AT_GROWTH * unit and not shrinks:
            return 1.0
        self._totals[3] = self._unit[()] = wanted
        return unit / wanted if unit else 1.0


class ValueLimits(nn.Module):
    """Clamps TD targets to the returns that the rewards so far allow."""

    rewards: Tensor
    ends: Tensor

    def __init__(self, gamma: float, clip: float | None) -> None:
        super().__init__()
        self.set_gamma(gamma)
        self._clip = math.inf if clip is None else clip
        self.register_buffer("rewards", torch.zeros(2, dtype=torch.float64))
        self.register_buffer("ends", torch.zeros(2))
        self._rewards = self.rewards.numpy()
        self._ends = self.ends.numpy()

    def set_gamma(self, gamma: float) -> None:
        self._horizon = 1 / max(1 - gamma, 1e-12)

    def forward(self, values: Tensor, scale: RewardNormalizer) -> Tensor:
        low, high = scale(self.ends).split(1)
        return values.maximum(low).minimum(high)

    def observe(self, rewards: Array, flags: Array) -> None:
        _add_extremes(self._rewards, rewards, flags, self._clip)

    def publish(self) -> None:
        self._ends[:] = self._rewards * self._horizon


@kernel
def _add_extremes(extremes: Array, rewards: Array, flags: Array, clip: float) -> None:
    for row in range(len(rewards)):
        if not flags[row] & NO_TRANSITION:
            extremes[0] = min(extremes[0], max(rewards[row], -clip))
            extremes[1] = max(extremes[1], min(rewards[row], clip))


@kernel
def _add_to_moments(moments: Array, rows: Array) -> None:
    """Welford's update, which loses no precision when the mean dwarfs the standard deviation."""
    for row in range(rows.shape[0]):
        for i in range(rows.shape[1]):
            gap = rows[row, i] - moments[1, i]
            moments[0, i] += 1
            moments[1, i] += gap / moments[0, i]
            moments[2, i] += gap * (rows[row, i] - moments[1, i])


@kernel
def _publish_moments(moments: Array, center: Array, gain: Array) -> None:
    for i in range(len(center)):
        variance = moments[2, i] / moments[0, i]
        center[i] = moments[1, i]
        gain[i] = 1 / math.sqrt(variance) if variance > 1e-70 else 0.0  # a smaller one overflows float32


@kernel
def _add_images(totals: Array, limits: Array, images: Array) -> None:
    _, pixels, channels = images.shape
    for row in range(len(images)):
        image = images[row]
        for channel in range(channels):
            low = high = image[0, channel]
            for pixel in range(pixels):
                value = image[pixel, channel]
                totals[pixel * channels + channel] += value
                low = min(low, value)
                high = max(high, value)
            limits[0, channel] = min(limits[0, channel], low) if totals[-1] else low
            limits[1, channel] = max(limits[1, channel], high) if totals[-1] else high
        totals[-1] += 1


@kernel
def _publish_images(totals: Array, limits: Array, center: Array, gain: Array, by_place: bool) -> None:
    pixels, history, channels = center.shape
    share = 1 / max(totals[-1], 1)
    for channel in range(channels):
        spread = limits[1, channel] - limits[0, channel]
        sums = totals[channel:-1:channels]
        factor = IMAGE_RANGE / spread if spread > 1e-30 else 0.0
        overall = sums.mean()
        for pixel in range(pixels):
            mean = share * (sums[pixel] if by_place else overall)
            for age in range(history):
                center[pixel, age, channel] = mean
                gain[pixel, age, channel] = factor


@kernel
def _add_rewards(totals: Array, rewards: Array, flags: Array, clip: float) -> None:
    for row in range(len(rewards)):
        if not flags[row] & NO_TRANSITION:
            size = min(abs(rewards[row]), clip)
            totals[0] += 1
            totals[1] += size * size
            totals[2] = max(totals[2], size)
