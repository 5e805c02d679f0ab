"""The Lagrange multipliers of a run's limits (Tessler et al., 2019), moved by feedback from greedy episodes.

Training's own episodes would not do: their exploration may break a limit that the policy keeps.
"""

import dataclasses
import math
import statistics
from collections.abc import Callable, Container, Sequence

import numpy as np

from relive.core.errors import ReliveError
from relive.core.schedules import Counters
from relive.core.types import COSTS, NO_TRANSITION, Array, Episode, State
from relive.replay.buffer import ReplayBuffer
from relive.replay.penalty import Penalty
from relive.training.limits.bounds import Limit

_FEWEST_STEPS_BETWEEN = 1000
_FEEDBACK_SHARE = 0.3  # of the training's steps
# A multiplier is its unit times exp(level). The unit makes the costs vary as much as the rewards.
_FIRST_LEVEL, _LOWEST_LEVEL, _HIGHEST_LEVEL = -1.0, -6.0, 6.0
_FIRST_GAIN, _LEAST_GAIN = 0.5, 0.1  # the change of level for an excess of the usual size
_LARGEST_EXCESS = 2.0  # in usual sizes
_SIZE_RATE = 0.25
_NEGLIGIBLE_LEVEL = -5.0


@dataclasses.dataclass
class _Multiplier:
    unit: float = 0.0  # 0 until the cost has varied
    level: float = _FIRST_LEVEL
    size: float = 0.0  # the running mean of the excess's absolute value
    last_excess: float = 0.0
    reversals: int = 0

    @property
    def value(self) -> float:
        return self.unit * math.exp(self.level)

    def follow(self, excess: float) -> None:
        """Takes a step that is free of the cost's units, and smaller after each overshoot (Kesten, 1958)."""
        self.reversals += excess * self.last_excess < 0
        gain = max(_LEAST_GAIN, _FIRST_GAIN / math.sqrt(1 + self.reversals))
        size = self.size or abs(excess)
        step = min(max(excess / size, -_LARGEST_EXCESS), _LARGEST_EXCESS) if size else 0.0
        self.level = min(max(self.level + gain * step, _LOWEST_LEVEL), _HIGHEST_LEVEL)
        self.size = size + _SIZE_RATE * (abs(excess) - size)
        self.last_excess = excess


class Multipliers(Penalty):
    """The penalty, with the weights that feedback has led to. It goes by counts of steps, so a run still repeats."""

    state_key = "multipliers"

    def __init__(self, limits: Sequence[Limit], buffer: ReplayBuffer) -> None:
        super().__init__(len(limits))
        self.limits = limits
        self.next_step = _FEWEST_STEPS_BETWEEN
        self._buffer = buffer
        self._each = [_Multiplier() for _ in limits]
        self._episodes = 1  # in the next feedback

    def check_reported(self, seen: Container[str], step: int) -> None:
        """Raises ReliveError for a limit on a column that is not among those `seen`, as it would seem to be met."""
        for limit in self.limits:
            if limit.column not in seen:
                raise ReliveError(
                    f"{limit.figure} has a limit, but the environment's info never held it in {step:,} steps. Check "
                    "its spelling, and have step report it always, as 0 where there is none."
                )

    def follow(self, step: int, play: Callable[[int], Sequence[Episode]]) -> None:
        """Moves the multipliers by new episodes of the present greedy policy, which `play` gives by their number."""
        episodes = play(self._episodes)
        for i, (limit, multiplier) in enumerate(zip(self.limits, self._each, strict=True)):
            if multiplier.unit:
                multiplier.follow(statistics.fmean(limit.excesses(episodes)))
            else:
                multiplier.unit = self._unit(i)
        self._publish()
        length = statistics.fmean(one.length for one in episodes)
        between = max(_FEWEST_STEPS_BETWEEN, step // 50, length / _FEEDBACK_SHARE)
        self._episodes = round(_FEEDBACK_SHARE * between / length)
        self.next_step = step + math.ceil(min(between, max(_FEWEST_STEPS_BETWEEN, step // 4)))

    def _unit(self, limit: int) -> float:
        buffer = self._buffer
        slots = np.arange(buffer.oldest, buffer.end) % buffer.capacity
        slots = slots[buffer.flags[slots] & NO_TRANSITION == 0]
        rewards, costs = buffer.reward[slots], buffer.extras[COSTS][slots, limit]
        if costs.min() == costs.max():
            return 0.0
        return float((rewards.std(dtype=float) or abs(rewards[0]) or 1) / costs.std(dtype=float))

    def _publish(self) -> None:
        self.weights[:] = [limit.sign * one.value for limit, one in zip(self.limits, self._each, strict=True)]

    @property
    def are_negligible(self) -> bool:
        """Whether the policy is, in effect, the one with no limits."""
        return all(not one.unit or one.level < _NEGLIGIBLE_LEVEL for one in self._each)

    def scale(self, factors: Array) -> None:
        """Multiplies each multiplier. One that is raised starts from no less than its first level."""
        for multiplier, factor in zip(self._each, factors, strict=True):
            multiplier.level = max(multiplier.level + math.log(factor), _FIRST_LEVEL if factor > 1 else -math.inf)
        self._publish()

    def penalized(self, episode: Episode) -> Episode:
        """Returns the episode with the Lagrangian as its return."""
        excesses = (limit.excesses([episode])[0] for limit in self.limits)
        penalty = sum(multiplier.value * excess for multiplier, excess in zip(self._each, excesses, strict=True))
        return dataclasses.replace(episode, total_reward=episode.total_reward - penalty)

    def diagnostics(self, counters: Counters) -> dict[str, float]:
        """Returns the reward that a unit of each figure costs."""
        names = (f"penalty_{one.figure}" if one.sign > 0 else f"bonus_{one.figure}" for one in self.limits)
        return dict(zip(names, np.abs(self.weights).tolist(), strict=True))

    def state_dict(self) -> State:
        each = [dataclasses.asdict(one) for one in self._each]
        return {"each": each, "next_step": self.next_step, "episodes": self._episodes}

    def load_state_dict(self, state: State) -> None:
        self._each = [_Multiplier(**one) for one in state["each"]]
        self.next_step = state["next_step"]
        self._episodes = state["episodes"]
        self._publish()
