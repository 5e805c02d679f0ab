"""The interquartile mean over runs, with a percentile bootstrap interval (Agarwal et al., 2021)."""

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from relive.reporting.csv_logs import Numbers
from relive.reporting.formatting import number

RESAMPLES = 2000
_PERCENTILES = (2.5, 97.5)


@dataclass(frozen=True)
class Estimate:
    """An interquartile mean and its 95% interval. One run gives no interval, and no runs give all NaN."""

    iqm: float = math.nan
    low: float = math.nan
    high: float = math.nan

    def __str__(self) -> str:
        return number(self.iqm) + (f" [{number(self.low)}, {number(self.high)}]" if math.isfinite(self.low) else "")


def estimate(scores: Iterable[float]) -> Estimate:
    """Returns the estimate from one score for each run. NaN marks a run that has none."""
    known = [[score] for score in scores if math.isfinite(score)]
    return Estimate(*(float(part[0]) for part in estimate_curve(np.array(known)))) if known else Estimate()


def estimate_curve(values: Numbers) -> tuple[Numbers, Numbers, Numbers]:
    """Returns the interquartile mean of `values`, [runs, points], and its interval's two ends, each [points]."""
    runs = len(values)
    ordered = np.sort(values, axis=0)
    iqm = ordered[_middle(runs)].mean(axis=0)
    if runs == 1:
        return iqm, np.full_like(iqm, np.nan), np.full_like(iqm, np.nan)
    low, high = np.percentile(_resampled_weights(runs) @ ordered, _PERCENTILES, axis=0)
    return iqm, low, high


def _middle(runs: int) -> slice:
    return slice(runs // 4, runs - runs // 4)


@functools.lru_cache(maxsize=8)
def _resampled_weights(runs: int) -> Numbers:
    """[resamples, runs]: each rank's weight in each resample's interquartile mean.

    Drawing ranks, not runs, sorts once for every point of a curve, and makes the order of the runs irrelevant.
    """
    ranks = np.sort(np.random.default_rng(0).integers(runs, size=(RESAMPLES, runs)), axis=1)[:, _middle(runs)]
    weights = np.zeros((RESAMPLES, runs))
    np.add.at(weights, (np.arange(RESAMPLES)[:, None], ranks), 1 / ranks.shape[1])
    return weights
