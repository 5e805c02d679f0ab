"""How a policy stands against its baselines and its limits, as score.json keeps it."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from relive.core.intervals import mean_interval
from relive.core.types import State

RANDOM = "random"  # the name of random play as a baseline

Interval = tuple[float, float] | None  # a 95% one, or None from one distinct episode


@dataclass(frozen=True)
class Comparison:
    """A policy and one baseline on the same episodes."""

    name: str
    mean_return: float  # the baseline's
    gain: float  # the policy's mean return less that
    interval: Interval
    won: float  # the share of episodes in which the policy's return was the higher
    episodes: int
    broken_limits: list[str] = field(default_factory=list)  # the figures whose limits the baseline does not keep

    @classmethod
    def of(cls, name: str, ours: Sequence[float], theirs: Sequence[float], checks: "Sequence[LimitCheck]") -> Self:
        """Returns the comparison of paired returns. `checks` are of the baseline's episodes."""
        gains = [own - other for own, other in zip(ours, theirs, strict=True)]
        interval = mean_interval(gains) if len({*zip(ours, theirs, strict=True)}) > 1 else None
        won = statistics.fmean(gain > 0 for gain in gains)
        broken = [check.figure for check in checks if not check.is_within]
        return cls(name, statistics.fmean(theirs), statistics.fmean(gains), interval, won, len(gains), broken)

    @property
    def is_clear_win(self) -> bool:
        """Whether the interval, or else the one episode, shows a gain."""
        return (self.interval[0] if self.interval else self.gain) > 0

    @property
    def is_clear_loss(self) -> bool:
        """Whether the interval, or else the one episode, shows a loss."""
        return (self.interval[1] if self.interval else self.gain) < 0

    @classmethod
    def read(cls, saved: State) -> Self:
        """Returns what `dataclasses.asdict` gave. Raises one of MALFORMED for anything else."""
        numbers = (float(saved[name]) for name in ("mean_return", "gain"))
        others = (float(saved["won"]), int(saved["episodes"]), list(map(str, saved["broken_limits"])))
        return cls(str(saved["name"]), next(numbers), next(numbers), _interval(saved), *others)


@dataclass(frozen=True)
class LimitCheck:
    """A figure's mean over episodes, beside its bound."""

    figure: str
    is_upper: bool
    bound: float
    mean: float
    interval: Interval
    is_met: bool  # false if the mean is clearly beyond the bound, or if it is and no policy was found within it

    @property
    def is_within(self) -> bool:
        """Whether the mean itself is on the right side of the bound."""
        return self.mean <= self.bound if self.is_upper else self.mean >= self.bound

    @classmethod
    def read(cls, saved: State) -> Self:
        """Returns what `dataclasses.asdict` gave. Raises one of MALFORMED for anything else."""
        bound, mean = float(saved["bound"]), float(saved["mean"])
        return cls(str(saved["figure"]), bool(saved["is_upper"]), bound, mean, _interval(saved), bool(saved["is_met"]))


def _interval(saved: State) -> Interval:
    return (float(saved["interval"][0]), float(saved["interval"][1])) if saved["interval"] else None
