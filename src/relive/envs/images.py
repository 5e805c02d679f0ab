"""Tells which parts of an observation are images, and how to store them. docs/pixels.md states these rules."""

import math
from typing import Any

import numpy as np

from relive.envs.spaces import Spaces
from relive.errors import ReliveError
from relive.experience import Field
from relive.view import MASK_KEY, Image, Layout, image_axes

SMALLEST_SIDE = 5
PICTURE_SIDE = 24  # an image whose shorter side is less than this is a grid, in which every cell counts
MOST_CODES = 256  # a dense layer reads this many numbers for less than a convolution costs


class AmbiguousImage(ReliveError):
    """A field's channels could be its first axis or its last."""


def is_picture(size: tuple[int, ...]) -> bool:
    return min(size[:2]) >= PICTURE_SIDE


def find_images(
    spaces: Spaces, layout: Layout | None, grayscale: bool = False, resize: int | tuple[int, int] | None = None
) -> tuple[Image, ...]:
    """`layout` is that of any image with channels; by default its shape decides."""
    images = []
    for field in spaces.fields:
        full_scale = _full_scale(spaces.part(field))
        if found := _layout(field, layout, full_scale):
            _, height, width, channels = image_axes(field.shape, found)
            if grayscale and channels not in (1, 3):
                raise ReliveError(f"grayscale needs red, green and blue, but {field.name} has {channels} channels.")
            to_bytes = 255 / full_scale if full_scale and is_picture((height, width)) else 0.0
            size = _resized(height, width, resize)
            images.append(Image(field.name, found, size, grayscale and channels == 3, to_bytes))
    return tuple(images)


def has_only_code_grids(spaces: Spaces, layout: Layout | None) -> bool:
    """Whether there are images, and each is a few bytes that say what kind of thing is in a cell, as in MiniGrid."""
    try:
        names = {image.name for image in find_images(spaces, layout)}
    except AmbiguousImage:
        return False
    images = [field for field in spaces.fields if field.name in names]
    return bool(images) and all(
        field.dtype == "uint8" and not field.binary and math.prod(field.shape) <= MOST_CODES for field in images
    )


def _full_scale(space: Any) -> float:
    """1 or 255 for floats with the bounds of a picture, and otherwise 0."""
    if space.dtype.kind != "f" or np.any(space.low):
        return 0
    return next((scale for scale in (1, 255) if np.all(space.high == scale)), 0)


def _layout(field: Field, stated: Layout | None, full_scale: float) -> Layout | None:
    shape, is_bytes = field.shape, field.binary or field.dtype == "uint8"
    if field.counts or field.path[:1] == (MASK_KEY,) or len(shape) not in (2, 3, 4):
        return None
    if len(shape) == 2:  # other matrices are more often tables, whose neighbouring cells have nothing in common
        return (
            "no_channels" if min(shape) >= SMALLEST_SIDE and (is_bytes or (full_scale and is_picture(shape))) else None
        )
    if stated:
        return stated
    first, middle, last = shape[-3:]  # an axis before these is a stack of frames
    if middle < SMALLEST_SIDE or (max(first, last) < SMALLEST_SIDE and not is_bytes):
        return None
    if first == middle != last or (middle != last and 2 * last < first and first >= SMALLEST_SIDE):
        return "channels_last"
    if first != middle == last or (2 * first < last and last >= SMALLEST_SIDE):
        return "channels_first"
    raise AmbiguousImage(
        f"{field.name} has shape {shape}. Is that an image with its channels first or last? "
        "Set image_layout=channels_first or image_layout=channels_last; or pixels=false if it is no image."
    )


def _resized(height: int, width: int, resize: int | tuple[int, int] | None) -> tuple[int, int]:
    if isinstance(resize, tuple):
        return resize
    share = min(1.0, resize / max(height, width)) if resize else 1.0
    return max(1, round(height * share)), max(1, round(width * share))
