"""Draws frames above their reconstructions."""

import io

import numpy as np
from PIL import Image

from relive.core.types import Array
from relive.reporting.charts.chart import COLOURS

_SHOWN_SIDE, _GAP = 128, 6


def frames_png(real: Array, decoded: Array) -> bytes:
    """Both are [frames, height, width, channels], and get the real ones' scale."""
    low, high = float(real.min()), float(real.max())
    zoom = max(1, _SHOWN_SIDE // max(real.shape[1:3]))
    light = (np.nan_to_num(np.stack([real, decoded]).astype(float)) - low) / (high - low or 1)
    tiles = (255 * _coloured(light.clip(0, 1))).round().astype(np.uint8).repeat(zoom, 2).repeat(zoom, 3)
    tiles = np.pad(tiles, ((0, 0), (0, 0), (0, _GAP), (0, _GAP), (0, 0)), constant_values=140)
    sheet = np.concatenate([np.concatenate(list(row), 1) for row in tiles])[:-_GAP, :-_GAP]
    content = io.BytesIO()
    Image.fromarray(sheet).save(content, "png")
    return content.getvalue()


def _coloured(light: Array) -> Array:
    """Channels that are not grey, or red, green and blue, each get a colour."""
    if light.shape[-1] in (1, 3):
        return np.broadcast_to(light, (*light.shape[:-1], 3))
    palette = np.array([list(bytes.fromhex(colour[1:])) for colour in COLOURS]) / 255
    mixed: Array = (light @ np.resize(palette, (light.shape[-1], 3))).clip(0, 1)
    return mixed
