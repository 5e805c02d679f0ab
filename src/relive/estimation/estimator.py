"""Estimates a policy's return from a log, with an interval. docs/algorithms/off-policy-evaluation.md has the method."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from relive.core.intervals import resampled_sum_interval
from relive.core.log_estimate import Interval, LogEstimate, Verdict
from relive.core.types import TERMINATED, Array
from relive.data.holdout import Pieces
from relive.envs.spaces import Spaces
from relive.estimation.features import StateFeatures, split_actions
from relive.estimation.fitted_q import FittedQ, Outcomes
from relive.estimation.forest import ANY_CHOICE, Forest, standardized
from relive.estimation.outcomes import OutcomeModel, Transitions
from relive.estimation.support import Support, unsupported_words

FITTED_Q, DOUBLY_ROBUST = "fitted Q evaluation", "doubly robust estimation"
MOST_ROWS = 150_000
FEWEST_PIECES = 10
_MOST_UNSUPPORTED, _MOST_UNSUPPORTED_CHANGES = 0.1, 0.25  # of the policy's steps, and of those that depart from the log
_SAME_AMOUNT = 0.2  # a tenth of a continuous action's range, for the agreement
_FEWEST_EFFECTIVE = 30  # episodes, under the importance weights
_LEAST_PROBABILITY = 0.005
_LOOKAHEAD = 10


class _Gain(NamedTuple):
    """Over the pieces at hand: each one's gain, and its part in the error of their sum."""

    gains: Array
    errors: Array


