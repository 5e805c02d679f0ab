"""The last step of a run with limits: finds the policy that just keeps them.

Feedback leaves the policy near its limits, on either side. So a fork learns a higher or a lower penalty, and a line
search runs through the weights between the two, which are close enough for every mixture to be a good policy.
"""

import dataclasses
import math
import statistics
from collections.abc import Callable, Iterator

import numpy as np

from relive.core.types import Arrays
from relive.training.forks import Forks
from relive.training.limits.bounds import violation
from relive.training.limits.multipliers import Multipliers
from relive.training.validation.selection import FEWEST_EPISODES, Candidate, returns

_MARGIN = 1.0  # standard errors, by which a mean must be within its bound
_PRECISION = 0.02  # of a bound: the standard error to aim at, and the slack that is not worth another try
_STEPS_SHARE = 0.4  # of the run's steps, for each policy
_FIRST_EPISODES = 30
_FACTOR = 2.0
_MOST_RAISES, _MOST_CUTS, _MOST_MIXTURES = 5, 3, 4
_LEAST_RATE_SHARE = 0.25  # of the first learning rates, as they have decayed by now

Play = Callable[[Candidate, int], Candidate]  # gives it that many episodes, the same for all


class Calibration:
    """It leaves the run's state as it was."""

    def __init__(self, forks: Forks, multipliers: Multipliers) -> None:
        self._forks = forks
        self._multipliers = multipliers

    def best(self, present: Candidate, earlier: Candidate | None, play: Play) -> tuple[Candidate, bool]:
        """Returns the best policy within the limits and true, or else the one nearest to them and false."""
        present = self._measured(present, play)
        count = len(present.episodes)
        start = self._forks.snapshot()
        try:
            tried = [present, *self._search(present, lambda weights: play(_with(present, weights), count))]
        finally:
            self._forks.restore(start)
        if earlier and earlier.step != present.step:
            tried.append(play(_with(earlier, earlier.weights), count))
        within = [one for one in tried if self._violation(one) <= 0]
        if within:
            return max(within, key=lambda one: returns(one.episodes).mean), True
        nearest = min(tried, key=lambda one: (self._violation(one), -returns(one.episodes).mean))
        return nearest, violation(self._multipliers.limits, nearest.episodes) <= 0

    def _violation(self, candidate: Candidate) -> float:
        return violation(self._multipliers.limits, candidate.episodes, _MARGIN)

    def _measured(self, candidate: Candidate, play: Play) -> Candidate:
        """Returns it with enough episodes to know its figures, as far as the run's length pays for them."""
        candidate = play(candidate, 2)
        affordable = _STEPS_SHARE * candidate.step / statistics.fmean(one.length for one in candidate.episodes)
        most = max(FEWEST_EPISODES, int(affordable))
        # A rare cost may not show at all in the first episodes.
        count = min(most, max(_FIRST_EPISODES, most // 4))
        while True:
            candidate = play(candidate, count)
            error = max(
                violation([one], candidate.episodes, 1) - violation([one], candidate.episodes)
                for one in self._multipliers.limits
            )
            if count >= most or error <= _PRECISION:
                return candidate
            count = min(most, math.ceil(1.1 * count * (error / _PRECISION) ** 2))

    def _search(self, near: Candidate, score: Callable[[Arrays], Candidate]) -> Iterator[Candidate]:
        is_beyond = self._violation(near) > 0
        if not is_beyond and (self._is_close(near) or self._multipliers.are_negligible):
            return
        for _ in range(_MOST_RAISES if is_beyond else _MOST_CUTS):
            yield (far := score(self._retrained(near, is_beyond)))
            if self._is_close(far):
                return
            if (self._violation(far) > 0) != is_beyond:
                yield from self._mixtures(*((far, near) if is_beyond else (near, far)), score)
                return
            near = far

    def _is_close(self, candidate: Candidate) -> bool:
        return -_PRECISION <= self._violation(candidate) <= 0

    def _retrained(self, latest: Candidate, is_beyond: bool) -> Arrays:
        """Returns the weights for a higher penalty on what `latest` breaks, or else for a lower one on everything."""
        learner = self._forks.learner
        are_broken = [violation([one], latest.episodes, _MARGIN) > 0 for one in self._multipliers.limits]
        self._multipliers.scale(np.where(are_broken, _FACTOR, 1 if is_beyond else 1 / _FACTOR))
        hyperparameters = learner.hyperparameters
        for name in hyperparameters.keys() & {"learning_rate", "actor_learning_rate"}:
            least = _LEAST_RATE_SHARE * (
                getattr(learner.compiled.settings, name) or learner.compiled.settings.learning_rate
            )
            hyperparameters.adapt(name, max(hyperparameters[name], least))
        return self._forks.train(hyperparameters.counters)

    def _mixtures(self, safe: Candidate, bold: Candidate, score: Callable[[Arrays], Candidate]) -> Iterator[Candidate]:
        """Yields the steps of the secant method, each kept away from the ends so that the bracket shrinks."""
        for _ in range(_MOST_MIXTURES):
            slack, excess = -self._violation(safe), self._violation(bold)
            share = min(max((slack - _PRECISION / 2) / (slack + excess), 0.15), 0.85)
            yield (mixture := score(_mixed(safe.weights, bold.weights, share)))
            if self._is_close(mixture):
                return
            safe, bold = (safe, mixture) if self._violation(mixture) > 0 else (mixture, bold)


def _with(candidate: Candidate, weights: Arrays) -> Candidate:
    return dataclasses.replace(candidate, weights=weights, episodes=())


def _mixed(first: Arrays, second: Arrays, share: float) -> Arrays:
    """Counts and sums are wider types, and stay as they are."""
    return {
        name: np.asarray(one + np.float32(share) * (second[name] - one)) if one.dtype == np.float32 else one
        for name, one in first.items()
    }
