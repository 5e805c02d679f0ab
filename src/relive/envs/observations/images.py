"""Decides which parts of an observation are images, and how to store them (see docs/algorithms/images.md)."""

import dataclasses
import math
from collections.abc import Collection
from typing import Any

import numpy as np

from relive.core.errors import ReliveError, as_setting
from relive.core.observation_spec import MASK_KEY, Image, Layout, image_axes, is_picture
from relive.core.types import Array, Arrays, Field
from relive.envs.actions.continuous import is_whole
from relive.envs.observations.image_detection import looks_like_image
from relive.envs.spaces import Spaces

SMALLEST_SIDE = 5
MOST_CODES = 256  # a dense layer reads this many numbers for less than a convolution costs
_LEAST_CONTRAST = 32  # between bytes, for one pixel to outlast being averaged with 63 others and rounded


class AmbiguousImage(ReliveError):
    """A field's channels could be its first axis or its last."""


def find_images(
    spaces: Spaces,
    layout: Layout | None,
    grayscale: bool = False,
    resize: int | tuple[int, int] | None = None,
    names: Collection[str] = (),
    is_rounded: bool = False,
) -> tuple[Image, ...]:
    """Returns how to store each field that has an image's shape, or only those in `names`.

    `layout` applies to any that have channels. With `is_rounded`, resized or greyed integer images stay integers, and
    float pictures from 0 to 1 or to 255 are stored as bytes.
    """
    images = []
    for field in (field for field in spaces.fields if not names or field.name in names):
        full_scale = _full_scale(spaces.part(field))
        if found := _layout(field, layout, full_scale):
            _, height, width, channels = image_axes(field.shape, found)
            if grayscale and channels not in (1, 3):
                raise ReliveError(f"grayscale needs red, green and blue, but {field.name} has {channels} channels.")
            image = Image(field.name, found, _resized(height, width, resize), grayscale=grayscale and channels == 3)
            if full_scale and is_picture((height, width)):
                to_bytes = 255 / full_scale if is_rounded else 0.0
                image = dataclasses.replace(image, to_bytes=to_bytes, has_byte_range=full_scale == 255 and not to_bytes)
            elif not is_rounded and is_whole(field) and (image.grayscale or image.size != (height, width)):
                image = dataclasses.replace(image, to_floats=True, has_byte_range=field.dtype == "uint8")
            images.append(image)
    return tuple(images)


def detect_image_fields(spaces: Spaces, layout: Layout | None, first: Arrays, notices: list[str]) -> tuple[str, ...]:
    """Returns the names of the fields that are images, by their shapes and their values in `first`.

    `first` is an observation, or empty if none is known. A `layout` implies that there is an image, so then the shapes
    decide if the values show none. Doubtful cases are appended to `notices`.
    """
    names = list[str]()
    tables = list[tuple[Field, Layout]]()
    for field in spaces.fields:
        space = spaces.part(field)
        frame = first.get(field.name, np.zeros(field.shape))
        try:
            found = _layout(field, layout, _full_scale(space))
        except AmbiguousImage as ambiguity:
            if any(_looks_like_image(field, space, frame, layout=one) for one in ("channels_first", "channels_last")):
                notices.append(f"{ambiguity} For now it is read as plain numbers.")
            continue
        if found and _looks_like_image(field, space, frame, layout=found):
            names.append(field.name)
        elif found:
            tables.append((field, found))
    if layout and not names:
        return tuple(field.name for field, _ in tables)
    notices += [
        f"{field.name} has a picture's shape, but neither its bounds nor its first values look like one, so it is "
        f"read as plain numbers. For convolutions, use {as_setting('pixels', True)}."
        for field, found in tables
        if is_picture(image_axes(field.shape, found)[1:])
    ]
    return tuple(names)


def image_keys_for(names: tuple[str, ...], spaces: Spaces) -> tuple[str, ...]:
    """Returns the value of `image_keys` that selects `names`: empty if no other field could pass for an image."""
    others = [field for field in spaces.fields if field.name not in names]
    return names if any(_layout(one, "channels_last", _full_scale(spaces.part(one))) for one in others) else ()


def _looks_like_image(field: Field, space: Any, frame: Array, layout: Layout) -> bool:
    if field.binary or field.dtype == "uint8":
        return True
    _, height, width, channels = image_axes(field.shape, layout)
    if layout == "channels_last":
        frame = np.moveaxis(frame.reshape(-1, height, width, channels), 3, 1)
    return looks_like_image(frame.reshape(-1, height, width), space, is_picture((height, width)))


def can_round_to_bytes(spaces: Spaces, images: tuple[Image, ...], first: Arrays) -> bool:
    """Returns whether the images may be rounded to bytes: only averaged pixels of high contrast would change.

    `images` describe storage without rounding. `first` is an observation, or empty if none is known.
    """
    fields = {field.name: field for field in spaces.fields}

    def is_roundable(image: Image) -> bool:
        field = fields[image.name]
        space = spaces.part(field)
        if not image.to_floats:
            return not (_full_scale(space) and is_picture(image_axes(field.shape, image.layout)[1:]))
        if field.dtype != "uint8":
            return False
        values = first.get(field.name, np.array([space.low.min(), space.high.max()]))
        return bool(np.ptp(values) >= _LEAST_CONTRAST)

    return all(map(is_roundable, images))


def are_code_grids(spaces: Spaces, names: Collection[str]) -> bool:
    """Returns whether every one of these images is a small grid of category codes, as in MiniGrid."""
    images = [field for field in spaces.fields if field.name in names]
    return bool(images) and all(
        field.dtype == "uint8" and not field.binary and math.prod(field.shape) <= MOST_CODES for field in images
    )


def _full_scale(space: Any) -> float:
    """Returns 1 or 255 for a float Box from 0 to that bound, and otherwise 0."""
    if space.dtype is None or space.dtype.kind != "f" or np.any(space.low):
        return 0
    return next((scale for scale in (1, 255) if np.all(space.high == scale)), 0)


def _layout(field: Field, stated: Layout | None, full_scale: float) -> Layout | None:
    """Returns the field's channel layout, or None if its shape is not an image's. Raises if it is ambiguous."""
    shape = field.shape
    is_bytes = field.binary or field.dtype == "uint8"
    if field.counts or field.path[:1] == (MASK_KEY,) or len(shape) not in (2, 3, 4):
        return None
    if len(shape) == 2:  # other matrices are more often tables, whose neighbouring cells have nothing in common
        has_pixel_values = is_bytes or (full_scale and is_picture(shape))
        return "no_channels" if min(shape) >= SMALLEST_SIDE and has_pixel_values else None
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
        f"Use {as_setting('image_layout', 'channels_first')} or {as_setting('image_layout', 'channels_last')}; "
        f"or {as_setting('pixels', False)} if it is no image."
    )


def _resized(height: int, width: int, resize: int | tuple[int, int] | None) -> tuple[int, int]:
    if isinstance(resize, tuple):
        return resize
    scale = min(1.0, resize / max(height, width)) if resize else 1.0
    return max(1, round(height * scale)), max(1, round(width * scale))
