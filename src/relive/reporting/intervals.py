"""Student's t interval on a mean."""

import math
import statistics
from collections.abc import Sequence

import numpy as np

CONFIDENCE = 0.95


def mean_interval(samples: Sequence[float]) -> tuple[float, float] | None:
    """Returns the 95% interval of the mean, or None for one sample, which says nothing of the variance."""
    if len(samples) < 2:
        return None
    mean = statistics.fmean(samples)
    margin = _critical_value(len(samples) - 1) * statistics.stdev(samples) / math.sqrt(len(samples))
    return mean - margin, mean + margin


def _critical_value(degrees: int) -> float:
    """Returns the two-sided critical t for these degrees of freedom, by integrating the density.

    With t = sqrt(degrees) * tan(angle), the density is in proportion to cos(angle) ** (degrees - 1).
    """
    # With many degrees the mass is in a narrow range, so the grid stops at t = 13, beyond which there is none.
    angles = np.linspace(0, math.pi / 2 if degrees < 100 else math.atan(13 / math.sqrt(degrees)), 20_001)
    density = np.cos(angles) ** (degrees - 1)
    mass = np.concatenate([[0], np.cumsum(density[1:] + density[:-1])])
    return math.sqrt(degrees) * math.tan(np.interp(CONFIDENCE * mass[-1], mass, angles))
