"""Running summaries of the training episodes."""

import math
from collections import deque

from relive.core.types import Episode, State

WINDOW = 100
SUMMARIES = ("mean100", "ema", "best")


def finite_mean(values: "list[float] | deque[float]") -> float:
    """Returns the mean of the finite values. NaN marks an episode that did not report one."""
    finite = values if math.isfinite(sum(values)) else [value for value in values if math.isfinite(value)]
    return sum(finite) / len(finite) if finite else math.nan


def episode_means(episodes: list[Episode]) -> dict[str, float]:
    """Returns the mean of each of the episodes' figures."""
    rows = [_values(episode) for episode in episodes]
    return {name: finite_mean([row[name] for row in rows]) for name in rows[0]}


def _values(episode: Episode) -> dict[str, float]:
    return {"return": episode.total_reward, "length": episode.length} | episode.info


class RunningStats:
    """Follows the return, and each chosen `info` key in the same way."""

    def __init__(self, info_columns: list[str], smoothing: float) -> None:
        self._followed = ["return", *info_columns]
        self._smoothing = smoothing
        self.columns = ["return", "length", *info_columns]
        self.columns += [f"{name}_{summary}" for name in self._followed for summary in SUMMARIES]
        self.summaries: dict[str, float] = {}
        self.longest_episode = 0
        self._recent = {name: deque[float](maxlen=WINDOW) for name in self._followed}
        self._interval: dict[str, list[float]] = {}  # each value's sum and count since `take_means`

    @property
    def is_window_full(self) -> bool:
        return len(self._recent["return"]) == WINDOW

    def add(self, episode: Episode) -> dict[str, float]:
        """Counts an episode, and returns its own values with the new summaries."""
        values = {name: value for name, value in _values(episode).items() if math.isfinite(value)}
        self.longest_episode = max(self.longest_episode, episode.length)
        summaries = self.summaries
        for name, value in values.items():
            stats = self._interval.setdefault(name, [0.0, 0])
            stats[0] += value
            stats[1] += 1
            if name in self._recent:
                self._recent[name].append(value)
                smoothed = summaries.get(f"{name}_ema", value)
                summaries[f"{name}_mean100"] = finite_mean(self._recent[name])
                summaries[f"{name}_ema"] = smoothed + self._smoothing * (value - smoothed)
                summaries[f"{name}_best"] = max(value, summaries.get(f"{name}_best", value))
        return values | summaries

    def forget_recent(self) -> None:
        """Forgets the recent episodes, which must not be averaged with those of a changed task."""
        self.summaries = {}
        self.longest_episode = 0
        for values in self._recent.values():
            values.clear()

    def take_means(self) -> dict[str, float]:
        """Means over the episodes since the last call."""
        interval = self._interval
        self._interval = {}
        return {name: total / count for name, (total, count) in interval.items()}

    def state_dict(self) -> State:
        return {
            "summaries": self.summaries,
            "longest_episode": self.longest_episode,
            "recent": {name: list(values) for name, values in self._recent.items()},
            "interval": self._interval,
        }

    def load_state_dict(self, state: State) -> None:
        self.summaries = state["summaries"]
        self.longest_episode = state["longest_episode"]
        self._interval = state["interval"]
        for name, values in self._recent.items():
            values.extend(state["recent"].get(name, ()))
