"""The limits that a user states, and how far a policy's episodes are from them."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from relive.core.errors import ReliveError, as_setting
from relive.core.intervals import mean_interval
from relive.core.types import Episode
from relive.core.verdicts import LimitCheck
from relive.settings.convert import Mismatch, convert, flattened

_SIDES = {"at_most": 1, "at_least": -1}


@dataclass(frozen=True)
class Limit:
    """A bound on the mean of one of an episode's figures. `sign` is 1 for an upper bound and -1 for a lower."""

    figure: str
    bound: float
    sign: int = 1

    @property
    def column(self) -> str:
        """The figure's name in `Episode.info`."""
        return f"info_{self.figure}"

    def values(self, episodes: Sequence[Episode]) -> list[float]:
        """Returns the figure of each episode. One that never reported it counts as 0, as in training."""
        return [0.0 if math.isnan(value := one.info[self.column]) else value for one in episodes]

    def excesses(self, episodes: Sequence[Episode]) -> list[float]:
        """Returns how far each episode is beyond the bound; below 0 within it."""
        return [self.sign * (value - self.bound) for value in self.values(episodes)]

    def check(self, values: Sequence[float], was_found: bool = True) -> LimitCheck:
        """Judges the figures of some episodes. `was_found` says that others had shown the policy to be within it."""
        mean, interval = statistics.fmean(values), mean_interval(values)
        ends = interval if interval and was_found else (mean,)
        is_met = min(self.sign * (end - self.bound) for end in ends) <= 0
        return LimitCheck(self.figure, self.sign > 0, self.bound, mean, interval, is_met)


def read_limits(given: Mapping[str, Any]) -> tuple[Limit, ...]:
    """Returns the limits that the setting describes. A plain number is an upper bound."""
    limits = []
    for key, value in flattened(given).items():
        figure, _, side = key.rpartition(".")
        figure, sign = (figure, _SIDES[side]) if figure and side in _SIDES else (key, 1)
        try:
            limits.append(Limit(figure, convert(value, float), sign))
        except Mismatch:
            raise ReliveError(
                f"The limit on {figure} must be a number, not {value!r}. Write {as_setting(f'limits.{figure}', 2)} "
                f"for at most 2, or {as_setting(f'limits.{figure}', {'at_least': 2})}."
            ) from None
    for low in (one for one in limits if one.sign < 0):
        if any(one.figure == low.figure and one.sign > 0 and one.bound < low.bound for one in limits):
            raise ReliveError(f"The limits on {low.figure} allow nothing: at_least is above at_most. Change one.")
    return tuple(limits)


def violation(limits: Sequence[Limit], episodes: Sequence[Episode], errors: float = 0.0) -> float:
    """Returns the largest mean excess over a limit, as a share of its bound. At most 0 means that all are kept.

    So many standard `errors` are added to each mean.
    """
    shares = []
    for limit in limits:
        excesses = limit.excesses(episodes)
        error = statistics.stdev(excesses) / math.sqrt(len(excesses)) if errors and len(excesses) > 1 else 0.0
        shares.append((statistics.fmean(excesses) + errors * error) / (abs(limit.bound) or 1))
    return max(shares, default=-math.inf)
