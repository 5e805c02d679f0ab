"""An episode's return, length and `info` metrics, accumulated step by step."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from relive.core.errors import ReliveError
from relive.core.types import SUCCESS_KEYS, Episode

_LARGEST_REWARD = float(np.finfo(np.float32).max)
SUCCESS = "success"


@dataclass(frozen=True)
class InfoKeys:
    """The `info` entries to report for each episode. A dot reaches into a nested dict."""

    summed: tuple[str, ...] = ()
    last: tuple[str, ...] = ()
    success: bool = False  # whether the last step's info said that the goal was reached

    @property
    def columns(self) -> list[str]:
        """The names of these metrics in episodes.csv."""
        columns = [f"info_{key}" for key in (*self.summed, *self.last)]
        return [*columns, SUCCESS] if self.success else columns


def missing_info_message(key: str) -> str:
    """Returns the warning for a key of `info_sum` or `info_last` that no step's info had."""
    return f"The environment's info never held {key!r}. Check its spelling in info_sum or info_last."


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
        if keys.summed or keys.last:  # all are read first, so that an error leaves the totals unchanged
            found = {key: value for key in (*keys.summed, *keys.last) if (value := _look_up(info, key)) is not None}
            for key, value in found.items():
                self.info[f"info_{key}"] = value + (self.info.get(f"info_{key}", 0.0) if key in keys.summed else 0.0)
        self.total_reward += number
        self.length += 1
        if keys.success:
            self._note_success(info)
        return number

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
        defaults = {f"info_{key}": 0.0 for key in keys.summed} | {f"info_{key}": math.nan for key in keys.last}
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
