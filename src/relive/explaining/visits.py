"""Where each player goes: the range of every quantity over all its steps, and a sample of those steps."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from relive.core.types import Array
from relive.explaining.columns import Columns, numbers_in
from relive.explaining.effects import Visits
from relive.explaining.states import SAMPLE_SIZE, Reservoir
from relive.policy.rollout import Consequence, Move

MOST_INFO_KEYS = 24
_MOST_APART, _CHANCE = 3, 0.02


@dataclass(frozen=True)
class Span:
    """A quantity over all of a player's steps."""

    lowest: float
    mean: float
    highest: float


@dataclass(frozen=True)
class BadEpisodes:
    """What sets the policy's bad episodes apart: those that it loses to a baseline, or else its worst."""

    baseline: str | None
    count: int
    inputs: dict[str, tuple[float, float]]  # each one's mean in these episodes, and in the others


class PlayerVisits:
    """The steps of one player."""

    def __init__(self, columns: Columns) -> None:
        self._columns = columns
        self._sample = Reservoir[Array](SAMPLE_SIZE)
        self._steps = 0
        self._episodes: dict[int, Array] = {}  # the sums of each one's rows, and then its steps
        width = len(columns.inputs) + len(columns.actions)
        self._lowest, self._total, self._highest = np.full(width, np.inf), np.zeros(width), np.full(width, -np.inf)
        self._info: dict[str, tuple[float, float, float, int]] = {}

    def add(self, record: Move | Consequence) -> None:
        """Takes an action or its outcome."""
        if isinstance(record, Consequence):
            for name, value in numbers_in(record.info):
                if name in self._info or len(self._info) < MOST_INFO_KEYS:
                    lowest, total, highest, count = self._info.get(name, (math.inf, 0.0, -math.inf, 0))
                    self._info[name] = min(lowest, value), total + value, max(highest, value), count + 1
            return
        row = np.append(self._columns.of_observation(record.observation), self._columns.of_action(record.action))
        np.minimum(self._lowest, row, out=self._lowest)
        np.maximum(self._highest, row, out=self._highest)
        self._total += row
        self._steps += 1
        self._episodes[record.episode] = self._episodes.get(record.episode, 0) + np.append(row, 1)
        self._sample.offer(lambda: row)

    def sample(self) -> Visits:
        """Returns the inputs and the actions of some steps."""
        rows = np.array(self._sample.items())
        return rows[:, : len(self._columns.inputs)], rows[:, len(self._columns.inputs) :]

    def setting_apart(self, is_bad: Array) -> dict[str, tuple[float, float]]:
        """Returns the inputs whose means clearly differ between these episodes and the others, the clearest first."""
        sums = np.array([self._episodes[number] for number in sorted(self._episodes)])
        means = sums[:, : len(self._columns.inputs)] / sums[:, -1:]
        if is_bad.all() or not means.size:
            return {}
        bad, others = means[is_bad].mean(0), means[~is_bad].mean(0)
        errors = means.std(0) * np.sqrt(1 / is_bad.sum() + 1 / (~is_bad).sum()) + 1e-9 * np.abs(others) + 1e-300
        scores = np.abs(bad - others) / errors
        needed = NormalDist().inv_cdf(1 - _CHANCE / 2 / len(scores))  # so that many inputs give no more false leads
        clear = [i for i in np.argsort(-scores)[:_MOST_APART] if scores[i] > needed]
        return {self._columns.inputs[i].name: (float(bad[i]), float(others[i])) for i in clear}

    def spans(self) -> dict[str, dict[str, Span]]:
        """Returns the spans of the numbers in "info", "observation" and "action", by name. Categories have none."""
        spans = map(Span, self._lowest.tolist(), (self._total / self._steps).tolist(), self._highest.tolist())
        sides = {"observation": self._columns.inputs, "action": self._columns.actions}
        info = {name: Span(low, total / count, high) for name, (low, total, high, count) in self._info.items()}
        return {"info": info} | {
            side: {column.name: span for column, span in zip(columns, spans, strict=False) if column.values is None}
            for side, columns in sides.items()
        }


class VisitLog:
    """A `StepLog` that keeps each player's visits, in the order in which they first played."""

    def __init__(self, columns: Columns) -> None:
        self._columns = columns
        self.players: dict[str, PlayerVisits] = {}

    def begin(self, player: str, cap: int) -> None:
        """Marks the steps that follow as this player's."""
        self.players[player] = self._latest = PlayerVisits(self._columns)

    def discard(self) -> None:
        """Does nothing, as the player begins again."""

    def add(self, record: Move | Consequence) -> None:
        """Takes an action or its outcome."""
        self._latest.add(record)
