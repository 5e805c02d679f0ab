"""Stored images as PNG files for a page."""

import base64
import io

import numpy as np
from PIL import Image

from relive.core.types import Array
from relive.reporting.figures.reconstructions import black_level, coloured

_SIDE = 160  # pixels, at least
_HEAT = (255, 70, 0)


def picture(frame: Array, heat: Array | None = None) -> str:
    """Returns a data URI for [height, width, channels]. `heat`, from 0 to 1 for each patch, is laid over it."""
    values = frame.astype(float)
    black = black_level(frame)
    pixels = 255 * coloured((values - black) / (values.max() - black or 1))
    zoom = -(-_SIDE // max(values.shape[:2]))
    size = (zoom * values.shape[1], zoom * values.shape[0])
    image = Image.fromarray(pixels.astype(np.uint8)).resize(size, Image.Resampling.NEAREST)
    if heat is not None:
        opacity = Image.fromarray((190 * heat).astype(np.uint8)).resize(size, Image.Resampling.NEAREST)
        grey = image.convert("L").convert("RGB")  # or a red object would look hot
        image = Image.composite(Image.new("RGB", size, _HEAT), grey, opacity)
    content = io.BytesIO()
    image.save(content, "PNG")
    return f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"
