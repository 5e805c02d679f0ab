"""Draws frames above a VAE's reconstructions of them."""

import io

import numpy as np
from PIL import Image

from relive.core.types import Array
from relive.reporting.charts.chart import COLOURS

_SHOWN_SIDE = 128
_GAP = 6


def frames_png(real: Array, decoded: Array) -> bytes:
    """Returns a PNG file's bytes. Both arrays are [frames, height, width, channels], scaled by the real ones' range."""
    low = black_level(real)
    high = float(real.max())
    zoom = max(1, _SHOWN_SIDE // max(real.shape[1:3]))
    intensity = (np.nan_to_num(np.stack([real, decoded]).astype(float)) - low) / (high - low or 1)
    tiles = (255 * coloured(intensity.clip(0, 1))).round().astype(np.uint8).repeat(zoom, 2).repeat(zoom, 3)
    tiles = np.pad(tiles, ((0, 0), (0, 0), (0, _GAP), (0, _GAP), (0, 0)), constant_values=140)
    sheet = np.concatenate([np.concatenate(list(row), 1) for row in tiles])[:-_GAP, :-_GAP]
    content = io.BytesIO()
    Image.fromarray(sheet).save(content, "png")
    return content.getvalue()


def black_level(frames: Array) -> float:
    """Returns the value to draw as black: 0 for bytes, and else the lowest, since a measurement may lie far from 0."""
    return 0.0 if frames.dtype == np.uint8 else float(frames.min())


def coloured(intensity: Array) -> Array:
    """Returns RGB. Channels that are neither grey nor RGB each get a colour of their own."""
    if intensity.shape[-1] in (1, 3):
        return np.broadcast_to(intensity, (*intensity.shape[:-1], 3))
    palette = np.array([list(bytes.fromhex(colour[1:])) for colour in COLOURS]) / 255
    mixed: Array = (intensity @ np.resize(palette, (intensity.shape[-1], 3))).clip(0, 1)
    return mixed
