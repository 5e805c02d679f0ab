"""Numbers and events that follow a run's counters. They keep no state, so they resume for free."""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Unit = Literal["steps", "episodes", "updates"]
Curve = Literal["linear", "exponential", "cosine"]


@dataclass(slots=True)
class Counters:
    """How far a run has come."""

    steps: int = 0
    episodes: int = 0
    updates: int = 0


@dataclass(frozen=True)
class Period:
    length: int
    unit: Unit = "steps"

    def completed(self, counters: Counters) -> int:
        count: int = getattr(counters, self.unit)
        return count // self.length


class Schedule:
    """A curve through (count, value) points, level before the first and after the last."""

    def __init__(self, points: Sequence[tuple[float, float]], curve: Curve = "linear", unit: Unit = "steps") -> None:
        self.counts = [count for count, _ in points]
        self.values = [value for _, value in points]
        self.curve, self.unit = curve, unit

    @classmethod
    def constant(cls, value: float) -> "Schedule":
        return cls([(0, value)])

    def __call__(self, counters: Counters) -> float:
        count: int = getattr(counters, self.unit)
        if count >= self.counts[-1]:
            return self.values[-1]
        after = bisect.bisect_right(self.counts, count)
        if after == 0:
            return self.values[0]
        start, end = self.values[after - 1], self.values[after]
        share = (count - self.counts[after - 1]) / (self.counts[after] - self.counts[after - 1])
        if self.curve == "exponential":
            return start * math.pow(end / start, share)
        if self.curve == "cosine":
            share = (1 - math.cos(math.pi * share)) / 2
        return start + share * (end - start)


def next_multiple(count: int, period: int) -> int:
    """The first multiple of `period` above `count`."""
    return (count // period + 1) * period
