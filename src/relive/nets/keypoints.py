"""Keypoints: latents that say where a picture's objects are.

A pixel loss hardly notices an object of a few pixels, and an encoder learns to ignore it as noise. So objects get
their own latents, by a spatial softmax (Finn et al., 2016), and their own likelihood, over places.
"""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional

from relive.nets.encoders import Conv

NUMBERS = 3  # for each keypoint: its row, its column and its presence
_REACH = 3  # pixels; a small object differs from all that lies this far from it
_FAINT = 0.1  # the squared contrast that counts as half an object, where a channel's range is 4
_LARGEST_LOGIT = 8.0
_ABSENT = 0.02  # the attention at which a keypoint is half present
_BOLD = 4.0  # the same for a large one, which must stand out from the haze that its travels leave in the mean frame
_UNEXPLAINED = 1e-5  # the likelihood far from every keypoint
_QUICK = 8.0  # scales a parameter that must travel far, as Adam moves each by about the learning rate


def small_objects(frames: Tensor, background: Tensor) -> Tensor:
    """Returns how far each pixel, [batch, height, width], is part of a small object that is not always there: 0 to 1.

    `frames` are centred, by taking `background` away.
    """
    _, height, width, _ = frames.shape
    pictures = frames + background
    padded = functional.pad(pictures, (0, 0, *[_REACH] * 4), value=1e3)  # so that nothing is like what lies outside
    contrast = frames.square().sum(3)
    for row, column in itertools.product((0, _REACH, 2 * _REACH), repeat=2):
        if (row, column) != (_REACH, _REACH):
            around = padded[:, row : row + height, column : column + width]
            contrast = contrast.minimum((pictures - around).square().sum(3))
    return contrast.square() / (contrast.square() + _FAINT**2)


def large_objects(frames: Tensor, small: Tensor) -> Tensor:
    """Returns the same for whatever else differs clearly from the background."""
    contrast = frames.square().sum(3).square()
    return (1 - small) * contrast / (contrast + _BOLD**2)


class Keypoints(nn.Module):
    """Each keypoint attends to the objects of some look and region. `spread` is their likelihood's width, in pixels."""

    places: Tensor

    def __init__(self, shape: tuple[int, ...], count: int, spread: float) -> None:
        super().__init__()
        height, width, channels = shape
        self._spread = spread
        self.looks = Conv(channels, count, 3, padding=1)
        self.regions = nn.Parameter(torch.randn(2, count) / _QUICK)
        self._radius = max(height, width) / 2
        pixels = torch.cartesian_prod(torch.arange(height) - (height - 1) / 2, torch.arange(width) - (width - 1) / 2)
        self.register_buffer("places", pixels / self._radius, persistent=False)

    def forward(self, frames: Tensor, objects: Tensor) -> Tensor:
        """Returns [batch, count, NUMBERS], with places from -1 to 1. `objects` weighs each pixel."""
        logits = self.looks(frames.permute(0, 3, 1, 2)).float().flatten(2) + _QUICK * (self.places @ self.regions).T
        attention = objects.flatten(1).unsqueeze(1) * (_LARGEST_LOGIT * (logits / _LARGEST_LOGIT).tanh()).exp()
        total = attention.sum(2, keepdim=True)
        keypoints: Tensor = torch.cat([attention @ self.places, total], 2) / (total + _ABSENT)
        return keypoints

    def _squared_distances(self, keypoints: Tensor) -> Tensor:
        """Returns each pixel's from each keypoint, [batch, count, pixels], in pixels."""
        rows, columns = (keypoints[:, :, i : i + 1] - self.places[:, i] for i in range(2))
        return (rows.square() + columns.square()) * self._radius**2

    def loss(self, keypoints: Tensor, objects: Tensor) -> Tensor:
        """Returns minus the log-likelihood, [batch], of the objects' places. Its heavy tails pull from afar."""
        nearness = keypoints[:, :, 2:] / (1 + self._squared_distances(keypoints) / self._spread**2).square()
        return -(objects.flatten(1) * (nearness.mean(1) + _UNEXPLAINED).log()).sum(1)


class Dots(Keypoints):
    """Keypoints for small objects, each of which is drawn as a dot of its own colour and size."""

    def __init__(self, shape: tuple[int, ...], count: int) -> None:
        super().__init__(shape, count, spread=1.5)
        self.colours = nn.Parameter(torch.zeros(count, shape[2]))
        self.dots = nn.Parameter(torch.zeros(2, count, 1))  # each one's opacity at its middle, and log sharpness

    def draw(self, keypoints: Tensor, frames: Tensor, background: Tensor) -> Tensor:
        """Returns the centred `frames` with the dots painted over them."""
        middle, log_sharpness = self.dots * _QUICK / 2
        dots = keypoints[:, :, 2:] * (middle - log_sharpness.exp() * self._squared_distances(keypoints)).sigmoid()
        for opacity, colour in zip(dots.unbind(1), (self.colours * _QUICK).unbind(0), strict=True):
            frames = frames + opacity.reshape(*frames.shape[:3], 1) * (colour - background - frames)
        return frames
