"""Schedules and periods, as functions of a run's counters. They are stateless, so checkpoints need not hold them."""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Unit = Literal["steps", "episodes", "updates"]
Curve = Literal["linear", "exponential", "cosine"]


@dataclass(slots=True)
class Counters:
    """A run's totals so far: environment steps, finished episodes and gradient updates."""

    steps: int = 0
    episodes: int = 0
    updates: int = 0


@dataclass(frozen=True)
class Period:
    """An interval of `length` steps, episodes or updates."""

    length: int
    unit: Unit = "steps"

    def completed(self, counters: Counters) -> int:
        """Returns the number of whole periods that have passed."""
        count: int = getattr(counters, self.unit)
        return count // self.length


class Schedule:
    """A value interpolated between (count, value) points, and constant before the first and after the last."""

    def __init__(self, points: Sequence[tuple[float, float]], curve: Curve = "linear", unit: Unit = "steps") -> None:
        self.counts = [count for count, _ in points]
        self.values = [value for _, value in points]
        self.curve = curve
        self.unit = unit

    @classmethod
    def constant(cls, value: float) -> "Schedule":
        """Returns a schedule that always gives `value`."""
        return cls([(0, value)])

    def __call__(self, counters: Counters) -> float:
        count: int = getattr(counters, self.unit)
        if count >= self.counts[-1]:
            return self.values[-1]
        after = bisect.bisect_right(self.counts, count)
        if after == 0:
            return self.values[0]
        start = self.values[after - 1]
        end = self.values[after]
        fraction = (count - self.counts[after - 1]) / (self.counts[after] - self.counts[after - 1])
        if self.curve == "exponential":
            return start * math.pow(end / start, fraction)
        if self.curve == "cosine":
            fraction = (1 - math.cos(math.pi * fraction)) / 2
        return start + fraction * (end - start)


def next_multiple(count: int, period: int) -> int:
    """Returns the first multiple of `period` above `count`."""
    return (count // period + 1) * period


# The decays of pink noise's parts. With memories that grow by a constant factor, their spectrum is 1 / frequency.
PINK_DECAYS = tuple(math.exp(-1 / steps) for steps in (0.25, 1, 4, 16, 64, 256))
