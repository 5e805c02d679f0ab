"""Tells which parts of an observation are images, and how to store them. docs/pixels.md states these rules."""

import dataclasses
import math
from collections.abc import Collection
from typing import Any

import numpy as np

from relive.core.errors import ReliveError
from relive.core.observation_spec import MASK_KEY, Image, Layout, image_axes
from relive.core.types import Array, Arrays, Field
from relive.envs.actions.continuous import is_whole
from relive.envs.observations.image_detection import looks_drawn
from relive.envs.spaces import Spaces

SMALLEST_SIDE = 5
PICTURE_SIDE = 24  # an image whose shorter side is less than this is a grid, in which every cell counts
MOST_CODES = 256  # a dense layer reads this many numbers for less than a convolution costs
_LEAST_CONTRAST = 32  # between bytes, for one pixel to outlast being averaged with 63 others and rounded


class AmbiguousImage(ReliveError):
    """A field's channels could be its first axis or its last."""


def is_picture(size: tuple[int, ...]) -> bool:
    return min(size[:2]) >= PICTURE_SIDE


def find_images(
    spaces: Spaces,
    layout: Layout | None,
    grayscale: bool = False,
    resize: int | tuple[int, int] | None = None,
    names: Collection[str] = (),
    is_rounded: bool = False,
) -> tuple[Image, ...]:
    """All fields with an image's shape, or those in `names`. `layout` is that of any with channels.

    With `is_rounded`, means of whole numbers stay whole, and pictures of floats from 0 to 1 or to 255 become bytes.
    """
    images = []
    for field in (field for field in spaces.fields if not names or field.name in names):
        full_scale = _full_scale(spaces.part(field))
        if found := _layout(field, layout, full_scale):
            _, height, width, channels = image_axes(field.shape, found)
            if grayscale and channels not in (1, 3):
                raise ReliveError(f"grayscale needs red, green and blue, but {field.name} has {channels} channels.")
            image = Image(field.name, found, _resized(height, width, resize), grayscale and channels == 3)
            if full_scale and is_picture((height, width)):
                to_bytes = 255 / full_scale if is_rounded else 0.0
                image = dataclasses.replace(image, to_bytes=to_bytes, has_byte_range=full_scale == 255 and not to_bytes)
            elif not is_rounded and is_whole(field) and (image.grayscale or image.size != (height, width)):
                image = dataclasses.replace(image, to_floats=True, has_byte_range=field.dtype == "uint8")
            images.append(image)
    return tuple(images)


def drawn_fields(spaces: Spaces, layout: Layout | None, first: Arrays, notices: list[str]) -> tuple[str, ...]:
    """The fields that are images by their shapes and by their values in `first`, an observation if one is known.

    A `layout` says that there is an image, so then the shapes decide if the values show none.
    """
    names, tables = list[str](), list[tuple[Field, Layout]]()
    for field in spaces.fields:
        space, frame = spaces.part(field), first.get(field.name, np.zeros(field.shape))
        try:
            found = _layout(field, layout, _full_scale(space))
        except AmbiguousImage as question:
            if any(_is_drawn(field, space, frame, one) for one in ("channels_first", "channels_last")):
                notices.append(f"{question} For now it is read as plain numbers.")
            continue
        if found and _is_drawn(field, space, frame, found):
            names.append(field.name)
        elif found:
            tables.append((field, found))
    if layout and not names:
        return tuple(field.name for field, _ in tables)
    notices += [
        f"{field.name} has a picture's shape, but neither its bounds nor its first values look like one, so it is "
        "read as plain numbers. For convolutions, set pixels=true."
        for field, found in tables
        if is_picture(image_axes(field.shape, found)[1:])
    ]
    return tuple(names)


def naming_only(names: tuple[str, ...], spaces: Spaces) -> tuple[str, ...]:
    """As `image_keys` has them: empty if no other field could be taken for an image."""
    others = [field for field in spaces.fields if field.name not in names]
    return names if any(_layout(one, "channels_last", _full_scale(spaces.part(one))) for one in others) else ()


def _is_drawn(field: Field, space: Any, frame: Array, layout: Layout) -> bool:
    if field.binary or field.dtype == "uint8":
        return True
    _, height, width, channels = image_axes(field.shape, layout)
    if layout == "channels_last":
        frame = np.moveaxis(frame.reshape(-1, height, width, channels), 3, 1)
    return looks_drawn(frame.reshape(-1, height, width), space, is_picture((height, width)))


def bears_rounding(spaces: Spaces, images: tuple[Image, ...], first: Arrays) -> bool:
    """Whether rounding would change nothing but the means of bytes that use their range, as a camera's do.

    `images` are stored without rounding, and `first` is an observation if one is known.
    """
    fields = {field.name: field for field in spaces.fields}

    def bears(image: Image) -> bool:
        field = fields[image.name]
        space = spaces.part(field)
        if not image.to_floats:
            return not (_full_scale(space) and is_picture(image_axes(field.shape, image.layout)[1:]))
        if field.dtype != "uint8":
            return False
        values = first.get(field.name, np.array([space.low.min(), space.high.max()]))
        return bool(np.ptp(values) >= _LEAST_CONTRAST)

    return all(map(bears, images))


def are_code_grids(spaces: Spaces, names: Collection[str]) -> bool:
    """Whether each of these images is a few bytes that say what kind of thing is in a cell, as in MiniGrid."""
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
