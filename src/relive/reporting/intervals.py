"""Student's t interval on a mean."""

import math
import statistics
from collections.abc import Sequence

import numpy as np

CONFIDENCE = 0.95


def mean_interval(samples: Sequence[float]) -> tuple[float, float] | None:
    """None for one sample, which says nothing of the spread."""
    if len(samples) < 2:
        return None
    mean = statistics.fmean(samples)
    margin = _critical_value(len(samples) - 1) * statistics.stdev(samples) / math.sqrt(len(samples))
    return mean - margin, mean + margin


def _critical_value(freedom: int) -> float:
    """With t = sqrt(freedom) * tan(angle), the density is in proportion to cos(angle) ** (freedom - 1)."""
    # With much freedom the mass is in a narrow range, so the grid stops at t = 13, beyond which there is none.
    angles = np.linspace(0, math.pi / 2 if freedom < 100 else math.atan(13 / math.sqrt(freedom)), 20_001)
    density = np.cos(angles) ** (freedom - 1)
    mass = np.concatenate([[0], np.cumsum(density[1:] + density[:-1])])
    return math.sqrt(freedom) * math.tan(np.interp(CONFIDENCE * mass[-1], mass, angles))
