"""Frames are drawn in their own shades."""

import io

import numpy as np
import pytest
from PIL import Image

from relive.reporting.figures.reconstructions import frames_png


@pytest.mark.parametrize(
    ("values", "dtype", "shades"), [([30, 80, 255], np.uint8, [30, 80, 255]), ([290, 292, 300], float, [0, 51, 255])]
)
def test_bytes_keep_their_shades_and_measurements_are_stretched(values, dtype, shades):
    frames = np.resize(np.array(values, dtype), (1, 3, 129, 1))
    drawn = np.array(Image.open(io.BytesIO(frames_png(frames, frames))))
    assert drawn[0, :3, 0].tolist() == shades
