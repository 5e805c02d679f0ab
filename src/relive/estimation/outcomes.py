"""Turns a neighbour's step into a step from the state itself, by a linear regression for each discrete action.

Without this, a slow state such as a temperature would jump to its neighbour's at each step, and never drift.
"""

from typing import NamedTuple

import numpy as np

from relive.core.types import Array
from relive.estimation.features import StateFeatures
from relive.estimation.fitted_q import Outcomes
from relive.estimation.forest import Forest, standardized

_STEPS_PER_COEFFICIENT = 20
_MOST_CHOICES = 256
_MOST_LASTING = 32  # inputs whose offsets are followed
_LEAST_T = 4  # a coefficient that is fewer standard errors from 0 is dropped


class Transitions(NamedTuple):
    """The logged steps. Origins and arrivals are states."""

    origins: Array
    arrivals: Array
    rewards: Array
    goes_on: Array  # false after a termination
    choices: Array
    amounts: Array


class OutcomeModel:
    """Is fitted to a log's steps, and shifts their outcomes."""

    def __init__(self, features: StateFeatures, steps: Transitions, forest: Forest) -> None:
        self._states, self._steps, self._forest = features.values, steps, forest
        self._numbers = np.flatnonzero(~features.is_categorical)
        self._present = numbers = features.values[:, self._numbers]
        self._inputs = np.column_stack([numbers[steps.origins], steps.amounts])
        outputs = np.column_stack([numbers[steps.arrivals], steps.rewards])
        common = np.argsort(-np.bincount(steps.choices))[:_MOST_CHOICES]
        slopes = {one: _slopes(self._inputs[own], outputs[own]) for one in common for own in [steps.choices == one]}
        self._slopes = {choice: one for choice, one in slopes.items() if one.any()}
        # An input counts as far as it lasts from one step to the next, or bears on the reward or on another input.
        spreads = outputs.std(0) + 1e-30
        effects = [np.abs(one[: len(self._numbers)] / spreads).max(1, initial=0) for one in self._slopes.values()]
        self._scales = np.full(len(features.is_categorical), -1.0)
        self._scales[self._numbers] = np.max([0.3 / spreads[:-1], *effects], 0)
        is_shifted = np.any([np.zeros(len(spreads), bool), *(one.any(0) for one in self._slopes.values())], 0)[:-1]
        self._lasting = self._numbers[is_shifted][:_MOST_LASTING]
        centred = standardized(lasting := features.values[:, self._lasting]).astype(float)
        normal = centred.T @ centred + 1e-2 * len(centred) * np.eye(len(self._lasting))
        self.value_slopes = np.linalg.solve(normal, centred.T) / (lasting.std(0)[:, None] + 1e-30)

    def real(self) -> Outcomes:
        """Returns the logged steps themselves, with their origins as `steps`."""
        steps = self._steps
        arrivals = np.where(steps.goes_on, steps.arrivals, len(self._states))
        return Outcomes(steps.origins, steps.rewards, arrivals, np.zeros(0))

    def outcomes(self, neighbours: Array, amounts: Array) -> Outcomes:
        """Returns the outcomes in each state of the action that its `neighbours` had, with these `amounts`."""
        steps = self._steps
        rewards, arrivals = steps.rewards[neighbours], steps.arrivals[neighbours].astype(np.int32)
        inputs, offsets = np.column_stack([self._present, amounts]), np.zeros((len(neighbours), len(self._lasting)))
        for tree, own in enumerate(neighbours.T if self._slopes else ()):
            gaps, choices = inputs - self._inputs[own], steps.choices[own]
            shifts = np.zeros((len(own), len(self._numbers) + 1))
            for choice, slopes in self._slopes.items():
                rows = np.flatnonzero(choices == choice)
                shifts[rows] = gaps[rows] @ slopes
            rewards[:, tree] += shifts[:, -1]
            moved = np.flatnonzero(shifts[:, :-1].any(1) & steps.goes_on[own])
            points = self._states[arrivals[moved, tree]]
            points[:, self._numbers] += shifts[moved, :-1]
            arrivals[moved, tree] = self._forest.nearest_states(tree, points, self._scales)
            offsets[moved] += points[:, self._lasting] - self._states[np.ix_(arrivals[moved, tree], self._lasting)]
        arrivals[~steps.goes_on[neighbours]] = len(self._states)
        return Outcomes(neighbours, rewards, arrivals, offsets / neighbours.shape[1])


def _slopes(inputs: Array, outputs: Array) -> Array:
    """Returns the least-squares coefficients, [inputs, outputs], with 0 for those that chance could give."""
    if len(inputs) < _STEPS_PER_COEFFICIENT * inputs.shape[1] or not inputs.size:
        return np.zeros((inputs.shape[1], outputs.shape[1]))
    spreads = inputs.std(0) + 1e-9 * np.abs(inputs).max(0) + 1e-30
    inputs, outputs = (inputs - inputs.mean(0)) / spreads, outputs - outputs.mean(0)
    inverse = np.linalg.inv(inputs.T @ inputs + 1e-4 * len(inputs) * np.eye(inputs.shape[1]))
    slopes = inverse @ (inputs.T @ outputs)
    errors = np.sqrt(np.outer(np.diag(inverse), np.square(outputs - inputs @ slopes).mean(0)))
    return np.asarray(np.where(np.abs(slopes) > _LEAST_T * errors, slopes, 0) / spreads[:, None])
