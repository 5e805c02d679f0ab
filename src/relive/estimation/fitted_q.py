"""Fitted Q evaluation over a finite horizon (Ernst et al., 2005), where a Q-value is the mean target of some steps.

By the performance difference lemma (Kakade and Langford, 2002), a policy's gain over the log is the sum, over the
logged steps, of the Q-value of its own action less that of the logged one. Errors that the two share then cancel.
"""

from typing import NamedTuple

import numpy as np

from relive.core.jit import kernel
from relive.core.types import Array

_WORK = 1e8  # states times neighbours times the horizon
_HORIZONS = (100, 1000)  # the least and the most, past which an action is taken to make no more difference
_SETTLED = 1e-3  # of the rewards' standard deviation


class Outcomes(NamedTuple):
    """What an action may lead to from each state, [states, neighbours]."""

    steps: Array  # the logged ones that each is taken from
    rewards: Array
    arrivals: Array  # states; after a termination, one past the last
    offsets: Array  # [states, numbers]: how far the true next states lie from the arrivals, on average


class FittedQ:
    """`ours` and `logged` are the outcomes of the policy's action and the logged one; `real` are the log's own.

    `slopes` turns the states' values into their linear regression's coefficients, which put a price on the offsets.
    `steps_left` is each state's horizon. Only states where the actions `differ` have an advantage.
    """

    def __init__(
        self, ours: Outcomes, logged: Outcomes, real: Outcomes, slopes: Array, steps_left: Array, differ: Array
    ) -> None:
        self._ours, self._logged, self._differ, self._count = ours, logged, differ, len(real.steps)
        self.advantages, self.logged_values = np.zeros((2, len(differ)))
        self._residuals: dict[int, Array] = {}  # each step's TD error, at some horizons
        longest = min(int(steps_left.max()), int(np.clip(_WORK / ours.steps.size, *_HORIZONS)))
        order = np.argsort(steps_left, kind="stable")
        edges = np.searchsorted(steps_left[order], np.arange(longest + 2))
        self._states = [order[:0]]  # by horizon
        rewards = ours.rewards.mean(1), logged.rewards.mean(1)
        values, tolerance = np.zeros(len(differ) + 1), _SETTLED * real.rewards.std()
        terminates = (real.arrivals == len(differ)).any()
        for horizon in range(1, longest + 1):
            gradient = slopes @ values[:-1]
            our_rewards, logged_rewards = (
                mean + one.offsets @ gradient for mean, one in zip(rewards, (ours, logged), strict=True)
            )
            values, before = np.append(our_rewards + _means(values, ours.arrivals), 0), values
            growth = values - before
            is_last = horizon == longest or np.ptp(growth if terminates else growth[:-1]) <= tolerance
            self._states.append(states := order[edges[horizon] : None if is_last else edges[horizon + 1]])
            self.logged_values[states] = logged_rewards[states] + _means(before, logged.arrivals[states])
            self.advantages[states] = differ[states] * (values[states] - self.logged_values[states])
            if is_last or horizon > 1.5 * max(self._residuals, default=0):
                expected = logged_rewards + _means(before, logged.arrivals)
                self._residuals[horizon] = real.rewards + before[real.arrivals] - expected[real.steps]
            if is_last:
                self.logged_values[states] += (steps_left[states] - horizon) * growth[states]
                break

    def errors(self) -> Array:
        """Returns each step's part in the error of the summed advantages: its TD errors, by the weights they have."""
        ours, logged, size = self._ours, self._logged, len(self._differ)
        errors, weights, held = np.zeros(self._count), np.zeros(size + 1), np.zeros((2, size))
        for horizon in range(len(self._states) - 1, 0, -1):
            if horizon in self._residuals:
                residuals = self._residuals[horizon]
            states = self._states[horizon][self._differ[self._states[horizon]]]
            weights[states] += 1
            held[0] += weights[:-1]
            held[1, states] = 1
            if horizon == 1 or horizon - 1 in self._residuals:
                errors += residuals * (
                    _spread(held[0], ours.steps, self._count) - _spread(held[1], logged.steps, self._count)
                )
                held[:] = 0
            weights = _spread(weights, ours.arrivals, size + 1)
            weights -= _spread(np.ones(len(states)), logged.arrivals[states], size + 1)
        return errors

    def visits(self, starts: Array, steps_left: Array) -> Array:
        """Returns how often the policy would act in each state, over one episode from each of `starts`."""
        longest = len(self._states) - 1
        visits, present = np.zeros((2, len(self._differ) + 1))
        for horizon in range(longest, 0, -1):
            present[starts[np.minimum(steps_left[starts], longest) == horizon]] += 1
            visits += present
            present = _spread(present, self._ours.arrivals, len(present))
        return np.asarray(visits[:-1] + (np.maximum(steps_left[starts] - longest, 0).mean() * present[:-1]))


@kernel
def _means(values: Array, neighbours: Array) -> Array:
    means = np.zeros(len(neighbours))
    for state in range(len(neighbours)):
        total = 0.0
        for k in range(neighbours.shape[1]):
            total += values[neighbours[state, k]]
        means[state] = total / neighbours.shape[1]
    return means


@kernel
def _spread(weights: Array, neighbours: Array, count: int) -> Array:
    """The transpose of `_means`."""
    shares = np.zeros(count)
    for state in range(len(neighbours)):
        if weights[state] != 0:
            share = weights[state] / neighbours.shape[1]
            for k in range(neighbours.shape[1]):
                shares[neighbours[state, k]] += share
    return shares
