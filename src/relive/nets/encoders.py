"""Convolutional encoders. Images and weights both keep their channels last, which oneDNN and cuDNN run fastest."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from relive.core.errors import ReliveError
from relive.core.observation_spec import is_picture

# Each layer's filters, kernel size and stride.
STACKS = {
    "nature": ((32, 8, 4), (64, 4, 2), (64, 3, 1)),  # Mnih et al., 2015
    "der": ((32, 5, 5), (64, 5, 5)),  # van Hasselt et al., 2019
    "small": ((16, 4, 2), (32, 4, 2), (32, 3, 2)),
    "grid": ((32, 3, 1),),
    "pooled": ((16, 4, 2), (32, 4, 2), (32, 3, 1)),
}
_POOLED_GRID = ((16, 3, 1), (32, 3, 1))  # padded to keep its size
_SHARPNESS = 4.0  # the inverse temperature of the spatial softmax
_WHOLE_MAPS_OF_GRIDS, _WHOLE_MAPS_OF_PICTURES, _WHOLE_GAIN = 2, 8, 0.5
_AS_PUBLISHED = ("nature", "der")
IMPALA_FILTERS = (16, 32, 32)  # Espeholt et al., 2018


class Conv(nn.Module):
    """nn.Conv2d with its weight stored as [filters, height, width, channels], so that it is one plain array."""

    def __init__(self, channels: int, filters: int, size: int, stride: int = 1, padding: int | list[int] = 0) -> None:
        super().__init__()
        usual = nn.Conv2d(channels, filters, size)
        self.weight = nn.Parameter(usual.weight.detach().permute(0, 2, 3, 1).contiguous())
        self.bias = usual.bias
        self.stride = stride
        self.padding = padding

    def forward(self, images: Tensor) -> Tensor:
        return functional.conv2d(images, self.weight.permute(0, 3, 1, 2), self.bias, self.stride, self.padding)


class _Residual(nn.Sequential):
    """IMPALA's residual block."""

    def __init__(self, filters: int) -> None:
        super().__init__(nn.ReLU(), Conv(filters, filters, 3, 1, 1), nn.ReLU(), Conv(filters, filters, 3, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        change: Tensor = super().forward(images)  # type: ignore[no-untyped-call]
        return images + change


class SpatialPooling(nn.Module):
    """Says of each feature map how strong it is and where, so that what is learned at one place holds at others.

    That is its global maximum, and the mean position under a spatial softmax (Levine et al., 2016), with Fourier
    features of it. A few maps are also kept whole, for tasks in which the exact place matters.
    """

    positions: Tensor

    def __init__(self, height: int, width: int, whole_maps: int) -> None:
        super().__init__()
        self._whole_maps = whole_maps
        places = torch.cartesian_prod(torch.linspace(-1, 1, height), torch.linspace(-1, 1, width)).T
        waves = [wave(cycles * math.pi * places) for cycles in (1, 2) for wave in (torch.sin, torch.cos)]
        self.register_buffer("positions", torch.cat([torch.ones(1, height * width), 2 * places, *waves]), False)

    def forward(self, maps: Tensor) -> Tensor:
        """From [batch, height, width, channels] to [batch, features]."""
        maps = maps.flatten(1, 2).float()
        peaks = maps.amax(1, keepdim=True)
        sums = self.positions @ (_SHARPNESS * (maps - peaks.detach())).exp()
        parts = [peaks, sums[:, 1:] / sums[:, :1], _WHOLE_GAIN * maps[:, :, : self._whole_maps]]
        return torch.cat([part.flatten(1) for part in parts], 1)


class ImageEncoder(nn.Sequential):
    """A convolutional network, from [batch, height, width, channels] to [batch, features]."""

    def __init__(self, kind: str, shape: tuple[int, ...]) -> None:
        super().__init__()
        channels = shape[2]
        is_pooled_grid = kind == "pooled" and not is_picture(shape)
        needed = 1 if is_pooled_grid else smallest_side(kind)
        if min(shape[:2]) < needed:
            raise ReliveError(
                f"image_encoder={kind} needs images of at least {needed}×{needed}, and these are "
                f"{shape[0]}×{shape[1]}. Choose pooled, grid or impala, or a larger resize."
            )
        if kind == "impala":
            for filters in IMPALA_FILTERS:
                self.extend([Conv(channels, filters, 3, 1, 1), nn.MaxPool2d(3, 2, 1)])
                self.extend([_Residual(filters), _Residual(filters)])
                channels = filters
            self.append(nn.ReLU())
        sides = list(shape[:2])
        for filters, size, stride in _POOLED_GRID if is_pooled_grid else STACKS.get(kind, ()):
            # Strides that do not come out even leave the last rows and columns unseen. The papers' networks let them.
            padding = [0 if kind in _AS_PUBLISHED else (side - size) % stride for side in sides]
            padding = [size // 2] * 2 if is_pooled_grid else padding
            self.extend([Conv(channels, filters, size, stride, padding), nn.ReLU(inplace=True)])
            sides = [(side + 2 * pad - size) // stride + 1 for side, pad in zip(sides, padding, strict=True)]
            channels = filters
        whole_maps = _WHOLE_MAPS_OF_GRIDS if is_pooled_grid else _WHOLE_MAPS_OF_PICTURES
        self.append(SpatialPooling(sides[0], sides[1], whole_maps) if kind == "pooled" else nn.Flatten())

    def forward(self, images: Tensor) -> Tensor:
        *layers, last = self
        maps = images.permute(0, 3, 1, 2)
        for layer in layers:
            maps = layer(maps)
        features: Tensor = last(maps.permute(0, 2, 3, 1))
        return features


def has_convolutions(network: nn.Module) -> bool:
    """Returns whether the network trains any convolution."""
    kinds = (Conv, nn.Conv1d, nn.Conv2d, nn.Conv3d)
    return any(isinstance(part, kinds) and part.weight.requires_grad for part in network.modules())


def kind_for(name: str | None, shape: tuple[int, ...]) -> str:
    """Returns the encoder that `image_encoder` names for an image of this shape."""
    if name and name != "flat":
        return name
    return "small" if is_picture(shape) else "grid"


def smallest_side(kind: str) -> int:
    """Returns the smallest image side, in pixels, that this kind of encoder takes."""
    side = 1
    for _, size, stride in reversed(STACKS.get(kind, ())):
        side = (side - 1) * stride + size
    return side


class Encoders(nn.Module):
    """The features of each image and the other fields of an observation, side by side."""

    def __init__(self, names: list[str], images: dict[str, nn.Module]) -> None:
        super().__init__()
        self.images = nn.ModuleList(images.values())
        self._parts: dict[str, Callable[[Tensor], Tensor]] = {name: images.get(name, _flat) for name in names}

    def forward(self, fields: dict[str, Tensor]) -> Tensor:
        parts = [encode(fields[name]) for name, encode in self._parts.items()]
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1)


def _flat(values: Tensor) -> Tensor:
    return values.reshape(len(values), -1)
