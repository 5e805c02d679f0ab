"""Chooses the episodes that are worth a look, and plays them again to record every step."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from relive.core.types import Array
from relive.evaluation.result import Evaluation
from relive.explaining.columns import Columns, numbers_in
from relive.explaining.effects import Curve
from relive.policy.preprocessing import ObservationPreprocessor
from relive.policy.rollout import Consequence, Move
from relive.reporting.verdicts import baseline_title

_MOST_POINTS = 400
_FRAMES = 8
_WORST = 2


@dataclass(frozen=True)
class Trace:
    """One player's episode. Each curve's x is the step, from 1. A long one keeps each stretch's extremes."""

    total_reward: float
    length: int
    observations: dict[str, Curve]
    actions: dict[str, Curve]
    rewards: Curve
    info: dict[str, Curve]
    frames: dict[int, Array] = field(repr=False, compare=False)  # by step, of the first image


@dataclass(frozen=True)
class ShownEpisode:
    """An episode as the policy and each baseline played it."""

    title: str  # why it is shown
    episode: int  # from 1, as `relive eval` counts them
    total_reward: float
    command: str  # which plays it again
    policy: Trace
    baselines: dict[str, Trace]


def chosen_episodes(evaluation: Evaluation) -> dict[int, str]:
    """Returns a title for each episode to show, by its number."""
    returns = np.array(evaluation.returns)
    order = np.argsort(returns, kind="stable")
    titles = {int(order[0]): "The worst episode"}
    wanted = [(order[len(order) // 2], "A typical episode")]
    for name, baseline in evaluation.baselines.items():
        gains = returns - baseline.returns
        wanted += [(gains.argmin(), f"The largest loss to {baseline_title(name)}")] if gains.min() < 0 else []
    for check in evaluation.limits:
        excesses = np.nan_to_num(evaluation.info[check.figure]) * (1 if check.is_upper else -1)
        wanted += [(excesses.argmax(), f"The worst for {check.figure}")] if np.ptp(excesses) else []
    wanted += [(index, "The next worst") for index in order[1:_WORST]]
    for index, title in wanted[: evaluation.distinct_episodes - 1]:
        titles.setdefault(int(index), title)
    typical_first = sorted(titles, key=lambda index: titles[index] != wanted[0][1])
    return {index + 1: titles[index] for index in typical_first}


class TraceLog:
    """A `StepLog` for one episode of each player. It keeps the `inputs` of these names, and all actions and info."""

    def __init__(self, columns: Columns, inputs: Collection[str], lengths: list[int]) -> None:
        self._columns = columns
        self._inputs = [i for i, column in enumerate(columns.inputs) if column.name in inputs]
        self._lengths = iter(lengths)
        self._preprocessor = ObservationPreprocessor(columns.obs_spec) if columns.image_fields else None
        self._players: list[tuple[dict[tuple[str, str], list[tuple[int, float]]], dict[int, Array]]] = []
        self._step = 0

    def begin(self, player: str, cap: int) -> None:
        """Marks the steps that follow as the next player's."""
        self._players.append((defaultdict(list), {}))
        self._pictured = set(np.linspace(1, next(self._lengths), _FRAMES).round().tolist())

    def discard(self) -> None:
        """Is never called, as the episodes' length is known."""

    def add(self, record: Move | Consequence) -> None:
        """Takes an action or its outcome."""
        columns, (points, frames) = self._columns, self._players[-1]
        if isinstance(record, Consequence):
            values = {("reward", ""): record.reward} | {("info", name): one for name, one in numbers_in(record.info)}
        else:
            self._step = record.step + 1
            inputs, action = columns.of_observation(record.observation), columns.of_action(record.action)
            values = {("observation", columns.inputs[i].name): inputs[i] for i in self._inputs}
            values |= {("action", column.name): one for column, one in zip(columns.actions, action, strict=True)}
            if self._preprocessor and self._step in self._pictured:
                stored = {one.name: one.zeros(1) for one in columns.obs_spec.frames}
                self._preprocessor.store(record.observation, stored, 0)
                frames[self._step] = stored[columns.image_fields[0].name][0]
        for key, value in values.items():
            points[key].append((self._step, value))

    def traces(self) -> list[Trace]:
        """Returns each player's trace."""
        traces = []
        for points, frames in self._players:
            sides: dict[str, dict[str, Curve]] = defaultdict(dict)
            for (side, name), own in points.items():
                sides[side][name] = _thinned(np.array(own))
            rewards = [reward for _, reward in points["reward", ""]]
            total = float(np.cumsum(rewards)[-1])  # in the order in which an episode's return is added up
            observations, actions, info = sides["observation"], sides["action"], sides["info"]
            traces.append(Trace(total, len(rewards), observations, actions, sides["reward"][""], info, frames))
        return traces


def _thinned(points: Array) -> Curve:
    if len(points) > _MOST_POINTS:
        stretches = np.array_split(points, _MOST_POINTS // 2)
        points = np.concatenate([one[sorted({one[:, 1].argmin(), one[:, 1].argmax()})] for one in stretches])
    return Curve(*points.T.tolist())
