"""An episode's return, length and `info` metrics, accumulated step by step."""

import math
import operator
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from relive.core.errors import ReliveError
from relive.core.types import COSTS, SUCCESS_KEYS, Episode, Field

_LARGEST_REWARD = float(np.finfo(np.float32).max)
SUCCESS = "success"
SPELLING = "Check its spelling in info_sum, info_last, info_max, info_min or limits."


class Figure(NamedTuple):
    """One number for each episode, from one key of `info`."""

    name: str  # the key, with _max or _min after it for those
    key: str
    fold: Callable[[float, float], float]  # from the figure so far and a step's value

    @property
    def column(self) -> str:
        """Its name in episodes.csv and in `Episode.info`."""
        return f"info_{self.name}"


@dataclass(frozen=True)
class InfoKeys:
    """The `info` entries to report for each episode. A dot reaches into a nested dict."""

    summed: tuple[str, ...] = ()
    last: tuple[str, ...] = ()
    success: bool = False  # whether the last step's info said that the goal was reached
    highest: tuple[str, ...] = ()
    lowest: tuple[str, ...] = ()
    limited: tuple[str, ...] = ()  # the columns of the figures that training must keep within limits

    @cached_property
    def figures(self) -> list[Figure]:
        """All the figures but success."""
        return [
            *(Figure(key, key, operator.add) for key in self.summed),
            *(Figure(key, key, _latest) for key in self.last),
            *(Figure(f"{key}_max", key, max) for key in self.highest),
            *(Figure(f"{key}_min", key, min) for key in self.lowest),
        ]

    @property
    def columns(self) -> list[str]:
        """The names of these metrics in episodes.csv."""
        columns = [figure.column for figure in self.figures]
        return [*columns, SUCCESS] if self.success else columns

    @property
    def cost_fields(self) -> tuple[Field, ...]:
        """The extra replay column of the limited figures, if there are any."""
        return (Field(COSTS, (), (len(self.limited),), "float32"),) if self.limited else ()

    def unseen(self, seen: Container[str]) -> list[str]:
        """Returns a warning for each key whose column is not among those that were `seen`."""
        keys = dict.fromkeys(figure.key for figure in self.figures if figure.column not in seen)
        return [f"The environment's info never held {key!r}. {SPELLING}" for key in keys]


def _latest(so_far: float, value: float) -> float:
    return value


def checked_reward(reward: Any) -> float:
    """Returns `reward` as a float. Raises unless it is one number that is finite in float32."""
    number = reward if type(reward) is float else _as_float(reward, "The reward")
    if not abs(number) <= _LARGEST_REWARD:
        raise ReliveError(f"The reward is {number}, but must be finite, not NaN or infinity.")
    return number


@dataclass
class EpisodeStats:
    """The running totals of one episode."""

    total_reward: float = 0.0
    length: int = 0
    info: dict[str, float] = field(default_factory=dict)

    def add(self, reward: Any, info: dict[str, Any], keys: InfoKeys) -> float:
        """Counts one step, and returns its reward as a float."""
        number = checked_reward(reward)
        if keys.figures:
            self.info = self.info | self._folded(info, keys)  # whole, so that an error leaves the totals unchanged
        self.total_reward += number
        self.length += 1
        if keys.success:
            self._note_success(info)
        return number

    def _folded(self, info: dict[str, Any], keys: InfoKeys) -> dict[str, float]:
        folded = {}
        for figure in keys.figures:
            column = figure.column
            value = _look_up(info, figure.key)
            if value is None or (math.isnan(value) and figure.fold in (max, min)):
                continue
            if column in keys.limited and not abs(value) <= _LARGEST_REWARD:
                raise ReliveError(f"info[{figure.key!r}] is {value}, but must be finite, as it has a limit.")
            folded[column] = figure.fold(self.info[column], value) if column in self.info else value
        return folded

    def _note_success(self, info: dict[str, Any]) -> None:
        """Records whether this step's info reports success. Some environments give the key only when it is true."""
        for key in SUCCESS_KEYS:
            value = info.get(key) if isinstance(info, dict) else None
            if isinstance(value, int | float | np.number | np.bool_ | np.ndarray) and np.size(value) == 1:
                self.info[SUCCESS] = float(bool(value))
                return
        if SUCCESS in self.info:
            self.info[SUCCESS] = 0.0

    def episode(self, stream: int, keys: InfoKeys, capped: bool = False) -> Episode:
        """Returns the totals as an Episode. A key that never appeared is 0 if it is summed, and otherwise NaN."""
        defaults = {one.column: 0.0 if one.fold is operator.add else math.nan for one in keys.figures}
        defaults |= {SUCCESS: math.nan} if keys.success else {}
        return Episode(self.total_reward, self.length, stream, info=defaults | self.info, capped=capped)


def _as_float(value: Any, what: str) -> float:
    if isinstance(value, int | float | np.floating | np.integer):
        return float(value)
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise ReliveError(f"{what} must be one number, not {value!r}.")
    return float(array.item())


def _look_up(info: Any, key: str) -> float | None:
    path = [key] if key in info else key.split(".")
    for part in path:
        if not isinstance(info, dict) or part not in info:
            return None
        info = info[part]
    return None if info is None else _as_float(info, f"info[{key!r}]")
