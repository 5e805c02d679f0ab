"""Intervals on a mean or a sum, and the mean of a sample's worst part."""

import functools
import math
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

from relive.core.types import Array

CONFIDENCE = 0.95
TAIL_SHARE = 0.05
_RESAMPLES = 1000
_MOST_RESAMPLED = 2000


def mean_interval(samples: Sequence[float]) -> tuple[float, float] | None:
    """Returns the 95% interval of the mean, or None for one sample, which says nothing of the variance."""
    if len(samples) < 2:
        return None
    mean = statistics.fmean(samples)
    margin = critical_value(len(samples) - 1) * statistics.stdev(samples) / math.sqrt(len(samples))
    return mean - margin, mean + margin


def tail_mean(samples: Sequence[float] | Array) -> Any:
    """Returns the mean of the lowest 5% along the last axis, and of at least one: the conditional value at risk."""
    ordered = np.sort(samples)
    return ordered[..., : math.ceil(TAIL_SHARE * ordered.shape[-1])].mean(-1)


def tail_gain_interval(ours: Sequence[float], theirs: Sequence[float]) -> tuple[float, float] | None:
    """Returns the 95% bootstrap interval of the difference in `tail_mean`. Pairs are resampled whole.

    It is None where the tail is a single sample, about which resampling can tell nothing.
    """
    if TAIL_SHARE * len(ours) <= 1:
        return None
    pairs, rng = np.array([ours, theirs]), np.random.default_rng(0)
    gains = [np.subtract(*tail_mean(pairs[:, rng.integers(len(ours), size=len(ours))])) for _ in range(_RESAMPLES)]
    low, high = np.quantile(gains, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2]).tolist()
    return low, high


def resampled_sum_interval(errors: Array, other_error: float = 0.0) -> tuple[float, float]:
    """Returns the 95% bootstrap interval of a sum of centred `errors`, widened for a small sample as Student's is.

    `other_error` is the standard deviation of an independent normal term in it.
    """
    count, rng = len(errors), np.random.default_rng(0)
    if count > _MOST_RESAMPLED:  # sums of a few are resampled as well as they are, and sooner
        errors, count = np.bincount(np.arange(count) % _MOST_RESAMPLED, errors), _MOST_RESAMPLED
    sums = (errors - errors.mean())[rng.integers(count, size=(_RESAMPLES, count))].sum(1)
    sums *= critical_value(max(1, count - 1)) / 1.96 * math.sqrt(count / max(1, count - 1))
    low, high = np.quantile(sums + other_error * rng.normal(size=_RESAMPLES), [0.025, 0.975]).tolist()
    return low, high


@functools.cache
def critical_value(degrees: int) -> float:
    """Returns the two-sided critical t for these degrees of freedom, by integrating the density.

    With t = sqrt(degrees) * tan(angle), the density is in proportion to cos(angle) ** (degrees - 1).
    """
    # With many degrees the mass is in a narrow range, so the grid stops at t = 13, beyond which there is none.
    angles = np.linspace(0, math.pi / 2 if degrees < 100 else math.atan(13 / math.sqrt(degrees)), 20_001)
    density = np.cos(angles) ** (degrees - 1)
    mass = np.concatenate([[0], np.cumsum(density[1:] + density[:-1])])
    return math.sqrt(degrees) * math.tan(np.interp(CONFIDENCE * mass[-1], mass, angles))