class LogEstimator:
    """Prepares a log once, and then judges any number of policies by their actions in its states."""

    def __init__(self, pieces: Pieces, spaces: Spaces) -> None:
        self.pieces = pieces = pieces.only(pieces.drawn(1, MOST_ROWS, 0))
        dataset = self.dataset = pieces.dataset
        self._spaces = spaces
        self.features = features = StateFeatures.of(dataset, spaces)
        self._piece = dataset.episode_of_rows()
        self._starts = np.flatnonzero(~dataset.is_step)
        arrivals = np.flatnonzero(dataset.is_step)
        # A termination at the time limit is the limit's doing, and says nothing about its state.
        ends = (dataset.flags[arrivals] & TERMINATED > 0) & (pieces.steps_left[arrivals] > 0)
        self._is_decision = np.append(dataset.is_step[1:], False)
        self._is_decision[dataset.tails.rows] = True

        choices, amounts = split_actions(dataset.action[""][arrivals], spaces.actions)
        self._known_choices, codes = np.unique(choices, return_inverse=True)
        rewards = dataset.reward[arrivals].astype(float)
        self._steps = steps = Transitions(arrivals - 1, arrivals, rewards, ~ends, codes, amounts)
        self._choices, self._amounts = np.full(dataset.rows, ANY_CHOICE), np.zeros((dataset.rows, amounts.shape[1]))
        self._choices[steps.origins], self._amounts[steps.origins] = codes, amounts
        self._forest = Forest(
            features.values,
            features.is_categorical,
            steps.origins,
            (codes, amounts),
            np.column_stack([steps.rewards, self._soon_earned(), ends]),
            self._mixed_targets(codes, amounts),
        )
        self._tolerance = self._usual_distance()
        self._logged = self._forest.neighbours(self._choices, self._amounts, self._tolerance, skips_own=True)
        self._support = Support(features, steps.origins, has_amounts=bool(amounts.size))
        self._model = OutcomeModel(features, steps, self._forest)
        self._logged_outcomes = self._model.outcomes(self._logged.steps, self._amounts)

    def _soon_earned(self) -> Array:
        """Returns the discounted rewards that followed each step, which show the trees what matters later."""
        dataset = self.dataset
        earned = rewards = np.where(dataset.is_step, dataset.reward - self._steps.rewards.mean(), 0)
        for _ in range(_LOOKAHEAD):
            earned = np.where(dataset.is_step, rewards + 0.9 * np.append(earned[1:], 0), 0)
        return np.asarray(earned[self._steps.arrivals])

    def _mixed_targets(self, codes: Array, amounts: Array) -> list[Array]:
        rng = np.random.default_rng(0)
        choices = rng.normal(size=(len(self._known_choices), 8))[codes]
        actions = standardized(np.column_stack([choices / math.sqrt(8), amounts]))
        following = self.features.embedded(rng)[self._steps.arrivals]
        return [actions, following, following] if self.pieces.steps_left.max() > 1 else [actions]

    def _usual_distance(self) -> float:
        """Returns how near a continuous action must be to count as the same: a share of their spread in one state."""
        if not self._amounts.size:
            return 0.0
        anywhere = np.full_like(self._choices, ANY_CHOICE)
        others = self._forest.neighbours(anywhere, self._amounts, 0.0, skips_own=True).steps[self._steps.origins]
        amounts = self._amounts[self._steps.origins]
        spread = math.sqrt(np.square(amounts - amounts[others[:, 0]]).sum(1).mean())
        return float(max(0.02, spread * (1 / 8) ** (1 / amounts.shape[1])))

    def estimate(self, actions: Array) -> LogEstimate:
        """Returns the estimate for a policy that takes these stored `actions`, one in each row's state."""
        origins, steps_left = self._steps.origins, self.pieces.steps_left
        choices, amounts = split_actions(actions, self._spaces.actions)
        places = np.searchsorted(self._known_choices, choices).clip(max=len(self._known_choices) - 1)
        codes = np.where(self._known_choices[places] == choices, places, len(self._known_choices))
        ours = self._forest.neighbours(codes, amounts, self._tolerance, skips_own=False)
        gaps = np.abs(amounts - self._amounts).max(1, initial=0)
        is_same = (codes == self._choices) & (gaps < 1e-6)
        agrees = (codes == self._choices) & (gaps <= _SAME_AMOUNT)
        outcomes = self._model.outcomes(ours.steps, amounts)
        fitted, model_error = self._fitted(outcomes, self._is_decision & ~is_same)

        visits = fitted.visits(self._starts, steps_left)
        visits /= visits.sum()
        is_unsupported = self._support.is_lacking(ours, visits, agrees)
        unsupported = float(visits @ is_unsupported)
        departures = float(visits[origins] @ ~agrees[origins] / max(visits[origins].sum(), 1e-9))
        # Nothing is known of such a step, so it may be as much better or worse than estimated as steps usually are.
        slack = float(model_error) + unsupported * len(origins) * self._usual_effect(fitted.advantages, is_unsupported)

        gains = {FITTED_Q: self._fitted_gain(fitted)}
        robust = self._doubly_robust_gain(fitted, is_same, gains[FITTED_Q])
        gains |= {DOUBLY_ROBUST: robust} if robust else {}
        # Over many steps, the importance weights leave too few episodes.
        method = DOUBLY_ROBUST if robust and steps_left.max() == 1 else FITTED_Q
        figures = {name: self._figures(gain, slack) for name, gain in gains.items()}
        estimated, interval, gain_interval = figures[method]
        doubt = self._doubt(unsupported, departures)
        verdict: Verdict = "better" if gain_interval[0] > 0 else "worse" if gain_interval[1] < 0 else "unclear"
        return LogEstimate(
            estimated_return=estimated,
            interval=interval,
            logged_return=self.logged_return,
            gain_interval=gain_interval,
            agreement=float(agrees[origins].mean()),
            unsupported=unsupported,
            verdict=None if doubt else verdict,
            doubt=doubt,
            method=method,
            estimates={name: (one[0], *one[1]) for name, one in figures.items()},
            episodes=len(self._starts),
            steps=len(origins),
            unsupported_where=unsupported_words(self.features, self._spaces, actions, visits * is_unsupported),
        )

    def _fitted(self, outcomes: Outcomes, differ: Array) -> tuple[FittedQ, float]:
        """Returns the Q-values, and how far their summed advantages may be off for moving between logged states.

        With offsets ignored, lasting effects fade too soon; priced in full, they can grow too far. So it is halfway.
        """

        def fit(share: float) -> FittedQ:
            slopes = share * self._model.value_slopes
            return FittedQ(outcomes, self._logged_outcomes, self._model.real(), slopes, self.pieces.steps_left, differ)

        fitted = fit(0.5)
        return fitted, abs(fitted.advantages.sum() - fit(0).advantages.sum()) if outcomes.offsets.any() else 0.0

    @property
    def logged_return(self) -> float:
        """The mean return of the whole log's episodes."""
        return float(self.pieces.returns().sum() + self.pieces.other_returns.sum()) / self.pieces.episodes

    def _usual_effect(self, advantages: Array, is_unsupported: Array) -> float:
        guessed = np.abs(advantages[is_unsupported]).mean() if is_unsupported.any() else 0
        return float(max(guessed, self._steps.rewards.std()))

    def _doubt(self, unsupported: float, departures: float) -> str:
        if len(self._starts) < FEWEST_PIECES:
            return f"the log has only {len(self._steps.origins):,} steps to judge by"
        if unsupported > min(_MOST_UNSUPPORTED, max(0.005, _MOST_UNSUPPORTED_CHANGES * departures)):
            return f"in {unsupported:.0%} of its steps, the policy does what the log never tried in such a state"
        return ""

    def _fitted_gain(self, fitted: FittedQ) -> _Gain:
        gains = np.bincount(self._piece, fitted.advantages)
        errors = np.bincount(self._piece[self._steps.origins], fitted.errors(), len(gains))
        return _Gain(gains, errors + gains - gains.mean())

    def _probabilities(self) -> Array:
        """Returns each step's action's probability: as logged, or else its share among similar steps."""
        estimated = self._logged.probability[self._steps.origins].clip(_LEAST_PROBABILITY)
        given = self.dataset.probability
        return estimated if given is None else np.where((own := given[self._steps.arrivals]) <= 1, own, estimated)

    def _doubly_robust_gain(self, fitted: FittedQ, is_same: Array, plain: _Gain) -> _Gain | None:
        """The weighted estimator of Thomas and Brunskill (2016). None for amounts, or if few episodes carry weight."""
        if self._amounts.size:
            return None
        steps = self._steps
        ratios = is_same[steps.origins] / self._probabilities()
        values = fitted.logged_values + fitted.advantages
        returns = values[self._starts].copy()
        weights, others = np.ones(len(returns)), np.zeros(len(returns))
        for time, at in enumerate(self._steps_by_time()):
            piece, arrivals = self._piece[steps.origins[at]], steps.arrivals[at]
            weights[piece] *= ratios[at]
            if weights.sum() ** 2 <= _FEWEST_EFFECTIVE * np.square(weights).sum():
                if not time:
                    return None
                others = plain.errors  # the Q-values stand for the rest
                break
            weights /= weights.mean()
            following = steps.goes_on[at] * values[arrivals]
            returns[piece] += weights[piece] * (steps.rewards[at] + following - fitted.logged_values[arrivals - 1])
        lasts = np.append(self._starts[1:], self.dataset.rows) - 1
        is_cut = (self.dataset.flags[lasts] & TERMINATED == 0) & ~self._is_decision[lasts]
        gains = returns - self.pieces.returns() - is_cut * values[lasts]
        return _Gain(gains, np.copysign(np.hypot(gains - gains.mean(), others), gains - gains.mean()))

    def _steps_by_time(self) -> Iterator[Array]:
        times = self._steps.origins - self._starts[self._piece[self._steps.origins]]
        order = np.argsort(times, kind="stable")
        yield from np.split(order, np.flatnonzero(np.diff(times[order])) + 1)

    def _figures(self, gain: _Gain, slack: float) -> tuple[float, Interval, Interval]:
        """Returns the return, its interval and the gain's, on the scale of the whole log's episodes."""
        returns, others = self.pieces.returns(), self.pieces.other_returns
        scale = (1 + len(others) / len(returns)) / self.pieces.episodes
        mean, slack = float(scale * gain.gains.sum()), scale * slack
        of_return = scale * gain.errors + (returns - returns.mean()) / self.pieces.episodes
        others_error = math.sqrt(len(others) * others.var()) / self.pieces.episodes if len(others) else 0.0

        def around(centre: float, margins: Interval) -> Interval:
            return centre + margins[0] - slack, centre + margins[1] + slack

        estimated = self.logged_return + mean
        return (
            estimated,
            around(estimated, resampled_sum_interval(of_return, others_error)),
            around(mean, resampled_sum_interval(scale * gain.errors)),
        )
