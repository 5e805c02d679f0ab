"""How the action changes with an input, over the states that occur."""

from dataclasses import dataclass

import numpy as np

from relive.core.types import Array, Arrays
from relive.explaining.columns import Column, Columns
from relive.policy.batch import BatchPolicy

_FEW_VALUES = 30  # an input with no more has a point for each
_GRID_POINTS = 13
_FEWEST_IN_A_BIN = 3
_MOST_CHOICES = 6
_MOST_DOTS = 500
_MOST_ELEMENTS, _LEAST_SHARE = 2, 0.35  # of the action, for each input; and of the largest effect among them


@dataclass(frozen=True)
class Curve:
    """A response's mean at each of some values of an input."""

    x: list[float]
    y: list[float]


@dataclass(frozen=True)
class Response:
    """The value of one element of the action, or the share of steps in which it is `choice`."""

    choice: str | None
    observed: Curve  # in the policy's own states, where the other inputs move with this one
    alone: Curve  # the accumulated local effect (Apley and Zhu, 2020), in which only this input moves
    baselines: dict[str, Curve]  # each in its own states


@dataclass(frozen=True)
class Effect:
    """One input, and one element of the action that depends on it."""

    input: str
    action: str
    responses: list[Response]
    states: Curve  # a sample of single states, for a continuous action


Visits = tuple[Array, Array]  # a player's inputs and actions in a sample of its steps, each [steps, columns]


def effects_of(
    index: int, columns: Columns, policy: BatchPolicy, states: Arrays, ours: Visits, baselines: dict[str, Visits]
) -> list[Effect]:
    """Returns the effects of the input in that column, on the elements of the action that it moves most."""
    column, x, actions = columns.inputs[index], ours[0][:, index], ours[1]
    if len(grid := _grid(x)) < 2:
        return []
    bins = np.searchsorted(grid, x).clip(1)
    ends = [_actions_with(column, grid[bins + end], columns, policy, states) for end in (-1, 0)]

    def response(element: int, choice: float | None) -> Response:
        def of(values: Array) -> Array:
            return values[:, element] if choice is None else (values[:, element] == choice).astype(float)

        steps = np.bincount(bins, of(ends[1]) - of(ends[0])) / np.bincount(bins).clip(1)
        alone = steps.cumsum()
        alone += of(actions).mean() - np.interp(x, grid, alone).mean()
        return Response(
            choice=None if choice is None else columns.actions[element].text(choice),
            observed=_binned(x, of(actions)),
            alone=Curve(grid.tolist(), alone.tolist()),
            baselines={name: _binned(inputs[:, index], of(taken)) for name, (inputs, taken) in baselines.items()},
        )

    effects: list[Effect] = []
    spreads = actions.std(0)
    are_numbers = [one.values is None for one in columns.actions]
    moved = np.where(are_numbers, np.abs(ends[1] - ends[0]), ends[1] != ends[0])
    scales = np.where(are_numbers, 2 * spreads, 1)
    sizes = moved.mean(0) / np.where(scales > 0, scales, 1)
    for element in np.argsort(-sizes, kind="stable")[:_MOST_ELEMENTS].tolist():
        if effects and not sizes[element] > _LEAST_SHARE * sizes.max():
            break
        acted, taken = columns.actions[element], actions[:, element]
        dots = slice(_MOST_DOTS if acted.values is None else 0)
        used = np.concatenate([taken, *(theirs[:, element] for _, theirs in baselines.values())])
        responses = [response(element, choice) for choice in _choices(acted, used)]
        effects.append(Effect(column.name, acted.name, responses, Curve(x[dots].tolist(), taken[dots].tolist())))
    return effects


def _choices(column: Column, taken: Array) -> list[float | None]:
    """Returns the choices to follow: the most used, and only the second of two, as the first is the rest."""
    if column.values is None:
        return [None]
    values, counts = np.unique(taken, return_counts=True)
    used: list[float | None] = np.sort(values[np.argsort(-counts)[:_MOST_CHOICES]]).tolist()
    return used[1:] if len(used) == 2 else used


def _grid(x: Array) -> Array:
    """Returns values that occur, both evenly spaced and evenly populated, so that rare extremes keep their detail."""
    distinct = np.unique(x)
    if len(distinct) <= _FEW_VALUES:
        return distinct
    even = np.linspace(distinct[0], distinct[-1], _GRID_POINTS)
    nearest = distinct[np.searchsorted(distinct, even).clip(max=len(distinct) - 1)]
    return np.union1d(nearest, np.quantile(x, np.linspace(0, 1, _GRID_POINTS), method="nearest"))


def _binned(x: Array, y: Array) -> Curve:
    grid = _grid(x)
    bins = np.searchsorted((grid[1:] + grid[:-1]) / 2, x)
    counts = np.bincount(bins)
    kept = counts >= min(_FEWEST_IN_A_BIN, counts.max())
    return Curve(*((np.bincount(bins, values)[kept] / counts[kept]).tolist() for values in (x, y)))


def _actions_with(column: Column, values: Array, columns: Columns, policy: BatchPolicy, states: Arrays) -> Array:
    """Returns the policy's actions with one input of the latest observation set to `values`."""
    changed = states[column.field.name].copy()
    changed.reshape(len(values), columns.obs_spec.history, -1)[:, -1, column.element] = values
    return columns.of_stored_actions(policy(states | {column.field.name: changed})["action"])
